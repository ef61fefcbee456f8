//! Ends a reader's session when another session waits for its lock.
//!
//! The waiter is usually an `ALTER TABLE`, and every later query of the application queues behind that.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use tokio_postgres::types::Type;
use tokio_util::task::AbortOnDropHandle;

use crate::connection::Sql;
use crate::error::PostgresResult;

const DOING: &str = "looking for sessions that wait for a load";
const INTERVAL: Duration = Duration::from_millis(200);
/// A range that is about to end is left to do so.
const SIGHTINGS: u32 = 3;

pub struct GiveWay {
    has_given_way: Arc<AtomicBool>,
    _watch: AbortOnDropHandle<()>,
}

impl GiveWay {
    /// It runs as a task, because nothing polls a reader while a slow target holds it up.
    pub fn watch(other_session: Arc<Sql>, reader: i32) -> Self {
        let has_given_way = Arc::<AtomicBool>::default();
        let flag = has_given_way.clone();
        // The window reports a broken connection itself.
        let watch = tokio::spawn(async move { drop(end_when_awaited(&other_session, reader, &flag).await) });
        Self { has_given_way, _watch: AbortOnDropHandle::new(watch) }
    }

    pub fn has_given_way(&self) -> bool {
        self.has_given_way.load(Ordering::SeqCst)
    }
}

async fn end_when_awaited(sql: &Sql, reader: i32, has_given_way: &AtomicBool) -> PostgresResult<()> {
    let is_awaited = "
        SELECT to_json(EXISTS (SELECT FROM pg_locks
                               WHERE CASE WHEN NOT granted AND locktype = 'relation' THEN $1 = ANY (pg_blocking_pids(pid)) END))";
    let (parameters, mut sightings) = ([(&reader as _, Type::INT4)], 0);
    while sightings < SIGHTINGS {
        tokio::time::sleep(INTERVAL).await;
        sightings = if sql.value(is_awaited, &parameters, DOING).await? { sightings + 1 } else { 0 };
    }
    has_given_way.store(true, Ordering::SeqCst);
    // A cancellation would not reach a session that is blocked in sending rows.
    sql.value::<bool>("SELECT to_json(pg_terminate_backend($1))", &parameters, DOING).await.map(drop)
}
