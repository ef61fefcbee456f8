//! A table's columns, as readers are shown them and as each file has them, and the lake's own columns.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow_schema::{Schema, SchemaRef};
use serde::{Deserialize, Serialize};

use crate::types::LakeType;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LakeColumn {
    pub id: i32,
    pub name: String,
    #[serde(rename = "type")]
    pub kind: LakeType,
    pub source_name: String,
    pub source_type: String,
    /// Its number in the source's catalog, or 0.
    pub number: i16,
    pub nullable: bool,
    /// Its value, as the source's text, in any file that lacks it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub initial: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rule: Option<String>,
    /// Those that it had under earlier types, from which Iceberg allows no promotion.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub former_ids: Vec<i32>,
}

impl LakeColumn {
    /// For a column that the source does not have.
    pub fn of_the_lake(FileColumn { id, name, kind }: FileColumn) -> Self {
        let (source_name, source_type, initial, rule, former_ids) = Default::default();
        Self { id, name, kind, source_name, source_type, number: 0, nullable: true, initial, rule, former_ids }
    }

    pub fn in_file(&self) -> FileColumn {
        FileColumn::new(self.id, &self.name, self.kind.clone())
    }

    pub fn has_had(&self, id: i32) -> bool {
        self.id == id || self.former_ids.contains(&id)
    }

    pub fn find_in<'a>(&self, file: &'a [FileColumn]) -> Option<&'a FileColumn> {
        file.iter().find(|other| self.has_had(other.id))
    }
}

/// What readers are shown of a table.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Columns {
    /// In the source's order.
    pub all: Vec<LakeColumn>,
    /// Field ids.
    pub key: Vec<i32>,
}

impl Columns {
    pub fn in_files(&self) -> Vec<FileColumn> {
        self.all.iter().map(LakeColumn::in_file).collect()
    }

    /// Indexes into `all`.
    pub fn key_places(&self) -> Vec<usize> {
        self.key.iter().filter_map(|id| self.all.iter().position(|column| column.id == *id)).collect()
    }

    /// The places of the columns that tell one row from another. With no key, those are all.
    pub fn identifying_places(&self) -> Vec<usize> {
        if self.key.is_empty() { (0..self.all.len()).collect() } else { self.key_places() }
    }

    pub fn identifying(&self) -> Vec<LakeColumn> {
        self.identifying_places().into_iter().map(|place| self.all[place].clone()).collect()
    }
}

/// A column as one file has it. The record holds many, so it is stored as a triple.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(from = "(i32, String, LakeType)", into = "(i32, String, LakeType)")]
pub struct FileColumn {
    pub id: i32,
    pub name: String,
    pub kind: LakeType,
}

impl From<(i32, String, LakeType)> for FileColumn {
    fn from((id, name, kind): (i32, String, LakeType)) -> Self {
        Self { id, name, kind }
    }
}

impl From<FileColumn> for (i32, String, LakeType) {
    fn from(column: FileColumn) -> Self {
        (column.id, column.name, column.kind)
    }
}

impl FileColumn {
    pub fn new(id: i32, name: &str, kind: LakeType) -> Self {
        Self { id, name: name.to_owned(), kind }
    }

    /// Holds, as a JSON object of text, the values of a row that their typed columns cannot.
    pub fn exact() -> Self {
        Self::new(1, "__exact", LakeType::Text)
    }

    /// What a delta has beyond a base file, in order.
    pub fn of_changes() -> [Self; 7] {
        [
            Self::new(2, "__op", LakeType::Text),
            Self::new(3, "__epoch", LakeType::Long),
            Self::new(4, "__seq", LakeType::Long),
            Self::new(5, "__commit_time", LakeType::TimestampTz),
            Self::new(6, "__commit_position", LakeType::Long),
            Self::new(7, "__commit_index", LakeType::Long),
            Self::new(8, "__unchanged", LakeType::List(Box::new(LakeType::Text))),
        ]
    }

    /// What the Iceberg table of the current rows has beyond a base file.
    pub fn changed_at() -> Self {
        Self::new(11, "__changed_at", LakeType::TimestampTz)
    }

    /// What a file of deleted rows has beyond a base file.
    pub fn deleted_at() -> Self {
        Self::new(10, "__deleted_at", LakeType::TimestampTz)
    }
}

/// A table's columns, then `__exact`, then `own`.
pub fn arrow_schema(columns: &[FileColumn], own: &[FileColumn]) -> SchemaRef {
    let exact = FileColumn::exact();
    let all = columns.iter().chain([&exact]).chain(own);
    Arc::new(Schema::new(all.map(|column| column.kind.field(&column.name, column.id)).collect::<Vec<_>>()))
}

/// A row's `__exact`, by column.
pub fn exact_values(json: &str) -> BTreeMap<String, String> {
    serde_json::from_str(json).unwrap_or_default()
}
