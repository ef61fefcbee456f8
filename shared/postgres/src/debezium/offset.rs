//! Debezium's offset, and where a new pipeline starts by it.
//!
//! An offset is that of the last record that Kafka took. Its `lsn_commit` is the end of the transaction before that
//! record's, so a stream from there starts with a transaction that was sent in whole or in part.

use async_trait::async_trait;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tidegate_core::{Lsn, Result};

use crate::error::{PostgresError, PostgresResult};

/// Asked only while a pipeline is set up.
#[async_trait]
pub trait Offsets: Send + Sync {
    async fn read(&self) -> Result<Offset>;
}

#[derive(Clone, Debug, Deserialize)]
pub struct Offset {
    lsn: u64,
    lsn_proc: Option<u64>,
    lsn_commit: Option<u64>,
    #[serde(rename = "txId")]
    transaction: Option<u64>,
    /// `true` before Debezium 3, and since then the snapshot's kind.
    #[serde(default)]
    snapshot: Value,
    #[serde(default)]
    last_snapshot_record: bool,
    #[serde(default)]
    snapshot_completed: bool,
}

/// A transaction whose changes before `last` Debezium has sent.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct PartlySent {
    pub xid: u32,
    pub last: u64,
}

impl PartlySent {
    /// Not the change at `last` itself: the rows of a `COPY` share an LSN, and so do a delete and its tombstone.
    pub fn covers(self, xid: u64, record: u64) -> bool {
        u64::from(self.xid) == xid && record < self.last
    }
}

impl Offset {
    pub(crate) fn is_in_snapshot(&self) -> bool {
        let is_first = self.snapshot == true || self.snapshot == "INITIAL" || self.snapshot == "true";
        is_first && !self.last_snapshot_record && !self.snapshot_completed
    }

    pub(crate) fn partly_sent(&self) -> Option<PartlySent> {
        Some(PartlySent { xid: self.transaction? as u32, last: self.lsn_proc?.min(self.lsn) })
    }

    /// Where to start, given the position of Debezium's slot and the end of the log.
    pub(crate) fn start(&self, slot: &str, confirmed: Lsn, end: Lsn) -> PostgresResult<Lsn> {
        let furthest = Lsn(self.lsn.max(self.lsn_proc.max(self.lsn_commit).unwrap_or(0)));
        match self.lsn_commit.map(Lsn) {
            Some(offset) if offset > end => Err(PostgresError::OffsetsBeyondLog { offset, end }),
            _ if self.is_in_snapshot() => Ok(confirmed),
            _ if confirmed > furthest => {
                Err(PostgresError::SlotAheadOfOffsets { slot: slot.to_owned(), confirmed, offset: furthest })
            }
            commit => Ok(commit.map_or(confirmed, |commit| commit.max(confirmed))),
        }
    }
}
