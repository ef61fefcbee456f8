//! The sessions that keep a table from being read. Their queries may hold values, so those are never shown.

use std::collections::HashMap;

use serde::Deserialize;
use tidegate_core::TableName;
use tokio_postgres::types::Type;

use crate::connection::Sql;
use crate::error::{PostgresError, PostgresResult};

const DOING: &str = "looking at locks";
/// Selects the table `$1` and those below it. `pg_partition_tree` would wait for their locks.
pub const TABLE_AND_PARTITIONS: &str = "
    WITH RECURSIVE parts(oid) AS (
        SELECT $1 UNION ALL
        SELECT inhrelid FROM parts JOIN pg_class USING (oid) JOIN pg_inherits ON inhparent = oid WHERE relkind = 'p')
    SELECT oid FROM parts";
const BLOCKERS: &str = "
    SELECT l.relation::int8, l.mode = 'AccessExclusiveLock' AS shuts_out_readers, l.pid, a.usename AS role,
           a.application_name, a.datname AS database
    FROM pg_locks l LEFT JOIN pg_stat_activity a USING (pid)
    WHERE a.backend_type IS DISTINCT FROM 'autovacuum worker'";
const IN_THIS_DATABASE: &str = "l.database = (SELECT oid FROM pg_database WHERE datname = current_database())";

#[derive(Clone, Debug, Deserialize)]
pub struct Blocker {
    relation: Option<u32>,
    shuts_out_readers: bool,
    pid: Option<i32>,
    role: Option<String>,
    application_name: Option<String>,
    database: Option<String>,
}

impl Blocker {
    pub fn holding_up(&self, table: &TableName) -> PostgresError {
        let (table, blocker) = (table.clone(), self.to_string());
        match self.shuts_out_readers {
            true => PostgresError::Locked { table, blocker },
            false => PostgresError::AwaitsWriter { table, blocker },
        }
    }
}

impl std::fmt::Display for Blocker {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Some(pid) = self.pid else { return f.write_str("a prepared transaction") };
        let facts = [("role", &self.role), ("database", &self.database), ("application", &self.application_name)];
        let fact = |(what, value): (&str, &Option<String>)| {
            value.as_ref().filter(|value| !value.is_empty()).map(|value| format!("{what} \"{value}\""))
        };
        let facts: Vec<_> = facts.into_iter().filter_map(fact).collect();
        if facts.is_empty() { write!(f, "process {pid}") } else { write!(f, "process {pid} ({})", facts.join(", ")) }
    }
}

/// By table: who holds the lock that shuts out readers, or else waits for it, since readers queue behind that.
pub async fn exclusive(sql: &Sql) -> PostgresResult<HashMap<u32, Blocker>> {
    let query = format!("{BLOCKERS} AND {IN_THIS_DATABASE} AND l.mode = 'AccessExclusiveLock' ORDER BY l.granted");
    let found: Vec<Blocker> = sql.rows(&query, &[], DOING).await?;
    Ok(found.into_iter().filter_map(|blocker| Some((blocker.relation?, blocker))).collect())
}

/// Says whom a read of `name` has waited for: the writers of `table`, or with none, those of the whole server.
pub async fn awaited(sql: &Sql, name: &TableName, table: Option<u32>) -> PostgresError {
    let query = format!(
        "{BLOCKERS} AND CASE WHEN $1 IS NULL THEN l.locktype = 'transactionid' AND l.granted
            ELSE {IN_THIS_DATABASE} AND l.mode IN ('RowExclusiveLock', 'AccessExclusiveLock')
                 AND l.relation IN ({TABLE_AND_PARTITIONS}) END
         ORDER BY l.granted DESC, shuts_out_readers DESC, age(a.backend_xid) DESC NULLS LAST LIMIT 1"
    );
    match sql.rows::<Blocker>(&query, &[(&table, Type::OID)], DOING).await.map(|mut found| found.pop()) {
        Ok(Some(blocker)) => blocker.holding_up(name),
        Ok(None) => PostgresError::AwaitsWriter { table: name.clone(), blocker: "another session".to_owned() },
        Err(error) => error,
    }
}
