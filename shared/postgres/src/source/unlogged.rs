//! Whether a table with a new file may have been unlogged in between, and written to where no log could see it.
//!
//! `SET LOGGED` leaves the same catalog as `VACUUM FULL`, so this looks for proof of innocence. Without it, there is doubt.

use serde::Deserialize;
use tokio_postgres::SimpleQueryMessage;
use tokio_postgres::types::Type;

use crate::connection::Sql;
use crate::error::{Doing, PostgresError, PostgresResult};
use crate::look::Look;
use crate::transactions::Snapshot;

const DOING: &str = "finding out why a table has a new file";
const ROWS_TO_LOOK_AT: u32 = 100_000;

#[derive(Deserialize)]
struct Rewritten {
    oid: u32,
    /// The transactions that named it in a publication. The server will not make such a table unlogged.
    published_by: Vec<u32>,
    /// After a `TRUNCATE` the log holds every row. It numbers the files of the table, its TOAST table and its indexes in
    /// a row, whereas a rewrite spends two ids on types in between. A move to another tablespace does not.
    was_truncated: bool,
}

async fn describe(sql: &Sql, tables: &[u32]) -> PostgresResult<Vec<Rewritten>> {
    let query = "
        SELECT c.oid::int8,
               ARRAY(SELECT xmin::text::int8 FROM pg_publication_rel WHERE prrelid = c.oid) AS published_by,
               c.reltablespace = 0 AND EXISTS (
                   SELECT FROM pg_class part LEFT JOIN pg_class toast ON toast.oid = c.reltoastrelid
                   WHERE part.oid = ANY (CASE WHEN c.relhasindex THEN ARRAY(SELECT indexrelid FROM pg_index WHERE indrelid = c.oid)
                                              ELSE ARRAY[c.reltoastrelid] END)
                     AND part.relfilenode::int8 - c.relfilenode::int8
                         BETWEEN 1 AND CASE WHEN toast.relfilenode::int8 = c.relfilenode::int8 + 1 THEN 3 ELSE 1 END
               ) AS was_truncated
        FROM pg_class c WHERE c.oid = ANY ($1)";
    sql.rows(query, &[(&tables, Type::OID_ARRAY)], DOING).await
}

/// False where that cannot be told.
pub async fn was_truncated(sql: &Sql, table: u32) -> PostgresResult<bool> {
    Ok(describe(sql, &[table]).await?.iter().any(|table| table.was_truncated))
}

pub async fn may_have_been_unlogged(sql: &Sql, tables: &[u32], last_look: Option<&Look>) -> PostgresResult<bool> {
    if tables.is_empty() {
        return Ok(false);
    }
    let rewritten = describe(sql, tables).await?;
    let now = Snapshot::take(sql).await?;
    for table in rewritten {
        let was_there = |id: &u32| last_look.is_none_or(|last| !now.is_newer(*id, &last.snapshot));
        if table.was_truncated || table.published_by.iter().any(was_there) {
            continue;
        }
        if !has_kept_its_rows(sql, table.oid, last_look).await? {
            return Ok(true);
        }
    }
    Ok(false)
}

/// Whether it has a row from before the last look. `SET LOGGED` and every other rewrite by `ALTER TABLE` stamp each row
/// with their own transaction, while `VACUUM FULL` and `CLUSTER` keep each row's.
pub async fn has_kept_its_rows(sql: &Sql, table: u32, last_look: Option<&Look>) -> PostgresResult<bool> {
    let Some(Look { horizon, .. }) = last_look else { return Ok(false) };
    let table: String = sql.value("SELECT to_json($1::regclass::text)", &[(&table, Type::OID)], DOING).await?;
    let query = format!(
        "SET LOCAL lock_timeout = '1s';
         SELECT 1 FROM (SELECT xmin FROM ONLY {table} LIMIT {ROWS_TO_LOOK_AT}) sample
         WHERE age(xmin) > age('{horizon}'::xid8::xid) LIMIT 1"
    );
    match sql.simple_query(&query).await.doing(DOING) {
        Ok(answers) => Ok(answers.iter().any(|answer| matches!(answer, SimpleQueryMessage::Row(_)))),
        // It is locked, or the role may not read it.
        Err(PostgresError::Server { .. }) => Ok(false),
        Err(error) => Err(error),
    }
}
