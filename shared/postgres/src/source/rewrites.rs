//! DDL that alters a table's rows, which the log never shows, found by comparing the catalog between two windows.

use serde::{Deserialize, Serialize};
use tidegate_core::{CapturedTable, Column, ColumnType, TableRecord, TableSchema};
use tokio_postgres::types::Type;

use crate::catalog::Table;
use crate::connection::Sql;
use crate::error::PostgresResult;

/// What changes in the catalog when a table's rows are written anew.
#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Storage {
    file: u32,
    highest_column: i16,
    /// Each published column's number, and a value that `ALTER COLUMN … TYPE` changes even when the type stays.
    revisions: Vec<(i16, u32)>,
    partitions: Vec<Partition>,
}

/// Its id, its file, and whether it was created as a partition rather than attached.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct Partition(u32, u32, bool);

impl Storage {
    pub fn of<'a>(table: &Table, schema: &TableSchema, leaves: impl Iterator<Item = &'a Table>) -> serde_json::Value {
        let published =
            table.attributes.iter().filter(|a| schema.columns.iter().any(|column| column.number == a.number));
        serde_json::json!(Self {
            file: table.file,
            highest_column: table.highest_column,
            revisions: published.map(|attribute| (attribute.number, attribute.revision)).collect(),
            partitions: leaves.map(|leaf| Partition(leaf.oid, leaf.file, leaf.was_born_a_partition)).collect(),
        })
    }
}

pub async fn unlogged_change(sql: &Sql, earlier: &TableRecord, now: &CapturedTable) -> PostgresResult<Option<String>> {
    if earlier.storage == now.storage && earlier.schema == now.schema {
        return Ok(None);
    }
    let [was, is] = [&earlier.storage, &now.storage].map(|stored| Storage::deserialize(stored).unwrap_or_default());
    if let Some(cause) = changed_columns(&earlier.schema.columns, &now.schema.columns, &was, &is) {
        return Ok(Some(cause));
    }
    // TRUNCATE, VACUUM FULL and CLUSTER also give a table a new file, but they leave its columns alone.
    let is_revised = is.revisions.iter().any(|revision| !was.revisions.contains(revision));
    if was.file != is.file && is_revised {
        return Ok(Some("ALTER TABLE has rewritten its rows".to_owned()));
    }
    if was.partitions.iter().any(|old| !is.partitions.iter().any(|new| (old.0, old.1) == (new.0, new.1))) {
        return Ok(Some("a partition was detached, dropped, truncated or rewritten".to_owned()));
    }
    let is_attached = |new: &&Partition| !new.2 && was.partitions.iter().all(|old| old.0 != new.0);
    let attached: Vec<_> = is.partitions.iter().filter(is_attached).map(|partition| partition.0).collect();
    if attached.is_empty() {
        return Ok(None);
    }
    let query = "SELECT to_json(bool_or(pg_relation_size(id) > 0) IS NOT FALSE) FROM unnest($1) id";
    let has_rows = sql.value(query, &[(&attached, Type::OID_ARRAY)], "looking at a new partition").await?;
    Ok(bool::then(has_rows, || "a partition was attached".to_owned()))
}

fn changed_columns(earlier: &[Column], now: &[Column], was: &Storage, is: &Storage) -> Option<String> {
    let added = now.iter().filter(|column| column.number > was.highest_column).count();
    let have_come_and_gone = usize::try_from(is.highest_column - was.highest_column).is_ok_and(|new| new > added);
    now.iter().find_map(|column| {
        let same = earlier.iter().find(|other| other.number == column.number);
        let is_newly_named = same.is_none_or(|same| same.name != column.name);
        // The log names columns without numbering them, so it cannot tell apart two that had one name.
        let cause = if is_newly_named && (have_come_and_gone || earlier.iter().any(|other| other.name == column.name)) {
            "may have the name of an earlier column"
        } else if same.is_some_and(|same| !reads_the_same(same, column)) {
            "has changed its type"
        } else if column.number <= was.highest_column
            && was.revisions.iter().all(|(number, _)| *number != column.number)
        {
            "was not published before"
        } else {
            return None;
        };
        Some(format!("column \"{}\" {cause}", column.name))
    })
}

/// Whether a value that is not rewritten still has the same text.
fn reads_the_same(was: &Column, now: &Column) -> bool {
    let is_string = |column: &Column| [Type::TEXT.oid(), Type::VARCHAR.oid()].contains(&column.type_id);
    match (&was.kind, &now.kind) {
        (ColumnType::Enum(old), ColumnType::Enum(new)) if !old.iter().all(|label| new.contains(label)) => false,
        _ => was.type_id == now.type_id || is_string(was) && is_string(now),
    }
}
