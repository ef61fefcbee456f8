//! The commit record: the one private file whose replacement is a commit.
//!
//! Windows, a load's workers and compactions all replace it. What is called `log` belongs to the window that holds the
//! lease, so a window can lay its part over whatever the others have committed meanwhile.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;
use std::sync::Arc;

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use tidegate_core::stored::{Stored, is_absurd};
use tidegate_core::{Progress, Stamp, Standing, TableName};

use super::{Base, BaseFile, Compaction, Deferred, Load, Mark, shape_id};
use crate::columns::{Columns, FileColumn};
use crate::layout::Layout;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Record {
    /// Tells this lake from an earlier one in the same place.
    pub lake_id: String,
    pub revision: u64,
    /// Tells a writer whose reply was lost that the commit is its own.
    pub write_id: String,
    pub written_at: DateTime<Utc>,
    /// Files staged before this second may have been deleted, and can never be committed.
    pub staging_cutoff: i64,
    pub log: Log,
    /// This commit's files. They are in place once the manifest shows this revision.
    pub moves: Vec<Move>,
    pub tables: BTreeMap<String, Table>,
    /// The state of another layout, which only its [`Format`](super::Format) reads. Released lakes fix the stored name.
    #[serde(default, rename = "pg_cdc", skip_serializing_if = "Option::is_none")]
    pub extension: Option<Box<RawValue>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub origin: Option<Origin>,
    /// The folders of removed tables, and since when. No table gets one until its files have been deleted.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub vacated: BTreeMap<String, DateTime<Utc>>,
}

/// Each role's columns, or `None` for all.
pub type Readers = BTreeMap<String, Option<Vec<String>>>;

/// What the manifest says of the source.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Origin {
    pub kind: String,
    /// Absent if it is in each table's name.
    pub database: Option<String>,
    /// Tells it from another database at the same address.
    pub database_id: Option<String>,
    /// By table.
    pub readers: Option<BTreeMap<String, Arc<Readers>>>,
}

impl Record {
    /// `None` before the first commit.
    pub fn stamp(&self) -> Option<Stamp> {
        let Log { owner, lease_epoch, progress, .. } = &self.log;
        (self.revision > 0).then(|| Stamp { owner: owner.clone(), epoch: *lease_epoch, progress: progress.clone() })
    }

    /// Whether `next` follows a full resync or an adoption.
    pub fn is_of_earlier_generation(&self, next: &Log) -> bool {
        self.revision > 0 && self.log.progress.position.generation < next.progress.position.generation
    }

    /// The next commit's. At a new generation it leaps to the time in milliseconds, which no count of commits outruns.
    /// This record may have come from a backup, and a catalog ignores any revision below one that it has seen.
    pub fn revision_for(&self, next: &Log) -> u64 {
        let leap = u64::try_from(Utc::now().timestamp_millis()).ok().filter(|_| self.is_of_earlier_generation(next));
        (self.revision + 1).max(leap.unwrap_or(0))
    }
}

impl Stored for Record {
    const VERSION: u32 = 2;

    /// A release that reads only version 1 would take a converted column for a new one, a repair for finished, or
    /// a plan's files for the base's own.
    fn lowest_version(&self) -> u32 {
        let is_newer = |Table { log, deferred, .. }: &Table| {
            log.standing == Standing::Repairing || log.layout.conversions() > 0 || deferred.is_some()
        };
        if self.tables.values().any(is_newer) { 2 } else { 1 }
    }

