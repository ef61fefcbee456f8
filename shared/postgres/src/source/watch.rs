//! A stream for `tidegate tail`, through a temporary slot.

use tidegate_core::{Adoption, ChangeStream, Position, Result, SnapshotMode, Source, StreamRequest};

use super::{PostgresSource, Stage};
use crate::publication::{self, Names};
use crate::slot::{self, Lifetime};
use crate::state::State;

const WATCH_PREFIX: &str = "tidegate_tail_";

impl PostgresSource {
    pub(super) async fn start_watching(&mut self) -> Result<Box<dyn ChangeStream>> {
        let sql = self.link().sql.clone();
        publication::drop_abandoned(&sql, WATCH_PREFIX).await?;
        let borrows_publication =
            self.url.publication.is_some() && !publication::read(&sql, &self.names).await?.is_empty();
        let slot = self.watching_slot();
        self.names = Names { main: if borrows_publication { self.names.main.clone() } else { slot.clone() }, slot };
        (self.debezium, self.replaced_slot) = Default::default();
        self.options.selection.snapshot = SnapshotMode::Never;
        let mut state = State::read(&self.plan(Adoption::Nothing).await?)?;
        publication::create_missing(&sql, &self.names).await?;
        state.publications = publication::read(&sql, &self.names).await?;
        self.state = Some(state);
        let (capture, _) = self.publish(&[], Stage::BeforeSlot).await?;
        capture.skipped.iter().for_each(|skipped| tracing::warn!("{} is not shown: {}", skipped.table, skipped.reason));

        // A temporary slot can be read only by the connection that made it, and goes with it.
        let snapshot =
            slot::create(self.link_mut().replication().await?, &self.names.slot, Lifetime::Temporary).await?;
        let from = Position::between_transactions(0, snapshot.at.0);
        self.link_mut().spare = Some(snapshot.connection);
        let stream = self.stream(StreamRequest::at(&from)).await?;
        tracing::info!("watching {} tables; Ctrl-C ends it", capture.tables.len());
        Ok(stream)
    }

    pub(super) fn is_watching(&self) -> bool {
        self.names.slot.starts_with(WATCH_PREFIX)
    }

    pub(super) async fn stop_watching(&mut self) -> Result<()> {
        let slot = self.watching_slot();
        publication::drop_own(&self.link().sql, &Names { main: slot.clone(), slot }).await?;
        Ok(())
    }

    fn watching_slot(&self) -> String {
        format!("{WATCH_PREFIX}{:.12}", self.link().owner)
    }
}
