use super::extended_json::is_too_deep;
use crate::limits::DEEPEST_DOCUMENT;
use crate::{ColumnType, Error, Fault, Row, TableSchema, fault};

/// A value that a target cannot write exactly.
#[derive(Debug, thiserror::Error)]
#[error(transparent)]
pub struct BadValue(Error);

impl BadValue {
    pub fn new(table: &TableSchema, row: &Row, column: usize) -> Self {
        let is_bson = matches!(table.columns[column].kind, ColumnType::BsonDocument | ColumnType::BsonId);
        let problem = match is_bson && row.cell(column).value().is_some_and(is_too_deep) {
            true => format!("is nested more than {DEEPEST_DOCUMENT} levels deep"),
            false if !is_bson && row.cell(column).value().is_some_and(|text| std::str::from_utf8(text).is_err()) => {
                "has bytes which are no character of UTF-8".to_owned()
            }
            false => format!("cannot be written exactly as {}", table.columns[column].type_name),
        };
        Self::with(table, row, column, problem)
    }

    /// Blames the row's largest value. `limit` names what it does not fit.
    pub fn too_large(table: &TableSchema, row: &Row, limit: &str) -> Self {
        let sizes = row.cells().map(|cell| cell.value().map_or(0, <[u8]>::len));
        let (size, column) = sizes.zip(0..table.columns.len()).max().unwrap_or_default();
        Self::with(table, row, column, format!("has {size} bytes, and does not fit {limit}"))
    }

    fn with(table: &TableSchema, row: &Row, column: usize, problem: String) -> Self {
        let column = &table.columns[column].name;
        let key = table.describe_key(row);
        let table = &table.name;
        let error = fault!(
            "value.cannot_be_written",
            Stop,
            "column \"{column}\" of {table}, {key}, holds a value that {problem}"
        );
        Self(error.undeliverable(table, "correct the value"))
    }
}

impl Fault for BadValue {
    fn to_error(&self) -> Error {
        self.0.clone()
    }
}
