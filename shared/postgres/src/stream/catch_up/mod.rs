//! The catch-up route: a backlog read in slices through SQL, which spares the server one send for each message.
//!
//! A slice is read from a temporary copy of the slot that read the slice before it, with the function that consumes
//! what it returns. The pipeline's own slot is only ever copied: its stream stays open, unread, so the slot stays ours
//! and moves by acknowledgements alone. Peeking at it instead would decode everything unacknowledged again for each
//! slice. The server decodes a slice whole before it sends any of it, so the next one starts when that is done, and is
//! decoded while we work on this one.
//!
//! Routes change between transactions, at an LSN that both treat alike. Every stream begins by streaming past one
//! transaction, so a window too short for a slice still gets further, and one that resumes within a transaction needs
//! no thought here. If a slice cannot be had, for whatever reason, streaming goes on in its place.

mod plan;
mod slice;

use std::time::Duration;

use tidegate_core::Lsn;
use tokio::time::Instant;

use self::plan::{Plan, Standing};
use self::slice::Decoding;
use super::decoder::{Decoder, Yield};
use super::feed::Feed;
use crate::connection::{Connector, Frames};
use crate::error::{PostgresError, PostgresResult};
use crate::wal::readable_end;

/// An unread stream frees no log, so it is moved up this often.
const TURN: Duration = Duration::from_secs(10);
const REST_AFTER_FAILURE: Duration = Duration::from_secs(60);
/// Two for slices, and one left for whoever else needs it.
const FREE_SLOTS_NEEDED: u64 = 3;

pub struct CatchUp {
    connector: Connector,
    least_backlog: u64,
    is_new_stream: bool,
    rests_until: Instant,
}

impl CatchUp {
    pub fn new(connector: Connector, least_backlog: u64) -> Self {
        Self { connector, least_backlog, is_new_stream: true, rests_until: Instant::now() }
    }

    pub(super) fn bytes_before_next_look(&mut self) -> u64 {
        if std::mem::take(&mut self.is_new_stream) { self.least_backlog / 32 } else { self.least_backlog }
    }

    /// Reads slices while that pays. If it read any, returns a new stream that starts after them.
    pub(super) async fn take_turn(
        &mut self,
        feed: &Feed,
        decoder: &mut Decoder,
        streamed: Yield,
    ) -> PostgresResult<Option<Frames>> {
        if Instant::now() < self.rests_until {
            return Ok(None);
        }
        let start = decoder.assembler.boundary();
        let standing = Standing::of(feed, &feed.state.slot).await?;
        if standing.end.saturating_sub(start) < self.least_backlog {
            return Ok(None);
        }
        let plan = Plan { end: readable_end(&feed.sql).await?.min(standing.end), least_slice: self.least_backlog };
        let upto = plan.slice_from(start, standing.restart, streamed);
        let Some(upto) = upto.filter(|_| standing.free_slots >= FREE_SLOTS_NEEDED) else {
            tracing::debug!("streaming a backlog that slices do not suit: {standing:?}");
            return Ok(None);
        };
        feed.set_parked(true);
        let first = Decoding::start(&self.connector, feed, &feed.state.slot, start..upto).await;
        self.read_slices(feed, decoder, first, &plan, streamed).await?;
        let reached = decoder.assembler.boundary();
        if reached == start {
            feed.set_parked(false);
            return Ok(None);
        }
        // A window that has caught up asks for nothing more, and a new stream would read the backlog again to find its
        // place.
        decoder.wait_until_more_is_wanted().await?;
        self.is_new_stream = true;
        feed.reopen(Lsn(reached)).await.map(Some)
    }

    async fn read_slices(
        &mut self,
        feed: &Feed,
        decoder: &mut Decoder,
        first: PostgresResult<Decoding>,
        plan: &Plan,
        mut latest: Yield,
    ) -> PostgresResult<()> {
        let turn_ends = Instant::now() + TURN;
        let mut ahead = Some(first);
        while let Some(decoding) = ahead.take() {
            let slice = match async { decoding?.finish(feed).await }.await {
                Ok(Some(slice)) => slice,
                Ok(None) => break,
                Err(error) => {
                    self.rest(&error);
                    break;
                }
            };
            let Standing { confirmed: at, restart, .. } = slice.standing;
            if let Some(upto) = plan.slice_from(at, restart, latest).filter(|_| Instant::now() < turn_ends) {
                ahead = Some(Decoding::start(&self.connector, feed, &slice.slot, at..upto).await);
            }
            latest = slice.read_into(decoder).await?;
            tracing::debug!("read a slice of {} messages, up to {}", latest.messages, Lsn(at));
            // So little may be the first sign of a huge transaction, whose commit the next slice would run into.
            if plan.slice_from(at, restart, latest).is_none() {
                break;
            }
        }
        Ok(())
    }

    fn rest(&mut self, error: &PostgresError) {
        let cause = match error {
            PostgresError::Server { message, .. } | PostgresError::ConnectionLost { cause: message, .. } => message,
            other => &other.to_string(),
        };
        tracing::info!("streaming the backlog, because it cannot be read in slices: {cause}");
        self.rests_until = Instant::now() + REST_AFTER_FAILURE;
    }
}
