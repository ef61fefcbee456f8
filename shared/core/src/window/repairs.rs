//! Working through the tables' repairs. Each turn is committed before its cursor is saved, and may safely be repeated.

use tokio::time::Instant;

use super::compare::{Comparison, Outcome};
use super::error::WindowError;
use super::work::Work;
use crate::{Class, Result, TableName, TableRecord, TableState, Task};

impl Work<'_> {
    /// The one that has had the least work, so that a large table holds up no small one. A held one comes after the loads.
    pub(super) fn next_to_repair(&self) -> Option<TableRecord> {
        let (progress, is_loading) = (&self.lane.written, self.lane.is_loading());
        let ready = self.lane.tables.readable().filter_map(|record| match record.state(&progress.backfill) {
            _ if record.hold.is_some() && is_loading => None,
            TableState::Repairing(repair) if repair.not_before <= progress.position.log => Some((record, repair)),
            _ => None,
        });
        let (record, _) = ready.min_by_key(|(record, repair)| (record.hold.is_some(), repair.compared_rows))?;
        self.lane.tables.captured(&record.schema.name)
    }

    /// Whether a table that is not held has a repair, ready or not.
    pub(super) fn has_repairs(&self) -> bool {
        let cursor = &self.lane.written.backfill;
        self.lane.tables.readable().any(|record| matches!(record.state(cursor), TableState::Repairing(_)))
    }

    pub(super) async fn repair(&mut self, record: &TableRecord, until: Instant) -> Result<()> {
        let name = &record.schema.name;
        let Some((mut repair, task)) =
            record.repair.clone().and_then(|it| Some((it.clone(), it.tasks.first()?.clone())))
        else {
            return self.change_record(name, |record| record.repair = None).await;
        };
        let comparison = Comparison { record, task: &task, from: &repair.cursor, until, repairs: true };
        let (rows, next) = match self.compare(comparison).await {
            Ok(Outcome::Compared { rows, next, .. }) => (rows, next),
            Ok(Outcome::Overtaken | Outcome::OutOfTime) => return Ok(()),
            Ok(Outcome::TooLong) => {
                let error = WindowError::RepairTooLong { table: name.to_string() }.into();
                self.hold(name, &error).await?;
                self.reporter.deferred = Some(error);
                return Ok(());
            }
            Err(error) if error.is(Class::Held) => {
                self.lane.discard().await?;
                return self.hold(name, &error).await;
            }
            Err(error) if error.is(Class::Incomparable) || error.is(Class::Damaged) => {
                self.lane.discard().await?;
                self.reload(name, &format!("{}, and {}", repair.cause, error.cause())).await?;
                return self.describe_tables().await;
            }
            Err(error) => return Err(error),
        };
        self.reporter.has_worked = true;
        repair.compared_rows = repair.compared_rows.saturating_add(rows);
        if next.is_none() {
            repair.tasks.remove(0);
            self.lane.repairer().into_iter().for_each(|it| it.end_task(name, repair.tasks.is_empty()));
        }
        repair.cursor = next.unwrap_or_default();
        self.settle().await?;
        let change = |record: &mut TableRecord| {
            record.hold = None;
            record.repair = (!repair.tasks.is_empty()).then_some(repair);
        };
        self.change_record(name, change).await
    }

    /// For a table of which the log does not explain every row.
    pub(super) async fn repair_or_reload(&mut self, name: &TableName, cause: &str) -> Result<()> {
        let Some(record) = self.lane.tables.record(name) else { return Ok(()) };
        let (holding, can_compare) = (self.lane.holding(&record), self.lane.repairer().is_some());
        let mut lifecycle = self.lifecycle();
        if !can_compare || lifecycle.is_archive(name) || !lifecycle.can_repair(&record, &[Task::WHOLE], holding) {
            return self.reload(name, cause).await;
        }
        let record = lifecycle.repairing(record, cause, vec![Task::WHOLE]);
        self.save_records(vec![record]).await
    }
}
