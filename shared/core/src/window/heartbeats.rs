//! Heartbeats: one in each window, and then one in each interval. Their action runs beside the window.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;

use super::work::Work;
use crate::{Batch, Entry, HeartbeatAction, Result};

/// For the last action, by a window that has nothing else left to do.
const LONGEST_WAIT: Duration = Duration::from_secs(3);

impl Work<'_> {
    /// Call only between transactions.
    pub(super) async fn beat_if_due(&mut self) -> Result<()> {
        if self.lane.pulse.due_at.is_none_or(|at| at > Instant::now()) {
            return Ok(());
        }
        self.start_action().await;
        let written = self.lane.written.clone();
        let next = written.position.clone();
        let batch = Batch { entries: vec![Entry::Heartbeat(written)], next, open: None, bytes: 0 };
        self.lane.write(batch, self.session).await?;
        self.settle().await?;
        // From after the commit, or a short interval would leave no time for the log.
        self.lane.pulse.due_at = self.settings.heartbeat.and_then(|interval| Instant::now().checked_add(interval));
        Ok(())
    }

    /// One runs at a time.
    async fn start_action(&mut self) {
        if self.lane.pulse.running.as_ref().is_some_and(|running| !running.is_finished()) {
            return;
        }
        self.note_end_of_action().await;
        let start = |action: Arc<dyn HeartbeatAction>| tokio::spawn(async move { action.run().await });
        self.lane.pulse.running = self.lane.pulse.action.clone().map(start).map(AbortOnDropHandle::new);
    }

    pub(super) async fn wait_for_action(&mut self) {
        let limit = self.clock.after_share_of_rest(2, LONGEST_WAIT);
        if self.lane.pulse.running.as_ref().is_some_and(|running| running.is_finished()) {
            return self.note_end_of_action().await;
        }
        let clock = self.clock;
        let ended = clock.while_reading(Duration::ZERO, Some(limit), self.note_end_of_action()).await;
        if ended.is_none() && self.lane.pulse.running.is_some() && !self.settings.stop.is_cancelled() {
            self.reporter.warnings.notice("heartbeat.action.query had not finished when the window ended".to_owned());
        }
    }

    async fn note_end_of_action(&mut self) {
        let Some(running) = &mut self.lane.pulse.running else { return };
        if let Ok(Err(error)) = running.await {
            self.reporter.warnings.notice(format!("a heartbeat's action failed, and changes go on: {}", error.cause()));
        }
        self.lane.pulse.running = None;
    }
}
