//! One suite for every checkpoint store, and one for every blob store.
//!
//! A module that needs a server has `conformance` in its name, by which `tests/run quick` leaves it out.

#![allow(clippy::unwrap_used)]

use bytes::Bytes;
use chrono::{DateTime, Utc};
use futures_util::future::join_all;
use tidegate_core::{BlobStore, CheckpointStore, Condition, ErrorKind, Lease, Listed, Put, Result, Save};

fn at(second: i64) -> DateTime<Utc> {
    DateTime::from_timestamp(1_800_000_000 + second, 0).unwrap()
}

async fn lease(store: &dyn CheckpointStore, holder: &str, now: i64) -> Option<Lease> {
    let stored = store.acquire("p", holder, at(now), at(now + 30)).await.unwrap()?;
    Some(Lease { pipeline: "p".into(), epoch: stored.epoch })
}

async fn save(store: &dyn CheckpointStore, lease: &Lease, number: u64, document: &str, release: bool) -> Result<()> {
    store.save(lease, Save { number, document: Some(document), release }).await
}

async fn document(store: &dyn CheckpointStore) -> Option<String> {
    store.read("p").await.unwrap()?.document
}

fn is_fenced(outcome: Result<()>) -> bool {
    outcome.is_err_and(|error| error.kind() == ErrorKind::Fenced)
}

async fn a_lease_is_held_until_it_expires_or_is_released(store: &dyn CheckpointStore) {
    assert!(store.read("p").await.unwrap().is_none());
    let first = lease(store, "a", 0).await.unwrap();
    assert!(lease(store, "b", 29).await.is_none());
    store.renew(&first, at(60)).await.unwrap();
    assert!(lease(store, "b", 59).await.is_none());
    let second = lease(store, "b", 60).await.unwrap();
    save(store, &second, 1, "done", true).await.unwrap();
    assert!(is_fenced(store.renew(&second, at(900)).await), "a late renewal took a released lease back");
    let third = store.acquire("p", "c", at(61), at(90)).await.unwrap().unwrap();
    assert_eq!((first.epoch, second.epoch, third.epoch, third.document.as_deref()), (1, 2, 3, Some("done")));
    assert_eq!(third.leased_until, None);
    // The second is the same request again, whose own lease is no sign of a kill.
    for unreleased in [Some(at(90)), None] {
        assert_eq!(store.acquire("p", "d", at(91), at(120)).await.unwrap().unwrap().leased_until, unreleased);
    }
}

async fn an_earlier_epoch_can_write_nothing(store: &dyn CheckpointStore) {
    let frozen = lease(store, "a", 0).await.unwrap();
    let live = lease(store, "b", 31).await.unwrap();
    save(store, &live, 1, "live", false).await.unwrap();
    assert!(is_fenced(save(store, &frozen, 9, "stale", true).await));
    assert!(is_fenced(store.renew(&frozen, at(900)).await));
    assert!(is_fenced(store.save_tables(&frozen, &[("t".into(), Some("stale".into()))]).await));
    assert_eq!(document(store).await.as_deref(), Some("live"));
    assert!(store.tables("p").await.unwrap().is_empty());
}

async fn a_write_may_be_repeated_but_not_overtaken(store: &dyn CheckpointStore) {
    lease(store, "a", 0).await.unwrap();
    let held = lease(store, "a", 0).await.unwrap();
    save(store, &held, 2, "later", true).await.unwrap();
    save(store, &held, 2, "later", true).await.unwrap();
    assert!(is_fenced(save(store, &held, 1, "delayed", false).await));
    assert_eq!(document(store).await.as_deref(), Some("later"));
}

async fn one_of_many_racers_gets_the_lease(store: &dyn CheckpointStore) {
    let holders: Vec<_> = (0..12).map(|number| number.to_string()).collect();
    for round in 0..4 {
        let racers = holders.iter().map(async |holder| lease(store, &format!("{round}-{holder}"), round * 100).await);
        assert_eq!(join_all(racers).await.into_iter().flatten().count(), 1);
    }
}

async fn forgetting_a_pipeline_keeps_its_epoch(store: &dyn CheckpointStore) {
    let held = lease(store, "a", 0).await.unwrap();
    save(store, &held, 1, "x", false).await.unwrap();
    store.save(&held, Save { number: 2, document: None, release: true }).await.unwrap();
    assert_eq!(document(store).await, None);
    assert_eq!(lease(store, "b", 1).await.unwrap().epoch, 2);
}

async fn requests_are_swapped_beside_a_lease(store: &dyn CheckpointStore) {
    let held = lease(store, "a", 0).await.unwrap();
    assert!(!store.swap_requests("p", None, "too early").await.unwrap());
    save(store, &held, 1, "x", false).await.unwrap();
    assert!(store.swap_requests("p", None, "one").await.unwrap());
    assert!(!store.swap_requests("p", None, "lost").await.unwrap());
    assert!(store.swap_requests("p", Some("one"), "two").await.unwrap());
    save(store, &held, 2, "y", false).await.unwrap();
    assert_eq!(store.read("p").await.unwrap().unwrap().requests.as_deref(), Some("two"));
    store.save(&held, Save { number: 3, document: None, release: true }).await.unwrap();
    assert_eq!(store.read("p").await.unwrap().unwrap().requests, None);
}

async fn tables_are_kept_per_pipeline(store: &dyn CheckpointStore) {
    let held = lease(store, "a", 0).await.unwrap();
    let tables: Vec<_> = (0..250).map(|n| (format!("s.t'{n:03}"), Some(format!("{n:03}")))).collect();
    store.save_tables(&held, &tables).await.unwrap();
    store.save_tables(&held, &[("s.t'000".into(), None), ("s.t'001".into(), Some("new".into()))]).await.unwrap();
    let stored = store.tables("p").await.unwrap();
    assert_eq!((stored.len(), stored[0].as_str(), stored[248].as_str()), (249, "new", "249"));
    assert!(store.tables("other").await.unwrap().is_empty());
}

