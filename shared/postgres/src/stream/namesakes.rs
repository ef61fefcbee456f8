//! Tells a new column from a dropped one that had its name for a while.
//!
//! If that was the table's last column, the log describes both alike, and transaction ids do not say which came first.
//! The rows do: one that was written before the new column came has that column's initial value, whatever was logged. No
//! DDL falls between two descriptions of a table, so one row that proves the column does so until the next.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use tidegate_core::{Cell, Change};
use tokio::time::Instant;
use tokio_postgres::types::Type;

use super::completion::new_row;
use super::toast::LookUps;
use crate::connection::Sql;
use crate::error::PostgresResult;

/// A row that was written again, or in a subtransaction, proves nothing, and a window must get further all the same.
const TIME_FOR_LOOK_UPS: Duration = Duration::from_secs(2);

pub struct Namesakes {
    sql: Arc<Sql>,
    look_ups: LookUps,
    /// By table, places among the logged columns.
    doubted: HashMap<u32, Vec<usize>>,
    time_spent: Duration,
}

impl Namesakes {
    pub fn new(sql: Arc<Sql>) -> Self {
        Self { look_ups: LookUps::new(sql.clone()), sql, doubted: HashMap::new(), time_spent: Duration::ZERO }
    }

    /// Replaces what was in doubt about the table.
    pub fn doubt(&mut self, table: u32, columns: Vec<usize>) {
        _ = if columns.is_empty() { self.doubted.remove(&table) } else { self.doubted.insert(table, columns) };
    }

    #[inline]
    pub fn has_doubts(&self) -> bool {
        !self.doubted.is_empty()
    }

    /// Whether the change may put a dropped column's value into a new one. That, or an error, ends the table's doubt.
    pub async fn may_mislead(&mut self, change: &Change) -> PostgresResult<bool> {
        let Some(logged) = new_row(change) else { return Ok(false) };
        let Some(mut columns) = self.doubted.remove(&change.table.id) else { return Ok(false) };
        let is_initial = |place: usize, cell: Cell<'_>| {
            let initial = change.table.columns[place].initial.as_deref();
            cell == initial.map_or(Cell::Null, |text| Cell::Value(text.as_bytes()))
        };
        let matters = |place: usize| !is_initial(place, logged.cell(place));
        if columns.iter().any(|&place| matters(place)) {
            if change.table.key.is_empty() || self.time_spent > TIME_FOR_LOOK_UPS {
                return Ok(true);
            }
            let started = Instant::now();
            // A row that is gone has a later change, which makes it right.
            if let Some(found) = self.look_ups.find(change, logged).await? {
                let lacks =
                    |place| found.row.cell(place) == Cell::Unchanged || is_initial(place, found.row.cell(place));
                if columns.iter().any(|&place| matters(place) && lacks(place)) {
                    return Ok(true);
                }
                if found.is_of_same_transaction && !self.may_have_dropped_a_column(change).await? {
                    columns.retain(|&place| !matters(place));
                }
            }
            self.time_spent += started.elapsed();
        }
        self.doubt(change.table.id, columns);
        Ok(false)
    }

    /// The change's transaction could then have written the row again, after the new column came.
    async fn may_have_dropped_a_column(&self, change: &Change) -> PostgresResult<bool> {
        let query = "
            SELECT to_json(EXISTS (SELECT FROM pg_attribute
                                   WHERE attrelid = $1 AND attisdropped AND age(xmin) BETWEEN 0 AND age($2::xid)))";
        let xid = (change.transaction.id as u32).to_string();
        self.sql.value(query, &[(&change.table.id, Type::OID), (&xid, Type::TEXT)], "reading a table's columns").await
    }
}
