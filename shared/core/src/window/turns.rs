//! The middle of a window: the log and the backfill take turns until both are done, or time is up.

use std::time::Duration;

use tracing::{Instrument, Span, info_span};

use super::attach::Start;
use super::drain::DrainEnd;
use super::error::WindowError;
use super::tables::Backlog;
use super::work::Work;
use crate::{Result, Status};

impl Work<'_> {
    pub(super) async fn deliver(&mut self, start: Start) -> Result<()> {
        let settled_at_start = self.lane.settled.clone();
        self.refresh_tables(if let Start::SetUp(backlog) = start { backlog } else { Backlog::Unknown }).await?;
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
        let has_progressed = self.lane.settled != settled_at_start
            || self.reporter.report.snapshot_rows > 0
            || start != Start::Resumed
            || self.awaits_workers();
        match self.reporter.deferred.take() {
            Some(error) => Err(error),
            None if status == Status::More && !has_progressed && !self.settings.stop.is_cancelled() => {
                Err(WindowError::Stalled { step: self.reporter.step.clone() }.into())
            }
            None => Ok(()),
        }
    }

    async fn take_turns(&mut self) -> Result<Status> {
        loop {
            let was_loading = self.lane.is_loading();
            let span = if self.settings.is_endless() { Span::none() } else { info_span!("drain") };
            let end = self.drain(was_loading).instrument(span).await?;
            if end == DrainEnd::Yielded {
                if self.session.requests.paused {
                    return Ok(Status::Paused);
                }
                self.obey_table_pauses().await?;
            }
            // What the log has just said of a table may call for a load.
            self.describe_tables().await?;
            match end {
                DrainEnd::CaughtUp if !was_loading && !self.lane.is_loading() => return Ok(Status::CaughtUp),
                DrainEnd::OutOfTime if !was_loading => return Ok(Status::More),
                _ => self.backfill().instrument(info_span!("backfill")).await?,
            }
            if self.clock.is_over(Duration::ZERO) || self.awaits_workers() {
                return Ok(Status::More);
            }
            if self.clock.is_long() && self.lane.is_loading() {
                self.session.reread_requests().await?;
                if self.session.requests.paused {
                    return Ok(Status::Paused);
                }
                self.refresh_tables(Backlog::Unknown).await?;
                self.describe_tables().await?;
            }
        }
    }
}
