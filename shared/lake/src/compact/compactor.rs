//! Takes tables through their rounds, and commits each plan, step and finish.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tidegate_core::Result;
use tokio::task::JoinSet;

use super::clean::check_bases;
use super::deferral::defer;
use super::round::Round;
use super::schedule;
use super::settings::{CompactSettings, Compacted, StepId};
use super::steps::{self, Finished};
use crate::commit::{Compaction, Ledger, Mark, Move, Outcome, Table};
use crate::error::LakeError;
use crate::retention::cutoff;

/// Small tables share a commit, or thousands of them would each rewrite the whole record.
const TABLES_PER_COMMIT: usize = 200;
const LONGEST_WAIT_FOR_COMMIT: Duration = Duration::from_secs(5);

pub struct Compactor<'a> {
    pub ledger: Ledger,
    settings: &'a CompactSettings,
    finished: Vec<Finished>,
    started: Instant,
    committed_at: Instant,
    /// The longest that a step or a finish has taken. Until one has, the deadline is not looked at, so each run progresses.
    longest: Option<Duration>,
    pub done: Compacted,
}

impl<'a> Compactor<'a> {
    pub fn new(ledger: Ledger, settings: &'a CompactSettings) -> Self {
        Self {
            ledger,
            settings,
            finished: Vec::new(),
            started: Instant::now(),
            committed_at: Instant::now(),
            longest: None,
            done: Compacted::default(),
        }
    }

    /// It fails for one that has been renamed or removed meanwhile.
    pub fn table(&self, key: &str) -> Result<&Table> {
        self.ledger.record.tables.get(key).ok_or_else(|| LakeError::Moved(self.ledger.store.address()).into())
    }

    pub fn has_work(&self, key: &str, goal: Mark) -> bool {
        // The goal may be that of another table, which had the name then.
        let has_work = |table: &Table| {
            goal.epoch <= table.log.head.epoch && schedule::has_work(table, goal, &self.ledger.store.address())
        };
        self.table(key).is_ok_and(has_work)
    }

    fn plan_of(&self, key: &str) -> Option<&Compaction> {
        self.table(key).ok()?.compaction.as_ref()
    }

    fn is_out_of_time(&mut self) -> bool {
        let is_late = self.settings.deadline.zip(self.longest).is_some_and(|(deadline, longest)| {
            Instant::now() + 2 * longest > deadline - (deadline - self.started) / 10
        });
        self.done.more |= is_late || self.settings.stop.is_cancelled();
        self.done.more
    }

    /// Runs rounds until the table's base has reached `goal`, or its last round waits for a commit or for others.
    pub async fn fold(&mut self, key: &str, goal: Mark) -> Result<()> {
        let Ok((name, start)) = self.table(key).map(|table| (table.name.clone(), table.floor())) else { return Ok(()) };
        if !self.done.more {
            check_bases(&mut self.ledger, |table| table.name == name).await?;
        }
        let job = format!("compacting {key}");
        let mut has_folded = false;
        while self.has_work(key, goal) && !self.is_out_of_time() {
            match self.fold_round(key, goal, start, &job).await {
                Ok(None) => break,
                Ok(Some(finished)) => {
                    let is_last = finished.base.floor.epoch >= goal.epoch && finished.builds_on.plan.is_none();
                    self.done.tables += u64::from(!std::mem::replace(&mut has_folded, true));
                    self.settings.meter.show(
                        &job,
                        finished.base.floor.rows - start.rows,
                        goal.rows.saturating_sub(start.rows),
                    );
                    self.finished.push(finished);
                    if is_last
                        && self.finished.len() < TABLES_PER_COMMIT
                        && self.committed_at.elapsed() < LONGEST_WAIT_FOR_COMMIT
                    {
                        break;
                    }
                    self.commit_finished().await?;
                }
                Err(error) => self.ledger.refresh_or_fail(error, |table| table.name == name).await?,
            }
        }
        Ok(())
    }

