//! One turn at comparing a table in a mirror with its source, for a repair and for the audit alike.
//!
//! The mirror is read as of its last commit, and the source afterwards, so a row that differs may only have been
//! written since. The log is then drained to its end. A suspect that no change has overwritten by then is wrong.

use std::time::Duration;

use tokio::time::Instant;

use super::drain::{Aim, DrainEnd};
use super::step::Step;
use super::tables::Backlog;
use super::work::Work;
use crate::{CompareCursor, Differences, Result, Stretch, TableRecord, Task};

/// The log waits meanwhile.
const TURN: Duration = Duration::from_secs(10);
const TURN_WHILE_LINGERING: Duration = Duration::from_secs(2);

pub struct Comparison<'a> {
    /// With the table as it is now.
    pub record: &'a TableRecord,
    pub task: &'a Task,
    pub from: &'a CompareCursor,
    pub until: Instant,
    pub repairs: bool,
}

pub enum Outcome {
    /// What it has written is not committed yet.
    Compared {
        rows: u64,
        found: Differences,
        /// `None` at the task's end.
        next: Option<CompareCursor>,
    },
    /// Something came between. The same stretch must be compared again.
    Overtaken,
    OutOfTime,
    /// Most of a window was not enough for one step, so the next would fare no better.
    TooLong,
}

impl Work<'_> {
    /// When to stop reading the source. The rest of the time is for the mirror's side, the log and the repairs.
    pub(super) fn end_of_turn(&self) -> Instant {
        let lingers = self.settings.linger != Some(Duration::ZERO);
        self.clock.after_share_of_rest(3, if lingers { TURN_WHILE_LINGERING } else { TURN })
    }

    pub(super) async fn compare(&mut self, comparison: Comparison<'_>) -> Result<Outcome> {
        let Comparison { record, task, from, until, repairs } = comparison;
        let name = &record.schema.name;
        let step = Step::on(name, format!("comparing {name} with the source"));
        self.reporter.step = step.clone();
        self.settle().await?;
        let (source, pace, patience) = (self.observer().await?, self.pace.clone(), self.patience(record));
        let mut stretch = Stretch { record, task, from, source: &*source, pace: &pace, patience, until: Some(until) };
        let had_most_of_a_window = !self.clock.is_over(self.clock.share(2, Duration::MAX));
        let Some(repairer) = self.lane.repairer() else { return Ok(Outcome::Overtaken) };
        let Some(compared) = self.clock.while_reading(Duration::ZERO, None, repairer.compare(&stretch)).await else {
            let is_too_long = had_most_of_a_window && !self.settings.stop.is_cancelled();
            return Ok(if is_too_long { Outcome::TooLong } else { Outcome::OutOfTime });
        };
        let compared = compared.map_err(|error| error.about(name))?;
        self.reporter.report.compared_rows += compared.rows;
        let (rows, mut next) = (compared.rows, compared.next);
        if !compared.has_suspects {
            return Ok(Outcome::Compared { rows, found: Differences::default(), next });
        }

        if let Some(outcome) = self.catch_up_with(record).await? {
            return Ok(outcome);
        }
        self.reporter.step = step;
        let Some(repairer) = self.lane.repairer() else { return Ok(Outcome::Overtaken) };
        let Some(found) = repairer.confirm().await? else { return Ok(Outcome::Overtaken) };
        if repairs && found.rows() > 0 {
            stretch.until = self.clock.reading_ends(self.clock.share(8, TURN)).map(|end| end.max(self.end_of_turn()));
            if !self.write_repairs(&stretch).await? {
                next = Some(from.clone());
            }
        }
        Ok(Outcome::Compared { rows, found, next })
    }

    /// Commits all that the source had when it was read. Returns an outcome unless the table is still as it was then.
    async fn catch_up_with(&mut self, record: &TableRecord) -> Result<Option<Outcome>> {
        let name = &record.schema.name;
        let storage = |work: &Self| work.lane.tables.present.get(name).map(|table| table.storage.clone());
        let storage_before = storage(self);
        // DDL explains differences too, and calls for its own remedy.
        self.refresh_tables(Backlog::Unknown).await?;
        self.describe_tables().await?;
        loop {
            match self.drain(Aim::LogEnd).await? {
                DrainEnd::CaughtUp => break,
                DrainEnd::OutOfTime => return Ok(Some(Outcome::OutOfTime)),
                DrainEnd::Yielded if self.session.requests.paused => return Ok(Some(Outcome::Overtaken)),
                DrainEnd::Yielded => {}
            }
        }
        self.feed.close_stream().await;
        self.describe_tables().await?;
        self.settle().await?;
        let is_same = self.lane.tables.captured(name).is_some_and(|now| {
            (&now.schema, &now.repair, now.load, &now.stale)
                == (&record.schema, &record.repair, record.load, &record.stale)
        });
        Ok((!is_same || storage(self) != storage_before).then_some(Outcome::Overtaken))
    }

    /// Returns whether it has written them all.
    async fn write_repairs(&mut self, stretch: &Stretch<'_>) -> Result<bool> {
        let (name, at) = (&stretch.record.schema.name, self.lane.written.position.clone());
        let Some(repairer) = self.lane.repairer() else { return Ok(false) };
        let repaired = repairer.repair(stretch, &at).await.map_err(|error| error.about(name))?;
        self.lane.uncommitted.snapshot_rows += repaired.written;
        self.lane.uncommitted.repaired_rows += repaired.written + repaired.removed;
        if repaired.written > 0 {
            let log_end = self.feed.source.log_end().await?;
            self.change_record(name, |record| record.repaired_to = Some(log_end)).await?;
        }
        Ok(repaired.is_finished)
    }
}
