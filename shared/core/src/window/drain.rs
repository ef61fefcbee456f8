//! Reading the log into the target.
//!
//! Commits fall between transactions. To make that so at a deadline, the batches of an unfinished transaction are held
//! back. One too large to hold goes to the target after a commit of all that came before it. If time then runs out it
//! is discarded, to have the next window to itself; only when it already had this one to itself is it split.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use chrono::Utc;
use tokio::time::Instant;

use super::clock::Clock;
use super::refresh::REFRESH_INTERVAL;
use super::step::Step;
use super::tables::Backlog;
use super::work::Work;
use crate::{Batch, Lsn, Result, StreamRequest};

const HOLD_BACK_BYTES: usize = 8 << 20;
/// A long window goes back to its backfill after this long, even if the log is not drained.
const TURN: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Aim {
    /// To reach the log's end, and leave time for the loads even if it does not.
    Loads,
    /// To reach the log's end, where rows can be compared.
    LogEnd,
    /// To stay there for as long as the settings say, or until there is other work.
    Linger,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum DrainEnd {
    CaughtUp,
    OutOfTime,
    /// It is the backfill's turn, or what is captured has changed.
    Yielded,
}

#[derive(Default)]
struct OpenTransaction {
    held: Vec<Batch>,
    held_bytes: usize,
    /// Part of it has gone to the target.
    is_large: bool,
    /// In this window.
    follows_other_changes: bool,
    /// It, or one before it, has led to a new look at the tables, which the stream lacks.
    has_refreshed_tables: bool,
}

impl Work<'_> {
    pub(super) async fn drain(&mut self, aim: Aim) -> Result<DrainEnd> {
        self.feed.close_stream().await;
        self.reporter.step = Step::new(format!("waiting for the log at {}", Lsn(self.lane.written.position.log)));
        let asked_at = Utc::now();
        self.reporter.log_end = self.feed.source.log_end().await?;
        self.reporter.mark(self.reporter.log_end, asked_at);
        let linger = match aim {
            Aim::Loads | Aim::LogEnd => Some(Duration::ZERO),
            Aim::Linger if !self.clock.has_deadline() && self.awaits_a_table() => None,
            Aim::Linger => self.settings.linger,
        };
        if self.has_reached_log_end() && linger == Some(Duration::ZERO) {
            return Ok(DrainEnd::CaughtUp);
        }
        let from = self.lane.written.position.clone();
        self.feed.whole_rows_before = Arc::new(self.whole_rows_needed_before().into());
        let start = self.feed.source.stream(StreamRequest {
            from: &from,
            remembered: self.lane.tables.schemas(),
            earlier_columns: self.lane.tables.earlier_columns(self.session.checkpoint.generation),
            whole_rows_before: self.feed.whole_rows_before.clone(),
        });
        let Some(stream) = self.clock.while_reading(Duration::ZERO, None, start).await else {
            return Ok(DrainEnd::OutOfTime);
        };
        self.feed.stream = Some(stream?);

        let mut open = OpenTransaction::default();
        let end = self.read_stream(&mut open, aim, linger).await?;
        if open.is_large && open.follows_other_changes && self.lane.is_atomic() {
            self.lane.discard().await?;
        } else {
            if end == DrainEnd::OutOfTime && self.lane.written.position == from && !self.settings.stop.is_cancelled() {
                // It is small, yet too slow to arrive within a window: without a part, no window would progress.
                self.write_held_until(&mut open, self.clock.with_overtime()).await?;
            }
            self.settle().await?;
            // The server may also spend the whole window decoding one, and send nothing.
            let is_held_up = end == DrainEnd::OutOfTime && (open.is_large || self.is_idle_so_far());
            self.reporter.is_held_up_by_a_transaction = is_held_up && !self.settings.stop.is_cancelled();
        }
        Ok(if open.has_refreshed_tables { DrainEnd::Yielded } else { end })
    }

    /// A row whose key moves from ahead of a load's cursor to behind it is never read, so its change must carry it all.
    fn whole_rows_needed_before(&mut self) -> u64 {
        let loading = !self.lane.tables.pending_loads(&self.lane.settled.backfill).is_empty();
        let replays_over_a_load = self.session.checkpoint.loads_replayed < self.lane.written.backfill.load;
        match loading || self.lane.keeps_rows() {
            true => u64::MAX,
            false if replays_over_a_load => self.reporter.log_end,
            false => 0,
        }
    }

    /// Call once the log has been read to where it ended when the drain began.
    pub(super) fn note_loads_replayed(&mut self) {
        let whole_rows_before = self.feed.whole_rows_before.load(Ordering::SeqCst);
        if whole_rows_before == u64::MAX || self.lane.settled.position.log >= whole_rows_before {
            self.session.checkpoint.loads_replayed = self.lane.settled.backfill.load;
        }
    }

    async fn read_stream(
        &mut self,
        open: &mut OpenTransaction,
        aim: Aim,
        linger: Option<Duration>,
    ) -> Result<DrainEnd> {
        let mut yield_at = (aim == Aim::Loads).then(|| self.clock.half_time().unwrap_or(Instant::now() + TURN));
        let mut refresh_at = Instant::now() + REFRESH_INTERVAL;
        let mut retry_at = self.next_retry().filter(|_| aim == Aim::Linger);
        let mut caught_up_at = None;
        let from = self.lane.written.position.clone();
        loop {
            let now = Instant::now();
            let mut alarms = vec![];
            if !open.is_large {
                if self.has_reached_log_end() {
                    caught_up_at.get_or_insert(now);
                }
                if self.lane.settled.position.log >= self.reporter.log_end {
                    self.note_loads_replayed();
                }
                if open.has_refreshed_tables {
                    return Ok(DrainEnd::Yielded);
                }
                let leave_at = caught_up_at.zip(linger).and_then(|(at, linger)| at.checked_add(linger));
                if leave_at.is_some_and(|at| at <= now) {
                    return Ok(DrainEnd::CaughtUp);
                }
                if yield_at.is_some_and(|at| at <= now) {
                    if self.lane.tables.ready_load(&self.lane.written).is_some() {
                        return Ok(DrainEnd::Yielded);
                    }
                    yield_at = Some(now + Duration::from_millis(100));
                }
                self.settle_if_due().await?;
                if self.session.reread_requests_if_due().await? {
                    return Ok(DrainEnd::Yielded);
                }
                if refresh_at <= now || retry_at.take_if(|at| *at <= now).is_some() {
                    refresh_at = now + REFRESH_INTERVAL;
                    if self.drop_outdated_schemas().await? | self.refresh_tables(Backlog::Unknown).await? {
                        return Ok(DrainEnd::Yielded);
                    }
                    self.describe_tables().await?;
                    let has_waited_enough = linger != self.settings.linger && !self.awaits_a_table();
                    if aim != Aim::Loads && self.lane.is_loading()
                        || aim == Aim::Linger && (self.aim() != aim || has_waited_enough)
                    {
                        return Ok(DrainEnd::Yielded);
                    }
                }
                // Where it started, the target may hold part of a transaction.
                let position = &self.lane.written.position;
                let may_beat = position.index == 0 && *position != from || self.has_reached_log_end();
                if may_beat && !self.clock.is_over(Duration::ZERO) {
                    self.beat_if_due().await?;
                }
                let commit_at = self.lane.uncommitted.due_at(&self.settings.flush);
                alarms =
                    vec![leave_at, yield_at, Some(refresh_at), Some(self.session.requests_due_at), retry_at, commit_at];
                alarms.push(self.lane.pulse.due_at.filter(|_| may_beat));
            }
            if self.lane.target.pending().is_overdue {
                self.settle().await?;
            }
            self.save_if_due().await?;

            let reserve = self.lane.target.pending().time_to_commit;
            let wake = alarms.into_iter().flatten().chain([self.save_due_at()]).min();
            let Some(stream) = self.feed.stream.as_mut().filter(|_| !self.clock.is_over(reserve)) else {
                return Ok(if self.has_reached_log_end() { DrainEnd::CaughtUp } else { DrainEnd::OutOfTime });
            };
            if let Some(batch) = self.clock.while_reading(reserve, wake, stream.next()).await {
                self.accept(batch?, open).await?;
            }
        }
    }

    async fn accept(&mut self, batch: Batch, open: &mut OpenTransaction) -> Result<()> {
        let Some(transaction) = &batch.open else {
            open.held.push(batch);
            self.write_held(open).await?;
            *open = OpenTransaction { has_refreshed_tables: open.has_refreshed_tables, ..OpenTransaction::default() };
            return Ok(());
        };
        if open.held.is_empty() && !open.is_large {
            open.follows_other_changes = !self.is_idle_so_far();
            self.reporter.step = Step::new(format!(
                "reading transaction {} (commit at {}), which the server sends from its start each time",
                transaction.id,
                Lsn(transaction.start.log)
            ));
        }
        open.held_bytes += batch.bytes;
        open.held.push(batch);
        if !open.is_large && open.held_bytes > HOLD_BACK_BYTES {
            self.settle().await?;
            open.is_large = true;
        }
        if open.is_large { self.write_held(open).await } else { Ok(()) }
    }

    async fn write_held(&mut self, open: &mut OpenTransaction) -> Result<()> {
        self.write_held_until(open, self.clock.clone()).await
    }

    /// A slow broker must not take the window past its deadline. The next one reads the rest again.
    async fn write_held_until(&mut self, open: &mut OpenTransaction, clock: Clock) -> Result<()> {
        let may_stop = !self.lane.is_atomic();
        let must_stop = || may_stop && clock.is_over(Duration::ZERO);
        for mut batch in open.held.drain(..) {
            open.has_refreshed_tables |= self.refresh_for(&batch).await?;
            open.has_refreshed_tables |= self.obey_signals(&batch).await?;
            if open.has_refreshed_tables && self.lane.keeps_rows() {
                self.lane.tables.rename_changes(&mut batch);
            }
            self.lane.tables.drop_unwanted_changes(&mut batch, &self.lane.settled.backfill, &mut *self.lane.target);
            while let Some(portion) = batch.take_first(self.lane.target.pending().portion) {
                self.write_batch(portion).await?;
                if must_stop() {
                    return Ok(());
                }
            }
            self.write_batch(batch).await?;
            if must_stop() {
                break;
            }
        }
        Ok(())
    }

    async fn write_batch(&mut self, batch: Batch) -> Result<()> {
        let commit_time = batch.changes().next_back().map(|change| change.transaction.committed_at);
        self.lane.write(batch, self.session).await?;
        self.reporter.newest_commit_time = commit_time.or(self.reporter.newest_commit_time);
        Ok(())
    }

    fn is_idle_so_far(&self) -> bool {
        self.reporter.report.changes + self.lane.uncommitted.changes == 0
    }

    fn has_reached_log_end(&self) -> bool {
        self.lane.written.position.index == 0 && self.lane.written.position.log >= self.reporter.log_end
    }
}