    fn flaw(&self) -> Option<&'static str> {
        let is_damaged = |table: &Table| {
            let (Mark { epoch, files, rows, .. }, runs) = (table.log.head, &table.log.runs);
            let sizes = table.base_files().iter().flat_map(|file| [file.rows, file.weight]);
            sizes.chain([epoch, files, rows, table.floor().epoch]).any(is_absurd)
                || runs.iter().any(|run| run.first_epoch == 0)
        };
        let counts = [self.revision, self.log.last_epoch, self.log.last_seq as u64, self.log.progress.backfill.load];
        (counts.into_iter().any(is_absurd) || self.tables.values().any(is_damaged))
            .then_some("a number is out of range")
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Log {
    /// Differs for each commit of a window.
    pub commit_id: String,
    pub pipeline: String,
    pub owner: String,
    pub lease_epoch: u64,
    pub progress: Progress,
    /// The highest `__seq` and `__epoch` of any delta.
    pub last_seq: i64,
    pub last_epoch: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Move {
    pub staged: String,
    pub path: String,
}

/// Deltas of one shape, from `first_epoch` to the next run.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Run {
    pub first_epoch: u64,
    pub columns: Vec<FileColumn>,
}

/// The rows that readers get: the base and the deltas up to `until`, in these columns.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Shown {
    pub columns: Columns,
    pub until: Mark,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct LoadHead {
    pub number: u64,
    /// The load replaces every change up to here, and ranks below every later one.
    pub floor: Mark,
    pub is_divided: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct TableLog {
    pub layout: Layout,
    pub standing: Standing,
    pub head: Mark,
    pub runs: Vec<Run>,
    pub load: Option<LoadHead>,
    /// A load was wanted, and none has finished since.
    pub lacks_rows: bool,
    /// The deltas past this do not fit the layout, and only a new load can mend that.
    pub broken_after: Option<Mark>,
    /// What readers keep while the table is loaded under a layout that its old rows do not fit.
    pub kept: Option<Shown>,
    /// Readers stay here while a part is repaired, so that they see all of that at once.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub shown_until: Option<Mark>,
    /// When a window found it dropped, if it is to be removed in time.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub dropped_at: Option<DateTime<Utc>>,
}

impl TableLog {
    pub fn shown(&self) -> Shown {
        let until = self.shown_until.or(self.broken_after).unwrap_or(self.head);
        self.kept.clone().unwrap_or_else(|| Shown { columns: self.layout.columns.clone(), until })
    }

    /// Whether readers get an earlier state than the last window's.
    pub fn holds_readers_back(&self) -> bool {
        self.is_frozen() || self.shown_until.is_some()
    }

    /// Whether only a load can bring readers up to date.
    pub fn is_frozen(&self) -> bool {
        self.kept.is_some() || self.broken_after.is_some()
    }

    /// Each shape's epochs past `after`. The last has no end.
    pub fn runs_after(&self, after: u64) -> impl Iterator<Item = (RangeInclusive<u64>, &[FileColumn])> {
        let ends = self.runs.iter().skip(1).map(|next| next.first_epoch - 1).chain([u64::MAX]);
        let runs =
            self.runs.iter().zip(ends).map(move |(run, end)| (run.first_epoch.max(after + 1)..=end, &run.columns[..]));
        runs.filter(|(epochs, _)| !epochs.is_empty())
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Table {
    pub name: TableName,
    pub folder: String,
    pub catalog_name: String,
    /// Its `base/` is for an extension's copies, so its own base files are in `_parts/`.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_exported: bool,
    pub log: TableLog,
    pub base: Option<Base>,
    /// A load and a compaction that readers do not see yet.
    pub loading: Option<Load>,
    pub compaction: Option<Compaction>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub deferred: Option<Deferred>,
    /// The columns of its base files, by the id that each file has.
    pub shapes: BTreeMap<String, Vec<FileColumn>>,
}

/// What new work on a table's base builds on. That work is dropped if this has changed before it is committed.
#[derive(Clone, PartialEq)]
pub struct BaseState {
    /// A name may pass from one table to another.
    pub folder: String,
    pub version: Option<u64>,
    pub plan: Option<String>,
    pub deferred: Option<Mark>,
    pub load: Option<u64>,
}

impl Table {
    pub fn new(name: TableName, folder: String, catalog_name: String) -> Self {
        let (log, shapes) = Default::default();
        Self {
            name,
            folder,
            catalog_name,
            is_exported: false,
            log,
            base: None,
            loading: None,
            compaction: None,
            deferred: None,
            shapes,
        }
    }

    pub fn deltas_folder(&self) -> String {
        format!("{}/deltas", self.folder)
    }

    pub fn delta_path(&self, epoch: u64) -> String {
        format!("{}/epoch={epoch:06}.parquet", self.deltas_folder())
    }

    pub fn epoch_of(file_name: &str) -> Option<u64> {
        file_name.strip_prefix("epoch=")?.strip_suffix(".parquet")?.parse().ok()
    }

    /// The table's folder that `path` lies in.
    pub fn folder_of(path: &str) -> &str {
        path.split('/').next().unwrap_or(path)
    }

    pub fn base_folder(&self) -> String {
        format!("{}/{}", self.folder, if self.is_exported { "_parts" } else { "base" })
    }

    pub fn base_metadata_folder(&self) -> String {
        format!("{}/base_metadata", self.folder)
    }

    /// Changes whenever the rows change in a way that no delta tells, as by a load.
    pub fn lineage(&self) -> i64 {
        self.base.as_ref().map_or(0, |base| base.descends_from.unwrap_or(base.iceberg.snapshot_id))
    }

    pub fn deleted_folder(&self) -> String {
        format!("{}/deleted", self.folder)
    }

    pub fn floor(&self) -> Mark {
        self.base.as_ref().map(|base| base.floor).unwrap_or_default()
    }

    pub fn base_state(&self) -> BaseState {
        BaseState {
            folder: self.folder.clone(),
            version: self.base.as_ref().map(|base| base.version),
            plan: self.compaction.as_ref().map(|plan| plan.id.clone()),
            deferred: self.deferred.as_ref().map(|deferred| deferred.reached),
            load: self.log.load.map(|load| load.number),
        }
    }

    pub fn base_files(&self) -> &[BaseFile] {
        self.base.as_ref().map_or(&[], |base| &base.files)
    }

    pub fn deleted_files(&self) -> &[BaseFile] {
        self.base.as_ref().map_or(&[], |base| &base.deleted)
    }

    pub fn base_rows(&self) -> u64 {
        self.base_files().iter().map(|file| file.rows).sum()
    }

    pub fn base_weight(&self) -> u64 {
        self.base_files().iter().map(|file| file.weight).sum()
    }

    /// Whether its rows are not all there yet, for want of a first load.
    pub fn is_incomplete(&self) -> bool {
        self.base.is_none() && self.log.lacks_rows
    }

    pub fn status(&self) -> &'static str {
        match self.log.standing {
            Standing::Loading(_) if self.base.is_none() => "loading",
            Standing::Loading(_) | Standing::Repairing => "reloading",
            Standing::Current if self.log.is_frozen() => "reloading",
            Standing::Current => "active",
            Standing::Stale(_) => "stale",
            Standing::Dropped => "dropped",
        }
    }

    pub fn columns_of(&self, file: &BaseFile) -> &[FileColumn] {
        self.shapes.get(&file.shape).map_or(&[], Vec::as_slice)
    }

    pub fn add_shape(&mut self, columns: &[FileColumn]) {
        self.shapes.entry(shape_id(columns)).or_insert_with(|| columns.to_vec());
    }

    /// Forgets an unfinished compaction, and returns the paths of all that it has written.
    pub fn abandon_compaction(&mut self) -> Vec<String> {
        let (plan, deferred) = (self.compaction.take(), self.deferred.take().unwrap_or_default());
        let of_deferred = deferred.files().map(|file| &file.path).chain(&deferred.dead).cloned();
        plan.iter().flat_map(Compaction::paths).chain(of_deferred).collect()
    }

    /// Forgets the shapes that no file has any more.
    pub fn drop_unused_shapes(&mut self) {
        let unseen =
            self.loading.iter().flat_map(Load::files).chain(self.compaction.iter().flat_map(Compaction::files));
        let files = self
            .base_files()
            .iter()
            .chain(self.deleted_files())
            .chain(unseen)
            .chain(self.deferred.iter().flat_map(Deferred::files));
        let used: BTreeSet<_> = files.map(|file| file.shape.clone()).collect();
        self.shapes.retain(|id, _| used.contains(id));
    }
}
