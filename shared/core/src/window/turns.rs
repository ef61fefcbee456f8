//! The middle of a window: the log, the loads, the repairs and the audit take turns until all are done, or time is up.

use std::time::Duration;

use tokio::time::Instant;
use tracing::{Instrument, Span, info_span};

use super::attach::Start;
use super::drain::{Aim, DrainEnd};
use super::error::WindowError;
use super::tables::Backlog;
use super::work::Work;
use crate::{Result, Status};

impl Work<'_> {
    pub(super) async fn deliver(&mut self, start: Start) -> Result<()> {
        let settled_at_start = self.lane.settled.clone();
        self.set_blamed_table_aside().await?;
        self.refresh_tables(if let Start::SetUp(backlog) = start { backlog } else { Backlog::Unknown }).await?;
        self.reload_if_due().await?;
        self.describe_tables().await?;
        if start != Start::Resumed {
            // Before any drain, while the snapshot that came with the slot can still be used.
            self.backfill().instrument(info_span!("backfill")).await?;
        }
        let status = self.take_turns().await?;
        self.reporter.report.status = status;
        if status == Status::CaughtUp {
            self.note_loads_replayed();
            self.drop_outdated_schemas().await?;
        }
        self.update_catalog().await?;
        self.wait_for_action().await;
        let has_progressed = self.lane.settled != settled_at_start
            || self.reporter.report.snapshot_rows > 0
            || self.reporter.has_worked
            || start != Start::Resumed
            || self.awaits_workers();
        match self.reporter.deferred.take() {
            Some(error) => Err(error),
            None if status == Status::More && !has_progressed && !self.settings.stop.is_cancelled() => {
                Err(WindowError::Stalled { step: self.reporter.step.clone() }.into())
            }
            None if status == Status::CaughtUp => self.end_if_loaded().await,
            None => Ok(()),
        }
    }

    async fn take_turns(&mut self) -> Result<Status> {
        let mut has_caught_up = false;
        loop {
            if self.session.requests.paused {
                return Ok(Status::Paused);
            }
            let aim = self.aim();
            let span = if self.settings.is_endless() { Span::none() } else { info_span!("drain") };
            let end = self.drain(aim).instrument(span).await?;
            has_caught_up |= end == DrainEnd::CaughtUp;
            if self.session.requests.paused {
                return Ok(Status::Paused);
            }
            self.obey_requests().await?;
            if end == DrainEnd::CaughtUp && !self.clock.is_over(Duration::ZERO) {
                self.beat_if_due().await?;
            }
            // What the log has just said of a table may call for a load.
            self.describe_tables().await?;
            match end {
                DrainEnd::CaughtUp if aim == Aim::Linger && self.aim() == Aim::Linger => break,
                DrainEnd::CaughtUp => self.take_turn_at_comparing().instrument(info_span!("compare")).await?,
                DrainEnd::OutOfTime if aim != Aim::Loads => break,
                DrainEnd::OutOfTime | DrainEnd::Yielded => {}
            }
            let rows_before = self.reporter.report.snapshot_rows;
            self.backfill().instrument(info_span!("backfill")).await?;
            // Loaded rows are ahead of the log, and its replay takes some of them back for a while.
            has_caught_up &= self.reporter.report.snapshot_rows == rows_before;
            if self.session.requests.paused {
                return Ok(Status::Paused);
            }
            if self.clock.is_over(Duration::ZERO) || self.awaits_workers() {
                // Only the audit may end a window that has nothing left to do.
                has_caught_up &= aim == Aim::LogEnd && self.reporter.report.snapshot_rows == 0;
                break;
            }
            if self.clock.is_long() && self.aim() != Aim::Linger {
                self.refresh_tables_if_due().await?;
            }
        }
        let is_done = has_caught_up && !self.lane.tables.has_work_left(&self.lane.written.backfill);
        // A table that waits for a lock, or a grant, has not stalled the window.
        self.reporter.has_worked |= has_caught_up && self.aim() == Aim::Linger;
        Ok(if is_done && self.next_to_check().is_none() { Status::CaughtUp } else { Status::More })
    }

    /// What the next drain is for.
    pub(super) fn aim(&self) -> Aim {
        if self.lane.is_loading() {
            Aim::Loads
        } else if self.has_repairs() || self.next_to_check().is_some() || self.next_to_audit().is_some() {
            Aim::LogEnd
        } else {
            Aim::Linger
        }
    }

    /// Call only when the log has just been read to its end. The audit has only the time that nothing else wants.
    async fn take_turn_at_comparing(&mut self) -> Result<()> {
        if self.has_repairs() || self.next_to_check().is_some() {
            self.look_before_reading().await?;
        }
        let until = self.end_of_turn();
        loop {
            if let Some(record) = self.next_to_repair() {
                self.repair(&record, until).await?;
            } else if let Some(record) = self.next_to_check() {
                self.check_rows(&record, until).await?;
            } else if let Some(record) = self.next_to_audit().filter(|_| !self.lane.is_loading()) {
                self.feed.close_stream().await;
                self.audit(&record, until).await?;
                self.repair_known_differences().await?;
            } else {
                return Ok(());
            }
            self.save_if_due().await?;
            if Instant::now() >= until || self.clock.is_over(Duration::ZERO) || self.is_asked_to_stop(None).await? {
                return Ok(());
            }
        }
    }
}
