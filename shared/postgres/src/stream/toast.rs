//! Reads the row that a change's key holds now, for the TOASTed values that the server did not send.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use tidegate_core::{Cell, Change, Column, Row, TableSchema};

use crate::catalog::{self, Attribute, Table, reads_the_same};
use crate::connection::{Sql, identifier};
use crate::error::PostgresResult;
use crate::wal::{INSERTED, parse_lsn, wait_until_visible};

const DOING: &str = "reading the unchanged values of a row whose key changed";

pub struct LookUps {
    sql: Arc<Sql>,
    /// The latest transaction known to be visible, and the tables as they were then.
    visible: Option<u64>,
    tables: HashMap<u32, Option<Table>>,
    /// Those whose last look-up failed. Every other table waits as long as a look-up does.
    unanswered: HashSet<u32>,
}

pub struct Found {
    /// In the change's shape. A column that can no longer be read that way is unchanged.
    pub row: Row,
    /// Only changes that commit before this can have made it differ from the change's row. `None` if none can have.
    pub in_doubt_until: Option<u64>,
    pub is_of_same_transaction: bool,
}

impl LookUps {
    pub fn new(sql: Arc<Sql>) -> Self {
        Self { sql, visible: None, tables: HashMap::new(), unanswered: HashSet::new() }
    }

    /// `row` is the change's new row.
    pub async fn find(&mut self, change: &Change, row: &Row) -> PostgresResult<Option<Found>> {
        if self.visible != Some(change.transaction.id) {
            wait_until_visible(&self.sql, change.transaction.id).await?;
            self.visible = Some(change.transaction.id);
            self.tables.clear();
        }
        let (logged, oid) = (&change.table, change.table.id);
        if !self.tables.contains_key(&oid) {
            self.tables.insert(oid, catalog::describe_tables(&self.sql, &[oid]).await?.pop());
        }
        let Some(now) = &self.tables[&oid] else { return Ok(None) };
        let present: Vec<_> = logged.columns.iter().map(|column| present_form(now, column)).collect();
        let Some(query) = query(now, &present, logged, row) else { return Ok(None) };
        let patience = if self.unanswered.insert(oid) { "2s" } else { "1ms" };
        let mut found =
            now.select(&self.sql, &format!("SET LOCAL lock_timeout = '{patience}'; {query}"), DOING).await?;
        self.unanswered.remove(&oid);
        let Some(found) = found.pop() else { return Ok(None) };
        let cell = |(index, attribute): (usize, &Option<&Attribute>)| match attribute {
            Some(_) => found.get(index + 3).map_or(Cell::Null, |text| Cell::Value(text.as_bytes())),
            None => Cell::Unchanged,
        };
        let is_of_same_transaction = found.get(1) == Some(&change.transaction.id.to_string());
        // The log does not number a transaction's statements, so only its first is known not to be a later one.
        let in_doubt_until = match (is_of_same_transaction, found.get(2)) {
            (true, Some("t")) => None,
            (true, _) => Some(change.transaction.start.log + 1),
            (false, _) => Some(parse_lsn(found.get(0).unwrap_or_default())?.0),
        };
        Ok(Some(Found { row: present.iter().enumerate().map(cell).collect(), in_doubt_until, is_of_same_transaction }))
    }
}

/// The table's column for a logged one, if its values still have the same text.
fn present_form<'a>(now: &'a Table, column: &Column) -> Option<&'a Attribute> {
    let is_it = |a: &&Attribute| a.number == column.number || column.number == 0 && a.name == column.name;
    now.attributes.iter().find(is_it).filter(|attribute| reads_the_same(column.type_id, attribute.type_id))
}

/// Selects the log's end, the row's transaction, whether that wrote it in its first statement, and its values. `None` if
/// the key's columns are gone.
fn query(now: &Table, present: &[Option<&Attribute>], logged: &TableSchema, row: &Row) -> Option<String> {
    let values: Vec<_> = present.iter().map(|it| it.map_or("NULL".to_owned(), |a| identifier(&a.name))).collect();
    let condition = |(&index, value): (&usize, String)| {
        present[index].map(|a| a.beside(&value)).map(|(left, right)| format!("{left} = {right}"))
    };
    let conditions: Vec<_> = logged.key.iter().zip(logged.key_text(row)).map(condition).collect::<Option<_>>()?;
    // An xmax may have overwritten the statement's number.
    let writer = if now.is_readable { "xmin, (cmin::text, xmax::text) = ('0', '0')" } else { "NULL, NULL" };
    let (path, rows) = (now.search_path_for_key(), now.rows_in_sql());
    let (values, conditions) = (values.join(", "), conditions.join(" AND "));
    Some(format!("{path}; SELECT {INSERTED}, {writer}, {values} FROM {rows} WHERE {conditions} LIMIT 1"))
}
