//! The snapshot modes that do more than choose whether to load at set-up.

use std::sync::atomic::Ordering;

use chrono::Utc;

use super::Window;
use super::admin::start_new_generation;
use super::step::Step;
use super::work::Work;
use crate::{Checkpoint, Class, Ending, Error, LastError, Removal, Result, Source, Status};

const HAS_ENDED: &str = "snapshot.mode=initial_only has loaded the tables, so no changes are delivered and no log is \
    kept for this pipeline. `tidegate resync` loads them again";

impl Window<'_> {
    /// Until set-up has ended, the log may be another tool's, and whole.
    pub(super) fn is_own_gap(&self, error: &Error) -> bool {
        error.is(Class::Gap) && self.session.checkpoint.scanned_to.is_some()
    }

    /// A kill before the save leaves the gap for the next window to find.
    pub(super) async fn resync_after(&mut self, gap: &Error) -> Result<()> {
        self.feed = None;
        self.lane.is_attached = false;
        self.reporter.step = Step::new("starting again after a gap");
        self.reporter.warnings.notice(format!(
            "CHANGES WERE LOST: {}. Because snapshot.mode is when_needed, every table is loaded again. Rows that were \
             deleted meanwhile get no event",
            gap.cause()
        ));
        start_new_generation(&*self.connector, &mut self.session, false).await?;
        self.session.checkpoint.activity.record_error(&LastError::of(gap));
        self.session.save().await
    }

    /// In place of the work, for a pipeline that was only to load, and has done so.
    pub(super) async fn stay_ended(&mut self) -> Result<()> {
        if self.session.checkpoint.ending == Some(Ending::Begun) {
            let mut source = self.connector.open(&self.session.claim(false)).await?;
            free_the_log(&mut *source, &mut self.session.checkpoint).await?;
        }
        self.session.checkpoint.last_error = None;
        self.session.checkpoint.activity.current_as_of = Some(Utc::now());
        self.reporter.warnings.notice(HAS_ENDED.to_owned());
        self.reporter.report.status = Status::CaughtUp;
        Ok(())
    }
}

impl Work<'_> {
    /// A load that is already under way goes on, so a process that keeps restarting still finishes it.
    pub(super) async fn reload_if_due(&mut self) -> Result<()> {
        let is_due = &self.settings.snapshots.is_reload_due;
        if !is_due.load(Ordering::SeqCst) {
            return Ok(());
        }
        let tables = &self.lane.tables;
        let not_before = tables.captured_at;
        let wanted = tables.present.keys().filter(|name| self.settings.selection.loads(name, false));
        let loaded =
            wanted.filter_map(|name| tables.record(name)).filter(|it| !it.is_pending(&self.lane.written.backfill));
        let mut queued = Vec::new();
        for record in loaded.collect::<Vec<_>>() {
            match self.lifecycle().obstacle_to_reload(&record) {
                Some(why) => {
                    self.reporter.warnings.notice(format!("{} is not loaded again: {why}", record.schema.name))
                }
                None => queued.push(self.lifecycle().reloaded_as_asked(record, not_before)),
            }
        }
        self.save_records(queued).await?;
        is_due.store(false, Ordering::SeqCst);
        Ok(())
    }

    /// Call when caught up. The changes that came during the load have been delivered, so the rows are of one moment.
    pub(super) async fn end_if_loaded(&mut self) -> Result<()> {
        let (tables, cursor) = (&self.lane.tables, &self.lane.settled.backfill);
        let awaits_rows = !tables.pending_loads(cursor).is_empty()
            || tables.records().any(|record| record.is_paused() || record.is_undeliverable());
        if !self.settings.snapshots.ends_after_load || awaits_rows {
            return Ok(());
        }
        let skipped = tables.skipped.iter().map(|it| it.table.as_str()).collect::<Vec<_>>().join(", ");
        if self.feed.has_postponed {
            self.reporter.warnings.notice(format!("the load goes on, because a table is locked. It lacks {skipped}"));
            self.reporter.report.status = Status::More;
            return Ok(());
        }
        self.feed.close_stream().await;
        // First, or the next window would take the missing slot for a gap.
        self.session.checkpoint.ending = Some(Ending::Begun);
        self.session.save().await?;
        free_the_log(&mut *self.feed.source, &mut self.session.checkpoint).await?;
        self.reporter.warnings.notice(HAS_ENDED.to_owned());
        if !skipped.is_empty() {
            self.reporter.warnings.notice(format!("these tables were skipped, and are not loaded: {skipped}"));
        }
        Ok(())
    }
}

/// The source's state stays, so that a pipeline that is later asked for changes finds the gap.
async fn free_the_log(source: &mut dyn Source, checkpoint: &mut Checkpoint) -> Result<()> {
    for removed in source.tear_down(&checkpoint.source_state.clone().unwrap_or_default(), Removal::EndOfLoad).await? {
        tracing::info!("dropped {removed}");
    }
    checkpoint.ending = Some(Ending::Done);
    checkpoint.activity.log = Default::default();
    Ok(())
}
