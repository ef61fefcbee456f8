//! The next snapshot while it is being made. Only a point that the lake has committed may become a snapshot, and getting
//! there may take longer than a window. So a draft is saved in the lake, where any later process takes it up.

use std::collections::{BTreeMap, HashSet};

use roaring::RoaringTreemap;
use serde::{Deserialize, Serialize};
use tidegate_core::stored::Stored;

use super::state::{Goal, State};
use crate::columns::FileColumn;
use crate::commit::{BaseFile, Mark, Table};
use crate::iceberg::{DataFile, Metadata};
use crate::positions::Positions;

/// What a draft builds on.
#[derive(PartialEq, Serialize, Deserialize)]
pub struct Parent {
    location: String,
    snapshot_id: Option<i64>,
    /// The one that the draft will have.
    pub next_sequence: i64,
}

impl Parent {
    pub fn of(metadata: &Metadata) -> Self {
        Self {
            location: metadata.location.clone(),
            snapshot_id: metadata.current_snapshot().map(|snapshot| snapshot.snapshot_id),
            next_sequence: metadata.last_sequence_number.saturating_add(1),
        }
    }
}

#[derive(Serialize, Deserialize)]
pub struct Draft {
    pub parent: Parent,
    pub goal: Goal,
    /// Present if it starts from the base, and not from its parent's files.
    pub base_version: Option<u64>,
    /// The base's files that are still to be copied, last first, and their columns.
    pub uncopied: Vec<BaseFile>,
    pub shapes: BTreeMap<String, Vec<FileColumn>>,
    /// The deltas up to here are in `files`, or in the base's.
    pub applied: Mark,
    pub files: Vec<DataFile>,
    #[serde(with = "crate::positions")]
    pub dead: Positions,
    /// No row that it writes gets an earlier `__changed_at`. So a model that has read the parent misses none of them.
    pub least_changed_at: i64,
    pub latest_changed_at: i64,
}

impl Stored for Draft {}

impl Draft {
    /// Goes on from `state`, which `files` and `dead` hold.
    pub fn after(parent: Parent, goal: Goal, state: &State, files: Vec<DataFile>, mut dead: Positions) -> Self {
        let urls: HashSet<_> = files.iter().map(|file| &file.url).collect();
        dead.retain(|url, _| urls.contains(url));
        Self {
            parent,
            goal,
            base_version: None,
            uncopied: Vec::new(),
            shapes: BTreeMap::new(),
            applied: state.reached.mark,
            files,
            dead,
            least_changed_at: state.changed_at.saturating_add(1),
            latest_changed_at: state.changed_at,
        }
    }

    /// Starts from the base. `changed_at` is the latest that the table may have shown.
    pub fn anew(parent: Parent, goal: Goal, table: &Table, changed_at: i64) -> Self {
        let made_at = table.base.as_ref().map_or(0, |base| base.made_at.timestamp_micros());
        let least_changed_at = made_at.max(changed_at.saturating_add(1));
        Self {
            parent,
            goal,
            base_version: Some(table.base_state().version.unwrap_or(0)),
            uncopied: table.base_files().iter().rev().filter(|file| file.rows > 0).cloned().collect(),
            shapes: table.shapes.clone(),
            applied: table.floor(),
            files: Vec::new(),
            dead: Positions::new(),
            least_changed_at,
            latest_changed_at: least_changed_at,
        }
    }

    pub fn has_reached_goal(&self) -> bool {
        self.uncopied.is_empty() && self.applied.epoch >= self.goal.mark.epoch
    }

    pub fn live_rows_of(&self, file: &DataFile) -> u64 {
        file.rows.saturating_sub(self.dead.get(&file.url).map_or(0, RoaringTreemap::len))
    }

    pub fn live_rows(&self) -> u64 {
        self.files.iter().map(|file| self.live_rows_of(file)).fold(0, u64::saturating_add)
    }

    pub fn remove_files(&mut self, is_removed: impl Fn(&Self, &DataFile) -> bool) {
        let (removed, kept) = std::mem::take(&mut self.files).into_iter().partition(|file| is_removed(self, file));
        self.files = kept;
        Vec::into_iter(removed).for_each(|file| _ = self.dead.remove(&file.url));
    }

    pub fn state(&self) -> State {
        State {
            reached: self.goal.clone(),
            sequence: self.parent.next_sequence,
            rows: self.live_rows(),
            changed_at: self.latest_changed_at,
        }
    }
}
