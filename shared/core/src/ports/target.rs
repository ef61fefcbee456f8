use std::time::Duration;

use async_trait::async_trait;

use crate::{Batch, CatalogUpdate, Chunk, Claim, Progress, Result};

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

    /// Whether it cannot take a change of key that leaves out unchanged values.
    fn needs_whole_rows(&self) -> bool {
        false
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

    /// What a catalog should say about the committed data.
    fn catalog_update(&self) -> Option<CatalogUpdate> {
        None
    }
}
