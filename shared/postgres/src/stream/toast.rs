//! Completes a change of key whose TOASTed values were not sent, from the row as it is now.
//!
//! If that row has since been changed, moved or deleted, the log holds that too, and replaying it gives the right row.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use tidegate_core::{Cell, Change, Operation, Row, TableSchema};
use tokio_postgres::SimpleQueryMessage;
use tokio_postgres::types::Type;

use crate::catalog::{self, Table};
use crate::connection::{Sql, identifier};
use crate::error::{Doing, PostgresResult};
use crate::source::inserted_lsn;

const DOING: &str = "reading the unchanged values of a row whose key changed";

pub struct UnchangedValues {
    sql: Arc<Sql>,
    whole_rows_before: Arc<AtomicU64>,
    fills_every_update: bool,
    /// The latest transaction known to be visible, and the tables as they were then.
    visible: Option<u64>,
    tables: HashMap<u32, Option<Table>>,
}

impl UnchangedValues {
    pub fn new(sql: Arc<Sql>, whole_rows_before: Arc<AtomicU64>, fills_every_update: bool) -> Self {
        Self { sql, whole_rows_before, fills_every_update, visible: None, tables: HashMap::new() }
    }

    #[inline]
    pub fn are_wanted(&self, change: &Change) -> bool {
        self.must_be_whole(change) || self.fills_every_update && Self::has_any(change)
    }

    /// Returns the size of what it read.
    pub async fn complete(&mut self, change: &mut Change) -> PostgresResult<usize> {
        let bytes = self.fill(change).await?;
        // The row has left its new key, so the change that took it away must be whole instead.
        if self.must_be_whole(change) && self.whole_rows_before.load(Ordering::SeqCst) < u64::MAX {
            self.whole_rows_before.fetch_max(inserted_lsn(&self.sql, DOING).await?.0, Ordering::SeqCst);
        }
        Ok(bytes)
    }

    #[inline]
    fn must_be_whole(&self, change: &Change) -> bool {
        change.transaction.start.log < self.whole_rows_before.load(Ordering::SeqCst) && Self::are_missing(change)
    }

    #[inline]
    fn are_missing(change: &Change) -> bool {
        match &change.operation {
            Operation::Update { before: Some(before), after } => {
                after.has_unchanged() && change.table.key_differs(before, after)
            }
            // An update that brings a row into a publication's row filter arrives as an insert.
            Operation::Insert(row) => row.has_unchanged() && !change.table.key.is_empty(),
            _ => false,
        }
    }

    fn has_any(change: &Change) -> bool {
        matches!(&change.operation, Operation::Update { after, .. } if after.has_unchanged() && !change.table.key.is_empty())
    }

    async fn fill(&mut self, change: &mut Change) -> PostgresResult<usize> {
        let (Operation::Update { after, .. } | Operation::Insert(after)) = &mut change.operation else { return Ok(0) };
        self.wait_until_visible(change.transaction.id).await?;
        let oid = change.table.id;
        if !self.tables.contains_key(&oid) {
            self.tables.insert(oid, catalog::describe_tables(&self.sql, &[oid]).await?.pop());
        }
        let Some(query) = self.tables[&oid].as_ref().and_then(|now| query(now, &change.table, after)) else {
            return Ok(0);
        };
        for message in self.sql.simple_query(&query).await.doing(DOING)? {
            if let SimpleQueryMessage::Row(found) = message {
                let cell = |index| found.get(index).map_or(Cell::Null, |text: &str| Cell::Value(text.as_bytes()));
                *after = after.filled_from(&(0..found.len()).map(cell).collect());
            }
        }
        Ok(after.size())
    }

    /// A commit that waits for a synchronous standby is streamed, yet invisible until it lets go of its own id.
    async fn wait_until_visible(&mut self, xid: u64) -> PostgresResult<()> {
        if self.visible == Some(xid) {
            return Ok(());
        }
        let query =
            "SELECT to_json(EXISTS (SELECT FROM pg_locks WHERE transactionid::text = $1 AND mode = 'ExclusiveLock'))";
        while self.sql.value(query, &[(&xid.to_string(), Type::TEXT)], DOING).await? {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
        self.visible = Some(xid);
        self.tables.clear();
        Ok(())
    }
}

/// Selects one value for each cell of `row`, NULL for those that it has. `None` if the key's columns are gone.
fn query(now: &Table, logged: &TableSchema, row: &Row) -> Option<String> {
    let present = |index: usize| {
        let column = &logged.columns[index];
        let mut same_type =
            now.attributes.iter().filter(|a| (a.type_id, a.type_modifier) == (column.type_id, column.type_modifier));
        same_type.find(|a| a.number == column.number || column.number == 0 && a.name == column.name)
    };
    let value = |(index, cell)| {
        present(index).filter(|_| cell == Cell::Unchanged).map_or("NULL".to_owned(), |a| identifier(&a.name))
    };
    let values: Vec<_> = row.cells().enumerate().map(value).collect();
    let condition = |(&index, value): (&usize, String)| {
        present(index).map(|a| a.beside(&value)).map(|(left, right)| format!("{left} = {right}"))
    };
    let conditions: Vec<_> = logged.key.iter().zip(logged.key_text(row)).map(condition).collect::<Option<_>>()?;
    let (path, rows) = (now.search_path_for_key(), now.rows_in_sql());
    Some(format!("{path}; SELECT {} FROM {rows} WHERE {} LIMIT 1", values.join(", "), conditions.join(" AND ")))
}
