//! What a pipeline remembers between windows.

use std::collections::BTreeSet;

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};

use crate::stored::{Stored, is_absurd, unique_id};
use crate::{Activity, BackfillCursor, Error, Part, Position, Progress, Report, TableName};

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
    /// The user has vouched that nothing was written between the last generation and this one.
    pub is_seamless: bool,
    /// The user has asked that a mirror's tables be compared with this generation's, and not loaded again.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub repairs_the_gap: bool,
    /// Another tool has loaded the tables that were present at set-up.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub skips_first_load: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ending: Option<Ending>,
    /// The load that was last worked on.
    pub load_progress: Option<LoadProgress>,
    /// The log has been read past the end of every load numbered below this.
    pub loads_replayed: u64,
    /// The fingerprint of what the catalog was last told.
    pub catalog_digest: Option<String>,
    pub last_window: Option<LastWindow>,
    pub last_error: Option<LastError>,
    #[serde(default)]
    pub activity: Activity,
}

/// Of a pipeline that was only to load its tables, and has done so.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Ending {
    /// Its slot may still be there.
    Begun,
    Done,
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
            is_seamless: false,
            repairs_the_gap: false,
            skips_first_load: false,
            ending: None,
            load_progress: None,
            loads_replayed: 0,
            catalog_digest: None,
            last_window: None,
            last_error: None,
            activity: Activity::default(),
        }
    }
}

impl Checkpoint {
    pub fn backfill(&self) -> BackfillCursor {
        self.committed.as_ref().map(|progress| progress.backfill.clone()).unwrap_or_default()
    }
}

impl Stored for Checkpoint {
    const VERSION: u32 = 1;

    fn flaw(&self) -> Option<&'static str> {
        let rows = self.load_progress.as_ref().map_or(0, |progress| progress.rows);
        let counts = [u64::from(self.generation) << 32, self.backfill().load, rows];
        (counts.into_iter().chain(self.activity.numbers()).any(is_absurd)).then_some("a number is out of range")
    }
}

/// A window with no deadline keeps it current as it goes.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LastWindow {
    pub ended_at: DateTime<Utc>,
    pub report: Report,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LastError {
    pub at: DateTime<Utc>,
    pub message: String,
    /// Version 0.1 stored neither this nor `table`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub code: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub table: Option<String>,
}

impl LastError {
    const MOST_CHARACTERS: usize = 4000;

    pub(crate) fn of(error: &Error) -> Self {
        let table = error.table().map(str::to_owned);
        Self { at: Utc::now(), message: error.to_string(), code: Some(error.code().to_owned()), table }
            .cut_to(Self::MOST_CHARACTERS)
    }

    pub(crate) fn cut_to(mut self, characters: usize) -> Self {
        if let Some((end, _)) = self.message.char_indices().nth(characters) {
            self.message.replace_range(end.., "…");
        }
        self
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LoadProgress {
    pub load: u64,
    pub rows: u64,
    pub estimated_rows: u64,
    pub started_at: DateTime<Utc>,
    pub updated_at: DateTime<Utc>,
}

impl LoadProgress {
    /// An estimate can be too low, so an unfinished load stays below 100.
    pub fn percent(&self) -> f64 {
        (1000.0 * self.rows as f64 / self.estimated_rows.max(1) as f64).floor().min(999.0) / 10.0
    }

    /// At its speed so far, pauses between windows included.
    pub fn seconds_left(&self) -> Option<u64> {
        let seconds = (self.updated_at - self.started_at).as_seconds_f64();
        let left = self.estimated_rows.checked_sub(self.rows).filter(|_| self.rows > 0)?;
        Some((seconds * left as f64 / self.rows as f64).ceil() as u64)
    }
}

/// What people have asked of a pipeline. It is written without the lease, and each window obeys it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Requests {
    pub paused: bool,
    pub paused_tables: BTreeSet<TableName>,
    /// Rows to compare and repair. The window that takes one on removes it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub repairs: Vec<(TableName, Part)>,
}

impl Stored for Requests {
    const VERSION: u32 = 1;
}
