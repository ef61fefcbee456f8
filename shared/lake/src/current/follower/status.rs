//! How far a table trails the lake.

use chrono::{DateTime, TimeDelta, Utc};
use serde::{Deserialize, Serialize};

use super::Follower;
use crate::commit::{Record, Table};

/// Where a table's Iceberg table stands.
#[derive(Debug, Serialize, Deserialize)]
pub struct IcebergStatus {
    /// Its name in the catalog, or its folder.
    pub table: String,
    pub snapshot_id: Option<i64>,
    /// The source's, as of that snapshot.
    pub position: Option<String>,
    pub committed_at: Option<DateTime<Utc>>,
    pub is_current: bool,
    /// What the lake has, and it lacks. After a load, that is every row.
    pub trailing_changes: u64,
    pub trailing_seconds: f64,
    pub last_error: Option<String>,
}

impl Follower {
    /// It asks nothing of the catalog.
    pub fn status(&self, record: &Record, table: &Table) -> Option<IcebergStatus> {
        let goal = self.wanted(record, table)?.goal;
        let followed = self.progress.tables.get(&table.folder).cloned().unwrap_or_default();
        let (is_current, reached) = (followed.satisfies(&goal), followed.reached.as_ref());
        let changes = match reached.filter(|(reached, _)| reached.origin == goal.origin) {
            Some((reached, _)) => goal.mark.rows.saturating_sub(reached.mark.rows),
            None => table.base_rows() + goal.mark.rows.saturating_sub(table.floor().rows),
        };
        let behind = Utc::now() - followed.behind_since.unwrap_or(record.written_at);
        Some(IcebergStatus {
            table: self.name_of(table),
            snapshot_id: reached.map(|(_, id)| *id),
            position: reached.and_then(|(reached, _)| reached.position.clone()),
            committed_at: followed.committed_at,
            is_current,
            trailing_changes: if is_current { 0 } else { changes },
            trailing_seconds: if is_current {
                0.0
            } else {
                behind.max(TimeDelta::zero()).num_milliseconds() as f64 / 1e3
            },
            last_error: followed.error,
        })
    }
}