    async fn fold_round(&mut self, key: &str, goal: Mark, start: Mark, job: &str) -> Result<Option<Finished>> {
        if self.settings.hands_out_steps && self.hand_out(key) {
            return Ok(None);
        }
        let (mut started, mut round) = (Instant::now(), self.round(key, goal).await?);
        while round.defers {
            self.settings.meter.show(job, round.plan.until.rows - start.rows, goal.rows.saturating_sub(start.rows));
            self.commit_deferral(key, round).await?;
            self.longest = self.longest.max(Some(started.elapsed()));
            if self.is_out_of_time() || !self.has_work(key, goal) {
                return Ok(None);
            }
            (started, round) = (Instant::now(), self.round(key, goal).await?);
        }
        let (plan, floor) = (&round.plan, round.table.floor());
        if round.table.compaction.is_some() || plan.steps.len() > 1 {
            let state = round.table.base_state();
            self.ledger
                .update(|edit| {
                    let table = edit.record.tables.get_mut(key).filter(|table| table.base_state() == state);
                    table
                        .filter(|table| table.compaction.is_none())
                        .map(|table| table.compaction = Some(plan.clone()))
                        .is_some()
                })
                .await?;
            if self.settings.hands_out_steps && self.hand_out(key) {
                return Ok(None);
            }
            let (steps, rows) = (plan.steps.len().max(1) as u64, plan.until.rows - floor.rows);
            let meter = self.settings.meter.clone();
            let show = |left: usize| {
                meter.show(
                    job,
                    plan.until.rows - start.rows - rows * (left as u64 + 1) / (steps + 1),
                    goal.rows.saturating_sub(start.rows),
                )
            };
            self.run_steps(&round, self.open_steps(key, &plan.id), show).await?;
            let is_ours = self.plan_of(key).is_some_and(|latest| latest.id == plan.id);
            if !is_ours || self.is_out_of_time() {
                return Ok(None);
            }
        }
        let (started, table) = (Instant::now(), self.table(key)?.clone());
        let finished = steps::finish(round, &table).await?;
        self.longest = self.longest.max(Some(started.elapsed()));
        Ok(Some(finished))
    }

    async fn commit_deferral(&mut self, key: &str, round: Arc<Round>) -> Result<()> {
        let (state, shape) = (round.table.base_state(), round.shape.clone());
        let (deferred, moves) = defer(round).await?;
        let was_first = self.ledger.update(|edit| {
            let Some(table) = edit.record.tables.get_mut(key).filter(|table| table.base_state() == state) else {
                return false;
            };
            let earlier = table.deferred.replace(deferred.clone()).unwrap_or_default();
            edit.replaced.extend(earlier.dead.into_iter().filter(|path| !deferred.dead.contains(path)));
            table.add_shape(&shape);
            edit.record.moves = moves.clone();
            true
        });
        if !was_first.await? {
            self.ledger.discard(&moves).await;
        }
        Ok(())
    }

    pub async fn round(&self, key: &str, goal: Mark) -> Result<Arc<Round>> {
        let (table, deleted_since) = (self.table(key)?, cutoff(self.settings.retention.deleted).timestamp_micros());
        Round::open(&self.ledger, table, goal, self.settings.memory, deleted_since).await.map(Arc::new)
    }

    pub fn open_steps(&self, key: &str, plan: &str) -> Vec<usize> {
        let plan = self.plan_of(key).filter(|latest| latest.id == plan);
        plan.iter()
            .flat_map(|plan| plan.steps.iter().enumerate())
            .filter(|(_, step)| step.outcome.is_none())
            .map(|(index, _)| index)
            .collect()
    }

    /// Returns whether the table has steps for others to run.
    fn hand_out(&mut self, key: &str) -> bool {
        let Some(plan) = self.plan_of(key) else { return false };
        let mut steps: Vec<_> = self.open_steps(key, &plan.id).into_iter().map(Some).collect();
        if plan.columns.key.is_empty() && !steps.is_empty() {
            steps = vec![None];
        }
        let ids: Vec<_> =
            steps.iter().map(|&step| StepId { table: key.to_owned(), plan: plan.id.clone(), step }).collect();
        self.done.open_steps.extend(ids);
        !steps.is_empty()
    }

