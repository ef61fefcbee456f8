//! The lease, and the checkpoint that is written under it.

use std::sync::Arc;
use std::time::Duration;

use chrono::{DateTime, Utc};
use tokio::time::Instant;
use tracing::{Instrument, info_span};

use super::error::WindowError;
use crate::stored::{Stored, unique_id};
use crate::{
    Checkpoint, CheckpointStore, Claim, Error, ErrorKind, Lease, Requests, Result, Save, TableName, TableRecord,
    TableSchema,
};

/// How often a window looks whether someone has paused or resumed anything.
const REQUESTS_INTERVAL: Duration = Duration::from_secs(2);

pub struct Session {
    pub checkpoint: Checkpoint,
    pub requests: Requests,
    pub requests_due_at: Instant,
    /// The last holder never released the lease.
    pub follows_a_kill: bool,
    pub last_save: LastSave,
    store: Arc<dyn CheckpointStore>,
    lease: Lease,
    duration: Duration,
    saves: u64,
    /// A pipeline that never began its set-up leaves no checkpoint behind.
    exists: bool,
}

/// The last save that was made to free the log, or else the window's start.
pub struct LastSave {
    pub at: Instant,
    /// Changes and rows that the window had committed by then.
    pub delivered: u64,
    pub is_outdated: bool,
}

impl LastSave {
    pub fn now(delivered: u64) -> Self {
        Self { at: Instant::now(), delivered, is_outdated: false }
    }
}

impl Session {
    /// `None` if the lease is held.
    pub async fn acquire(store: Arc<dyn CheckpointStore>, pipeline: &str, duration: Duration) -> Result<Option<Self>> {
        let Some(stored) = store.acquire(pipeline, &unique_id(), Utc::now(), from_now(duration)).await? else {
            return Ok(None);
        };
        let lease = Lease { pipeline: pipeline.to_owned(), epoch: stored.epoch };
        let document = stored.document.as_deref();
        let checkpoint = document.map(|document| decode_checkpoint(&*store, pipeline, document)).transpose();
        match checkpoint.and_then(|checkpoint| Ok((checkpoint, decode_requests(&*store, pipeline, &stored.requests)?)))
        {
            Ok((checkpoint, requests)) => {
                let (exists, checkpoint) = (checkpoint.is_some(), checkpoint.unwrap_or_default());
                let follows_a_kill = stored.leased_until.is_some();
                let last_save = LastSave::now(0);
                Ok(Some(Self {
                    checkpoint,
                    requests,
                    requests_due_at: Instant::now() + REQUESTS_INTERVAL,
                    follows_a_kill,
                    last_save,
                    store,
                    lease,
                    duration,
                    saves: 0,
                    exists,
                }))
            }
            Err(unreadable) => {
                store.save(&lease, Save { number: 1, document, release: true }).await?;
                Err(unreadable)
            }
        }
    }

    pub fn exists(&self) -> bool {
        self.exists
    }

    pub fn address(&self) -> String {
        self.store.address()
    }

    pub fn claim(&self, may_adopt: bool) -> Claim {
        Claim {
            pipeline: self.lease.pipeline.clone(),
            owner: self.checkpoint.owner.clone(),
            epoch: self.lease.epoch,
            adopts: may_adopt && self.checkpoint.committed.is_none(),
        }
    }

    /// Keeps the lease alive for as long as it is polled. A failed renewal is harmless until a successor takes over.
    pub fn renew_until_lost(&self) -> impl Future<Output = Error> + use<> {
        let (store, lease, duration) = (self.store.clone(), self.lease.clone(), self.duration);
        async move {
            loop {
                tokio::time::sleep(duration / 3).await;
                match store.renew(&lease, from_now(duration)).await {
                    Err(error) if error.kind() == ErrorKind::Fenced => return error,
                    Err(error) => tracing::warn!("the lease was not renewed: {error}"),
                    Ok(()) => {}
                }
            }
        }
    }

    /// The same, if they have not been read for a while.
    pub async fn reread_requests_if_due(&mut self) -> Result<bool> {
        if self.requests_due_at <= Instant::now() { self.reread_requests().await } else { Ok(false) }
    }

    /// Removes the repairs that the tables' records now hold.
    pub async fn drop_requested_repairs(&mut self) -> Result<()> {
        let taken = std::mem::take(&mut self.requests.repairs);
        let drop_taken = |requests: &mut Requests| requests.repairs.retain(|repair| !taken.contains(repair));
        change_requests(&*self.store, &self.lease.pipeline, drop_taken).await
    }

    /// Returns whether they have changed.
    async fn reread_requests(&mut self) -> Result<bool> {
        self.requests_due_at = Instant::now() + REQUESTS_INTERVAL;
        let stored = self.store.read(&self.lease.pipeline).await?.and_then(|stored| stored.requests);
        let requests = decode_requests(&*self.store, &self.lease.pipeline, &stored)?;
        Ok(std::mem::replace(&mut self.requests, requests) != self.requests)
    }

