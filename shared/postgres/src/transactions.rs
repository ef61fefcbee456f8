//! Which transactions had ended at some moment, and waiting for those that have not.

use std::collections::HashSet;

use serde::{Deserialize, Serialize};
use tidegate_core::retry;
use tokio_postgres::types::Type;

use crate::connection::Sql;
use crate::error::PostgresResult;
use crate::locks::TABLE_AND_PARTITIONS;

/// Ids below this are the server's own, and older than all others.
const FIRST_NORMAL_ID: u32 = 3;

/// One of the server's snapshots, in 64-bit ids, which never wrap.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Snapshot {
    /// Every transaction below this had ended.
    pub oldest: u64,
    next: u64,
    /// It lacks subtransactions, and on a standby all. They then pass for ended.
    running: Vec<u64>,
}

impl Snapshot {
    pub async fn take(sql: &Sql) -> PostgresResult<Self> {
        let query = "
            SELECT json_build_object('oldest', pg_snapshot_xmin(s)::text::int8, 'next', pg_snapshot_xmax(s)::text::int8,
                                     'running', ARRAY(SELECT pg_snapshot_xip(s)::text::int8))
            FROM pg_current_snapshot() s";
        sql.value(query, &[], "taking a snapshot").await
    }

    /// The moment just before `id`, which has ended by now, began.
    pub fn before(&self, id: u32) -> Self {
        Self { oldest: self.widen(id), next: self.widen(id), running: Vec::new() }
    }

    /// Whether the catalog row with this `xmin`, which is visible now, was written after `earlier`. A row that is over
    /// four billion transactions old may pass for a new one, but never the other way round.
    pub fn is_newer(&self, xmin: u32, earlier: &Self) -> bool {
        let id = self.widen(xmin);
        id >= earlier.next || earlier.running.contains(&id)
    }

    fn widen(&self, id: u32) -> u64 {
        let age = (self.next as u32).wrapping_sub(id);
        if id < FIRST_NORMAL_ID { 0 } else { self.next.saturating_sub(age.into()) }
    }
}

/// Waits for the transactions that are writing to `table` now, or to any table.
pub async fn wait_for_writers(sql: &Sql, table: Option<u32>, doing: &str) -> PostgresResult<()> {
    // A prepared transaction changes its virtual id, so writers are told apart by their transaction ids. A standby does
    // not know the primary's locks, only that its transactions are open, so there it waits for them all.
    let query = format!(
        "\
        WITH locks AS MATERIALIZED (SELECT * FROM pg_locks WHERE granted)
        SELECT CASE WHEN pg_is_in_recovery() THEN (
            SELECT json_build_object('before', pg_snapshot_xmax(s)::text::int8 + age(pg_snapshot_xmax(s)::xid))
            FROM pg_current_snapshot() s
        ) ELSE json_build_object('these', ARRAY(
            SELECT x.transactionid::text FROM locks l JOIN locks x USING (virtualtransaction)
            WHERE x.locktype = 'transactionid' AND x.mode = 'ExclusiveLock'
              AND ($1 IS NULL
                   OR l.mode IN ('RowExclusiveLock', 'AccessExclusiveLock')
                   AND l.relation IN ({TABLE_AND_PARTITIONS})
                   AND l.database = (SELECT oid FROM pg_database WHERE datname = current_database()))
        )) END"
    );
    let parameters = [(&table as _, Type::OID)];
    let mut awaited = sql.value(&query, &parameters, doing).await?;
    let mut backoff = retry::OPEN_TRANSACTIONS.start();
    loop {
        let have_ended = match &awaited {
            Writers::Before(next) => Snapshot::take(sql).await?.oldest >= *next,
            Writers::These(ids) => ids.is_empty(),
        };
        if have_ended {
            return Ok(());
        }
        backoff.pause().await;
        if let Writers::These(ids) = &mut awaited
            && let Writers::These(open) = sql.value(&query, &parameters, doing).await?
        {
            ids.retain(|id| open.contains(id));
        }
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Writers {
    Before(u64),
    These(HashSet<String>),
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_row_is_placed_in_time_across_a_wraparound() {
        let wrap = 1 << 32;
        let earlier = Snapshot { oldest: wrap - 20, next: wrap - 10, running: vec![wrap - 20] };
        let now = Snapshot { oldest: wrap + 50, next: wrap + 50, running: Vec::new() };
        let is_newer = |xmin| now.is_newer(xmin, &earlier);
        assert_eq!([7, u32::MAX - 3, u32::MAX - 19].map(is_newer), [true; 3]);
        assert_eq!([2, 900, u32::MAX - 15].map(is_newer), [false; 3]);
    }
}
