//! One target, with its tables and how far it has come.

use std::collections::HashMap;
use std::sync::Arc;

use tokio::time::Instant;
use tracing::{Instrument, info_span};

use super::pulse::Pulse;
use super::session::Session;
use super::settings::FlushLimits;
use super::tables::Tables;
use crate::{
    BackfillCursor, Batch, CapturedTable, Catalog, Chunk, Claim, Delivery, Durable, Entry, Error, Held, Holding,
    LeaseLost, Present, Progress, Receipt, Repairer, Result, TableName, TableRecord, Target,
};

pub struct Lane {
    pub target: Box<dyn Target>,
    pub catalog: Option<Arc<dyn Catalog>>,
    pub tables: Tables,
    /// Includes what the target has been given but has not committed.
    pub written: Progress,
    /// What the target holds, moved on past any log that had nothing for it.
    pub settled: Progress,
    pub uncommitted: Uncommitted,
    pub pulse: Pulse,
    /// Set once checkpoint, target and source are known to belong together, so that the source may be acknowledged.
    pub is_attached: bool,
    /// The table whose value has just ended an attempt, and how.
    pub blamed: Option<(TableName, Error)>,
    delivery: Delivery,
    /// The target showed no stamp, so only the checkpoint can tell that no successor has been at work.
    must_prove_lease: bool,
}

impl Lane {
    pub fn new(target: Box<dyn Target>, catalog: Option<Arc<dyn Catalog>>) -> Self {
        Self {
            target,
            catalog,
            tables: Tables::default(),
            written: Progress::default(),
            settled: Progress::default(),
            uncommitted: Uncommitted::default(),
            pulse: Pulse::default(),
            is_attached: false,
            blamed: None,
            delivery: Delivery::AtLeastOnce,
            must_prove_lease: false,
        }
    }

    /// The one place where a window learns from its target that it has been superseded.
    pub async fn recover(&mut self, claim: &Claim) -> Result<Held> {
        self.is_attached = false;
        self.uncommitted = Uncommitted::default();
        let held = self.target.recover(claim).await?;
        if held.stamp.as_ref().is_some_and(|stamp| claim.is_superseded_by(stamp)) {
            return Err(LeaseLost(claim.pipeline.clone()).into());
        }
        self.delivery = held.delivery;
        self.must_prove_lease = held.stamp.is_none() && !self.is_atomic();
        Ok(held)
    }

    pub fn is_atomic(&self) -> bool {
        self.delivery == Delivery::Atomic
    }

    pub fn keeps_rows(&mut self) -> bool {
        self.target.mirror().is_some()
    }

    pub fn has_writes(&self) -> bool {
        self.target.pending().has_writes
    }

    /// Whether a load can go on. One that is held cannot.
    pub fn is_loading(&self) -> bool {
        self.tables.next_load(&self.settled.backfill).is_some()
    }

    pub fn repairer(&mut self) -> Option<&mut dyn Repairer> {
        self.target.mirror()?.repairer()
    }

    /// Has the next attempt set the error's table aside. Fails with the error if that would not help.
    pub fn blame(&mut self, error: Error) -> Result<()> {
        let is_named = |record: &&TableRecord| error.table() == Some(&record.schema.name.to_string());
        match self.tables.records().find(is_named).filter(|record| !record.is_undeliverable()) {
            Some(record) => self.blamed = Some((record.schema.name.clone(), error)),
            None => return Err(error),
        }
        Ok(())
    }

    pub fn is_divided(&mut self, record: &TableRecord) -> bool {
        let load = self.target.mirror().zip(record.load_in_mirror());
        load.is_some_and(|(mirror, load)| mirror.is_divided(&record.schema.name, load))
    }

    /// The key after which the table's load goes on, unless that is divided.
    pub fn loaded_to(&self, record: &TableRecord) -> Option<Vec<String>> {
        let BackfillCursor { load, after } = &self.written.backfill;
        after.clone().filter(|_| record.load == Some(*load)).or_else(|| record.parked.as_ref()?.after.clone())
    }

    pub fn has_begun_load(&mut self, record: &TableRecord) -> bool {
        self.loaded_to(record).is_some() || self.is_divided(record)
    }