    pub async fn save(&mut self) -> Result<()> {
        self.exists = true;
        self.write(false).await
    }

    pub async fn release(&mut self) -> Result<()> {
        self.write(true).await
    }

    /// Makes the release delete the checkpoint.
    pub fn forget(&mut self) {
        self.exists = false;
    }

    async fn write(&mut self, release: bool) -> Result<()> {
        self.saves += 1;
        let document = self.exists.then(|| self.checkpoint.encode());
        let save = Save { number: self.saves, document: document.as_deref(), release };
        self.store.save(&self.lease, save).instrument(info_span!("save")).await
    }

    pub fn tables(&self) -> impl Future<Output = Result<Vec<TableRecord>>> {
        read_tables(&*self.store, &self.lease.pipeline)
    }

    pub async fn save_tables(&self, changed: &[TableRecord], removed: &[TableName]) -> Result<()> {
        let changed = changed.iter().map(|record| (record.schema.name.to_string(), Some(record.encode())));
        let writes: Vec<_> = changed.chain(removed.iter().map(|name| (name.to_string(), None))).collect();
        if writes.is_empty() { Ok(()) } else { self.store.save_tables(&self.lease, &writes).await }
    }
}

/// All that a checkpoint store holds of a pipeline.
pub struct Saved {
    pub checkpoint: Checkpoint,
    pub tables: Vec<TableRecord>,
    pub requests: Requests,
    pub leased_until: Option<DateTime<Utc>>,
}

impl Saved {
    pub fn schemas(&self) -> Vec<Arc<TableSchema>> {
        self.tables.iter().map(|record| record.schema.clone()).collect()
    }
}

/// Reads without the lease, so a running window is not disturbed.
pub async fn read_checkpoint(store: &dyn CheckpointStore, pipeline: &str) -> Result<Saved> {
    let saved = read_without_tables(store, pipeline).await?;
    Ok(Saved { tables: read_tables(store, pipeline).await?, ..saved })
}

/// One request, however many tables there are, and no lease.
pub async fn read_without_tables(store: &dyn CheckpointStore, pipeline: &str) -> Result<Saved> {
    let stored = store.read(pipeline).await?;
    let Some((document, stored)) = stored.as_ref().and_then(|stored| Some((stored.document.as_ref()?, stored))) else {
        return Err(unknown_pipeline(store, pipeline).into());
    };
    Ok(Saved {
        checkpoint: decode_checkpoint(store, pipeline, document)?,
        tables: Vec::new(),
        requests: decode_requests(store, pipeline, &stored.requests)?,
        leased_until: stored.leased_until,
    })
}

/// It needs no lease.
pub async fn change_requests(
    store: &dyn CheckpointStore,
    pipeline: &str,
    change: impl Fn(&mut Requests),
) -> Result<()> {
    loop {
        let old = store.read(pipeline).await?.filter(|stored| stored.document.is_some());
        let old = old.ok_or_else(|| unknown_pipeline(store, pipeline))?.requests;
        let mut requests = decode_requests(store, pipeline, &old)?;
        change(&mut requests);
        if store.swap_requests(pipeline, old.as_deref(), &requests.encode()).await? {
            return Ok(());
        }
    }
}

pub fn unknown_pipeline(store: &dyn CheckpointStore, pipeline: &str) -> WindowError {
    WindowError::UnknownPipeline { pipeline: pipeline.to_owned(), checkpoint: store.address() }
}

fn decode_checkpoint(store: &dyn CheckpointStore, pipeline: &str, document: &str) -> Result<Checkpoint> {
    Checkpoint::decode(document.as_bytes(), &format!("the checkpoint of \"{pipeline}\" in {}", store.address()))
}

fn decode_requests(store: &dyn CheckpointStore, pipeline: &str, document: &Option<String>) -> Result<Requests> {
    let object = format!("what is paused of \"{pipeline}\" in {}", store.address());
    document.as_ref().map_or_else(|| Ok(Requests::default()), |document| Requests::decode(document.as_bytes(), &object))
}

async fn read_tables(store: &dyn CheckpointStore, pipeline: &str) -> Result<Vec<TableRecord>> {
    let object = format!("a table record of \"{pipeline}\" in {}", store.address());
    store.tables(pipeline).await?.iter().map(|document| TableRecord::decode(document.as_bytes(), &object)).collect()
}

fn from_now(duration: Duration) -> DateTime<Utc> {
    let later = chrono::Duration::from_std(duration).ok().and_then(|delta| Utc::now().checked_add_signed(delta));
    later.unwrap_or(DateTime::<Utc>::MAX_UTC)
}
