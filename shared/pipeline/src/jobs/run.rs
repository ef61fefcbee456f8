//! `tidegate run`: one window with no deadline, and another whenever that fails for a passing reason.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use chrono::{DateTime, Utc};
use futures_util::future::join_all;
use tidegate_core::window::{self, Ranges};
use tidegate_core::{Checkpoint, Class, Report, Status};

use crate::config::wiring::{self, Plugs};
use crate::error::Error;
use crate::pipeline::{Pipeline, combine};

const FIRST_PAUSE: Duration = Duration::from_millis(200);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);

impl Pipeline {
    /// Delivers changes as they arrive until [`stop`](Self::stop), outlasting failures that pass by themselves.
    pub async fn run(&self) -> Result<Report, Error> {
        self.check_own_target()?;
        // A failure of one ends them all, or it would go unnoticed. A value that cannot be delivered holds only its own.
        let plugs = Plugs { is_reload_due: Arc::default(), ..self.plugs.clone() };
        let together = Self { stop: self.stop.child_token(), plugs, ..self.clone() };
        let run =
            |part: Self| async move { part.run_alone(!self.others.is_empty()).await.inspect_err(|_| part.stop()) };
        combine(join_all(together.parts().into_iter().map(run)).await)
    }

    async fn run_alone(&self, has_company: bool) -> Result<Report, Error> {
        let (mut pause, mut is_first) = (FIRST_PAUSE, true);
        let snapshots = &self.config.properties.requests.snapshots;
        self.plugs.is_reload_due.store(snapshots.reloads_at_start, Ordering::SeqCst);
        loop {
            let (started, started_at) = (Instant::now(), Utc::now());
            let outcome = self.window_alone(None, None, Ranges::Read).await;
            self.plugs.after_window.iter().for_each(|tell| tell(&outcome));
            if started.elapsed() > LONGEST_PAUSE {
                (pause, is_first) = (FIRST_PAUSE, false);
            }
            let was_first = std::mem::take(&mut is_first);
            let may_pass = match &outcome {
                // A password may be in rotation. One that has never worked is more likely a mistake.
                Err(error) if error.is(Class::RefusedLogin) => !was_first || self.has_worked_since(started_at).await,
                Err(error) => error.is_transient() || has_company && error.is(Class::Undeliverable),
                Ok(_) => false,
            };
            match &outcome {
                _ if self.stop.is_cancelled() => return outcome,
                Ok(report) if report.status == Status::Busy => {
                    pause = pause.min(Duration::from_secs(2));
                    tracing::info!("another window holds the lease; waiting for it");
                }
                Ok(report) if report.status == Status::Paused => pause = Duration::from_secs(2),
                Ok(_) if snapshots.ends_after_load && self.saved().await.is_some_and(|it| it.ending.is_some()) => {
                    return outcome;
                }
                Ok(_) => {}
                Err(error) if may_pass => {
                    tracing::warn!("trying again in {pause:.1?}: {error}")
                }
                Err(_) => return outcome,
            }
            if self.stop.run_until_cancelled(tokio::time::sleep(pause)).await.is_none() {
                return outcome;
            }
            pause = (pause * 2).min(LONGEST_PAUSE);
        }
    }

    async fn has_worked_since(&self, moment: DateTime<Utc>) -> bool {
        self.saved().await.is_some_and(|checkpoint| checkpoint.activity.measured_at >= Some(moment))
    }

    async fn saved(&self) -> Option<Checkpoint> {
        let store = wiring::checkpoints(&self.config).await.ok()?;
        Some(window::read_without_tables(&*store, &self.config.id).await.ok()?.checkpoint)
    }
}
