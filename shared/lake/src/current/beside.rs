//! Follows a window's commits from a task of its own, so that no catalog can hold up the source.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tidegate_core::window::before;
use tidegate_core::{Catalog, Report, Result, Status};
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

use super::follower::{Follower, Pass};
use super::settings::{Effort, IcebergSettings, TimeLimit};
use crate::commit::Record;
use crate::error::LakeError;
use crate::lake_store::LakeStore;

/// A window that ends sooner than this has just one pass, at its end.
const FIRST_PASS_AFTER: Duration = Duration::from_secs(10);
const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(5);
const LEAST_TURN: Duration = Duration::from_millis(100);
/// Kept back from the deadline for the views and the progress.
const CLOSING_TIME: Duration = Duration::from_secs(1);
/// What is left to a pass once the window has been asked to stop.
const TIME_AFTER_STOP: Duration = Duration::from_secs(5);

/// Where a lake announces the records that it has published. Dropping every clone of it says that the window has ended.
#[derive(Clone)]
pub struct Commits(watch::Sender<Option<Arc<Record>>>);

impl Commits {
    pub(crate) fn announce(&self, record: &Record) {
        if record.revision > 0 {
            self.0.send_replace(Some(Arc::new(record.clone())));
        }
    }
}

pub struct Following(AbortOnDropHandle<Result<Vec<String>>>);

impl Following {
    /// Waits for the last pass, and adds to the window's outcome what that has left undone.
    pub async fn finish(self, outcome: Result<Report>) -> Result<Report> {
        let (started, last) = (Instant::now(), self.0.await.map_err(LakeError::encoding));
        let (mut report, unfinished) = (outcome?, last??);
        report.elapsed_ms += started.elapsed().as_millis() as u64;
        if let Some(first) = unfinished.first() {
            report.status = if report.status == Status::CaughtUp { Status::More } else { report.status };
            let others =
                if unfinished.len() > 1 { format!(" and {} more", unfinished.len() - 1) } else { String::new() };
            report.warnings.push(format!(
                "the Iceberg table of {first}{others} trails the lake for lack of time; the next window or compaction goes on"
            ));
        }
        Ok(report)
    }
}

/// `catalog` is told of the lake's other tables and its views.
pub fn follow_commits(
    store: LakeStore,
    settings: IcebergSettings,
    catalog: Option<Arc<dyn Catalog>>,
    limit: TimeLimit,
) -> (Commits, Following) {
    let (commits, records) = watch::channel(None);
    let task = Task { follower: Follower::new(store, settings), catalog, limit, records };
    (Commits(commits), Following(AbortOnDropHandle::new(tokio::spawn(task.run()))))
}

struct Task {
    catalog: Option<Arc<dyn Catalog>>,
    limit: TimeLimit,
    records: watch::Receiver<Option<Arc<Record>>>,
    follower: Follower,
}

impl Task {
    async fn run(mut self) -> Result<Vec<String>> {
        if let Some(left) = self.limit.deadline.map(|deadline| deadline.saturating_duration_since(Instant::now())) {
            let mut records = self.records.clone();
            let window_ends = async move { while records.changed().await.is_ok() {} };
            before(Some((Instant::now() + FIRST_PASS_AFTER.min(left / 4)).into()), window_ends).await;
        }
        let mut last = Pass::default();
        loop {
            let is_over = self.records.has_changed().is_err();
            let (record, started) = (self.records.borrow_and_update().clone(), Instant::now());
            if let Some(record) = record {
                last = self.pass_in_time(&record).await;
            }
            // A turn that is cut off has been wasted.
            let has_time = self.limit.allows(started.elapsed().clamp(LEAST_TURN, 30 * LEAST_TURN));
            let goes_on = last.failure.is_none() && !last.unfinished.is_empty() && has_time;
            match &last.failure {
                _ if goes_on => continue,
                _ if is_over => return last.failure.map_or(Ok(last.unfinished), Err),
                Some(error) => tracing::warn!("the catalog will be tried again: {error}"),
                None => {}
            }
            let again_at = last.failure.as_ref().map(|_| Instant::now() + PAUSE_AFTER_FAILURE).or(last.next_due);
            let records = &mut self.records;
            // While the catalog fails, a new commit is no reason to ask it sooner.
            let has_failed = last.failure.is_some();
            before(again_at.map(Into::into), async { while records.changed().await.is_ok() && has_failed {} }).await;
        }
    }

    /// The limit for the tables' turns.
    fn turns_limit(&self) -> TimeLimit {
        let closing_starts =
            |deadline: Instant| deadline - CLOSING_TIME.min(deadline.saturating_duration_since(Instant::now()) / 4);
        TimeLimit { deadline: self.limit.deadline.map(closing_starts), stop: self.limit.stop.clone() }
    }

    async fn pass_in_time(&mut self, record: &Record) -> Pass {
        let TimeLimit { deadline, stop } = self.limit.clone();
        let after_stop = async {
            stop.cancelled().await;
            tokio::time::sleep(TIME_AFTER_STOP).await;
        };
        let outcome = tokio::select! {
            outcome = before(deadline.map(Into::into), self.pass(record)) => outcome,
            () = after_stop => None,
        };
        match outcome {
            Some(Ok(pass)) => pass,
            Some(Err(error)) => Pass { failure: Some(error), ..Pass::default() },
            None => Pass { unfinished: self.trailing(record), ..Pass::default() },
        }
    }

    fn trailing(&self, record: &Record) -> Vec<String> {
        let trails = |table| self.follower.status(record, table).is_some_and(|status| !status.is_current);
        record.tables.iter().filter(|(_, table)| trails(table)).map(|(name, _)| name.clone()).collect()
    }

    async fn pass(&mut self, record: &Record) -> Result<Pass> {
        let limit = self.turns_limit();
        let follower = &mut self.follower;
        // A compaction may have replaced the snapshots that the views name.
        follower.read(record).await?;
        let mut pass = follower.pass(record, Effort::Window, &limit, |_| true).await;
        if let Some(catalog) = &self.catalog {
            let failure = follower.register(record, &**catalog, false).await.err();
            pass.failure = pass.failure.or(failure);
        }
        follower.save().await.map(|()| pass)
    }
}
