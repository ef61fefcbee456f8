//! The audit: in a window's spare time, each table is compared with its source once in a period.

use std::time::Duration;

use chrono::{DateTime, TimeDelta, Utc};
use tokio::time::Instant;

use super::compare::{Comparison, Outcome};
use super::work::Work;
use crate::{Audit, Class, CompareCursor, Differences, Error, Pass, Result, TableName, TableRecord, TableState, Task};

/// A turn with less than this share of its window left would only be cut off.
const LEAST_SHARE: u32 = 6;

impl Work<'_> {
    /// A pass that has begun comes first, then the table that has waited longest.
    pub(super) fn next_to_audit(&self) -> Option<TableRecord> {
        let period = TimeDelta::from_std(self.settings.audit.period?).ok()?;
        if self.clock.is_over(self.clock.share(LEAST_SHARE, Duration::from_secs(10))) {
            return None;
        }
        // A window that ends goes round once, however short the period.
        let now = if self.settings.is_endless() { Utc::now() } else { self.reporter.started_at };
        let is_due = |checked_at: DateTime<Utc>| now - checked_at >= period;
        let due = self.lane.tables.readable().filter(|record| {
            let Audit { pass, checked_at, .. } = &record.audit;
            record.state(&self.lane.written.backfill) == TableState::Live
                && record.hold.is_none()
                && (pass.is_some() || checked_at.is_none_or(is_due))
        });
        let record = due.min_by_key(|record| (record.audit.pass.is_none(), record.audit.checked_at))?;
        self.lane.tables.captured(&record.schema.name)
    }

    pub(super) async fn audit(&mut self, record: &TableRecord, until: Instant) -> Result<()> {
        let name = &record.schema.name;
        let mut pass = record.audit.pass.clone().unwrap_or_else(|| Pass {
            started_at: Utc::now(),
            cursor: CompareCursor::default(),
            compared_rows: 0,
            found: Differences::default(),
        });
        let task = Task { sought: self.lifecycle().sought_by_audit(record), ..Task::WHOLE };
        // Rows with no key cannot be written ahead of the log, so their table is loaded again afterwards.
        let repairs = self.settings.audit.repairs && !record.schema.key.is_empty();
        match self.compare(Comparison { record, task: &task, from: &pass.cursor, until, repairs }).await {
            Ok(Outcome::Compared { rows, found, next }) => {
                self.settle().await?;
                pass.compared_rows = pass.compared_rows.saturating_add(rows);
                self.report_differences(name, &found, repairs);
                pass.found.add(if repairs { Differences::default() } else { found });
                self.change_record(name, |record| advance(&mut record.audit, pass, next)).await
            }
            Ok(Outcome::TooLong) => {
                self.give_up(name, "one step of it takes longer than a window. Use a longer --window").await
            }
            Ok(Outcome::Overtaken | Outcome::OutOfTime) => Ok(()),
            Err(error) => self.pass_over(name, pass, error).await,
        }
    }

    /// Trouble with one table's audit stops neither the others' nor the log.
    async fn pass_over(&mut self, name: &TableName, pass: Pass, error: Error) -> Result<()> {
        let is_its_own =
            [Class::Held, Class::Damaged, Class::Incomparable, Class::Undeliverable].map(|it| error.is(it));
        if !is_its_own.contains(&true) || error.table() != Some(&name.to_string()) || self.lane.uncommitted.changes > 0
        {
            return Err(error);
        }
        self.lane.discard().await?;
        if error.is(Class::Held) {
            self.rest(name);
            return self.change_record(name, |record| record.audit.obstacle = Some(error.to_string())).await;
        }
        if !error.is(Class::Damaged) {
            return self.give_up(name, error.cause()).await;
        }
        let found = Differences { damage: Some(error.cause().to_owned()), ..Differences::default() };
        self.report_differences(name, &found, false);
        self.change_record(name, |record| advance(&mut record.audit, Pass { found, ..pass }, None)).await
    }

    async fn give_up(&mut self, name: &TableName, cause: &str) -> Result<()> {
        self.reporter.warnings.notice(format!("the audit cannot compare {name}: {cause}"));
        let change = |TableRecord { audit, .. }: &mut TableRecord| {
            let found = audit.differences().cloned();
            let obstacle = Some(cause.to_owned());
            *audit = Audit { checked_at: Some(Utc::now()), found, obstacle, ..audit.outdated() };
        };
        self.change_record(name, change).await
    }

    fn report_differences(&mut self, name: &TableName, found: &Differences, are_repaired: bool) {
        if found.rows() > 0 {
            self.reporter.report.differing_rows += found.rows();
            let total = &mut self.session.checkpoint.activity.differing_rows_found;
            *total = total.saturating_add(found.rows());
            let outcome = if are_repaired { " and repaired" } else { "" };
            self.reporter.warnings.notice(format!("in {name} the audit found{outcome} {found}"));
        }
    }

    /// With `--repair`, has the rows that earlier passes found read again.
    pub(super) async fn repair_known_differences(&mut self) -> Result<()> {
        if !self.settings.audit.repairs {
            return Ok(());
        }
        let is_live = |record: &&TableRecord| record.state(&self.lane.written.backfill) == TableState::Live;
        let differing = self.lane.tables.records().filter(is_live).filter(|it| it.audit.differences().is_some());
        let mut repairing = Vec::new();
        for mut record in differing.cloned().collect::<Vec<_>>() {
            let mut found = record.audit.found.take().unwrap_or_default();
            record.audit.pass.iter_mut().for_each(|pass| found.add(std::mem::take(&mut pass.found)));
            repairing.push(self.lifecycle().repairing_unasked(record, "the audit found rows that differ", found.part));
        }
        self.save_records(repairing).await
    }
}

fn advance(audit: &mut Audit, pass: Pass, next: Option<CompareCursor>) {
    audit.obstacle = None;
    if let Some(cursor) = next {
        audit.pass = Some(Pass { cursor, ..pass });
        return;
    }
    audit.pass = None;
    audit.checked_at = Some(pass.started_at);
    audit.found = (pass.found.rows() > 0).then_some(pass.found);
    if audit.found.is_none() {
        audit.proven_at = Some(pass.started_at);
    }
}
