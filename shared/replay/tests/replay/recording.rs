//! Reads a file of recordings, and runs a check on each.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};

use futures_util::{StreamExt, stream};
use serde::de::{DeserializeOwned, Error};
use serde::{Deserialize, Deserializer};

const CASES_AT_ONCE: usize = 4;

#[derive(Deserialize)]
pub struct Recording<Case> {
    pub name: String,
    pub case: Case,
    pub windows: Vec<Vec<Exchange>>,
    /// The table as Postgres showed it at the end.
    pub source: Option<Table>,
}

/// Messages of the wire protocol.
#[derive(Deserialize)]
pub struct Exchange {
    #[serde(deserialize_with = "latin1")]
    pub request: Vec<u8>,
    #[serde(deserialize_with = "latin1")]
    pub answer: Vec<u8>,
}

#[derive(Deserialize)]
pub struct Table {
    pub columns: Vec<String>,
    pub rows: Vec<serde_json::Value>,
}

fn latin1<'de, D: Deserializer<'de>>(input: D) -> Result<Vec<u8>, D::Error> {
    String::deserialize(input)?.chars().map(u8::try_from).collect::<Result<_, _>>().map_err(D::Error::custom)
}

pub fn fixtures() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/fixtures")
}

pub fn read<Case: DeserializeOwned>(suite: &str) -> Vec<Recording<Case>> {
    let file = File::open(fixtures().join(format!("recorded/{suite}.jsonl.zst"))).unwrap();
    let lines = BufReader::new(zstd::Decoder::new(file).unwrap()).lines();
    lines.map(|line| serde_json::from_str(&line.unwrap()).unwrap()).collect()
}

/// Checks those whose names contain `TEST_CASE`, or all, and then names each that failed.
pub async fn check_each<Case, Check>(mut recordings: Vec<Recording<Case>>, check: fn(Recording<Case>) -> Check)
where
    Check: Future<Output = ()> + Send + 'static,
{
    let wanted = std::env::var("TEST_CASE").unwrap_or_default();
    recordings.retain(|recording| recording.name.contains(&wanted));
    assert!(!recordings.is_empty(), "no case is named like {wanted:?}");
    let run = async |recording: Recording<Case>| {
        let name = recording.name.clone();
        tokio::spawn(check(recording)).await.is_err().then_some(name)
    };
    let outcomes: Vec<_> = stream::iter(recordings).map(run).buffered(CASES_AT_ONCE).collect().await;
    let failures: Vec<_> = outcomes.into_iter().flatten().collect();
    assert!(failures.is_empty(), "these failed, and TEST_CASE=NAME runs one alone: {failures:#?}");
}
