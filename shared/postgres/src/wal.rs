//! Where the log ends.

use std::time::Duration;

use tidegate_core::Lsn;

use crate::connection::Sql;
use crate::error::{Doing, PostgresError, PostgresResult};

const DOING: &str = "finding the end of the log";
const WAL_PAGE: u64 = 8192;
/// An empty transaction, whose commit the server flushes within a few times `wal_writer_delay`.
const ASK_FOR_FLUSH: &str = "SELECT pg_current_xact_id() WHERE NOT pg_is_in_recovery()";
/// A commit waits for the disk only if its transaction has logged something. A message that is rolled back counts, and
/// no consumer of the log ever sees it.
const FORCE_FLUSH: &str = "
    DO $$ BEGIN
        PERFORM pg_logical_emit_message(true, 'tidegate', '');
        RAISE EXCEPTION 'roll back';
    EXCEPTION WHEN raise_exception THEN NULL;
    END $$";

/// A point after every commit that is visible, flushed or not.
pub const INSERTED: &str =
    "CASE WHEN pg_is_in_recovery() THEN pg_last_wal_replay_lsn() ELSE pg_current_wal_insert_lsn() END";
const FLUSHED: &str = "CASE WHEN pg_is_in_recovery() THEN pg_last_wal_replay_lsn() ELSE pg_current_wal_flush_lsn() END";

/// The log's end, which a stream is sure to reach.
pub async fn readable_end(sql: &Sql) -> PostgresResult<u64> {
    let end = flushed_lsn(sql).await?;
    // A flush that stops at a page's end may cut a record in two, and decoding would wait for the rest until some
    // later commit.
    if end.0 % WAL_PAGE == 0 {
        drop(sql.batch_execute(ASK_FOR_FLUSH).await);
    }
    Ok(end.0)
}

/// Returns once no crash can undo what has been read so far. Under `synchronous_commit = off`, a commit is visible
/// before it is flushed.
pub async fn make_durable(sql: &Sql) -> PostgresResult<Lsn> {
    let (inserted, mut flushed) = tokio::try_join!(inserted_lsn(sql), flushed_lsn(sql))?;
    if flushed < inserted {
        // The role may have been denied the function or the language.
        if sql.batch_execute(FORCE_FLUSH).await.is_err() {
            sql.batch_execute(ASK_FOR_FLUSH).await.doing(DOING)?;
        }
        flushed = flushed_lsn(sql).await?;
    }
    while flushed < inserted {
        tokio::time::sleep(Duration::from_millis(20)).await;
        flushed = flushed_lsn(sql).await?;
    }
    Ok(flushed)
}

pub async fn flushed_lsn(sql: &Sql) -> PostgresResult<Lsn> {
    select_lsn(sql, FLUSHED).await
}

pub async fn inserted_lsn(sql: &Sql) -> PostgresResult<Lsn> {
    select_lsn(sql, INSERTED).await
}

async fn select_lsn(sql: &Sql, expression: &str) -> PostgresResult<Lsn> {
    parse_lsn(&sql.value::<String>(&format!("SELECT to_json({expression})"), &[], DOING).await?)
}

pub fn parse_lsn(text: &str) -> PostgresResult<Lsn> {
    text.parse().map_err(|_| PostgresError::Protocol(format!("the LSN {text:?}")))
}
