//! What a compaction is asked to do, and what it reports.

use std::time::Instant;

use serde::{Deserialize, Serialize};
use tidegate_core::{Meter, SkippedTable};
use tokio_util::sync::CancellationToken;

use crate::retention::Retention;

#[derive(Clone, Debug)]
pub struct CompactSettings {
    /// None named means all.
    pub tables: Vec<String>,
    /// Pass over the tables whose deltas are not worth the rewrite yet.
    pub if_worthwhile: bool,
    /// Plan the large tables' steps for others to run, and finish those whose steps are done.
    pub hands_out_steps: bool,
    /// For the changes of one round.
    pub memory: u64,
    pub workers: usize,
    /// No step starts unless it is likely to end a tenth of the time before this, which is left for the clean-up.
    pub deadline: Option<Instant>,
    pub retention: Retention,
    /// Keep nothing of these tables but their current rows, whatever `retention` says.
    pub purges: bool,
    pub stop: CancellationToken,
    pub meter: Meter,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct StepId {
    pub table: String,
    pub plan: String,
    /// `None` for all of a keyless table's, which must run in order.
    pub step: Option<usize>,
}

#[derive(Debug, Default, Serialize)]
pub struct Compacted {
    /// Whether time ran out first.
    #[serde(skip)]
    pub more: bool,
    pub tables: u64,
    pub changes: u64,
    pub bytes_written: u64,
    pub files_removed: u64,
    pub skipped_tables: Vec<SkippedTable>,
    #[serde(skip)]
    pub open_steps: Vec<StepId>,
}
