//! Compaction: folding deltas into the base, from storage alone and beside anything else that writes to the lake.
//!
//! It takes no lease. Each commit says what it builds on, and is dropped if that has changed.

mod changes;
mod clean;
mod rewrite;
mod round;
mod schedule;

use std::sync::Arc;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};
use tidegate_core::{BlobStore, Catalog, ErrorKind, Meter, Result, SkippedTable};
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

pub use self::changes::{DeltaBatch, key_places};
pub use self::clean::Retention;
use self::clean::{Due, check_files, cutoff};
use self::round::{Finished, Round};
use crate::commit::{Ledger, Mark, Table, catalog};

const ATTEMPTS: usize = 3;
/// Small tables share a commit, or thousands of them would each rewrite the whole record.
const TABLES_PER_COMMIT: usize = 200;
const LONGEST_WAIT_FOR_COMMIT: Duration = Duration::from_secs(5);

#[derive(Clone, Debug)]
pub struct CompactSettings {
    /// None named means all.
    pub tables: Vec<String>,
    /// Pass over the tables whose deltas are not worth the rewrite yet.
    pub if_worthwhile: bool,
    /// Plan the large tables' steps for others to run, and finish those whose steps are done.
    pub hands_out_steps: bool,
    /// For the changes of one round.
    pub memory: u64,
    pub workers: usize,
    /// No step starts unless it is likely to end a tenth of the time before this, which is left for the clean-up.
    pub deadline: Option<Instant>,
    pub retention: Retention,
    pub stop: CancellationToken,
    pub meter: Meter,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct StepId {
    pub table: String,
    pub plan: String,
    /// `None` for all of a keyless table's, which must run in order.
    pub step: Option<usize>,
}

#[derive(Debug, Default, Serialize)]
pub struct Compacted {
    /// Whether time ran out first.
    #[serde(skip)]
    pub more: bool,
    pub tables: u64,
    pub changes: u64,
    pub bytes_written: u64,
    pub files_removed: u64,
    pub skipped_tables: Vec<SkippedTable>,
    #[serde(skip)]
    pub open_steps: Vec<StepId>,
}

pub async fn compact(
    store: Arc<dyn BlobStore>,
    catalog: Option<Arc<dyn Catalog>>,
    settings: &CompactSettings,
) -> Result<Compacted> {
    let mut compactor = Compactor::open(store, settings).await?;
    let (mut goals, skipped) = schedule::choose(&compactor.ledger, settings)?;
    compactor.done.skipped_tables = skipped;
    // One damaged table must not hold up the others.
    let (mut failure, root) = (None, compactor.ledger.store.address());
    // A commit that another compaction has overtaken is dropped, and that one may not get as far.
    for _ in 0..ATTEMPTS {
        for (key, goal) in std::mem::take(&mut goals) {
            match compactor.fold(&key, goal).await {
                Err(error) if error.kind() == ErrorKind::Stop => {
                    failure.replace(error).iter().for_each(|earlier| tracing::error!("{earlier}"))
                }
                outcome => goals.push(outcome.map(|()| (key, goal))?),
            }
        }
        compactor.commit_finished().await?;
        let is_handed_out = |key: &String| compactor.done.open_steps.iter().any(|step| step.table == *key);
        goals.retain(|(key, goal)| schedule::has_work(compactor.table(key), *goal, &root) && !is_handed_out(key));
    }
    compactor.done.more |= !goals.is_empty();
    let Compactor { mut ledger, mut done, .. } = compactor;
    let due = if failure.is_none() { Some(Due::release(&mut ledger, &settings.retention).await?) } else { None };
    if let Some(catalog) = catalog {
        catalog.register(&catalog::describe(&ledger.record, &ledger.store.address())).await?;
    }
    if let Some(due) = due {
        let is_late =
            || settings.stop.is_cancelled() || settings.deadline.is_some_and(|deadline| Instant::now() > deadline);
        let (removed, more) = due.delete(&ledger, is_late).await?;
        (done.files_removed, done.more) = (removed, done.more || more);
    }
    failure.map_or(Ok(done), Err)
}

/// Returns false if the deadline came first. A step that is done, or whose plan is over, needs nothing.
pub async fn compact_step(store: Arc<dyn BlobStore>, settings: &CompactSettings, id: &StepId) -> Result<bool> {
    let mut compactor = Compactor::open(store, settings).await?;
    let is_wanted = |step: &usize| id.step.is_none_or(|wanted| wanted == *step);
    let steps: Vec<_> = compactor.open_steps(&id.table, &id.plan).into_iter().filter(is_wanted).collect();
    if !steps.is_empty() {
        let round = compactor.round(&id.table, Mark::default()).await?;
        compactor.run_steps(&round, steps).await?;
    }
    Ok(!compactor.done.more)
}

struct Compactor<'a> {
    ledger: Ledger,
    settings: &'a CompactSettings,
    finished: Vec<Finished>,
    started: Instant,
    committed_at: Instant,
    /// The longest that a step or a finish has taken. Until one has, the deadline is not looked at, so each run progresses.
    longest: Option<Duration>,
    done: Compacted,
}

