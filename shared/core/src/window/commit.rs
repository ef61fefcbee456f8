//! Making writes durable: the target first, then the catalog and the checkpoint, then the source's acknowledgement.

use std::time::Duration;

use tokio::time::Instant;
use tracing::{Instrument, info_span};

use super::session::LastSave;
use super::step::Step;
use super::work::Work;
use crate::Result;
use crate::stored::digest;

/// The least time between saves in mid-window. The target knows its own position, so a save only frees the log.
const SAVE_INTERVAL: Duration = Duration::from_secs(1);
/// The same when only log that held nothing for us has been passed.
const IDLE_SAVE_INTERVAL: Duration = Duration::from_secs(10);

impl Work<'_> {
    pub(super) async fn commit(&mut self) -> Result<()> {
        let step = std::mem::replace(
            &mut self.reporter.step,
            Step::new(format!("committing to {}", self.lane.target.address())),
        );
        self.reporter.report.exact_values += self.lane.commit(self.session).await?.exact_values;
        self.reporter.step = step;
        self.mark_settled();
        Ok(())
    }

    /// Commits what has been written. If that is nothing, the target is not touched.
    pub(super) async fn settle(&mut self) -> Result<()> {
        if self.lane.has_writes() || self.lane.written.backfill != self.lane.settled.backfill {
            return self.commit().await;
        }
        self.mark_settled();
        Ok(())
    }

    fn mark_settled(&mut self) {
        let (lane, checkpoint) = (&mut *self.lane, &mut self.session.checkpoint);
        self.reporter.note_committed(std::mem::take(&mut lane.uncommitted), &mut checkpoint.activity);
        lane.settled = lane.written.clone();
        checkpoint.scanned_to = Some(lane.settled.position.clone());
        if let Some(state) = &mut checkpoint.source_state {
            self.feed.source.note_progress(state, &lane.settled.position);
        }
        self.session.last_save.is_outdated = true;
    }

    /// Call only where a commit may fall.
    pub(super) async fn settle_if_due(&mut self) -> Result<()> {
        let is_due = self.lane.uncommitted.due_at(&self.settings.flush).is_some_and(|due| due <= Instant::now());
        let moved_idly = self.lane.written != self.lane.settled && !self.lane.has_writes();
        if is_due || moved_idly { self.settle().await } else { Ok(()) }
    }

    pub(super) fn save_due_at(&self) -> Instant {
        let last = &self.session.last_save;
        let has_delivered = self.reporter.delivered() + self.lane.uncommitted.snapshot_rows > last.delivered;
        let for_progress = if has_delivered { SAVE_INTERVAL } else { IDLE_SAVE_INTERVAL };
        let for_report = self.reporter.interval(&self.lane.settled.position);
        last.at + if last.is_outdated { for_progress.min(for_report) } else { for_report }
    }

    pub(super) async fn save_if_due(&mut self) -> Result<()> {
        if self.save_due_at() > Instant::now() {
            return Ok(());
        }
        if let Err(error) = self.update_catalog().await {
            tracing::warn!("the catalog will be tried again: {error}");
        }
        self.reporter.report_progress(&*self.feed.source, &mut self.session.checkpoint, self.lane).await;
        self.session.save().await?;
        self.session.last_save = LastSave::now(self.reporter.delivered());
        if let Some(stream) = &mut self.feed.stream {
            stream.acknowledge(&self.lane.durable());
        }
        Ok(())
    }

    /// Calls the catalog only when what it should say differs from what it was last told.
    pub(super) async fn update_catalog(&mut self) -> Result<()> {
        let Some(catalog) = &self.lane.catalog else { return Ok(()) };
        let Some(update) = self.lane.target.mirror().and_then(|mirror| mirror.catalog_update()) else { return Ok(()) };
        let description = serde_json::json!([catalog.address(), update.tables]);
        let fingerprint = Some(digest(description.to_string().as_bytes()));
        if self.session.checkpoint.catalog_digest != fingerprint {
            let step = std::mem::replace(&mut self.reporter.step, Step::new(format!("updating {}", catalog.address())));
            catalog.register(&update).instrument(info_span!("catalog")).await?;
            self.reporter.step = step;
            self.session.checkpoint.catalog_digest = fingerprint;
        }
        Ok(())
    }
}
