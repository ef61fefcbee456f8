//! What a broker does for [`EventTarget`](crate::EventTarget), which encodes the events and keeps their order.

use async_trait::async_trait;
use tidegate_core::{Claim, Held, Receipt, Result, Stamp};

use crate::event::{Events, Topic};

/// What a broker can use.
#[derive(Clone, Copy)]
pub struct Wants {
    /// Without compaction by key, a tombstone says nothing that its delete did not.
    pub tombstones: bool,
    /// Each row of a load must carry its own cursor.
    pub row_cursors: bool,
    /// It puts each key and header into JSON or a line of text as it is, so they cannot be bare text or binary.
    pub json_keys: bool,
}

/// The most that a message's key, headers and body may hold together.
pub struct Limit {
    pub bytes: usize,
    /// The broker's setting that raises it.
    pub setting: &'static str,
}

/// A method that shares its name with one of [`Target`](tidegate_core::Target) has that one's contract.
#[async_trait]
pub trait Broker: Send {
    fn address(&self) -> String;

    fn wants(&self) -> Wants;

    /// Also returns how many events of the entry at its position it holds.
    async fn recover(&mut self, claim: &Claim) -> Result<(Held, u32)>;

    /// The limit, if a message of `size` bytes would exceed it.
    async fn exceeded_limit(&mut self, _topic: &Topic, _size: usize) -> Result<Option<Limit>> {
        Ok(None)
    }

    /// No message up to this size exceeds any limit.
    fn safe_size(&self) -> usize {
        usize::MAX
    }

    /// Sends them in order, after all that came before. It need not wait for them to be confirmed.
    async fn publish(&mut self, events: Events) -> Result<()>;

    async fn commit(&mut self, stamp: &Stamp) -> Result<Receipt>;

    async fn discard(&mut self) -> Result<()> {
        Ok(())
    }

    async fn close(&mut self) {}

    /// Sent, and not yet confirmed.
    fn bytes_in_flight(&self) -> usize {
        0
    }

    /// As in [`Pending`](tidegate_core::Pending).
    fn is_overdue(&self) -> bool {
        false
    }

    /// As in [`Pending`](tidegate_core::Pending).
    fn portion(&self) -> usize {
        usize::MAX
    }
}