impl<'a> Compactor<'a> {
    async fn open(store: Arc<dyn BlobStore>, settings: &'a CompactSettings) -> Result<Self> {
        let ledger = Ledger::open(store).await?;
        Ok(Self {
            ledger,
            settings,
            finished: Vec::new(),
            started: Instant::now(),
            committed_at: Instant::now(),
            longest: None,
            done: Compacted::default(),
        })
    }

    fn table(&self, key: &str) -> &Table {
        &self.ledger.record.tables[key]
    }

    fn is_out_of_time(&mut self) -> bool {
        let is_late = self.settings.deadline.zip(self.longest).is_some_and(|(deadline, longest)| {
            Instant::now() + 2 * longest > deadline - (deadline - self.started) / 10
        });
        self.done.more |= is_late || self.settings.stop.is_cancelled();
        self.done.more
    }

    /// Runs rounds until the table's base has reached `goal`, or its last round waits for a commit or for others.
    async fn fold(&mut self, key: &str, goal: Mark) -> Result<()> {
        let (start, job) = (self.table(key).floor(), format!("compacting {key}"));
        if !self.done.more {
            check_files(&*self.ledger.store, self.table(key)).await?;
        }
        let mut has_folded = false;
        while schedule::has_work(self.table(key), goal, &self.ledger.store.address()) && !self.is_out_of_time() {
            let before = schedule::state_of(self.table(key));
            match self.fold_round(key, goal, start, &job).await {
                Ok(None) => break,
                Ok(Some(finished)) => {
                    let is_last = finished.base.floor.epoch >= goal.epoch && finished.plan.is_none();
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
                Err(error) => {
                    // Another compaction may have overtaken this one, and removed what it was reading.
                    self.ledger.refresh().await?;
                    if schedule::state_of(self.table(key)) == before {
                        return Err(error);
                    }
                }
            }
        }
        Ok(())
    }

    async fn fold_round(&mut self, key: &str, goal: Mark, start: Mark, job: &str) -> Result<Option<Finished>> {
        if self.settings.hands_out_steps && self.hand_out(key) {
            return Ok(None);
        }
        let round = self.round(key, goal).await?;
        let (plan, floor) = (&round.plan, round.table.floor());
        if round.table.compaction.is_some() || plan.steps.len() > 1 {
            let state = schedule::state_of(&round.table);
            self.ledger
                .update(|edit| {
                    let table = edit.record.tables.get_mut(key).filter(|table| schedule::state_of(table) == state);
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
            self.run_steps_showing(&round, self.open_steps(key, &plan.id), show).await?;
            let is_ours = self.table(key).compaction.as_ref().is_some_and(|latest| latest.id == plan.id);
            if !is_ours || self.is_out_of_time() {
                return Ok(None);
            }
        }
        let (started, table) = (Instant::now(), self.table(key).clone());
        let finished = round.finish(&table).await?;
        self.longest = self.longest.max(Some(started.elapsed()));
        Ok(Some(finished))
    }

    async fn round(&self, key: &str, goal: Mark) -> Result<Arc<Round>> {
        let (table, deleted_since) = (self.table(key), cutoff(self.settings.retention.deleted).timestamp_micros());
        // A goal that another compaction has passed leaves only the columns to bring up to date.
        let goal = std::cmp::max_by_key(goal, table.floor(), |mark| mark.epoch);
        Round::open(&self.ledger, table, goal, self.settings.memory, deleted_since).await.map(Arc::new)
    }

    fn open_steps(&self, key: &str, plan: &str) -> Vec<usize> {
        let plan = self
            .ledger
            .record
            .tables
            .get(key)
            .and_then(|table| table.compaction.as_ref())
            .filter(|latest| latest.id == plan);
        plan.iter()
            .flat_map(|plan| plan.steps.iter().enumerate())
            .filter(|(_, step)| step.outcome.is_none())
            .map(|(index, _)| index)
            .collect()
    }

    /// Returns whether the table has steps for others to run.
    fn hand_out(&mut self, key: &str) -> bool {
        let Some(plan) = self.table(key).compaction.as_ref() else { return false };
        let mut steps: Vec<_> = self.open_steps(key, &plan.id).into_iter().map(Some).collect();
        if plan.columns.key.is_empty() && !steps.is_empty() {
            steps = vec![None];
        }
        let ids: Vec<_> =
            steps.iter().map(|&step| StepId { table: key.to_owned(), plan: plan.id.clone(), step }).collect();
        self.done.open_steps.extend(ids);
        !steps.is_empty()
    }

    async fn run_steps(&mut self, round: &Arc<Round>, steps: Vec<usize>) -> Result<()> {
        self.run_steps_showing(round, steps, |_| {}).await
    }

    /// Commits each step as it ends, and tells `show` how many are left.
    async fn run_steps_showing(&mut self, round: &Arc<Round>, steps: Vec<usize>, show: impl Fn(usize)) -> Result<()> {
        let (key, workers) = (round.table.name.to_string(), if round.has_key() { self.settings.workers } else { 1 });
        let (mut waiting, mut running) = (steps.into_iter(), JoinSet::new());
        loop {
            show(waiting.len() + running.len());
            while running.len() < workers && waiting.len() > 0 && !self.is_out_of_time() {
                let open = self.open_steps(&key, &round.plan.id);
                let Some((step, plan)) =
                    waiting.find(|step| open.contains(step)).zip(self.table(&key).compaction.clone())
                else {
                    break;
                };
                let (round, started) = (round.clone(), Instant::now());
                running.spawn(async move { (step, round.run_step(&plan, step).await, started.elapsed()) });
            }
            let Some(ended) = running.join_next().await else { return Ok(()) };
            let (step, outcome, took) = ended.map_err(crate::error::LakeError::encoding)?;
            let (outcome, moves) = outcome?;
            self.longest = self.longest.max(Some(took));
            let was_first = self.ledger.update(|edit| {
                let Some(table) = edit.record.tables.get_mut(&key) else { return false };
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
        }
    }

    async fn commit_finished(&mut self) -> Result<()> {
        let (finished, mut figures) = (std::mem::take(&mut self.finished), (0, 0));
        let mut dropped = Vec::new();
        let is_committed = self.ledger.update(|edit| {
            (figures, dropped) = ((0, 0), Vec::new());
            for Finished { key, base_version, plan, shape, base, moves } in &finished {
                let is_current = |table: &&mut Table| schedule::state_of(table) == (*base_version, plan.clone(), None);
                let Some(table) = edit.record.tables.get_mut(key).filter(is_current) else {
                    dropped.extend(moves.iter().cloned());
                    continue;
                };
                let old: std::collections::HashSet<_> = table.base_files().iter().map(|file| &file.path).collect();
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
