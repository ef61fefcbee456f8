//! Commits: swap the record by conditional put, move its files into place, publish the manifest.
//!
//! The swap is the commit. Files reach a table's folder only after it, so readers may list folders, and whoever comes
//! next repeats the last two steps if the manifest is behind. Both can be repeated by anyone at any time: a copy brings
//! the same bytes, and the manifest is replaced only by a later one.
//!
//! Writing files in place and committing afterwards would save the copies, but a reader could then see rows that a
//! successor delivers again.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use chrono::Utc;
use futures_util::{StreamExt, TryStreamExt, stream};
use serde::Serialize;
use tidegate_core::stored::{Stored, unique_id};
use tidegate_core::{Blob, BlobStore, CatalogUpdate, Condition, Put, Result};

use crate::error::LakeError;
use crate::record::{Move, Record};
use crate::{catalog, manifest};

const RECORD_PATH: &str = "_tidegate/commit.json";
const LONG_QUEUE: usize = 32;
pub const CONCURRENT_REQUESTS: usize = 64;

pub struct Ledger {
    store: Arc<dyn BlobStore>,
    /// The last commit; its revision is 0 if there is none.
    pub record: Record,
    record_version: Condition,
    manifest_version: Condition,
    manifest_revision: u64,
}

impl Ledger {
    pub fn empty(store: Arc<dyn BlobStore>) -> Self {
        let record = Record { lake_id: unique_id(), ..Record::default() };
        Self {
            store,
            record,
            record_version: Condition::Absent,
            manifest_version: Condition::Absent,
            manifest_revision: 0,
        }
    }

    pub async fn read(store: Arc<dyn BlobStore>) -> Result<Self> {
        let (record, manifest) = tokio::try_join!(store.get(RECORD_PATH), store.get(manifest::PATH))?;
        let mut ledger = Self::empty(store);
        match record {
            Some(blob) => {
                (ledger.record, ledger.record_version) = (ledger.decode(&blob)?, Condition::Version(blob.version))
            }
            None if manifest.is_some() => return Err(LakeError::Foreign(ledger.store.address()).into()),
            None => {}
        }
        ledger.note_manifest(manifest)?;
        Ok(ledger)
    }

    /// Commits `next` unless the record has changed since it was read.
    pub async fn swap(&mut self, mut next: Record) -> Result<()> {
        (next.revision, next.write_id, next.written_at) = (self.record.revision + 1, unique_id(), Utc::now());
        let version = match self.store.put_if(RECORD_PATH, next.encode().into(), &self.record_version).await? {
            Put::Stored { version } => version,
            Put::Refused => match self.store.get(RECORD_PATH).await? {
                Some(blob) if self.decode(&blob)?.write_id == next.write_id => blob.version,
                _ => return Err(LakeError::Moved(self.store.address()).into()),
            },
        };
        (self.record, self.record_version) = (next, Condition::Version(version));
        Ok(())
    }

    /// Makes the last commit visible, if it is not yet.
    pub async fn publish(&mut self) -> Result<()> {
        if self.manifest_revision >= self.record.revision {
            return Ok(());
        }
        self.move_files().await?;
        let rendered = bytes::Bytes::from(manifest::render(&self.record));
        let mut attempts = 0..5;
        while self.manifest_revision < self.record.revision {
            attempts.next().ok_or_else(|| LakeError::Moved(self.store.address()))?;
            match self.store.put_if(manifest::PATH, rendered.clone(), &self.manifest_version).await? {
                Put::Stored { version } => {
                    (self.manifest_version, self.manifest_revision) =
                        (Condition::Version(version), self.record.revision);
                }
                Put::Refused => {
                    let current = self.store.get(manifest::PATH).await?;
                    self.note_manifest(current)?;
                }
            }
        }
        let staged: Vec<_> = self.record.moves.iter().map(|file| file.staged.clone()).collect();
        if let Err(error) = self.store.delete(&staged).await {
            tracing::warn!("staged copies of committed files were left behind: {error}");
        }
        Ok(())
    }

    /// A folder's files appear in order, so a reader that remembers its last epoch misses none.
    async fn move_files(&self) -> Result<()> {
        let mut folders = BTreeMap::<_, Vec<_>>::new();
        for file in &self.record.moves {
            folders.entry(file.path.rsplit_once('/').map(|(folder, _)| folder)).or_default().push(file.clone());
        }
        let moves: Vec<_> = folders.into_values().map(|files| move_in_order(self.store.clone(), files)).collect();
        stream::iter(moves).buffer_unordered(CONCURRENT_REQUESTS).try_collect().await
    }

    fn decode(&self, blob: &Blob) -> Result<Record> {
        Record::decode(&blob.bytes, &format!("{}/{RECORD_PATH}", self.store.address()))
    }

    fn note_manifest(&mut self, blob: Option<Blob>) -> Result<()> {
        let damaged = || LakeError::DamagedManifest(self.store.address());
        (self.manifest_revision, self.manifest_version) = match blob {
            Some(blob) => (manifest::revision(&blob.bytes).ok_or_else(damaged)?, Condition::Version(blob.version)),
            None => (0, Condition::Absent),
        };
        Ok(())
    }
}

async fn move_in_order(store: Arc<dyn BlobStore>, mut files: Vec<Move>) -> Result<()> {
    // So many may take more than one window, and each must get further than the last.
    if let Some((folder, _)) = files.get(LONG_QUEUE).and_then(|file| file.path.rsplit_once('/')) {
        let in_place: HashSet<_> = store.list(folder).await?.iter().map(|name| format!("{folder}/{name}")).collect();
        files.retain(|file| !in_place.contains(&file.path));
    }
    for Move { staged, path } in files {
        if !store.copy(&staged, &path).await? {
            return Err(LakeError::CommittedFileGone { lake: store.address(), path, staged }.into());
        }
    }
    Ok(())
}

pub async fn read_existing(store: Arc<dyn BlobStore>) -> Result<Ledger> {
    let ledger = Ledger::read(store.clone()).await?;
    if ledger.record.revision == 0 { Err(LakeError::Absent(store.address()).into()) } else { Ok(ledger) }
}

/// What a catalog should say about the lake in `store`.
pub async fn catalog_update(store: Arc<dyn BlobStore>) -> Result<CatalogUpdate> {
    let mut ledger = read_existing(store.clone()).await?;
    ledger.publish().await?;
    Ok(catalog::describe(&ledger.record, &store.address()))
}

#[derive(Debug, Serialize)]
pub struct TableSummary {
    pub base_rows: u64,
    pub latest_delta_epoch: u64,
}

pub async fn summarize(store: Arc<dyn BlobStore>) -> Result<BTreeMap<String, TableSummary>> {
    let tables = read_existing(store).await?.record.tables.into_iter();
    Ok(tables
        .map(|(name, t)| (name, TableSummary { base_rows: t.base_rows(), latest_delta_epoch: t.latest_delta_epoch }))
        .collect())
}
