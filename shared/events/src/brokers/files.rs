//! Events as numbered files of JSON lines, in a folder or a bucket.
//!
//! As in a lake, files are staged, a record with the position is swapped by conditional put, and only then are they
//! moved into place, in order. So a reader may list the folder, and sees each event once.

use std::sync::Arc;

use async_trait::async_trait;
use serde::{Deserialize, Serialize};
use tidegate_core::stored::{Stored, unique_id};
use tidegate_core::{BlobStore, Claim, Condition, Held, Progress, Put, Receipt, Result, Stamp};

use crate::broker::{Broker, Wants};
use crate::error::EventError;
use crate::event::Events;
use crate::json::JsonBuffer;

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
    pub async fn read(&mut self) -> Result<Held> {
        (self.record, self.version) = match self.store.get(RECORD_PATH).await? {
            Some(blob) => {
                let object = format!("{}/{RECORD_PATH}", self.store.address());
                (Record::decode(&blob.bytes, &object)?, Condition::Version(blob.version))
            }
            None => (Record::default(), Condition::Absent),
        };
        let Record { owner, lease_epoch, progress, .. } = &self.record;
        let stamp = Stamp { owner: owner.clone(), epoch: *lease_epoch, progress: progress.clone() };
        Ok(Held::atomic((self.version != Condition::Absent).then_some(stamp)))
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
        let staged = std::mem::take(&mut self.record.staged);
        let files = self.record.files;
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

    async fn recover(&mut self, claim: &Claim) -> Result<(Held, u32)> {
        self.lines = Vec::new();
        self.staged.clear();
        let held = self.read().await?;
        // The successor may be moving these very files.
        if held.stamp.as_ref().is_some_and(|stamp| claim.is_superseded_by(stamp)) {
            return Ok((held, 0));
        }
        self.move_into_place().await?;
        self.remove_abandoned().await?;
        Ok((held, 0))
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

    async fn commit(&mut self, stamp: &Stamp) -> Result<Receipt> {
        self.stage().await?;
        let (Stamp { owner, epoch, progress }, staged) = (stamp.clone(), std::mem::take(&mut self.staged));
        let files = self.record.files + staged.len() as u64;
        self.record = Record { owner, lease_epoch: epoch, progress, files, staged };
        self.swap().await?;
        self.move_into_place().await.map(|()| Receipt::default())
    }

    async fn discard(&mut self) -> Result<()> {
        self.lines.clear();
        self.store.delete(&std::mem::take(&mut self.staged)).await
    }

    fn bytes_in_flight(&self) -> usize {
        self.lines.len()
    }
}
