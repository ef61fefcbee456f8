//! What a window returns.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Status {
    /// The log was read to its end, and every load and repair is finished, but for the tables that are listed as skipped.
    CaughtUp,
    /// The window ended with work left.
    More,
    /// Another window holds the lease.
    Busy,
    /// Someone has paused the pipeline.
    Paused,
}

impl std::fmt::Display for Status {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(match self {
            Self::CaughtUp => "caught up",
            Self::More => "more to do",
            Self::Busy => "busy",
            Self::Paused => "paused",
        })
    }
}

/// How far the pipeline is behind its source.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Lag {
    /// Log not yet read, as of the start of the window's last drain.
    pub bytes: Option<u64>,
    /// The age of the last change delivered; 0 when caught up.
    pub seconds: Option<f64>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct SkippedTable {
    pub table: String,
    pub reason: String,
}

impl SkippedTable {
    pub fn new(table: impl ToString, reason: impl Into<String>) -> Self {
        Self { table: table.to_string(), reason: reason.into() }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Report {
    pub pipeline: String,
    pub status: Status,
    /// Changes from the log that this window committed.
    pub changes: u64,
    /// Existing rows that this window loaded, or read again for a repair.
    pub snapshot_rows: u64,
    /// Rows of the source that it compared with the target's, for a repair or the audit.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub compared_rows: u64,
    /// Rows that the audit found to differ.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub differing_rows: u64,
    /// Rows that a repair added, replaced or removed.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub repaired_rows: u64,
    pub position: Option<String>,
    pub lag: Lag,
    pub skipped_tables: Vec<SkippedTable>,
    /// How the target may differ from what a reader expects, although no table is skipped for it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<String>,
    /// Values that did not fit their column in the lake, and were committed to `__exact`.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub exact_values: u64,
    /// Windows that were killed since the last one that succeeded.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub killed_windows: u64,
    pub elapsed_ms: u64,
}

fn is_zero(count: &u64) -> bool {
    *count == 0
}

impl Report {
    pub(crate) fn new(pipeline: &str, status: Status) -> Self {
        Self {
            pipeline: pipeline.to_owned(),
            status,
            changes: 0,
            snapshot_rows: 0,
            compared_rows: 0,
            differing_rows: 0,
            repaired_rows: 0,
            position: None,
            lag: Lag::default(),
            skipped_tables: Vec::new(),
            warnings: Vec::new(),
            exact_values: 0,
            killed_windows: 0,
            elapsed_ms: 0,
        }
    }
}
