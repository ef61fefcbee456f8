//! A change, as a program sees it.

use std::borrow::Cow;
use std::fmt;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use tidegate_core::{self as core, Cell, Chunk, Column, ColumnType, TableSchema};

/// What happened to a row.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Operation {
    /// The row was there when its table was loaded. Changes to it may come too; applied in order by key, they converge.
    Read,
    /// It has a row [`after`](Change::after).
    Insert,
    /// It has a row [`before`](Change::before) too if the key changed, or if the table logs whole old rows.
    Update,
    /// Its row [`before`](Change::before) has at least the key.
    Delete,
    /// The table was emptied, or a collection was dropped. It has no rows.
    Truncate,
}

/// One change to one table or collection. Cloning it copies no values.
#[derive(Clone)]
pub struct Change {
    table: Arc<TableSchema>,
    operation: Operation,
    before: Option<core::Row>,
    after: Option<core::Row>,
    committed_at: Option<i64>,
}

impl Change {
    pub(super) fn all_of(batch: &core::Batch) -> Vec<Self> {
        let change = |change: &core::Change| {
            let (operation, before, after) = match &change.operation {
                core::Operation::Insert(row) => (Operation::Insert, None, Some(row.clone())),
                core::Operation::Update { before, after } => (Operation::Update, before.clone(), Some(after.clone())),
                core::Operation::Delete(row) => (Operation::Delete, Some(row.clone()), None),
                core::Operation::Truncate => (Operation::Truncate, None, None),
            };
            Self {
                table: change.table.clone(),
                operation,
                before,
                after,
                committed_at: Some(change.transaction.committed_at),
            }
        };
        batch.changes().map(change).collect()
    }

    /// Rows with no key cannot replace the ones that came before, so a truncate clears those away first.
    pub(super) fn reads_of(chunk: &Chunk) -> Vec<Self> {
        let change =
            |operation, after| Self { table: chunk.table.clone(), operation, before: None, after, committed_at: None };
        let clears = chunk.starts_table && chunk.repeats && chunk.table.key.is_empty();
        let reads = chunk.rows.iter().map(|row| change(Operation::Read, Some(row.clone())));
        clears.then(|| change(Operation::Truncate, None)).into_iter().chain(reads).collect()
    }

    /// Postgres's schema, or MongoDB's database.
    pub fn schema(&self) -> &str {
        &self.table.name.schema
    }

    /// The table or collection, without its schema.
    pub fn table(&self) -> &str {
        &self.table.name.name
    }

    /// What happened.
    pub fn operation(&self) -> Operation {
        self.operation
    }

    /// The names of the columns that identify a row. A table with no key has none.
    pub fn key(&self) -> impl Iterator<Item = &str> {
        self.table.key_columns().map(|column| column.name.as_str())
    }

    /// The row as it was.
    pub fn before(&self) -> Option<Row<'_>> {
        Some(Row { table: &self.table, row: self.before.as_ref()?, is_partial: !self.table.has_whole_old_rows })
    }

    /// The row as it has become.
    pub fn after(&self) -> Option<Row<'_>> {
        Some(Row { table: &self.table, row: self.after.as_ref()?, is_partial: false })
    }

    /// When the source committed it. A load's changes have no such time.
    pub fn committed_at(&self) -> Option<SystemTime> {
        SystemTime::UNIX_EPOCH.checked_add(Duration::from_micros(self.committed_at?.try_into().ok()?))
    }
}

impl fmt::Debug for Change {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("Change");
        fields.field("table", &self.table.name.to_string()).field("operation", &self.operation);
        fields.field("before", &self.before()).field("after", &self.after()).finish()
    }
}

/// A row's values by column. A MongoDB document has the columns `_id` and `document`, and then its typed fields.
#[derive(Clone, Copy)]
pub struct Row<'a> {
    table: &'a TableSchema,
    row: &'a core::Row,
    /// What is not in the key was not sent.
    is_partial: bool,
}

impl<'a> Row<'a> {
    /// `None` if the table has no such column.
    pub fn get(&self, column: &str) -> Option<Value<'a>> {
        let index = self.table.columns.iter().position(|other| other.name == column)?;
        Some(self.value(&self.table.columns[index], self.row.cell(index)))
    }

    /// Each column's name and value, in the table's order.
    pub fn iter(&self) -> impl Iterator<Item = (&'a str, Value<'a>)> + use<'a> {
        let this = *self;
        this.table
            .columns
            .iter()
            .zip(this.row.cells())
            .map(move |(column, cell)| (column.name.as_str(), this.value(column, cell)))
    }

    fn value(&self, column: &Column, cell: Cell<'a>) -> Value<'a> {
        match (cell, &column.kind) {
            (Cell::Value(bytes), ColumnType::BsonDocument | ColumnType::BsonId) => {
                Value::Text(column.kind.display(bytes).into())
            }
            (Cell::Value(bytes), _) => Value::Text(String::from_utf8_lossy(bytes)),
            (Cell::Null, _) if !self.is_partial => Value::Null,
            (Cell::Null | Cell::Unchanged, _) => Value::NotSent,
        }
    }
}

impl fmt::Debug for Row<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_map().entries(self.iter()).finish()
    }
}

/// One value of a [`Row`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Value<'a> {
    /// SQL's NULL.
    Null,
    /// The source did not send it: a large value that an update left as it was, or an old value outside the key.
    NotSent,
    /// As Postgres prints it, with ISO dates in UTC, or MongoDB's relaxed Extended JSON.
    Text(Cow<'a, str>),
}

impl Value<'_> {
    /// `None` for a value that is NULL or was not sent.
    pub fn as_str(&self) -> Option<&str> {
        if let Self::Text(text) = self { Some(text) } else { None }
    }
}
