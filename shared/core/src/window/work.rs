//! What a window works with once source and target are open.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use super::clock::Clock;
use super::lane::Lane;
use super::lifecycle::Lifecycle;
use super::reporter::Reporter;
use super::session::Session;
use super::settings::Settings;
use crate::{ChangeStream, Durable, Observer, Pace, Result, Scope, Source};

/// The open source, and the reading of its log.
pub struct Feed {
    pub source: Box<dyn Source>,
    pub stream: Option<Box<dyn ChangeStream>>,
    /// Shared with the last stream, which may move it on.
    pub whole_rows_before: Arc<AtomicU64>,
    /// As in the last [`Capture`](crate::Capture).
    pub has_postponed: bool,
}

impl Feed {
    pub fn new(source: Box<dyn Source>) -> Self {
        Self { source, stream: None, whole_rows_before: Arc::default(), has_postponed: false }
    }

    pub async fn close_stream(&mut self) {
        if let Some(stream) = self.stream.take() {
            stream.close().await;
        }
    }

    pub async fn acknowledge_and_close(&mut self, durable: Durable) -> Result<()> {
        self.stream.iter_mut().for_each(|stream| stream.acknowledge(&durable));
        self.close_stream().await;
        self.source.acknowledge(&durable).await
    }
}

/// It only borrows, so what it has done is still there to be saved when the deadline cuts it off.
pub struct Work<'a> {
    pub settings: &'a Settings,
    pub clock: &'a Clock,
    pub session: &'a mut Session,
    pub feed: &'a mut Feed,
    pub lane: &'a mut Lane,
    pub reporter: &'a mut Reporter,
    pub pace: Pace,
}

impl<'a> Work<'a> {
    pub fn new(
        settings: &'a Settings,
        clock: &'a Clock,
        session: &'a mut Session,
        feed: &'a mut Feed,
        lane: &'a mut Lane,
        reporter: &'a mut Reporter,
    ) -> Self {
        Self { settings, clock, session, feed, lane, reporter, pace: Pace::new(settings.loads.rows_per_second) }
    }

    /// For reading the tables as the last look found them.
    pub async fn observer(&mut self) -> Result<Arc<dyn Observer>> {
        let state = self.session.checkpoint.source_state.clone().unwrap_or_default();
        self.feed.source.observe(&state, &self.lane.tables.present_schemas(), Scope::Captured).await
    }

    pub fn lifecycle(&mut self) -> Lifecycle<'_> {
        Lifecycle {
            keeps_rows: self.lane.keeps_rows(),
            is_atomic: self.lane.is_atomic(),
            selection: &self.settings.selection,
            reload_limit: self.settings.loads.reload_limit,
            checkpoint: &self.session.checkpoint,
            cursor: &self.lane.written.backfill,
            tables: &self.lane.tables,
            warnings: &mut self.reporter.warnings,
        }
    }
}
