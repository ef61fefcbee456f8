//! Events equal Debezium's own, except where Debezium's are corrupt.

use std::collections::BTreeSet;
use std::fs;

use serde::Deserialize;
use tidegate_core::Status;

use crate::player::Player;
use crate::recording::{self, Recording, fixtures};
use crate::records::Json;
use crate::wiring::{EventOptions, EventPipeline};

#[derive(Deserialize)]
struct Case {
    options: EventOptions,
    /// For a case with a quirk: Debezium's records, as `tests/harness/debezium_cases.py` corrects them.
    corrected: Option<Vec<String>>,
}

#[tokio::test(flavor = "multi_thread")]
async fn every_postgres_case_of_the_corpus_gives_debeziums_records() {
    let recordings = recording::read("debezium");
    let recorded: BTreeSet<_> = recordings.iter().map(|recording| recording.name.clone()).collect();
    assert_eq!(recorded, ["postgres", "extensions"].into_iter().flat_map(cases_in).collect());
    recording::check_each(recordings, gives_debeziums_records).await;
}

fn cases_in(group: &str) -> impl Iterator<Item = String> {
    let folders = fs::read_dir(fixtures().join("debezium").join(group)).unwrap();
    folders.map(move |folder| format!("{group}/{}", folder.unwrap().file_name().display()))
}

async fn gives_debeziums_records(Recording { name, case, windows, .. }: Recording<Case>) {
    let player = Player::new().await;
    let pipeline = EventPipeline::new(player.url(), case.options);
    for exchanges in windows {
        assert_eq!(player.play(exchanges, pipeline.drain()).await.unwrap().status, Status::CaughtUp);
    }
    let delivered: Vec<_> = pipeline.delivered().iter().map(|line| Json::parse(line).steady()).collect();

    let folder = fixtures().join("debezium").join(name);
    assert_eq!(folder.join("quirk").exists(), case.corrected.is_some());
    let debeziums = fs::read_to_string(folder.join("expected.jsonl")).unwrap();
    let expected: Vec<_> = match case.corrected {
        Some(lines) => lines.iter().map(|line| Json::parse(line)).collect(),
        None => debeziums.lines().map(|line| Json::parse(line).steady()).collect(),
    };
    for (number, (delivered, expected)) in delivered.iter().zip(&expected).enumerate() {
        assert_eq!(delivered, expected, "record {number}");
    }
    assert_eq!(delivered.len(), expected.len());
}
