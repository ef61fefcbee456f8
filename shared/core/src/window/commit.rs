//! Making writes durable: the target first, then the catalog and the checkpoint, then the source's acknowledgement.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use chrono::DateTime;
use tokio::time::Instant;
use tracing::{Instrument, info_span};

use super::{FlushLimits, Window};
use crate::stored::digest;
use crate::{Batch, Durable, Entry, Result, TableName};

/// The least time between saves in mid-window. The target knows its own position, so a save only frees the log.
const SAVE_INTERVAL: Duration = Duration::from_secs(1);
/// The same when only log that held nothing for us has been passed.
const IDLE_SAVE_INTERVAL: Duration = Duration::from_secs(10);

#[derive(Default)]
pub struct Uncommitted {
    pub changes: u64,
    pub snapshot_rows: u64,
    pub bytes: u64,
    pub since: Option<Instant>,
    changes_by_table: HashMap<TableName, u64>,
    newest_commit_time: Option<i64>,
}

impl Uncommitted {
    pub fn add_batch(&mut self, batch: &Batch) {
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

    pub fn add_bytes(&mut self, bytes: usize) {
        self.bytes += bytes as u64;
        self.since.get_or_insert_with(Instant::now);
    }

    pub fn due_at(&self, limits: &FlushLimits) -> Option<Instant> {
        let is_full = self.changes + self.snapshot_rows >= limits.rows || self.bytes >= limits.bytes;
        if is_full { self.since } else { self.since?.checked_add(limits.interval) }
    }
}

impl Window<'_> {
    pub(super) async fn commit_target(&mut self) -> Result<()> {
        let step = std::mem::replace(&mut self.step, format!("committing to {}", self.ports.target.address()));
        let Uncommitted { changes, snapshot_rows, .. } = self.uncommitted;
        let span = info_span!("commit", changes = changes as i64, snapshot_rows = snapshot_rows as i64);
        self.ports.target.commit(&self.written).instrument(span).await?;
        self.step = step;
        self.report.exact_values += self.ports.target.mirror().map_or(0, |mirror| mirror.take_exact_count());
        self.session.checkpoint.committed = Some(self.written.clone());
        self.session.checkpoint.target_sequence = self.ports.target.sequence().unwrap_or(0);
        self.mark_settled();
        Ok(())
    }

    /// Commits what has been written. If that is nothing, the target is not touched.
    pub(super) async fn settle(&mut self) -> Result<()> {
        if self.ports.target.has_writes() || self.written.backfill != self.settled.backfill {
            return self.commit_target().await;
        }
        self.mark_settled();
        Ok(())
    }

    fn mark_settled(&mut self) {
        let done = std::mem::take(&mut self.uncommitted);
        self.report.changes += done.changes;
        self.report.snapshot_rows += done.snapshot_rows;
        for (table, changes) in done.changes_by_table {
            *self.pulse.changes.entry(table).or_default() += changes;
        }
        if let Some(moment) = done.newest_commit_time.and_then(DateTime::from_timestamp_micros) {
            self.note_current_as_of(moment);
        }
        self.settled = self.written.clone();
        self.session.checkpoint.scanned_to = Some(self.settled.position.clone());
        if let Some(state) = &mut self.session.checkpoint.source_state {
            self.ports.source.note_progress(state, &self.settled.position);
        }
        self.unsaved = true;
    }

    pub(super) async fn prove_lease(&mut self) -> Result<()> {
        if std::mem::take(&mut self.must_prove_lease) { self.session.save().await } else { Ok(()) }
    }

    pub(super) async fn discard(&mut self) -> Result<()> {
        (self.written, self.uncommitted) = (self.settled.clone(), Uncommitted::default());
        self.ports.target.discard().await
    }

    /// Call only where a commit may fall.
    pub(super) async fn settle_if_due(&mut self) -> Result<()> {
        let is_due = self.uncommitted.due_at(&self.settings.flush).is_some_and(|due| due <= Instant::now());
        let moved_idly = !self.ports.target.has_writes() && self.written != self.settled;
        if is_due || moved_idly { self.settle().await } else { Ok(()) }
    }

    pub(super) fn save_due_at(&self) -> Option<Instant> {
        let has_commits = self.delivered() > self.delivered_when_saved;
        let moved = self.unsaved.then(|| self.saved_at + if has_commits { SAVE_INTERVAL } else { IDLE_SAVE_INTERVAL });
        moved.into_iter().chain([self.beat_due_at()]).min()
    }

    pub(super) fn delivered(&self) -> u64 {
        self.report.changes + self.report.snapshot_rows
    }

    pub(super) async fn save_if_due(&mut self) -> Result<()> {
        if self.save_due_at().is_none_or(|due| due > Instant::now()) {
            return Ok(());
        }
        if let Err(error) = self.update_catalog().await {
            tracing::warn!("the catalog will be tried again: {error}");
        }
        self.report_progress().await;
        self.session.save().await?;
        (self.saved_at, self.unsaved, self.delivered_when_saved) = (Instant::now(), false, self.delivered());
        if let Some(stream) = &mut self.stream {
            stream.acknowledge(&Durable(self.settled.position.clone()));
        }
        Ok(())
    }

    /// Calls the catalog only when what it should say differs from what it was last told.
    pub(super) async fn update_catalog(&mut self) -> Result<()> {
        let Some(catalog) = &self.ports.catalog else { return Ok(()) };
        let Some(update) = self.ports.target.catalog_update() else { return Ok(()) };
        let description = serde_json::json!([catalog.address(), update.tables]);
        let fingerprint = Some(digest(description.to_string().as_bytes()));
        if self.session.checkpoint.catalog_digest != fingerprint {
            let step = std::mem::replace(&mut self.step, format!("updating {}", catalog.address()));
            catalog.register(&update).instrument(info_span!("catalog")).await?;
            (self.step, self.session.checkpoint.catalog_digest) = (step, fingerprint);
        }
        Ok(())
    }
}
