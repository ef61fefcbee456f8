use std::time::Duration;

use async_trait::async_trait;

use crate::{Batch, CatalogUpdate, Chunk, Claim, Mirror, Progress, Result, TableName};

/// What a target says of itself.
#[derive(Clone, Debug)]
pub enum Recovered {
    /// It holds no commit.
    Empty,
    /// It keeps no position, so the checkpoint's stands.
    Unknown,
    At {
        owner: String,
        progress: Progress,
    },
}

#[async_trait]
pub trait Target: Send {
    /// Without credentials.
    fn address(&self) -> String;

    /// Whether writes stay invisible until their commit, so that they can be discarded.
    fn is_atomic(&self) -> bool;

    /// Itself, if it keeps rows by key. A change of key must then carry the values that it left unchanged.
    fn mirror(&mut self) -> Option<&mut dyn Mirror> {
        None
    }

    fn marks_end_of_backfill(&self) -> bool {
        false
    }

    /// Picks a table's topic or subject, distinct from those already chosen or kept.
    fn choose_destination(&mut self, _table: &TableName) -> Option<String> {
        None
    }

    /// Tells it of a choice that an earlier window made.
    fn keep_destination(&mut self, _table: &TableName, _destination: &str) {}

    /// How many messages it has ever stored, if its position alone cannot show that it lost some.
    fn sequence(&self) -> Option<u64> {
        None
    }

    /// Whether its writes must be committed now, even in mid-transaction, or be lost to a time-out.
    fn is_overdue(&self) -> bool {
        false
    }

    /// How many changes or rows to hand it at a time. The window can stop only between calls.
    fn portion(&self) -> usize {
        usize::MAX
    }

    /// Fences earlier epochs, finishes a half-published commit, forgets uncommitted writes and reads the position.
    async fn recover(&mut self, claim: &Claim) -> Result<Recovered>;

    async fn write(&mut self, batch: &Batch) -> Result<()>;

    async fn load(&mut self, chunk: &Chunk) -> Result<()>;

    /// Whether anything waits for a commit. If not, the position moves on in the checkpoint alone.
    fn has_writes(&self) -> bool;

    /// How long a commit would take now. The window stops reading this long before its deadline.
    fn time_to_commit(&self) -> Duration;

    /// Makes the writes so far and `progress` durable, together.
    async fn commit(&mut self, progress: &Progress) -> Result<()>;

    /// Forgets the writes since the last commit, as far as it can.
    async fn discard(&mut self) -> Result<()>;

    /// The last call of every window, whichever call failed or was cancelled before it. Ends what readers would wait for.
    async fn close(&mut self) {}

    /// What a catalog should say about the committed data.
    fn catalog_update(&self) -> Option<CatalogUpdate> {
        None
    }
}
