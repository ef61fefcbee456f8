//! What a pipeline remembers of each table.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::rules::restore;
use crate::stored::{Stored, is_absurd};
use crate::{
    Audit, BackfillCursor, Error, ErrorKind, LoadProgress, NumberedNames, Numbering, Part, Position, Repair,
    SourceState, TableName, TableSchema,
};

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
    /// The target cannot take one of its values, so its changes are dropped. Its rows up to the key pass that check.
    Undeliverable { cause: String, checked_to: Option<Vec<String>> },
}

impl Stale {
    pub fn cause(&self) -> &str {
        match self {
            Self::Paused => "it is paused",
            Self::Altered(cause) | Self::Archived(cause) | Self::Undeliverable { cause, .. } => cause,
        }
    }

    pub fn remedy(&self, table: &TableName) -> String {
        match self {
            Self::Paused => format!("tidegate resume {table}"),
            Self::Altered(_) | Self::Undeliverable { .. } => format!("tidegate resync {table}"),
            Self::Archived(_) => format!("tidegate resync {table} --discard-archive"),
        }
    }

    pub fn describe(&self, table: &TableName) -> String {
        if let Self::Undeliverable { cause, .. } = self {
            return format!("held, because {cause}. Correct that, and a later window reads the table again");
        }
        let cost = if matches!(self, Self::Archived(_)) { ", and drops the rows that only the lake has" } else { "" };
        format!("stale, because {}. `{}` loads it again{cost}", self.cause(), self.remedy(table))
    }
}

/// Why a table cannot be read for now. Its changes are still delivered.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Hold {
    pub cause: String,
    pub remedy: String,
    /// It ends with nobody's help, as a lock does.
    pub passes: bool,
    /// A look at the catalog shows it, and so shows its end too.
    pub is_foreseen: bool,
    /// How often a read has failed in a row, up to [`Hold::MOST_TRIES`].
    pub tries: u32,
}

impl Hold {
    pub const MOST_TRIES: u32 = 4;

    pub(crate) fn of(error: &Error) -> Self {
        Self {
            cause: error.cause().to_owned(),
            remedy: error.remedy().unwrap_or_default().to_owned(),
            passes: error.kind() == ErrorKind::Transient,
            is_foreseen: false,
            tries: 0,
        }
    }

    pub fn describe(&self) -> String {
        format!("held, because {}. {}", self.cause, self.remedy)
    }
}

/// A load that had begun when later ones went ahead of it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ParkedLoad {
    /// The number under which it began, and by which a mirror knows it.
    pub begun_as: u64,
    /// Its number until it was last parked.
    pub parked_as: u64,
    /// As in [`BackfillCursor`].
    pub after: Option<Vec<String>>,
    pub progress: Option<LoadProgress>,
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

/// What a mirror keeps of the rows that the source lets go of. It is recorded, because a window that is started without
/// the option, or after a rename, must not remove the only copy.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Keeps {
    #[default]
    Nothing,
    Partitions,
    Everything,
}