    /// What a mirror has of the table.
    pub fn holding(&mut self, record: &TableRecord) -> Holding {
        let table = self.tables.present.get(&record.schema.name);
        table.map_or(Holding::Nothing, |table| holding(&mut *self.target, table, record.generation))
    }

    pub async fn write(&mut self, batch: Batch, session: &mut Session) -> Result<()> {
        if !batch.entries.is_empty() {
            self.prove_lease(session).await?;
            self.target.write(&batch).await?;
            self.uncommitted.add_batch(&batch);
        }
        self.written.position = batch.next.max(self.written.position.clone());
        Ok(())
    }

    /// `reached` is the key after which the load would go on.
    pub async fn load(&mut self, chunk: &Chunk, reached: Option<Vec<String>>, session: &mut Session) -> Result<()> {
        self.prove_lease(session).await?;
        self.target.load(chunk).await?;
        self.uncommitted.snapshot_rows += chunk.rows.len() as u64;
        self.uncommitted.add_bytes(chunk.rows.iter().map(|row| row.size()).sum());
        if chunk.ends_table {
            self.written.backfill = BackfillCursor::finished(chunk.load);
        } else if reached.is_some() {
            self.written.backfill = BackfillCursor { load: chunk.load, after: reached };
        }
        Ok(())
    }

    async fn prove_lease(&mut self, session: &mut Session) -> Result<()> {
        if std::mem::take(&mut self.must_prove_lease) { session.save().await } else { Ok(()) }
    }

    pub async fn commit(&mut self, session: &mut Session) -> Result<Receipt> {
        let Uncommitted { changes, snapshot_rows, .. } = self.uncommitted;
        let span = info_span!("commit", changes = changes as i64, snapshot_rows = snapshot_rows as i64);
        let stamp = session.claim(false).stamp(self.written.clone());
        let receipt = self.target.commit(&stamp).instrument(span).await?;
        session.checkpoint.committed = Some(stamp.progress);
        session.checkpoint.target_sequence = receipt.sequence.unwrap_or(0);
        Ok(receipt)
    }

    pub async fn discard(&mut self) -> Result<()> {
        self.written = self.settled.clone();
        self.uncommitted = Uncommitted::default();
        self.target.discard().await
    }

    /// Call only just after a save.
    pub fn durable(&self) -> Durable {
        Durable(self.settled.position.clone())
    }
}

/// The same for a table as a look has just found it.
pub fn holding(target: &mut dyn Target, table: &CapturedTable, generation: u32) -> Holding {
    let present = Present { schema: &table.schema, generation, highest_column: table.numbering.highest };
    target.mirror().map_or(Holding::Nothing, |mirror| mirror.holding(&present))
}

#[derive(Default)]
pub struct Uncommitted {
    pub changes: u64,
    pub snapshot_rows: u64,
    pub repaired_rows: u64,
    bytes: u64,
    since: Option<Instant>,
    pub changes_by_table: HashMap<TableName, u64>,
    pub newest_commit_time: Option<i64>,
}

impl Uncommitted {
    fn add_batch(&mut self, batch: &Batch) {
        let same_table = |a: &Entry, b: &Entry| matches!((a, b), (Entry::Change(a), Entry::Change(b)) if Arc::ptr_eq(&a.table, &b.table));
        for run in batch.entries.chunk_by(same_table) {
            let Some(Entry::Change(change)) = run.first() else { continue };
            let count = run.len() as u64;
            self.changes += count;
            self.newest_commit_time = Some(change.transaction.committed_at);
            match self.changes_by_table.get_mut(&change.table.name) {
                Some(changes) => *changes += count,
                None => _ = self.changes_by_table.insert(change.table.name.clone(), count),
            }
        }
        self.add_bytes(batch.bytes);
    }

    fn add_bytes(&mut self, bytes: usize) {
        self.bytes += bytes as u64;
        self.since.get_or_insert_with(Instant::now);
    }

    pub fn due_at(&self, limits: &FlushLimits) -> Option<Instant> {
        let is_full = self.changes + self.snapshot_rows >= limits.rows || self.bytes >= limits.bytes;
        if is_full { self.since } else { self.since?.checked_add(limits.interval) }
    }
}
