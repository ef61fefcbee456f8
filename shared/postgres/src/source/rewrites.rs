//! DDL that alters a table's rows, which the log never shows, found by comparing the catalog between two windows.

use serde::{Deserialize, Serialize};
use tidegate_core::{CapturedTable, Column, Drift, TableRecord, TableSchema};
use tokio_postgres::types::Type;

use crate::catalog::{Partition, Table};
use crate::connection::Sql;
use crate::error::PostgresResult;

/// What changes in the catalog when a table's rows are written anew, or come to read differently.
#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Storage {
    file: u32,
    /// As of when the log was last read to its end, like the columns that a window remembers.
    highest_column: i16,
    /// Each published column's number, and a value that `ALTER COLUMN … TYPE` changes even when the type stays.
    revisions: Vec<(i16, u32)>,
    key_collations: Vec<u32>,
    /// The ids and texts of its enums' labels.
    labels: Vec<(u32, String)>,
    partitions: Vec<Partition>,
}

impl Storage {
    pub fn of(table: &Table, schema: &TableSchema) -> serde_json::Value {
        let published =
            || table.attributes.iter().filter(|a| schema.columns.iter().any(|column| column.number == a.number));
        let mut labels: Vec<_> = published().flat_map(|attribute| attribute.labels.iter().flatten().cloned()).collect();
        labels.sort();
        labels.dedup();
        serde_json::json!(Self {
            file: table.file,
            highest_column: table.highest_column,
            revisions: published().map(|attribute| (attribute.number, attribute.revision)).collect(),
            key_collations: table
                .key_index()
                .into_iter()
                .flat_map(|index| table.columns_of(index))
                .map(|a| a.collation)
                .collect(),
            labels,
            partitions: table.partitions.clone(),
        })
    }
}

pub async fn drift(sql: &Sql, earlier: &TableRecord, now: &CapturedTable) -> PostgresResult<Drift> {
    if earlier.storage == now.storage && earlier.schema == now.schema {
        return Ok(Drift { altered: None, is_reordered: false, storage: now.storage.clone() });
    }
    let [was, is] = [&earlier.storage, &now.storage].map(|stored| Storage::deserialize(stored).unwrap_or_default());
    // TRUNCATE, VACUUM FULL and CLUSTER also give a table a new file, but they leave its columns alone.
    let is_rewritten = was.file != is.file && is.revisions.iter().any(|revision| !was.revisions.contains(revision));
    let is_relabelled = |(id, text): &(u32, String)| is.labels.iter().any(|other| other.0 == *id && other.1 != *text);
    let altered = match changed_column(&earlier.schema.columns, &now.schema.columns, &was, &is) {
        Some(cause) => Some(cause),
        None if is_rewritten => Some("ALTER TABLE has rewritten its rows".to_owned()),
        None if was.labels.iter().any(is_relabelled) => Some("a label of an enum was renamed".to_owned()),
        None => changed_partition(sql, &was.partitions, &is.partitions).await?.map(str::to_owned),
    };
    let is_reordered = was.key_collations != is.key_collations;
    Ok(Drift {
        altered,
        is_reordered,
        storage: serde_json::json!(Storage { highest_column: was.highest_column, ..is }),
    })
}

fn changed_column(earlier: &[Column], now: &[Column], was: &Storage, is: &Storage) -> Option<String> {
    let added = now.iter().filter(|column| column.number > was.highest_column).count();
    let have_come_and_gone = usize::try_from(is.highest_column - was.highest_column).is_ok_and(|new| new > added);
    let is_dropped = |old: &Column| now.iter().all(|column| column.number != old.number);
    now.iter().find_map(|column| {
        let same = earlier.iter().find(|other| other.number == column.number);
        // The log names columns without numbering them, so it cannot tell apart two that had one name. And the catalog
        // forgets what a dropped one was last called.
        let may_have_had_it =
            |old: &Column| old.name == column.name || is_dropped(old) && old.type_id == column.type_id;
        let is_newly_named = same.is_none_or(|same| same.name != column.name);
        let cause = if is_newly_named && (have_come_and_gone || earlier.iter().any(may_have_had_it)) {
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
    was.type_id == now.type_id || is_string(was) && is_string(now)
}

async fn changed_partition(sql: &Sql, was: &[Partition], is: &[Partition]) -> PostgresResult<Option<&'static str>> {
    let find = |among: &[Partition], id: u32| among.binary_search_by_key(&id, |partition| partition.id).ok();
    let is_intact =
        |old: &Partition| find(is, old.id).is_some_and(|at| (is[at].file, is[at].link) == (old.file, old.link));
    let new = |id: u32| find(is, id).map(|at| &is[at]).filter(|_| find(was, id).is_none());
    let new_leaves = || is.iter().filter(|partition| partition.file != 0 && new(partition.id).is_some());
    // A table's first file has the table's id.
    if !was.iter().all(is_intact) || new_leaves().any(|leaf| leaf.file != leaf.id) {
        return Ok(Some("a partition was detached, dropped, truncated or rewritten"));
    }
    let was_attached = |leaf: &&Partition| {
        std::iter::successors(Some(*leaf), |part| new(part.parent)).any(|part| !part.was_born_there)
    };
    let attached: Vec<_> = new_leaves().filter(was_attached).map(|leaf| leaf.id).collect();
    if attached.is_empty() {
        return Ok(None);
    }
    let query = "SELECT to_json(bool_or(pg_relation_size(id) > 0) IS NOT FALSE) FROM unnest($1) id";
    let has_rows: bool = sql.value(query, &[(&attached, Type::OID_ARRAY)], "looking at a new partition").await?;
    Ok(has_rows.then_some("a partition was attached"))
}
