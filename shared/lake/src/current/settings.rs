//! Where the current tables are, and how much work they get.

use std::sync::Arc;
use std::time::{Duration, Instant};

use chrono::{DateTime, Utc};
use tidegate_core::{PointerCatalog, RestCatalog};
use tokio_util::sync::CancellationToken;

/// What buffers are sized for when nothing says how much memory there is.
const USUAL_MEMORY: u64 = 384 << 20;
pub const TABLES_AT_ONCE: usize = 8;

#[derive(Clone)]
pub enum IcebergCatalog {
    /// An engine opens each table by its folder in the lake.
    None,
    Pointers(Arc<dyn PointerCatalog>),
    Rest(Arc<dyn RestCatalog>),
}

#[derive(Clone)]
pub struct IcebergSettings {
    pub catalog: IcebergCatalog,
    /// The least time between a table's commits.
    pub freshness: Duration,
    pub format_version: u8,
    /// `None` is for ever.
    pub keep_replaced: Option<Duration>,
    /// Of the whole process, if it is known.
    pub memory: Option<u64>,
}

impl IcebergSettings {
    /// For the changes that are applied together. A window's own buffers may be full at the same time.
    pub(super) fn round_memory(&self) -> u64 {
        (self.memory.unwrap_or(USUAL_MEMORY) / 8).clamp(1 << 20, 1 << 30)
    }

    /// A file takes twice its size while it is written. Fewer files make for fewer requests in each window.
    pub(super) fn file_bytes(&self) -> u64 {
        (self.memory.unwrap_or(USUAL_MEMORY) / 16).clamp(1 << 20, 64 << 20)
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Effort {
    /// Only the tables that trail, and only the upkeep that their reads call for.
    Window,
    /// Every table. A file that was written before this time keeps no deleted row.
    Compaction { written_before: DateTime<Utc> },
    /// Nothing is kept but the current rows.
    Purge,
}

#[derive(Clone)]
pub struct TimeLimit {
    pub deadline: Option<Instant>,
    pub stop: CancellationToken,
}

impl TimeLimit {
    pub fn allows(&self, work: Duration) -> bool {
        !self.stop.is_cancelled() && self.deadline.is_none_or(|deadline| Instant::now() + work < deadline)
    }
}
