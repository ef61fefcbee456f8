//! Whether a type that a table has gained since the last look was also altered since then.
//!
//! No window has seen it in the table, so only the age of its rows in the catalog can tell.

use tokio_postgres::types::Type;

use crate::connection::Sql;
use crate::error::PostgresResult;
use crate::look::Look;
use crate::transactions::Snapshot;

const DOING: &str = "looking at a table's new types";

pub async fn may_have_been_relabelled(sql: &Sql, labels: &[u32], last: &Look) -> PostgresResult<bool> {
    if labels.len() < 2 {
        return Ok(false);
    }
    let query = "
        SELECT to_json(ARRAY(SELECT json_agg(xmin::text::int8) FROM pg_enum WHERE oid = ANY ($1) GROUP BY enumtypid))";
    let enums: Vec<Vec<u32>> = sql.value(query, &[(&labels, Type::OID_ARRAY)], DOING).await?;
    let now = Snapshot::take(sql).await?;
    let is_recent = |revision: &u32| now.is_newer(*revision, &last.snapshot);
    // If all are recent, they were only just added.
    Ok(enums.iter().any(|revisions| revisions.iter().any(is_recent) && !revisions.iter().all(is_recent)))
}

pub async fn may_have_been_reshaped(sql: &Sql, relations: &[u32], last: &Look) -> PostgresResult<bool> {
    if relations.is_empty() {
        return Ok(false);
    }
    // `CREATE TYPE` writes all attributes in one command.
    let query = "
        SELECT to_json(ARRAY(
            SELECT unnest(array_agg(xmin::text::int8)) FROM pg_attribute WHERE attrelid = ANY ($1) AND attnum > 0
            GROUP BY attrelid HAVING count(DISTINCT (xmin::text, cmin::text)) > 1 OR bool_or(attisdropped)))";
    let revisions: Vec<u32> = sql.value(query, &[(&relations, Type::OID_ARRAY)], DOING).await?;
    let now = Snapshot::take(sql).await?;
    Ok(revisions.iter().any(|revision| now.is_newer(*revision, &last.snapshot)))
}
