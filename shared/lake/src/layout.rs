//! A table's columns in the lake, each with a field id that it keeps for life.

use serde::{Deserialize, Serialize};
use tidegate_core::{Column, TableSchema};

use crate::names::{self, Taken};
use crate::types::LakeType;

/// The lake's own columns have ids below this.
const FIRST_FIELD_ID: i32 = 101;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LakeColumn {
    pub id: i32,
    /// Its name in the files.
    pub name: String,
    #[serde(rename = "type")]
    pub kind: LakeType,
    pub source_name: String,
    pub source_type: String,
    /// Its number in the source's catalog, or 0.
    pub number: i16,
    pub nullable: bool,
}

impl LakeColumn {
    fn own(id: i32, name: &str, kind: LakeType) -> Self {
        let (source_name, source_type) = (String::new(), String::new());
        Self { id, name: name.to_owned(), kind, source_name, source_type, number: 0, nullable: true }
    }

    /// Holds, as a JSON object of text, the values of a row that their typed columns cannot.
    pub fn exact() -> Self {
        Self::own(1, "__exact", LakeType::Text)
    }

    /// What a delta has beyond a base file, in order.
    pub fn of_changes() -> [Self; 7] {
        [
            Self::own(2, "__op", LakeType::Text),
            Self::own(3, "__epoch", LakeType::Long),
            Self::own(4, "__seq", LakeType::Long),
            Self::own(5, "__commit_time", LakeType::TimestampTz),
            Self::own(6, "__commit_position", LakeType::Long),
            Self::own(7, "__commit_index", LakeType::Long),
            Self::own(8, "__unchanged", LakeType::List(Box::new(LakeType::Text))),
        ]
    }

    fn is(&self, source: &Column) -> bool {
        let same_column = if self.number != 0 && source.number != 0 {
            self.number == source.number
        } else {
            self.source_name == source.name
        };
        same_column && self.kind == LakeType::of(&source.kind)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Layout {
    /// Rises whenever `columns` changes.
    pub version: u32,
    pub source_id: u32,
    /// As of the latest rows written, in the source's order.
    pub columns: Vec<LakeColumn>,
    /// Field ids.
    pub key: Vec<i32>,
    /// Columns that only earlier files have, newest first.
    pub retired: Vec<LakeColumn>,
}

impl Layout {
    /// Follows the source: afterwards `columns` has one entry for each of `schema`'s, in the same order.
    pub fn follow(&mut self, schema: &TableSchema) {
        let before = self.columns.clone();
        let mut known: Vec<_> = self.columns.drain(..).chain(self.retired.drain(..)).collect();
        if std::mem::replace(&mut self.source_id, schema.id) != schema.id {
            // Another table of the same name numbers its columns afresh.
            known.iter_mut().for_each(|column| column.number = 0);
        }
        let mut next_id = known.iter().map(|column| column.id + column.kind.field_ids()).fold(FIRST_FIELD_ID, i32::max);
        for source in &schema.columns {
            let kind = LakeType::of(&source.kind);
            // A column whose type changed gets a new id, and keeps its name.
            let name = known.iter().find(|column| column.source_name == source.name).map(|column| column.name.clone());
            let earlier = known.iter().position(|column| column.is(source)).map(|index| known.remove(index));
            let id = earlier.as_ref().map_or(next_id, |column| column.id);
            next_id = next_id.max(id + kind.field_ids());
            self.columns.push(LakeColumn {
                id,
                name: name.unwrap_or_default(),
                kind,
                source_name: source.name.clone(),
                source_type: source.type_name.clone(),
                number: if source.number == 0 { earlier.map_or(0, |column| column.number) } else { source.number },
                nullable: source.nullable,
            });
        }
        self.retired = known;
        self.name_new_columns();
        self.key = schema.key.iter().map(|&index| self.columns[index].id).collect();
        self.version += u32::from(self.columns != before);
    }

    fn name_new_columns(&mut self) {
        let own: Vec<_> = LakeColumn::of_changes().into_iter().chain([LakeColumn::exact()]).collect();
        let names = own.iter().chain(&self.columns).chain(&self.retired).map(|column| column.name.as_str());
        let mut taken = Taken::new(names.chain(["__deleted_at"]));
        let mut unnamed: Vec<_> = self.columns.iter_mut().filter(|column| column.name.is_empty()).collect();
        // A column whose name is already safe has the first claim on it.
        unnamed.sort_by_key(|column| names::safe(&column.source_name) != column.source_name);
        for column in unnamed {
            column.name = taken.claim(names::safe(&column.source_name));
        }
    }

    /// Every name that a delta of the table may have, with its latest type.
    pub fn all_columns(&self) -> Vec<LakeColumn> {
        let mut all = self.columns.clone();
        for column in &self.retired {
            if all.iter().all(|other| other.name != column.name) {
                all.push(column.clone());
            }
        }
        all
    }
}
