//! Counts each table's changes and rows, exactly once, in one JSON file.

use std::collections::BTreeMap;
use std::sync::Arc;

use async_trait::async_trait;
use serde::{Deserialize, Serialize};
use tidegate_core::stored::Stored;
use tidegate_core::{
    Batch, BlobStore, Chunk, Claim, Condition, Held, Pending, Put, Receipt, Result, Stamp, Target, fault,
};

const PATH: &str = "tally.json";

#[derive(Clone, Default, Serialize, Deserialize)]
struct Record {
    stamp: Option<Stamp>,
    counts: BTreeMap<String, usize>,
}

impl Stored for Record {}

pub struct Tally {
    store: Arc<dyn BlobStore>,
    committed: Record,
    /// Of the file as it was last read or written. A commit is conditional on it, and that is the fence.
    version: Condition,
    added: BTreeMap<String, usize>,
}

impl Tally {
    pub fn new(store: Arc<dyn BlobStore>) -> Self {
        Self { store, committed: Record::default(), version: Condition::Absent, added: BTreeMap::new() }
    }

    /// It changes nothing.
    pub async fn read(&mut self) -> Result<Held> {
        let blob = self.store.get(PATH).await?;
        self.committed = blob.as_ref().map_or(Ok(Record::default()), |blob| Record::decode(&blob.bytes, PATH))?;
        self.version = blob.map_or(Condition::Absent, |blob| Condition::Version(blob.version));
        Ok(Held::atomic(self.committed.stamp.clone()))
    }
}

#[async_trait]
impl Target for Tally {
    fn address(&self) -> String {
        self.store.address()
    }

    async fn recover(&mut self, _: &Claim) -> Result<Held> {
        self.added.clear();
        self.read().await
    }

    async fn write(&mut self, batch: &Batch) -> Result<()> {
        batch.changes().for_each(|change| *self.added.entry(change.table.name.to_string()).or_default() += 1);
        Ok(())
    }

    async fn load(&mut self, chunk: &Chunk) -> Result<()> {
        *self.added.entry(chunk.table.name.to_string()).or_default() += chunk.rows.len();
        Ok(())
    }

    fn pending(&self) -> Pending {
        Pending { has_writes: !self.added.is_empty(), ..Pending::default() }
    }

    async fn commit(&mut self, stamp: &Stamp) -> Result<Receipt> {
        let mut record = Record { stamp: Some(stamp.clone()), ..self.committed.clone() };
        for (table, count) in std::mem::take(&mut self.added) {
            *record.counts.entry(table).or_default() += count;
        }
        let Put::Stored { version } = self.store.put_if(PATH, record.encode().into(), &self.version).await? else {
            return Err(fault!("tally.moved", Conflict, "another writer has changed {PATH}"));
        };
        self.committed = record;
        self.version = Condition::Version(version);
        Ok(Receipt::default())
    }

    async fn discard(&mut self) -> Result<()> {
        self.added.clear();
        Ok(())
    }
}
