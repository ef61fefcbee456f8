//! What the record says of a table's base, and of the load or compaction that will replace it.

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use tidegate_core::stored::digest;

use super::Mark;
use crate::columns::{Columns, FileColumn};
use crate::files::Bounds;

/// The table's rows as of `floor`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Base {
    /// Rises with every change to it.
    pub version: u64,
    pub made_at: DateTime<Utc>,
    pub floor: Mark,
    /// Those whose values its files have, or that are NULL where they do not.
    pub columns: Vec<FileColumn>,
    pub files: Vec<BaseFile>,
    pub deleted: Vec<BaseFile>,
    pub iceberg: Iceberg,
    /// The table's [lineage](super::Table::lineage), if this base is an earlier one with deltas folded in.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub descends_from: Option<i64>,
}

impl Base {
    /// Version 0.1 kept its Iceberg files where those of the current rows are now.
    pub fn is_of_first_release(&self) -> bool {
        self.iceberg.manifest.contains("/metadata/")
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct BaseFile {
    pub path: String,
    pub rows: u64,
    pub bytes: u64,
    /// What its rows take in memory.
    pub weight: u64,
    pub shape: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub keys: Option<Bounds>,
    /// For deleted rows: the first and last `__deleted_at`, in microseconds.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub deleted_between: Option<(i64, i64)>,
}

pub fn shape_id(columns: &[FileColumn]) -> String {
    digest(serde_json::json!(columns).to_string().as_bytes())[..12].to_owned()
}

/// Paths are relative to `root`, which Iceberg's own files spell out.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Iceberg {
    pub root: String,
    pub metadata: String,
    /// A copy of `metadata`, which is no longer written.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub hinted_metadata: Option<String>,
    pub manifest_list: String,
    pub manifest: String,
    pub snapshot_id: i64,
    /// When the oldest snapshot that it still has was replaced, if that is not the current one.
    pub oldest_replaced_at: Option<DateTime<Utc>>,
}

/// A load in one sequence is a single range, whose cursor the window keeps.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Load {
    pub number: u64,
    pub ranges: Vec<LoadRange>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct LoadRange {
    /// The last key that has been read.
    pub after: Option<Vec<String>>,
    pub until: Option<Vec<String>>,
    pub is_done: bool,
    pub files: Vec<BaseFile>,
    /// How many values its workers have put in `__exact`. The window that finishes the load reports them.
    #[serde(default)]
    pub exact_values: u64,
}

impl Load {
    pub fn new(number: u64, cuts: &[Vec<String>]) -> Self {
        let cuts = cuts.iter().cloned().map(Some);
        let bounds = [None].into_iter().chain(cuts.clone()).zip(cuts.chain([None]));
        Self {
            number,
            ranges: bounds.map(|(after, until)| LoadRange { after, until, ..LoadRange::default() }).collect(),
        }
    }

    pub fn files(&self) -> impl Iterator<Item = &BaseFile> {
        self.ranges.iter().flat_map(|range| &range.files)
    }

    pub fn rows(&self) -> u64 {
        self.files().map(|file| file.rows).sum()
    }

    pub fn exact_values(&self) -> u64 {
        self.ranges.iter().map(|range| range.exact_values).fold(0, u64::saturating_add)
    }

    /// What all its rows will weigh, going by the ranges that are done.
    pub fn expected_weight(&self) -> u64 {
        let done = self.ranges.iter().filter(|range| range.is_done).count().max(1);
        self.files().map(|file| file.weight).sum::<u64>() / done as u64 * self.ranges.len() as u64
    }
}

/// Rounds whose rewrites of the base have been left to a later one. Readers see none of this.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Deferred {
    /// The base and `appended`, less the dead rows, are the table as of here.
    pub reached: Mark,
    pub appended: Vec<BaseFile>,
    pub deleted: Vec<BaseFile>,
    /// Private files that list the dead rows.
    pub dead: Vec<String>,
}

impl Deferred {
    pub fn files(&self) -> impl Iterator<Item = &BaseFile> {
        self.appended.iter().chain(&self.deleted)
    }
}

/// The plan for folding the deltas up to `until` into the base.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Compaction {
    pub id: String,
    pub until: Mark,
    pub columns: Columns,
    pub steps: Vec<Step>,
    /// The small files, which are merged with the new rows when all the steps are done.
    pub tail: Vec<usize>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Step {
    /// Indexes into the base's files.
    pub files: Vec<usize>,
    pub outcome: Option<Outcome>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Outcome {
    /// What takes the place of each file that was rewritten.
    pub replaced: Vec<(usize, Vec<BaseFile>)>,
    pub deleted: Vec<BaseFile>,
    /// A private file that lists the changes whose rows the step found, if it found any.
    pub found: Option<String>,
    pub found_digest: String,
}

impl Compaction {
    pub fn outcomes(&self) -> impl Iterator<Item = &Outcome> {
        self.steps.iter().filter_map(|step| step.outcome.as_ref())
    }

    pub fn files(&self) -> impl Iterator<Item = &BaseFile> {
        self.outcomes().flat_map(|outcome| outcome.replaced.iter().flat_map(|(_, files)| files).chain(&outcome.deleted))
    }

    /// All that its steps have written.
    pub fn paths(&self) -> impl Iterator<Item = String> {
        self.files().map(|file| file.path.clone()).chain(self.outcomes().filter_map(|outcome| outcome.found.clone()))
    }
}
