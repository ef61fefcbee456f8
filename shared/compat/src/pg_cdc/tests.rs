//! Against the files of a lake that was taken over from pg-cdc.

use bytes::Bytes;
use tempfile::TempDir;
use tidegate_core::stored::Stored;
use tidegate_store::Folder;

use super::*;

const RECORD: &str = include_str!("../../tests/pg_cdc/commit.json");
const MANIFEST: &str = include_str!("../../tests/pg_cdc/manifest.json");
const TABLE_MANIFEST: &str = include_str!("../../tests/pg_cdc/table_manifest.json");

async fn stored(record: &str) -> (TempDir, Arc<dyn BlobStore>) {
    let folder = tempfile::tempdir().unwrap();
    let blobs = Arc::new(Folder::new(folder.path()));
    blobs.put(RECORD_PATH, record.to_owned().into()).await.unwrap();
    blobs.put("manifest.json", MANIFEST.into()).await.unwrap();
    (folder, blobs)
}

async fn content(blobs: &dyn BlobStore, path: &str) -> Bytes {
    blobs.get(path).await.unwrap().unwrap().bytes
}

#[tokio::test]
async fn a_stored_lake_is_written_again_byte_for_byte() {
    let (_folder, blobs) = stored(RECORD).await;
    let Ledger { mut record, format, .. } = any_lake(blobs.clone()).read().await.unwrap();
    State::of(&record).unwrap().unwrap().store_in(&mut record);
    assert_eq!(record.encode(), RECORD);
    assert_eq!(format.publish(&*blobs, &record).await.unwrap(), MANIFEST.as_bytes());
    assert_eq!(content(&*blobs, "public.t/manifest.json").await, TABLE_MANIFEST);
}

#[tokio::test]
async fn a_writer_that_is_not_configured_for_the_format_keeps_it_up() {
    let (_folder, blobs) = stored(RECORD).await;
    let mut ledger = any_lake(blobs.clone()).open().await.unwrap();
    assert_eq!(ledger.inherited.last_epoch, Some(7));
    let mut edit = ledger.edit();
    edit.record.tables.get_mut("public.t").unwrap().log.head.epoch = 11;
    assert!(ledger.try_commit(edit).await.unwrap());
    for path in ["manifest.json", "public.t/manifest.json"] {
        let manifest: serde_json::Value = serde_json::from_slice(&content(&*blobs, path).await).unwrap();
        assert_eq!(manifest["tables"]["public.t"]["latest_delta_epoch"], 11);
        assert_eq!(manifest["source"]["init_lsn"], "0/1995338");
    }
}

#[tokio::test]
async fn an_unknown_field_in_its_state_is_refused() {
    let (_folder, blobs) = stored(&RECORD.replace(r#""reloaded":"#, r#""later":1,"reloaded":"#)).await;
    assert_eq!(any_lake(blobs).read().await.err().unwrap().code(), "stored.unknown_field");
}