    /// Commits each step as it ends, and tells `show` how many are left.
    pub async fn run_steps(&mut self, round: &Arc<Round>, steps: Vec<usize>, show: impl Fn(usize)) -> Result<()> {
        let (key, workers) = (round.table.name.to_string(), if round.has_key() { self.settings.workers } else { 1 });
        let (mut waiting, mut running, mut uncommitted) = (steps.into_iter(), JoinSet::new(), None);
        loop {
            show(waiting.len() + running.len());
            while running.len() < workers && waiting.len() > 0 && !self.is_out_of_time() {
                let open = self.open_steps(&key, &round.plan.id);
                let Some((step, plan)) = waiting.find(|step| open.contains(step)).zip(self.plan_of(&key).cloned())
                else {
                    break;
                };
                let (round, started) = (round.clone(), Instant::now());
                running.spawn(async move { (step, steps::run(round, &plan, step).await, started.elapsed()) });
            }
            if let Some((step, outcome, moves)) = uncommitted.take() {
                self.commit_step(round, step, outcome, moves).await?;
            }
            let Some(ended) = running.join_next().await else { return Ok(()) };
            let (step, outcome, took) = ended.map_err(LakeError::encoding)?;
            let (outcome, moves) = outcome?;
            self.longest = self.longest.max(Some(took));
            // The next step need not wait for this one's commit, unless it builds on it.
            if round.has_key() {
                uncommitted = Some((step, outcome, moves));
            } else {
                self.commit_step(round, step, outcome, moves).await?;
            }
        }
    }

    async fn commit_step(&mut self, round: &Round, step: usize, outcome: Outcome, moves: Vec<Move>) -> Result<()> {
        let was_first = self.ledger.update(|edit| {
            let Some(table) = edit.record.tables.get_mut(&round.table.name.to_string()) else { return false };
            let plan = table.compaction.as_mut().filter(|plan| plan.id == round.plan.id);
            let Some(step) = plan.map(|plan| &mut plan.steps[step]).filter(|step| step.outcome.is_none()) else {
                return false;
            };
            step.outcome = Some(outcome.clone());
            table.add_shape(&round.shape);
            edit.record.moves = moves.clone();
            true
        });
        if !was_first.await? {
            self.ledger.discard(&moves).await;
        }
        Ok(())
    }

    pub async fn commit_finished(&mut self) -> Result<()> {
        let (finished, mut figures) = (std::mem::take(&mut self.finished), (0, 0));
        let mut dropped = Vec::new();
        let is_committed = self.ledger.update(|edit| {
            (figures, dropped) = ((0, 0), Vec::new());
            for Finished { key, builds_on, shape, base, moves } in &finished {
                let is_current = |table: &&mut Table| table.base_state() == *builds_on;
                let Some(table) = edit.record.tables.get_mut(key).filter(is_current) else {
                    dropped.extend(moves.iter().cloned());
                    continue;
                };
                let old: HashSet<_> = table.base_files().iter().map(|file| &file.path).collect();
                figures.0 += base.floor.rows - table.floor().rows;
                figures.1 +=
                    base.files.iter().filter(|file| !old.contains(&file.path)).map(|file| file.bytes).sum::<u64>();
                table.add_shape(shape);
                edit.replace_base(key, base.clone());
                edit.record.moves.extend(moves.iter().cloned());
            }
            !edit.record.moves.is_empty()
        });
        if is_committed.await? {
            (self.done.changes, self.done.bytes_written) =
                (self.done.changes + figures.0, self.done.bytes_written + figures.1);
        }
        self.ledger.discard(&dropped).await;
        self.committed_at = Instant::now();
        Ok(())
    }
}
