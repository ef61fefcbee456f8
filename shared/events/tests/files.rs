//! The file target, between a window and its successor.

use std::sync::Arc;

use tidegate_core::{BlobStore, Claim, Progress};
use tidegate_events::{Broker, Files};
use tidegate_store::Folder;

fn claim(epoch: u64) -> Claim {
    Claim { pipeline: "p".to_owned(), owner: "o".to_owned(), epoch, adopts: false }
}

#[tokio::test]
async fn a_superseded_window_leaves_its_successors_staged_file_alone() {
    const STAGED: &str = "_tidegate/staging/0-a.staged";
    const PLACED: &str = "events-000000000001.jsonl";
    let folder = tempfile::tempdir().unwrap();
    let store = Arc::new(Folder::new(folder.path()));
    Files::new(store.clone()).commit(&claim(2).stamp(Progress::default())).await.unwrap();
    // The successor has committed a file, and has yet to move it into place.
    let record_path = folder.path().join("_tidegate/events.json");
    let mut record: serde_json::Value = serde_json::from_slice(&std::fs::read(&record_path).unwrap()).unwrap();
    record["files"] = 1.into();
    record["staged"] = [STAGED].into();
    std::fs::write(record_path, record.to_string()).unwrap();
    store.put(STAGED, "{}\n".into()).await.unwrap();
    let existing = || [STAGED, PLACED].map(|path| folder.path().join(path).exists());

    let (held, _) = Files::new(store.clone()).recover(&claim(1)).await.unwrap();
    assert_eq!(held.stamp.map(|stamp| stamp.epoch), Some(2));
    assert_eq!(existing(), [true, false]);

    Files::new(store).recover(&claim(3)).await.unwrap();
    assert_eq!(existing(), [false, true]);
}
