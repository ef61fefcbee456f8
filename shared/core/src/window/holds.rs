//! Tables that cannot be read for now. Each waits on its own, with its reason, and is tried again.

use std::time::Duration;

use tokio::time::Instant;

use super::work::Work;
use crate::{Error, Hold, Result, TableName, TableRecord};

/// Longer than the locks and transactions of an application that is in no trouble.
const FIRST_PATIENCE: Duration = Duration::from_secs(2);
/// The log is not read meanwhile, and those who linger want it soon.
const LONGEST_PATIENCE_WHILE_LINGERING: Duration = Duration::from_secs(4);
const REST: Duration = Duration::from_secs(10);

impl Work<'_> {
    /// How long a read waits for the table's lock or writers. It grows with each failure, or transactions that are all a
    /// little longer would keep the table out for good. It shrinks when many tables are held, as by one migration.
    pub(super) fn patience(&self, record: &TableRecord) -> Duration {
        let tries = record.hold.as_ref().map_or(0, |hold| hold.tries.min(Hold::MOST_TRIES));
        let mut patience = self.clock.share(4, self.clock.share(8, FIRST_PATIENCE) * (1 << tries));
        if self.settings.linger != Some(Duration::ZERO) {
            patience = patience.min(LONGEST_PATIENCE_WHILE_LINGERING);
        }
        let now = Instant::now();
        let others = self.lane.tables.resting.values().filter(|until| **until > now).count().min(100) as u32;
        let is_locked = record.hold.as_ref().is_some_and(|hold| hold.is_foreseen);
        (if is_locked { patience.min(FIRST_PATIENCE / 2) } else { patience }) / (1 + others).pow(2)
    }

    /// Leaves the table alone for a while. A short window does not come back to it.
    pub(super) fn rest(&mut self, table: &TableName) {
        let rest = match self.settings.linger {
            Some(Duration::ZERO) if self.clock.has_deadline() => self.clock.share(1, 6 * REST),
            Some(Duration::ZERO) => REST / 10,
            _ => REST,
        };
        self.lane.tables.resting.insert(table.clone(), Instant::now() + rest);
    }

    pub(super) async fn hold(&mut self, table: &TableName, error: &Error) -> Result<()> {
        self.rest(table);
        self.reporter.has_worked = true;
        let Some(record) = self.lane.tables.record(table) else { return Ok(()) };
        let hold = match record.hold.clone() {
            Some(hold) if hold.is_foreseen => hold,
            earlier => {
                Hold { tries: earlier.map_or(1, |it| it.tries.min(Hold::MOST_TRIES - 1) + 1), ..Hold::of(error) }
            }
        };
        self.reporter.warnings.log_once(&format!("{table} is {}", hold.describe()));
        self.change_record(table, |record| record.hold = Some(hold)).await
    }

    /// For a table that has just been read.
    pub(super) async fn release(&mut self, table: &TableName) -> Result<()> {
        let is_held = self.lane.tables.records.get(table).is_some_and(|record| record.hold.is_some());
        if is_held { self.change_record(table, |record| record.hold = None).await } else { Ok(()) }
    }

    /// When a table that has work may be tried again.
    pub(super) fn next_retry(&self) -> Option<Instant> {
        let (tables, now) = (&self.lane.tables, Instant::now());
        let has_work = |it: &TableRecord| it.needs_reading(&self.lane.written.backfill) || it.is_undeliverable();
        let resting = tables.resting.iter().filter(|(name, _)| tables.records.get(name).is_some_and(has_work));
        resting.map(|(_, until)| *until).filter(|until| *until > now).min()
    }

    /// Whether a table has rows to read, and only waits for something that will pass.
    pub(super) fn awaits_a_table(&self) -> bool {
        let waits = |it: &TableRecord| it.hold.as_ref().is_some_and(|hold| hold.passes);
        self.lane.tables.records().any(|record| waits(record) && record.needs_reading(&self.lane.written.backfill))
    }
}