impl Keeps {
    fn is_nothing(&self) -> bool {
        *self == Self::Nothing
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
    /// That load was queued while another ran, and has its first turn before that one goes on.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub goes_first: bool,
    /// Only a signal has asked for that load, as an incremental snapshot, so another may stop it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_incremental: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub parked: Option<ParkedLoad>,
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
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub hold: Option<Hold>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub repair: Option<Repair>,
    /// A repair has written rows that are ahead of the log, up to here.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub repaired_to: Option<u64>,
    /// The ids of partitions that are known to have left, while the log may still bring their changes.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub departed: Vec<u32>,
    #[serde(default, skip_serializing_if = "Keeps::is_nothing")]
    pub keeps: Keeps,
    /// Partitions that have left the source, whose rows the mirror keeps.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub kept_parts: Vec<Part>,
    #[serde(default, skip_serializing_if = "Audit::is_empty")]
    pub audit: Audit,
}

/// Where a table is in its life. The window's `Lifecycle` has the transitions.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum TableState<'a> {
    /// Its changes are delivered, and the target has all that came before them.
    Live,
    /// It waits for, or is in, the load with this number.
    Loading(u64),
    /// Its changes are delivered, and some of its older rows are being compared with the source's.
    Repairing(&'a Repair),
    /// Its changes are delivered, but its older rows are wrong until a person has it loaded again.
    Stale(&'a Stale),
    /// Its changes are dropped.
    Paused,
    /// The log does not carry it.
    LeftOut,
}

impl TableRecord {
    /// For a table of which nothing else is known, and that needs no load.
    pub fn new(schema: Arc<TableSchema>, generation: u32) -> Self {
        Self {
            schema,
            membership: None,
            generation,
            storage: SourceState::Null,
            stale: None,
            destination: None,
            load: None,
            goes_first: false,
            is_incremental: false,
            parked: None,
            not_before: None,
            repeats: false,
            refill: Refill::Replace,
            exact_at: None,
            earlier_columns: None,
            numbering: Numbering::default(),
            hold: None,
            repair: None,
            repaired_to: None,
            departed: Vec::new(),
            keeps: Keeps::Nothing,
            kept_parts: Vec::new(),
            audit: Audit::default(),
        }
    }

    /// The end of a load moves only the cursor, which is committed with the rows.
    pub fn state(&self, cursor: &BackfillCursor) -> TableState<'_> {
        match (&self.stale, self.load) {
            (Some(Stale::Paused), _) => TableState::Paused,
            _ if self.membership.is_none() => TableState::LeftOut,
            (Some(stale), _) => TableState::Stale(stale),
            (None, Some(load)) if self.is_pending(cursor) => TableState::Loading(load),
            (None, _) => self.repair.as_ref().map_or(TableState::Live, TableState::Repairing),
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

    pub(crate) fn may_be_only_copy(&self) -> bool {
        self.keeps != Keeps::Nothing || !self.kept_parts.is_empty()
    }

    /// Where a mirror's rows are wanted even if the source lacks them.
    pub fn parts_with_own_rows(&self) -> Vec<Part> {
        if self.keeps == Keeps::Everything { vec![Part::default()] } else { self.kept_parts.clone() }
    }

    pub fn is_paused(&self) -> bool {
        self.stale == Some(Stale::Paused)
    }

    pub fn is_undeliverable(&self) -> bool {
        matches!(self.stale, Some(Stale::Undeliverable { .. }))
    }

    /// Whether a window has rows of it to read.
    pub(crate) fn needs_reading(&self, cursor: &BackfillCursor) -> bool {
        self.is_pending(cursor) || self.repair.is_some()
    }

    /// The number by which a mirror knows its load.
    pub(crate) fn load_in_mirror(&self) -> Option<u64> {
        self.parked.as_ref().map(|parked| parked.begun_as).or(self.load)
    }

    /// Why the target may differ from the source, and what to do. It follows "it is".
    pub fn trouble(&self) -> Option<String> {
        let name = &self.schema.name;
        let differences = || {
            let found = self.audit.differences()?;
            Some(format!("different: the audit found {found}. A window with --repair reads those rows again"))
        };
        let stale = self.stale.as_ref().map(|stale| stale.describe(name));
        stale.or_else(|| self.hold.as_ref().map(Hold::describe)).or_else(differences)
    }
}

impl Stored for TableRecord {
    const VERSION: u32 = 2;

    /// A release that reads only version 1 would replace rows that must stay, or forget a repair.
    fn lowest_version(&self) -> u32 {
        let keeps_rows = self.refill == Refill::Merge || !self.kept_parts.is_empty();
        let is_newly_stale = matches!(self.stale, Some(Stale::Archived(_) | Stale::Undeliverable { .. }));
        if keeps_rows || is_newly_stale || self.repair.is_some() { 2 } else { 1 }
    }

    fn flaw(&self) -> Option<&'static str> {
        match self.schema.key.iter().any(|&index| index >= self.schema.columns.len()) {
            true => Some("its key is not among its columns"),
            false => self.load.is_some_and(is_absurd).then_some("its load's number is out of range"),
        }
    }
}
