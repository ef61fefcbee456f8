//! Where changes go. Every target gives the window the same few promises, and the window does the rest.

use std::time::Duration;

use async_trait::async_trait;

use super::claim::{Claim, Stamp};
use super::mirror::Mirror;
use crate::{Batch, Chunk, Result, TableName, TableSchema};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Delivery {
    /// Writes stay invisible until their commit, which stores the stamp with them. With no stamp, it is empty.
    Atomic,
    /// Each write is visible at once and carries its own stamp. With no stamp, the checkpoint's position stands.
    Resumable,
    /// It keeps no stamp, so what was written after the checkpoint's last save comes again.
    AtLeastOnce,
}

/// What a target says that it holds.
#[derive(Clone, Debug)]
pub struct Held {
    pub delivery: Delivery,
    pub stamp: Option<Stamp>,
    /// How many messages it has ever stored, if its stamp alone cannot show that it lost some.
    pub sequence: Option<u64>,
}

impl Held {
    pub const AT_LEAST_ONCE: Self = Self { delivery: Delivery::AtLeastOnce, stamp: None, sequence: None };

    pub fn atomic(stamp: Option<Stamp>) -> Self {
        Self { delivery: Delivery::Atomic, stamp, sequence: None }
    }
}

/// The writes since the last commit.
#[derive(Clone, Copy, Debug)]
pub struct Pending {
    /// If there are none, the position moves on in the checkpoint alone.
    pub has_writes: bool,
    /// The window stops reading this long before its deadline.
    pub time_to_commit: Duration,
    /// They must be committed now, even in mid-transaction, or be lost to a time-out.
    pub is_overdue: bool,
    /// How many more changes or rows to hand over in one call. The window can stop only between calls.
    pub portion: usize,
}

impl Default for Pending {
    fn default() -> Self {
        Self { has_writes: false, time_to_commit: Duration::ZERO, is_overdue: false, portion: usize::MAX }
    }
}

/// What a commit came to.
#[derive(Clone, Copy, Debug, Default)]
pub struct Receipt {
    /// As in [`Held`].
    pub sequence: Option<u64>,
    /// Values that did not fit their columns, and were kept beside them.
    pub exact_values: u64,
}

/// The window calls `recover` first, and again after any call that failed with a conflict. At its deadline it drops
/// whichever call is running, and calls only `close` after that.
#[async_trait]
pub trait Target: Send {
    /// Without credentials.
    fn address(&self) -> String;

    /// Finishes a half-published commit, forgets uncommitted writes, and reads the last stamp, whoever wrote it.
    ///
    /// From here on, a commit must fail with a conflict if another writer has committed since this read. That is the
    /// fence: of a frozen window and its successor, only one can continue from any stamp.
    async fn recover(&mut self, claim: &Claim) -> Result<Held>;

    /// Takes changes in the order in which the source committed them.
    async fn write(&mut self, batch: &Batch) -> Result<()>;

    /// Takes existing rows. Changes that follow may repeat them, so a keyed row replaces any row with its key.
    async fn load(&mut self, chunk: &Chunk) -> Result<()>;

    /// Fails as `load` would for a value that it cannot take, and delivers nothing.
    async fn check(&mut self, _chunk: &Chunk) -> Result<()> {
        Ok(())
    }

    fn pending(&self) -> Pending;

    /// Makes the writes so far and `stamp` durable, together. The source may then free its log.
    async fn commit(&mut self, stamp: &Stamp) -> Result<Receipt>;

    /// Forgets the writes since the last commit, as far as it can.
    async fn discard(&mut self) -> Result<()>;

    /// Ends whatever readers would wait for.
    async fn close(&mut self) {}

    /// Itself, if it keeps rows by key. A change of key must then carry the values that it left unchanged.
    fn mirror(&mut self) -> Option<&mut dyn Mirror> {
        None
    }

    /// Itself, if it gives each table a topic. It is then also told which row is the backfill's last.
    fn topics(&mut self) -> Option<&mut dyn Topics> {
        None
    }
}

/// Topics or subjects. The checkpoint remembers each, so that none depends on what other tables exist later.
pub trait Topics: Send {
    /// Picks one that differs from those already chosen or kept.
    fn choose(&mut self, table: &TableName) -> String;

    /// Tells it of a choice that an earlier window made.
    fn keep(&mut self, table: &TableName, topic: &str);

    /// Whether each of the table's inserts is a message, which a load cannot stand in for once its row is deleted.
    fn is_outbox(&mut self, _table: &TableSchema) -> bool {
        false
    }
}
