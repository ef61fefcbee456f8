//! Work beside a schedule. It has a deadline, and takes the lease between two scheduled windows.

use std::time::{Duration, Instant};

use chrono::Utc;
use futures_util::future::join_all;
use tidegate_core::window::{self, AfterTeardown, Ranges};
use tidegate_core::{Class, Report, Status};

use super::resync::ResyncRequest;
use crate::config::wiring;
use crate::error::Error;
use crate::pipeline::{Pipeline, combine};

const LOOK_INTERVAL: Duration = Duration::from_secs(1);
const LONGEST_WAIT: Duration = Duration::from_secs(240);

pub struct BesideSchedule {
    pipeline: Pipeline,
    deadline: Instant,
    /// When to stop waiting for the lease.
    patience_ends: Instant,
}

impl BesideSchedule {
    pub fn new(pipeline: &Pipeline, limit: Duration) -> Self {
        let now = Instant::now();
        let deadline = now + limit;
        let mut pipeline = pipeline.clone();
        pipeline.deadline = Some(deadline);
        Self { pipeline, deadline, patience_ends: now + LONGEST_WAIT.min(limit / 2) }
    }

    /// Runs one long window if the last one was killed, or too short for its work. `None` if there is no need.
    pub async fn take_over(&self) -> Result<Option<Report>, Error> {
        let outcomes = join_all(self.pipeline.parts().into_iter().map(|part| self.take_over_part(part))).await;
        let windows: Vec<_> = outcomes.into_iter().filter_map(Result::transpose).collect();
        (!windows.is_empty()).then(|| combine(windows)).transpose()
    }

    async fn take_over_part(&self, mut part: Pipeline) -> Result<Option<Report>, Error> {
        part.plugs.is_worker = true;
        let store = wiring::checkpoints(&part.config).await?;
        loop {
            let saved = match window::read_without_tables(&*store, &part.config.id).await {
                Err(error) if error.is(Class::UnknownPipeline) => return Ok(None),
                saved => saved?,
            };
            let was_killed = saved.leased_until.is_some_and(|until| until <= Utc::now());
            if saved.requests.paused || !(saved.checkpoint.activity.calls_worker(Utc::now()) || was_killed) {
                return Ok(None);
            }
            let is_last_try = Instant::now() >= self.patience_ends;
            if saved.leased_until.is_none() || was_killed || is_last_try {
                let left = self.deadline.saturating_duration_since(Instant::now());
                let report = part.window(Some(left), Some(Duration::ZERO), Ranges::Read).await?;
                if report.status != Status::Busy || is_last_try {
                    return Ok(Some(report));
                }
            }
            tokio::time::sleep(LOOK_INTERVAL).await;
        }
    }

    /// Runs the first window of it. The scheduled ones do the rest.
    pub async fn resync(&self, request: &ResyncRequest) -> Result<Report, Error> {
        self.between_windows(|| request.carry_out(&self.pipeline)).await
    }

    /// Lists what it removed. The pipeline is left paused.
    pub async fn tear_down(&self) -> Result<Vec<String>, Error> {
        // With no checkpoint, a slot of that name is another tool's.
        let config = &self.pipeline.config;
        window::read_without_tables(&*wiring::checkpoints(config).await?, &config.id).await?;
        self.between_windows(|| self.pipeline.tear_down_and(AfterTeardown::Pause)).await
    }

    async fn between_windows<T, F: Future<Output = Result<T, Error>>>(&self, work: impl Fn() -> F) -> Result<T, Error> {
        loop {
            match work().await {
                Err(error) if error.is(Class::Busy) && Instant::now() < self.patience_ends => {
                    tokio::time::sleep(LOOK_INTERVAL).await
                }
                outcome => return outcome,
            }
        }
    }
}
