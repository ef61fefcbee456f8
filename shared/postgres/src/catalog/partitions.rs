//! The tables below and above a partitioned table.

use serde::{Deserialize, Serialize};
use tidegate_core::TableName;
use tokio_postgres::types::Type;

use super::DOING;
use crate::connection::Sql;
use crate::error::PostgresResult;

/// A table may have thousands, and all are in its record, so each is stored as an array.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(into = "(u32, u32, u32, u32, bool)")]
pub struct Partition {
    pub id: u32,
    pub parent: u32,
    /// 0 if it is partitioned itself.
    pub file: u32,
    /// The transaction that made it a partition.
    pub link: u32,
    /// Created as a partition, rather than attached.
    pub was_born_there: bool,
}

impl From<Partition> for (u32, u32, u32, u32, bool) {
    fn from(Partition { id, parent, file, link, was_born_there }: Partition) -> Self {
        (id, parent, file, link, was_born_there)
    }
}

pub fn find_partition(partitions: &[Partition], id: u32) -> Option<&Partition> {
    partitions.binary_search_by_key(&id, |partition| partition.id).ok().map(|index| &partitions[index])
}

/// The partitions in `is` that were not in `was`, and may hold rows that the log does not have.
pub async fn attached_with_rows(sql: &Sql, was: &[Partition], is: &[Partition]) -> PostgresResult<Vec<u32>> {
    let new = |id: u32| find_partition(is, id).filter(|_| find_partition(was, id).is_none());
    let was_attached = |leaf: &&Partition| {
        let levels = std::iter::successors(Some(*leaf), |part| find_partition(is, part.parent));
        levels.filter_map(|part| new(part.id)).any(|part| !part.was_born_there)
    };
    let attached: Vec<_> = is.iter().filter(|part| part.file != 0).filter(was_attached).map(|leaf| leaf.id).collect();
    if attached.is_empty() {
        return Ok(attached);
    }
    // Its size would wait for its lock.
    let query = "
        SELECT to_json(ARRAY(SELECT id::int8 FROM unnest($1) id WHERE CASE
            WHEN id IN (SELECT relation FROM pg_locks WHERE mode = 'AccessExclusiveLock') THEN true
            ELSE pg_relation_size(id) IS DISTINCT FROM 0 END))";
    sql.value(query, &[(&attached, Type::OID_ARRAY)], "looking at a new partition").await
}

/// The partitioned tables above a table.
pub async fn ancestors(sql: &Sql, oid: u32) -> PostgresResult<Vec<TableName>> {
    let query = "
        SELECT n.nspname AS schema, c.relname AS name
        FROM pg_partition_ancestors($1) a JOIN pg_class c ON c.oid = a.relid JOIN pg_namespace n ON n.oid = c.relnamespace
        WHERE c.oid <> $1";
    sql.rows(query, &[(&oid, Type::OID)], DOING).await
}
