//! What a window is asked to do.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use tokio_util::sync::CancellationToken;

use crate::{Adoption, Meter, Selection};

/// A commit is made at the first transaction boundary past any of these.
#[derive(Clone, Copy, Debug)]
pub struct FlushLimits {
    pub rows: u64,
    pub bytes: u64,
    pub interval: Duration,
}

#[derive(Clone, Copy, Debug)]
pub struct LoadLimits {
    /// How many ranges of a table are read at once.
    pub workers: usize,
    pub rows_per_second: Option<u64>,
    /// A table of more bytes than this is marked stale, where a smaller one would be loaded again.
    pub reload_limit: u64,
}

/// Who reads the ranges of a divided load.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ranges {
    Read,
    /// The window only starts and finishes the load, and ends when it is waiting for others.
    HandOut,
}

/// What a value that the target cannot take does.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum OnTableError {
    #[default]
    Stop,
    Pause,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct AuditSettings {
    /// Each table is compared with its source once in this time.
    pub period: Option<Duration>,
    pub repairs: bool,
}

/// When tables are loaded, beyond what the selection says.
#[derive(Clone, Debug, Default)]
pub struct SnapshotSettings {
    /// A pipeline that goes on from another tool's position has no first load.
    pub skips_on_takeover: bool,
    /// Once the tables are loaded, the log is given up.
    pub ends_after_load: bool,
    pub resyncs_after_gap: bool,
    /// The tables are to be loaded again. The window that has put that on record clears it.
    pub is_reload_due: Arc<AtomicBool>,
}

#[derive(Clone, Debug)]
pub struct Settings {
    pub pipeline: String,
    /// `None` for no deadline.
    pub window: Option<Duration>,
    /// How long to go on reading once caught up; `None` for ever.
    pub linger: Option<Duration>,
    pub lease: Duration,
    pub flush: FlushLimits,
    pub loads: LoadLimits,
    pub ranges: Ranges,
    pub selection: Selection,
    pub snapshots: SnapshotSettings,
    /// As `schema.table`. Rows that are inserted there are obeyed as Debezium's signals.
    pub signal_table: Option<String>,
    /// The time between heartbeats, if there are any.
    pub heartbeat: Option<Duration>,
    pub on_table_error: OnTableError,
    pub audit: AuditSettings,
    pub adopt: Adoption,
    /// It runs in place of windows that were killed, or too short.
    pub is_worker: bool,
    /// Asks the window to commit and end early.
    pub stop: CancellationToken,
    pub meter: Meter,
}

impl Settings {
    pub fn is_endless(&self) -> bool {
        self.window.is_none() && self.linger.is_none()
    }
}
