//! Where a lake is, and the one way in which another layout is added to it.

use std::sync::Arc;

use async_trait::async_trait;
use tidegate_core::{BlobStore, Result};

use crate::commit::{Format, Ledger};

/// A layout for other readers, over an ordinary lake. A table's `base/` is then the extension's to fill.
#[async_trait]
pub trait Extension: Format {
    /// Brings its copies of the bases up to date, by commits of its own.
    async fn export(&self, ledger: &mut Ledger, after: After) -> Result<()>;
}

/// What may have replaced a base.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum After {
    WindowCommit { has_deadline: bool },
    Compaction,
}

/// All that opens a lake takes one of these.
#[derive(Clone)]
pub struct LakeStore {
    pub blobs: Arc<dyn BlobStore>,
    pub extension: Arc<dyn Extension>,
}

impl LakeStore {
    /// Changes nothing. The record's revision is 0 if there is no lake yet.
    pub async fn read(&self) -> Result<Ledger> {
        Ledger::read(self.blobs.clone(), self.extension.clone()).await
    }

    /// For those who do not create a lake. It finishes a half-published commit.
    pub async fn open(&self) -> Result<Ledger> {
        self.read().await?.published().await
    }
}
