//! What a table's record keeps of the catalog, to be compared with it at the next look.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use tidegate_core::TableSchema;
use tidegate_core::stored::{Unreadable, read_whole};

use crate::catalog::{Bound, Composite, Partition};
use crate::error::{PostgresError, PostgresResult};
use crate::publication::{Published, Revision};

/// What changes in the catalog when a table's rows are written anew, come to read differently, or bypass the log.
///
/// Version 0.1 stored only the fields down to `partitions`. Where the others are empty, they prove nothing.
#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Storage {
    pub file: u32,
    /// As of when the log was last read to its end, like the columns that a window remembers.
    pub highest_column: i16,
    /// Each published column's number, and a value that `ALTER COLUMN … TYPE` changes even when the type stays.
    pub revisions: Vec<(i16, u32)>,
    pub key_collations: Vec<u32>,
    /// The ids and texts of its enums' labels.
    pub labels: Vec<(u32, String)>,
    pub partitions: Vec<Partition>,
    /// One for each of `labels`.
    pub label_revisions: Vec<u32>,
    pub composites: Vec<Composite>,
    pub key_marks: Vec<u32>,
    pub publication: Option<Revision>,
    /// Of the partitions, by id, so that the rows of one that leaves can be told from the others.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub bounds: Vec<(u32, Bound)>,
}

impl Storage {
    pub fn read(stored: &serde_json::Value, table: &TableSchema) -> PostgresResult<Self> {
        match read_whole(stored, &format!("`storage` in the checkpoint's record of table {}", table.name), &[]) {
            Err(newer @ Unreadable::UnknownField { .. }) => Err(PostgresError::Unreadable(newer)),
            outcome => Ok(outcome.unwrap_or_default()),
        }
    }

    pub fn of(Published { table, schema, revision, .. }: &Published) -> serde_json::Value {
        let published =
            || table.attributes.iter().filter(|a| schema.columns.iter().any(|column| column.number == a.number));
        let labels: BTreeSet<_> = published().flat_map(|attribute| &attribute.nested.labels).collect();
        let composites: BTreeSet<_> = published().flat_map(|attribute| &attribute.nested.composites).collect();
        serde_json::json!(Self {
            file: table.file,
            highest_column: table.highest_column,
            revisions: published().map(|attribute| (attribute.number, attribute.revision)).collect(),
            key_collations: table.key_attributes().map(|a| a.collation).collect(),
            labels: labels.iter().map(|label| (label.id, label.text.clone())).collect(),
            partitions: table.partitions.clone(),
            label_revisions: labels.iter().map(|label| label.revision).collect(),
            composites: composites.into_iter().copied().collect(),
            key_marks: table.key_marks(),
            publication: Some(*revision),
            bounds: table.bounds.iter().filter_map(|bound| Some((bound.id, bound.read(schema)?))).collect(),
        })
    }
}
