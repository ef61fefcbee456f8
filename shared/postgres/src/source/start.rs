//! Where a new pipeline starts in a slot that was there before this window's set-up ended.

use tidegate_core::{Lsn, Result};

use super::PostgresSource;
use crate::debezium::{Offset, PartlySent};
use crate::state::State;
use crate::wal::flushed_lsn;

pub(super) struct Start {
    pub at: Lsn,
    pub partly_sent: Option<PartlySent>,
    /// Another tool has delivered the existing rows.
    pub takes_over: bool,
}

impl Start {
    pub fn afresh(at: Lsn) -> Self {
        Self { at, partly_sent: None, takes_over: false }
    }
}

impl PostgresSource {
    /// Call it once the slot is free, so that Debezium's offsets are its last.
    pub(super) async fn start_after_debezium(&self, state: &State, confirmed: Lsn) -> Result<Start> {
        let offset = self.debeziums_offset().await?;
        let at = match (&self.replaced_slot, &offset) {
            (Some(old), _) => self.cross(old, confirmed, offset.as_ref()).await?,
            (None, Some(offset)) => offset.start(&self.names.slot, confirmed, flushed_lsn(self.sql()).await?)?,
            // Beside a publication of ours, the slot is ours too.
            (None, None) if state.publications.iter().any(|it| self.names.owns(it)) => {
                return Ok(Start::afresh(confirmed));
            }
            (None, None) => confirmed,
        };
        let takes_over = !offset.as_ref().is_some_and(Offset::is_in_snapshot);
        match &offset {
            Some(_) if takes_over => tracing::info!("going on from Debezium's offsets, at {at}"),
            Some(_) => tracing::info!("Debezium had not finished its snapshot, so that starts again"),
            None => tracing::info!("going on from the slot's confirmed position, {at}"),
        }
        Ok(Start { at, partly_sent: offset.and_then(|offset| offset.partly_sent()), takes_over })
    }

    async fn debeziums_offset(&self) -> Result<Option<Offset>> {
        match &self.debezium.offsets {
            Some(offsets) => offsets.read().await.map(Some),
            None => Ok(None),
        }
    }
}
