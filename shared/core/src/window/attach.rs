//! The start of a window: proving that checkpoint, target and source belong together, and setting up the first time.

use super::lifecycle::with_new_load;
use super::pairing::Pairing;
use super::step::Step;
use super::tables::Backlog;
use super::work::Work;
use crate::{Adoption, ErrorKind, Held, Lineage, LogStart, Part, Position, Result, TableRecord};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Start {
    Resumed,
    /// This window did the set-up.
    SetUp(Backlog),
}

impl Work<'_> {
    /// Finds where to resume.
    pub(super) async fn attach(&mut self, held: Held, records: Vec<TableRecord>) -> Result<Start> {
        self.lane.tables.start_again(records);
        let pairing = Pairing {
            pipeline: &self.settings.pipeline,
            store: self.session.address(),
            target: self.lane.target.address(),
            adopts: self.settings.adopt,
        };
        let held = pairing.held_by_target(&mut self.session.checkpoint, held)?;
        let mut progress = held.clone().unwrap_or_default();
        let start = if let Some(scanned_to) = &self.session.checkpoint.scanned_to {
            progress.position = progress.position.max(scanned_to.clone());
            Start::Resumed
        } else {
            let log = self.set_up(held.map(|held| held.position)).await?;
            progress.position = log.position;
            let may_have_backlog = log.has_backlog || self.settings.adopt != Adoption::Nothing;
            Start::SetUp(if may_have_backlog { Backlog::Unknown } else { Backlog::None })
        };

        self.reporter.step = Step::new(format!("checking {}", self.feed.source.address()));
        let state_before = self.session.checkpoint.source_state.clone();
        let mut state = state_before.clone().unwrap_or_default();
        let lineage = self.feed.source.verify(&mut state, &progress.position).await?;
        self.lane.written = progress.clone();
        self.lane.settled = progress;
        self.catch_up_parked_load().await?;
        if lineage == Lineage::Promoted {
            self.repeat_unconfirmed_reads().await?;
        }
        let checkpoint = &mut self.session.checkpoint;
        checkpoint.source_state = Some(state);
        checkpoint.ending = None;
        checkpoint.source = self.feed.source.address();
        checkpoint.target = self.lane.target.address();
        if start != Start::Resumed {
            // Marks the target as this pipeline's even if there are no rows yet.
            self.commit().await?;
        }
        // A new timeline must be on record before the target passes the point where it forked.
        if start != Start::Resumed || self.session.checkpoint.source_state != state_before {
            self.session.save().await?;
        }
        self.lane.is_attached = true;
        Ok(start)
    }

    /// Loads and repairs read ahead of the log. Until the log has caught up, their rows may exist only on the old server.
    async fn repeat_unconfirmed_reads(&mut self) -> Result<()> {
        let progress = self.lane.written.clone();
        let begun = self.session.checkpoint.loads_replayed..=progress.backfill.load;
        let has_loaded = |it: &TableRecord| {
            it.load.is_some_and(|load| begun.contains(&load))
                || it.parked.is_some() && it.is_pending(&progress.backfill)
        };
        let mut repeated = Vec::new();
        for record in self.lane.tables.records().cloned().collect::<Vec<_>>() {
            if has_loaded(&record) {
                repeated.push(with_new_load(record));
            } else if record.repaired_to.is_some_and(|log| log > progress.position.log) {
                let cause = "a standby was promoted just after a repair";
                repeated.push(self.lifecycle().repairing_unasked(record, cause, Part::default()));
            }
        }
        self.save_records(repeated).await
    }

    async fn set_up(&mut self, delivered: Option<Position>) -> Result<LogStart> {
        let source = &mut self.feed.source;
        self.reporter.step =
            Step::new(format!("setting up on {}, which waits for open transactions", source.address()));
        let is_first_attempt = self.session.checkpoint.source_state.is_none();
        if is_first_attempt {
            self.session.checkpoint.source_state = Some(source.plan(self.settings.adopt).await?);
            self.session.checkpoint.source = source.address();
            self.session.save().await?;
        }
        let checkpoint = &mut self.session.checkpoint;
        let state = checkpoint.source_state.get_or_insert_default();
        let start = source.set_up(state, checkpoint.generation, delivered.as_ref()).await;
        // A later generation follows a gap, or a resync.
        let snapshots = &self.settings.snapshots;
        let may_skip = snapshots.skips_on_takeover && !snapshots.ends_after_load && checkpoint.generation == 1;
        checkpoint.skips_first_load = may_skip && start.as_ref().is_ok_and(|start| start.takes_over);
        let is_refused = start.as_ref().is_err_and(|error| error.kind() != ErrorKind::Transient);
        if is_first_attempt && is_refused && !source.has_made_log() {
            // Keeping the intent would claim one that someone else makes later.
            checkpoint.source_state = None;
        }
        start
    }
}
