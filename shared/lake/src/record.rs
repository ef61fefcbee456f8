//! The commit record: the one private file whose replacement is a commit.

use std::collections::BTreeMap;

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use tidegate_core::stored::Stored;
use tidegate_core::{Progress, TableName};

use crate::layout::{LakeColumn, Layout};
use crate::names::{self, Taken};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Record {
    /// Tells this lake from an earlier one in the same place.
    pub lake_id: String,
    pub revision: u64,
    /// Tells a writer whose reply was lost that the commit is its own.
    pub write_id: String,
    pub written_at: DateTime<Utc>,
    pub pipeline: String,
    pub owner: String,
    pub lease_epoch: u64,
    pub progress: Progress,
    /// The highest `__seq` and `__epoch` of any delta.
    pub last_seq: i64,
    pub last_epoch: u64,
    /// This commit's files. They are in place once the manifest shows this revision.
    pub moves: Vec<Move>,
    pub tables: BTreeMap<String, Table>,
}

impl Stored for Record {
    const VERSION: u32 = 1;
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Move {
    pub staged: String,
    pub path: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Table {
    pub folder: String,
    pub catalog_name: String,
    pub layout: Layout,
    pub latest_delta_epoch: u64,
    pub base: Option<Base>,
    /// A load that readers do not see yet.
    pub loading: Option<Base>,
    /// Files that nothing lists any more.
    pub replaced: Vec<Replaced>,
}

/// The table's rows as one load read them. They replace every change up to the floor, and rank below every later one.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Base {
    pub load: u64,
    pub floor_seq: i64,
    pub floor_epoch: u64,
    pub columns: Vec<LakeColumn>,
    pub files: Vec<BaseFile>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct BaseFile {
    pub path: String,
    pub rows: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Replaced {
    pub at: DateTime<Utc>,
    pub paths: Vec<String>,
}

impl Record {
    pub fn table(&mut self, name: &TableName) -> &mut Table {
        let key = name.to_string();
        if !self.tables.contains_key(&key) {
            let folders = self.tables.values().map(|table| table.folder.as_str()).chain([crate::manifest::PATH]);
            let catalog_names = self.tables.values().map(|table| table.catalog_name.as_str());
            let table = Table {
                folder: Taken::new(folders).claim(names::folder(name)),
                catalog_name: Taken::new(catalog_names).claim(names::catalog_name(name)),
                layout: Layout::default(),
                latest_delta_epoch: 0,
                base: None,
                loading: None,
                replaced: Vec::new(),
            };
            self.tables.insert(key.clone(), table);
        }
        self.tables.get_mut(&key).expect("inserted above")
    }
}

impl Table {
    pub fn deltas_folder(&self) -> String {
        format!("{}/deltas", self.folder)
    }

    pub fn delta_path(&self, epoch: u64) -> String {
        format!("{}/epoch={epoch:06}.parquet", self.deltas_folder())
    }

    pub fn load_folder(&self, load: u64) -> String {
        format!("{}/base/load-{load:06}", self.folder)
    }

    pub fn retire(&mut self, base: Option<Base>) {
        let paths = |base: Base| base.files.into_iter().map(|file| file.path).collect();
        self.replaced.extend(base.map(|base| Replaced { at: Utc::now(), paths: paths(base) }));
    }

    pub fn base_rows(&self) -> u64 {
        self.base.iter().flat_map(|base| &base.files).map(|file| file.rows).sum()
    }
}
