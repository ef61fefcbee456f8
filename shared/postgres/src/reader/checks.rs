//! Whether a range would read the table that the window knows.
//!
//! These run within the reading transaction. Another session could queue behind DDL that waits for that transaction.

use tokio_postgres::types::Type;

use crate::catalog::{Partition, Table, describe_tables, find_partition, has_attached_rows};
use crate::connection::Sql;
use crate::error::{PostgresError, PostgresResult};

pub async fn check_in_place(sql: &Sql, table: &Table, doing: &str) -> PostgresResult<()> {
    // To a snapshot from before it was rewritten, a table looks empty.
    let query = format!(
        "SELECT to_json({} AND NOT EXISTS (
             SELECT FROM pg_class
             WHERE oid = ANY (ARRAY(SELECT relid::oid FROM pg_partition_tree($1)) || $1)
               AND relfilenode <> pg_relation_filenode(oid)))",
        table.is_as_described()
    );
    match sql.value(&query, &[(&table.oid, Type::OID)], doing).await? {
        true => Ok(()),
        false => Err(PostgresError::TableChanged(table.name.to_string())),
    }
}

/// A partition that is not `known` may hold only rows that the log has too. Any others would go past their column
/// rules, and stay in the target if the partition left before a window had seen it.
pub async fn check_new_partitions(sql: &Sql, table: &Table, known: &[Partition], doing: &str) -> PostgresResult<()> {
    if !table.is_partitioned {
        return Ok(());
    }
    // The tree is the present one, as it is for `COPY`. A table that is younger than the snapshot shows it no rows.
    let query = "
        SELECT to_json(ARRAY(
            SELECT json_build_array(c.oid::int8, c.relpersistence = 'p' AND c.relfilenode = c.oid)
            FROM pg_partition_tree($1) tree JOIN pg_class c ON c.oid = tree.relid
            WHERE tree.isleaf AND CASE WHEN c.oid = ANY ($2) THEN false ELSE c.relkind = 'f' OR pg_relation_size(c.oid) > 0 END))";
    let ids: Vec<_> = known.iter().map(|partition| partition.id).collect();
    let filled: Vec<(u32, bool)> = sql.value(query, &[(&table.oid, Type::OID), (&ids, Type::OID_ARRAY)], doing).await?;
    if filled.is_empty() {
        return Ok(());
    }
    let seen = describe_tables(sql, &[table.oid]).await?.pop().map(|it| it.partitions).unwrap_or_default();
    let are_logged =
        filled.iter().all(|&(id, was_always_logged)| was_always_logged && find_partition(&seen, id).is_some());
    match are_logged && !has_attached_rows(sql, known, &seen).await? {
        true => Ok(()),
        false => Err(PostgresError::PartitionArrived(table.name.to_string())),
    }
}