async fn one_of_many_conditional_puts_wins(store: &dyn BlobStore) {
    let mut condition = Condition::Absent;
    for round in 0..4 {
        let puts = (0..8).map(|racer| store.put_if("a/record", format!("{round}-{racer}").into(), &condition));
        let outcomes = join_all(puts).await.into_iter().map(Result::unwrap).enumerate();
        let winners: Vec<_> = outcomes.filter(|(_, outcome)| *outcome != Put::Refused).collect();
        let stored = store.get("a/record").await.unwrap().unwrap();
        assert_eq!(winners.len(), 1);
        assert_eq!(stored.bytes, format!("{round}-{}", winners[0].0));
        assert_eq!(winners[0].1, Put::Stored { version: stored.version.clone() });
        condition = Condition::Version(stored.version);
    }
    assert_eq!(store.put_if("missing", Bytes::new(), &condition).await.unwrap(), Put::Refused);
}

async fn a_move_can_be_repeated(store: &dyn BlobStore) {
    let (from, to) = ("staging/a b+ü=1".to_owned(), "größe.t/deltas/epoch=1.parquet");
    store.put(&from, Bytes::from_static(b"rows")).await.unwrap();
    for _ in 0..2 {
        assert!(store.copy(&from, to).await.unwrap());
        store.delete(std::slice::from_ref(&from)).await.unwrap();
    }
    assert_eq!(store.get(to).await.unwrap().unwrap().bytes, "rows");
    assert!(store.get(&from).await.unwrap().is_none());
    assert!(!store.copy(&from, "nowhere").await.unwrap());
    assert_eq!(store.list("größe.t/deltas").await.unwrap(), [Listed { name: "epoch=1.parquet".into(), bytes: 4 }]);
    assert!(store.list("größe.t").await.unwrap().is_empty());
}

async fn a_range_ends_with_its_object(store: &dyn BlobStore) {
    store.put("file", Bytes::from_static(b"0123456789")).await.unwrap();
    for (range, expected) in [(2..5, "234"), (8..20, "89"), (10..20, "")] {
        assert_eq!(store.get_range("file", range).await.unwrap().unwrap(), expected);
    }
    assert!(store.get_range("missing", 0..1).await.unwrap().is_none());
}

/// Runs each test against the store that `$open` makes from a fresh folder.
macro_rules! suite {
    (checkpoints $module:ident, $open:expr) => {
        suite!($module, $open, a_lease_is_held_until_it_expires_or_is_released an_earlier_epoch_can_write_nothing
            a_write_may_be_repeated_but_not_overtaken one_of_many_racers_gets_the_lease
            forgetting_a_pipeline_keeps_its_epoch tables_are_kept_per_pipeline requests_are_swapped_beside_a_lease);
    };
    (blobs $module:ident, $open:expr) => {
        suite!($module, $open, one_of_many_conditional_puts_wins a_move_can_be_repeated a_range_ends_with_its_object);
    };
    ($module:ident, $open:expr, $($test:ident)+) => {
        mod $module {
            $(#[tokio::test]
            async fn $test() {
                let folder = tempfile::tempdir().unwrap();
                super::$test(&($open)(folder.path()).await).await;
            })+
        }
    };
}

suite!(checkpoints sqlite, async |folder: &std::path::Path| tidegate_store::Sqlite::new(&folder.join("state.db")));
suite!(blobs folder, async |folder| tidegate_store::Folder::new(folder));
#[cfg(feature = "aws")]
suite!(checkpoints dynamodb_conformance, async |_| tidegate_store::DynamoDb::new(&super::local_aws().await, &tidegate_core::stored::unique_id()));
#[cfg(feature = "aws")]
suite!(blobs s3_conformance, async |_| super::new_bucket().await);
#[cfg(feature = "gcs")]
suite!(blobs gcs_conformance, async |_| super::local_gcs());

#[cfg(feature = "gcs")]
fn local_gcs() -> tidegate_store::Gcs {
    let account = std::env::var("GOOGLE_SERVICE_ACCOUNT_KEY").unwrap_or_default();
    let account: serde_json::Value = serde_json::from_str(&account).unwrap_or_default();
    let is_local = account["gcs_base_url"].as_str().is_some_and(|url| url.starts_with("http://127.0.0.1:"));
    assert!(is_local && account["disable_oauth"] == true, "these tests need the local GCS; run them with tests/run");
    tidegate_store::Gcs::new(&tidegate_core::stored::unique_id(), "some/prefix/").unwrap()
}

#[cfg(feature = "aws")]
async fn local_aws() -> tidegate_aws::Aws {
    let endpoint = std::env::var("AWS_ENDPOINT_URL").unwrap_or_default();
    assert!(endpoint.starts_with("http://127.0.0.1:"), "these tests need the local AWS; run them with tests/run");
    tidegate_aws::Aws::load_at(None, None).await.unwrap()
}

#[cfg(feature = "aws")]
async fn new_bucket() -> tidegate_store::S3 {
    let (aws, bucket) = (local_aws().await, tidegate_core::stored::unique_id());
    let config = aws_sdk_s3::config::Builder::from(aws.sdk_config()).force_path_style(true).build();
    aws_sdk_s3::Client::from_conf(config).create_bucket().bucket(&bucket).send().await.unwrap();
    tidegate_store::S3::new(&aws, &bucket, "some/prefix/")
}
