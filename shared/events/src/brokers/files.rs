//! Events as numbered files of JSON lines, in a folder or a bucket.
//!
//! As in a lake, files are staged, a record with the position is swapped by conditional put, and only then are they
//! moved into place, in order. So a reader may list the folder, and sees each event once.

use std::sync::Arc;

use async_trait::async_trait;
use serde::{Deserialize, Serialize};
use tidegate_core::stored::{Stored, unique_id};
use tidegate_core::{BlobStore, Claim, Condition, LeaseLost, Progress, Put, Recovered, Result};

use crate::debezium::Wants;
use crate::error::EventError;
use crate::event::Events;
use crate::holding::{Holding, LastCommit};
use crate::json::JsonBuffer;
use crate::target::Broker;

const RECORD_PATH: &str = "_tidegate/events.json";
const STAGING_FOLDER: &str = "_tidegate/staging";
const FILE_BYTES: usize = 16 << 20;

#[derive(Default, Serialize, Deserialize)]
struct Record {
    owner: String,
    lease_epoch: u64,
    progress: Progress,
    /// How many files there have ever been.
    files: u64,
    /// The last of them, while they may not be in place yet.
    staged: Vec<String>,
}

impl Stored for Record {
    const VERSION: u32 = 1;
}

pub struct Files {
    store: Arc<dyn BlobStore>,
    record: Record,
    version: Condition,
    lines: Vec<u8>,
    staged: Vec<String>,
}

impl Files {
    pub fn new(store: Arc<dyn BlobStore>) -> Self {
        Self { store, record: Record::default(), version: Condition::Absent, lines: Vec::new(), staged: Vec::new() }
    }

    /// It changes nothing.
    pub async fn holding(mut self) -> Result<Holding> {
        let exists = self.read().await?;
        let Record { owner, lease_epoch, progress, .. } = self.record;
        Ok(Holding { last: exists.then_some(LastCommit { owner, lease_epoch, progress }), sequence: None })
    }

    async fn read(&mut self) -> Result<bool> {
        (self.record, self.version) = match self.store.get(RECORD_PATH).await? {
            Some(blob) => {
                let object = format!("{}/{RECORD_PATH}", self.store.address());
                (Record::decode(&blob.bytes, &object)?, Condition::Version(blob.version))
            }
            None => (Record::default(), Condition::Absent),
        };
        Ok(self.version != Condition::Absent)
    }

    async fn swap(&mut self) -> Result<()> {
        match self.store.put_if(RECORD_PATH, self.record.encode().into(), &self.version).await? {
            Put::Stored { version } => self.version = Condition::Version(version),
            Put::Refused => return Err(EventError::Interrupted(self.address()).into()),
        }
        Ok(())
    }

    async fn stage(&mut self) -> Result<()> {
        if !self.lines.is_empty() {
            let path = format!("{STAGING_FOLDER}/{}-{}.staged", self.record.files, unique_id());
            self.store.put(&path, std::mem::take(&mut self.lines).into()).await?;
            self.staged.push(path);
        }
        Ok(())
    }

    async fn move_into_place(&mut self) -> Result<()> {
        let (staged, files) = (std::mem::take(&mut self.record.staged), self.record.files);
        for (from, later) in staged.iter().zip((0..staged.len() as u64).rev()) {
            let path = format!("events-{:012}.jsonl", files.saturating_sub(later));
            if !self.store.copy(from, &path).await? {
                return Err(EventError::CommittedFileGone(format!("{}/{path}", self.address())).into());
            }
        }
        if !staged.is_empty() {
            // Once that is on record, a consumer may delete what it has read.
            self.swap().await?;
            self.store.delete(&staged).await?;
        }
        Ok(())
    }

    /// A file that was staged before the last commit can never be committed.
    async fn remove_abandoned(&self) -> Result<()> {
        let staged_after = |name: &str| name.strip_suffix(".staged")?.split_once('-')?.0.parse::<u64>().ok();
        let listed = self.store.list(STAGING_FOLDER).await?;
        let old = listed.iter().filter(|file| staged_after(&file.name).is_some_and(|files| files < self.record.files));
        self.store.delete(&old.map(|file| format!("{STAGING_FOLDER}/{}", file.name)).collect::<Vec<_>>()).await
    }
}

#[async_trait]
impl Broker for Files {
    fn address(&self) -> String {
        self.store.address()
    }

    fn wants(&self) -> Wants {
        Wants { tombstones: false, row_cursors: false, json_keys: true }
    }

    fn is_atomic(&self) -> bool {
        true
    }

    async fn recover(&mut self, claim: &Claim) -> Result<(Recovered, u32)> {
        (self.lines, self.staged) = Default::default();
        let exists = self.read().await?;
        let Record { owner, lease_epoch, progress, .. } = &self.record;
        if *owner == claim.owner && *lease_epoch > claim.epoch {
            return Err(LeaseLost(claim.pipeline.clone()).into());
        }
        let held = Recovered::At { owner: owner.clone(), progress: progress.clone() };
        self.move_into_place().await?;
        self.remove_abandoned().await?;
        (self.record.owner, self.record.lease_epoch) = (claim.owner.clone(), claim.epoch);
        Ok((if exists { held } else { Recovered::Empty }, 0))
    }

    /// A line is the event's value, with its key as one more member.
    async fn publish(&mut self, lot: Events) -> Result<()> {
        for event in &lot.events {
            let Some(members) = lot.part(&event.value).and_then(|value| value.strip_prefix(b"{")) else { continue };
            self.lines.raw("{\"key\":");
            self.lines.extend_from_slice(lot.part(&event.key).unwrap_or(b"null"));
            self.lines.push(b',');
            self.lines.extend_from_slice(members);
            self.lines.push(b'\n');
        }
        if self.lines.len() >= FILE_BYTES { self.stage().await } else { Ok(()) }
    }

    async fn commit(&mut self, progress: &Progress) -> Result<()> {
        self.stage().await?;
        self.record.files += self.staged.len() as u64;
        (self.record.progress, self.record.staged) = (progress.clone(), std::mem::take(&mut self.staged));
        self.swap().await?;
        self.move_into_place().await
    }

    async fn discard(&mut self) -> Result<()> {
        self.lines.clear();
        self.store.delete(&std::mem::take(&mut self.staged)).await
    }

    fn bytes_in_flight(&self) -> usize {
        self.lines.len()
    }
}
