//! What a snapshot holds of the lake, as its summary says, and what the lake says that it should hold.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::json;
use tidegate_core::stored::{Stored, digest, is_absurd};

use crate::columns::{Columns, FileColumn, LakeColumn};
use crate::commit::{Mark, Record, Table};
use crate::files::plain;
use crate::iceberg::Metadata;
use crate::names::Taken;

/// In the summary, and again among the table's properties, because another engine may expire every snapshot of ours.
pub const STATE: &str = "tidegate.state";
pub const LAKE: &str = "tidegate.lake";
pub const LAKE_ID: &str = "tidegate.lake-id";
pub const FOLDER: &str = "tidegate.folder";

/// Iceberg's readers add columns of these names when they apply deletes.
const RESERVED_NAMES: [&str; 7] =
    ["_file", "_pos", "_deleted", "_spec_id", "_partition", "_row_id", "_last_updated_sequence_number"];

/// Deltas lead from one state to another only within one of these.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Origin {
    pub lake_id: String,
    pub folder: String,
    generation: u32,
    lineage: i64,
}

/// A point that the lake has committed.
#[derive(Clone, Serialize, Deserialize)]
pub struct Goal {
    pub origin: Origin,
    /// A digest of the columns and the format version.
    pub shape: String,
    /// A column with a higher id is new.
    pub last_field_id: i32,
    pub mark: Mark,
    pub revision: u64,
    /// The source's. Absent while the lake holds the table's readers back.
    pub position: Option<String>,
}

impl Goal {
    pub fn has_shape_of(&self, other: &Self) -> bool {
        self.origin == other.origin && self.shape == other.shape
    }

    /// A writer that was frozen must not take the table back to what its own record says.
    pub fn satisfies(&self, wanted: &Self) -> bool {
        let is_later = self.origin.lake_id == wanted.origin.lake_id && self.revision > wanted.revision;
        is_later || self.has_shape_of(wanted) && self.mark == wanted.mark
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub struct State {
    pub reached: Goal,
    /// Of the snapshot that it was written for.
    pub sequence: i64,
    pub rows: u64,
    /// The latest `__changed_at`, in microseconds.
    pub changed_at: i64,
}

impl Stored for State {
    fn flaw(&self) -> Option<&'static str> {
        let Mark { epoch, files, rows, .. } = self.reached.mark;
        [epoch, files, rows].into_iter().any(is_absurd).then_some("a number is out of range")
    }
}

impl State {
    /// `None` if nothing of ours is there, or another engine has changed rows since.
    pub fn of(metadata: &Metadata) -> Option<Self> {
        let mut snapshot = metadata.current_snapshot()?;
        let stated = loop {
            if let Some(stated) = snapshot.summary.get(STATE) {
                break stated;
            }
            if !snapshot.is_rewrite() {
                return None;
            }
            let parent = metadata.snapshot(snapshot.parent_snapshot_id);
            match parent.filter(|parent| parent.sequence_number < snapshot.sequence_number) {
                Some(parent) => snapshot = parent,
                None => break metadata.properties.get(STATE)?,
            }
        };
        // After a rollback, the property is of a later snapshot.
        Self::decode(stated.as_bytes(), STATE).ok().filter(|state| state.sequence <= snapshot.sequence_number)
    }

    pub fn summary(&self) -> BTreeMap<String, String> {
        let Goal { mark, position, .. } = &self.reached;
        let stated = [
            (STATE, Some(self.encode())),
            ("tidegate.position", position.clone()),
            ("tidegate.epoch", Some(mark.epoch.to_string())),
            ("tidegate.seq", Some(mark.seq.to_string())),
        ];
        stated.into_iter().filter_map(|(key, value)| Some((key.to_owned(), value?))).collect()
    }
}

pub struct Wanted {
    /// The table's own, in the types that its Iceberg table has.
    pub columns: Columns,
    pub changed_at: LakeColumn,
    pub goal: Goal,
}

impl Wanted {
    /// `None` until the table's rows are all there.
    pub fn of(record: &Record, table: &Table, has_plain_types: bool, format_version: u8) -> Option<Self> {
        let shown = table.log.shown();
        // Another layout's readers take every Parquet file in a table's folder for theirs.
        if table.is_incomplete() || shown.columns.all.is_empty() || record.extension.is_some() {
            return None;
        }
        let mut columns = if has_plain_types { plain::columns(&shown.columns) } else { shown.columns };
        let mut taken = Taken::new(columns.all.iter().map(|column| column.name.as_str()));
        for column in columns.all.iter_mut().filter(|column| RESERVED_NAMES.contains(&&*column.name.to_lowercase())) {
            column.name = taken.claim(column.name.clone());
        }
        let position = &record.log.progress.position;
        let goal = Goal {
            origin: Origin {
                lake_id: record.lake_id.clone(),
                folder: table.folder.clone(),
                generation: position.generation,
                lineage: table.lineage(),
            },
            shape: digest(json!([columns.in_files(), columns.key, format_version]).to_string().as_bytes()),
            last_field_id: columns.all.iter().map(|column| column.id).max()?,
            mark: std::cmp::max_by_key(table.floor(), shown.until, |mark| mark.epoch),
            revision: record.revision,
            position: (!table.log.holds_readers_back()).then(|| position.to_string()),
        };
        let own = FileColumn::changed_at();
        let name = taken.claim(own.name);
        let changed_at = LakeColumn::of_the_lake(FileColumn { name, ..own });
        Some(Self { columns, changed_at, goal })
    }

    /// As engines are shown them.
    pub fn schema(&self) -> Vec<FileColumn> {
        [self.columns.in_files(), vec![FileColumn::exact(), self.changed_at.in_file()]].concat()
    }

    /// The columns of a data file's rows in memory, where `__exact` follows them.
    pub fn stored(&self) -> Vec<LakeColumn> {
        [&self.columns.all[..], std::slice::from_ref(&self.changed_at)].concat()
    }
}
