//! What a pipeline remembers between windows.

use std::sync::Arc;

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};

use crate::stored::{Stored, unique_id};
use crate::{BackfillCursor, Position, Progress, Report, TableSchema};

/// What a source needs to recognise its log again. Only the source reads it.
pub type SourceState = serde_json::Value;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Checkpoint {
    /// Tells this pipeline from another of the same name. Targets store it.
    pub owner: String,
    pub generation: u32,
    /// The source's address, without credentials. Empty until set-up starts.
    pub source: String,
    /// Saved before anything is created on the source, so that a killed set-up knows its own slot.
    pub source_state: Option<SourceState>,
    pub target: String,
    /// The target's last commit.
    pub committed: Option<Progress>,
    /// How many messages the target had ever stored by then, if it counts them.
    pub target_sequence: u64,
    /// The log holds nothing for the target between `committed` and here. Absent until set-up ends.
    pub scanned_to: Option<Position>,
    /// Whether the tables present at set-up have been recorded.
    pub tables_recorded: bool,
    /// The log has been read past the end of every load numbered below this.
    pub loads_replayed: u64,
    /// The fingerprint of what the catalog was last told.
    pub catalog_digest: Option<String>,
    pub last_window: Option<LastWindow>,
    pub last_error: Option<LastError>,
}

impl Default for Checkpoint {
    fn default() -> Self {
        Self {
            owner: unique_id(),
            generation: 1,
            source: String::new(),
            source_state: None,
            target: String::new(),
            committed: None,
            target_sequence: 0,
            scanned_to: None,
            tables_recorded: false,
            loads_replayed: 0,
            catalog_digest: None,
            last_window: None,
            last_error: None,
        }
    }
}

impl Stored for Checkpoint {
    const VERSION: u32 = 1;
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LastWindow {
    pub ended_at: DateTime<Utc>,
    pub report: Report,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LastError {
    pub at: DateTime<Utc>,
    pub message: String,
}

/// One captured table. It is saved before any data that depends on it is committed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TableRecord {
    /// The table as the catalog showed it when the log was last read to its end.
    pub schema: Arc<TableSchema>,
    /// Differs when the table has left the log and joined it again. Absent while it is not captured.
    pub membership: Option<String>,
    pub generation: u32,
    /// Its topic or subject, which must not depend on what other tables exist later.
    pub destination: Option<String>,
    /// The number of its latest load.
    pub load: Option<u64>,
    /// That load waits until the log has been read to here. Changes from before the table broke or joined would
    /// otherwise replay over rows that are newer than they are.
    pub not_before: Option<u64>,
    /// Whether the target may hold rows of it from before that load.
    pub repeats: bool,
    /// For a table with no key: the load holds exactly the changes before this position.
    pub exact_at: Option<Position>,
}

impl TableRecord {
    pub fn is_pending(&self, cursor: &BackfillCursor) -> bool {
        self.load.is_some_and(|load| load >= cursor.load)
    }
}

impl Stored for TableRecord {
    const VERSION: u32 = 1;
}
