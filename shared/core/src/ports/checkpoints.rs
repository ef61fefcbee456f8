use async_trait::async_trait;
use chrono::{DateTime, Utc};

use crate::{Error, Fault, Result, fault};

/// The right to write one pipeline's checkpoint, until a later epoch takes it.
#[derive(Clone, Debug)]
pub struct Lease {
    pub pipeline: String,
    pub epoch: u64,
}

#[derive(Debug, thiserror::Error)]
#[error("{}", self.to_error())]
pub struct LeaseLost(pub String);

impl Fault for LeaseLost {
    fn to_error(&self) -> Error {
        let Self(pipeline) = self;
        fault!(
            "window.lease_lost",
            Fenced,
            "a later window has taken over pipeline \"{pipeline}\", so this one stopped",
            "Nothing is lost"
        )
    }
}

#[derive(Debug)]
pub struct StoredCheckpoint {
    pub epoch: u64,
    pub leased_until: Option<DateTime<Utc>>,
    pub document: Option<String>,
    /// What people have asked of the windows.
    pub requests: Option<String>,
}

pub struct Save<'a> {
    /// Rises with each save under one lease, so that a delayed request cannot undo a later one.
    pub number: u64,
    /// `None` forgets the pipeline and its requests. Its epoch stays, or a frozen window could write again.
    pub document: Option<&'a str>,
    pub release: bool,
}

/// Checkpoints and their leases. Every write under a lease fails with [`LeaseLost`] once the epoch has moved, and may
/// be repeated. Clocks decide only when a successor may start, never whether a write is safe.
#[async_trait]
pub trait CheckpointStore: Send + Sync {
    fn address(&self) -> String;

    /// Raises the epoch if the lease is free at `now`, or already `holder`'s. Creates the store if it is missing.
    ///
    /// The `leased_until` that it returns is the last holder's, if that was another one and never released the lease.
    async fn acquire(
        &self,
        pipeline: &str,
        holder: &str,
        now: DateTime<Utc>,
        until: DateTime<Utc>,
    ) -> Result<Option<StoredCheckpoint>>;

    /// Fails for a lease that has been released.
    async fn renew(&self, lease: &Lease, until: DateTime<Utc>) -> Result<()>;

    async fn save(&self, lease: &Lease, save: Save<'_>) -> Result<()>;

    /// Reads without a lease, and creates nothing.
    async fn read(&self, pipeline: &str) -> Result<Option<StoredCheckpoint>>;

    /// Replaces a known pipeline's requests if they are still `old`, and returns whether it did. It needs no lease.
    async fn swap_requests(&self, pipeline: &str, old: Option<&str>, new: &str) -> Result<bool>;

    async fn tables(&self, pipeline: &str) -> Result<Vec<String>>;

    /// Stores each table's document, or deletes it for `None`. A failure may leave a prefix of them written.
    async fn save_tables(&self, lease: &Lease, tables: &[(String, Option<String>)]) -> Result<()>;
}
