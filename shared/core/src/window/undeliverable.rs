//! `--on-table-error pause`: a table with a value that the target cannot take is set aside until it has none.
//!
//! Its changes are dropped meanwhile. Windows look through its rows without delivering any, and remember how far they
//! were good, so each later look starts at the bad one. When none is left, the table is repaired or loaded again.

use std::time::Duration;

use tokio::time::Instant;

use super::lane::holding;
use super::step::Step;
use super::work::Work;
use crate::{Chunk, Class, KeyRange, Result, RowRequest, Stale, TableRecord};

/// The log waits during a look, and one at a table with no key starts from its first row each time.
const RESTING_PER_LOOKING: u32 = 10;

impl Work<'_> {
    pub(super) async fn set_blamed_table_aside(&mut self) -> Result<()> {
        let Some((name, error)) = self.lane.blamed.take() else { return Ok(()) };
        let Some(record) = self.lane.tables.record(&name) else { return Err(error) };
        // If its rows have passed the check already, checking them again at once would go round in a circle.
        if self.lane.tables.resting.insert(name.clone(), Instant::now()).is_some() {
            self.rest(&name);
        }
        let record = self.lifecycle().undeliverable(record, error.cause());
        record.trouble().iter().for_each(|trouble| tracing::warn!("{name} is {trouble}"));
        self.save_records(vec![record]).await
    }

    pub(super) fn next_to_check(&self) -> Option<TableRecord> {
        // With no key, a look may take the whole window.
        let is_due = |it: &&TableRecord| it.is_undeliverable() && !(it.schema.key.is_empty() && self.lane.is_loading());
        let record = self.lane.tables.readable().find(is_due)?;
        self.lane.tables.captured(&record.schema.name)
    }

    /// Call only when the log has been read past the value that was refused.
    pub(super) async fn check_rows(&mut self, record: &TableRecord, until: Instant) -> Result<()> {
        let Some(Stale::Undeliverable { mut cause, mut checked_to }) = record.stale.clone() else { return Ok(()) };
        let name = &record.schema.name;
        self.reporter.step = Step::on(name, format!("looking for values of {name} that cannot be delivered"));
        let (checked_before, started) = (checked_to.clone(), Instant::now());
        match self.check_on(record, &mut checked_to, until).await {
            Ok(true) => return self.take_back(record).await,
            Ok(false) => {}
            Err(error) if error.is(Class::Undeliverable) => {
                cause = error.cause().to_owned();
                self.rest(name);
                let rested = Instant::now() + started.elapsed() * RESTING_PER_LOOKING;
                self.lane.tables.resting.entry(name.clone()).and_modify(|until| *until = rested.max(*until));
            }
            Err(error) if error.is(Class::Held) => self.rest(name),
            Err(error) => return Err(error),
        }
        self.reporter.has_worked |= checked_to != checked_before;
        self.change_record(name, |record| record.stale = Some(Stale::Undeliverable { cause, checked_to })).await
    }

    /// Returns whether it has reached the table's end.
    async fn check_on(
        &mut self,
        record: &TableRecord,
        after: &mut Option<Vec<String>>,
        until: Instant,
    ) -> Result<bool> {
        let table = &record.schema;
        // With no key to go on from, a look is worth nothing unless it ends.
        let until = (!table.key.is_empty()).then_some(until);
        let request = RowRequest {
            keys: KeyRange { after: after.clone(), until: None },
            rows_at_once: self.pace.rows_at_once(1),
            patience: Some(self.patience(record)),
            ..RowRequest::default()
        };
        let mut reader = self.observer().await?.reader(Some(record)).await?;
        reader.open(table, &request).await?;
        let mut rows = self.pace.of(&mut *reader);
        while let Some(read) = self.clock.while_reading(Duration::ZERO, None, rows.next(usize::MAX)).await {
            let read = read?;
            let (reached, is_last) = (read.last_key(table), read.last);
            self.lane.target.check(&Chunk::of(table.clone(), read.rows, self.lane.written.position.clone())).await?;
            *after = reached.or(after.take());
            if is_last || until.is_some_and(|until| until <= Instant::now()) {
                return Ok(is_last);
            }
        }
        Ok(false)
    }

    async fn take_back(&mut self, record: &TableRecord) -> Result<()> {
        let name = &record.schema.name;
        let Some((known, table)) = self.lane.tables.record(name).zip(self.lane.tables.present.get(name)) else {
            return Ok(());
        };
        let held = holding(&mut *self.lane.target, table, known.generation);
        self.lane.tables.resting.insert(name.clone(), Instant::now());
        self.lane.tables.captured_at = self.feed.source.log_end().await?;
        self.reporter.has_worked = true;
        let record = self.lifecycle().deliverable_again(known, held);
        self.save_records(vec![record]).await?;
        self.prepare_loads().await?;
        self.describe_tables().await
    }
}
