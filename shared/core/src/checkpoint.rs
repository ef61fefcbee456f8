//! What a pipeline remembers between windows.

use std::collections::BTreeSet;
use std::sync::Arc;

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};

use crate::rules::restore;
use crate::stored::{Stored, is_absurd, unique_id};
use crate::{
    Activity, BackfillCursor, Error, NumberedNames, Numbering, Position, Progress, Report, TableName, TableSchema,
};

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

#[derive(Clone, Debug, Serialize, Deserialize)]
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
}

impl Stored for Requests {
    const VERSION: u32 = 1;
}

/// Why a table's rows in the target differ from the source's until it is loaded again.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Stale {
    /// Its changes are dropped.
    Paused,
    /// Its changes are delivered, but its older rows are wrong for this reason.
    Altered(String),
    /// The same for an append-only table, of which a load would drop or double rows.
    Archived(String),
}

impl Stale {
    pub fn cause(&self) -> &str {
        match self {
            Self::Paused => "it is paused",
            Self::Altered(cause) | Self::Archived(cause) => cause,
        }
    }

    pub fn remedy(&self, table: &TableName) -> String {
        match self {
            Self::Paused => format!("tidegate resume {table}"),
            Self::Altered(_) => format!("tidegate resync {table}"),
            Self::Archived(_) => format!("tidegate resync {table} --discard-archive"),
        }
    }

    pub fn describe(&self, table: &TableName) -> String {
        let cost = if matches!(self, Self::Archived(_)) { ", and drops the rows that only the lake has" } else { "" };
        format!("stale, because {}. `{}` loads it again{cost}", self.cause(), self.remedy(table))
    }
}

/// What a load does with the rows that a mirror holds already.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Refill {
    #[default]
    Replace,
    /// They are an append-only table's, so they stay.
    Merge,
    /// A person has asked to replace even those.
    DiscardArchive,
}

impl Refill {
    fn is_default(&self) -> bool {
        *self == Self::default()
    }
}

/// One captured table. It is saved before any data that depends on it is committed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TableRecord {
    /// The table as the catalog showed it when the log was last read to its end.
    pub schema: Arc<TableSchema>,
    /// As [`CapturedTable`](crate::CapturedTable) has it. Absent while it is not captured.
    pub membership: Option<String>,
    pub generation: u32,
    /// As the latest window saw it. Only the source reads it.
    pub storage: SourceState,
    pub stale: Option<Stale>,
    /// Its topic or subject, which must not depend on what other tables exist later.
    pub destination: Option<String>,
    /// The number of its latest load.
    pub load: Option<u64>,
    /// That load waits until the log has been read to here. Changes from before the table broke or joined would
    /// otherwise replay over rows that are newer than they are.
    pub not_before: Option<u64>,
    /// Whether the target may hold rows of it from before that load.
    pub repeats: bool,
    #[serde(default, skip_serializing_if = "Refill::is_default")]
    pub refill: Refill,
    /// For a table with no key: the load holds exactly the changes before this position.
    pub exact_at: Option<Position>,
    /// For column rules, if `schema` has been taken ahead of the log: the columns that the table had before.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub earlier_columns: Option<NumberedNames>,
    /// For column rules. A column counts as dropped only once the log has been read past that.
    #[serde(default, skip_serializing_if = "Numbering::is_empty")]
    pub numbering: Numbering,
}

/// Where a table is in its life. The window's `Lifecycle` has the transitions.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum TableState<'a> {
    /// Its changes are delivered, and the target has all that came before them.
    Live,
    /// It waits for, or is in, the load with this number.
    Loading(u64),
    /// Its changes are delivered, but its older rows are wrong until a person has it loaded again.
    Stale(&'a Stale),
    /// Its changes are dropped.
    Paused,
    /// The log does not carry it.
    LeftOut,
}

impl TableRecord {
    /// The end of a load moves only the cursor, which is committed with the rows.
    pub fn state(&self, cursor: &BackfillCursor) -> TableState<'_> {
        match (&self.stale, self.load) {
            (Some(Stale::Paused), _) => TableState::Paused,
            _ if self.membership.is_none() => TableState::LeftOut,
            (Some(stale), _) => TableState::Stale(stale),
            (None, Some(load)) if self.is_pending(cursor) => TableState::Loading(load),
            (None, _) => TableState::Live,
        }
    }

    pub fn is_pending(&self, cursor: &BackfillCursor) -> bool {
        self.load.is_some_and(|load| load >= cursor.load)
    }

    /// From before every change that the log has yet to bring. Empty for a table that is newer than those may be.
    pub(crate) fn columns_before_backlog(&self) -> NumberedNames {
        let own = || restore(&self.schema).columns.iter().map(|column| (column.number, column.name.clone())).collect();
        self.earlier_columns.clone().unwrap_or_else(own)
    }

    pub fn is_paused(&self) -> bool {
        self.stale == Some(Stale::Paused)
    }
}

impl Stored for TableRecord {
    const VERSION: u32 = 2;

    /// A release that reads only version 1 would take a merge for a load that replaces the archive.
    fn lowest_version(&self) -> u32 {
        if self.refill == Refill::Merge || matches!(self.stale, Some(Stale::Archived(_))) { 2 } else { 1 }
    }

    fn flaw(&self) -> Option<&'static str> {
        match self.schema.key.iter().any(|&index| index >= self.schema.columns.len()) {
            true => Some("its key is not among its columns"),
            false => self.load.is_some_and(is_absurd).then_some("its load's number is out of range"),
        }
    }
}
