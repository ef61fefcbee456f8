//! What travels from a source to a target: batches of changes from the log, and chunks of rows from a load.

use std::sync::Arc;

use bytes::Bytes;

use crate::{Position, Progress, Row, TableName, TableSchema};

#[derive(Debug)]
pub struct Transaction {
    pub id: u64,
    /// For MongoDB: the session and number of a transaction that the application began.
    pub name: Option<String>,
    /// The position of its first change.
    pub start: Position,
    /// Microseconds since 1970.
    pub committed_at: i64,
}

impl Transaction {
    pub fn position_of(&self, index: u64) -> Position {
        Position { index, ..self.start.clone() }
    }
}

#[derive(Debug)]
pub enum Operation {
    Insert(Row),
    /// `before` is present when the key changed or the table logs whole old rows.
    Update {
        before: Option<Row>,
        after: Row,
    },
    Delete(Row),
    Truncate,
}

#[derive(Debug)]
pub struct Change {
    pub table: Arc<TableSchema>,
    pub transaction: Arc<Transaction>,
    pub position: Position,
    /// Where the log holds the change itself. Neither unique nor ordered.
    pub record: u64,
    pub operation: Operation,
    /// MongoDB's own event, as raw BSON.
    pub source_event: Option<Bytes>,
}

/// What an application wrote with `pg_logical_emit_message`.
#[derive(Debug)]
pub struct Message {
    pub transaction: Option<Arc<Transaction>>,
    pub position: Position,
    pub record: u64,
    pub prefix: String,
    pub content: Bytes,
}

#[derive(Debug)]
pub enum Entry {
    Change(Change),
    /// What an earlier window delivered of the transaction in which this one resumes.
    Replayed(Box<Entry>),
    Message(Message),
    /// A transaction ends at `at`, and reading goes on at `next`.
    Commit {
        transaction: Arc<Transaction>,
        at: Position,
        next: Position,
    },
    /// The log does not explain some of the table's rows.
    Reload(TableName),
    Stray(Box<StrayPartition>),
    /// The source has something to put on record about its tables before this batch is committed.
    Refresh,
    /// The window's own, between transactions. All before this has gone to the target.
    Heartbeat(Progress),
}

/// A partition that the log has rows of, and that the last look at the catalog did not show. A new look must put it on
/// record, or no later one would notice it leave.
#[derive(Debug)]
pub struct StrayPartition {
    pub id: u32,
    /// The id of the table under whose name its rows come.
    pub root: u32,
    /// What to reload if it has already left: the table that holds those rows, and the one that lacks them.
    pub to_reload: Vec<TableName>,
}

/// A stretch of the log. It either ends between transactions or lies within one.
#[derive(Debug)]
pub struct Batch {
    pub entries: Vec<Entry>,
    /// Where reading goes on after this batch.
    pub next: Position,
    /// The transaction that is still open at `next`.
    pub open: Option<Arc<Transaction>>,
    /// The memory that the batch keeps alive.
    pub bytes: usize,
}

impl Batch {
    pub fn changes(&self) -> impl DoubleEndedIterator<Item = &Change> {
        self.entries.iter().filter_map(|entry| match entry {
            Entry::Change(change) => Some(change),
            _ => None,
        })
    }

    /// Removes and returns its start, up to the first place after `count` events at which reading could resume.
    pub(crate) fn take_first(&mut self, count: usize) -> Option<Self> {
        let mut events = self.entries.iter().enumerate().filter_map(|(index, entry)| match entry {
            Entry::Change(it) => Some((index, &it.position, Some(&it.transaction), it.record)),
            Entry::Message(it) => Some((index, &it.position, it.transaction.as_ref(), it.record)),
            _ => None,
        });
        let (_, last, ..) = (count < self.entries.len()).then(|| events.nth(count.saturating_sub(1)))??;
        let (index, position, open, record) = events.find(|(_, position, ..)| *position != last)?;
        let (end, next, open) = match open {
            Some(open) => (index, position.clone(), Some(open.clone())),
            // Reading cannot resume just before a message that stands alone, only at its end.
            None => (index + 1, Position::between_transactions(position.generation, record), None),
        };
        Some(Self { entries: self.entries.drain(..end).collect(), next, open, bytes: 0 })
    }
}

/// Rows of one load of a table, in key order if it has a key. Any chunk may be empty.
#[derive(Debug)]
pub struct Chunk {
    pub load: u64,
    pub table: Arc<TableSchema>,
    pub rows: Vec<Row>,
    /// As in [`Rows`](crate::Rows).
    pub source_keys: Vec<Vec<String>>,
    /// The place in the stream at which the rows enter it.
    pub at: Position,
    pub starts_table: bool,
    pub ends_table: bool,
    /// No later load has rows. Set only for a target that has topics.
    pub ends_backfill: bool,
    /// The target may already hold rows of this table from before this load.
    pub repeats: bool,
    /// The rows join those that a mirror holds, instead of replacing them.
    pub merges: bool,
    /// A signal has asked for the load as an incremental snapshot.
    pub is_incremental: bool,
}

impl Chunk {
    /// From the middle of a load.
    pub(crate) fn of(table: Arc<TableSchema>, rows: Vec<Row>, at: Position) -> Self {
        Self {
            load: 0,
            table,
            rows,
            source_keys: Vec::new(),
            at,
            starts_table: false,
            ends_table: false,
            ends_backfill: false,
            repeats: false,
            merges: false,
            is_incremental: false,
        }
    }

    /// The key after which its load would go on, if this row were the last delivered.
    pub fn key_after(&self, index: usize) -> Option<Vec<String>> {
        let row = self.rows.get(index).filter(|_| !self.table.key.is_empty())?;
        Some(self.source_keys.get(index).cloned().unwrap_or_else(|| self.table.key_text(row)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_batch_is_not_cut_between_changes_that_share_a_position() {
        let table = Arc::new(TableSchema::new(TableName::new("a", "b"), 1, Vec::new()));
        let start = Position::between_transactions(1, 7);
        let transaction = Arc::new(Transaction { id: 1, name: None, start, committed_at: 0 });
        let truncate_at = |index| {
            let (table, position, transaction) = (table.clone(), transaction.position_of(index), transaction.clone());
            let operation = Operation::Truncate;
            Entry::Change(Change { table, transaction, position, record: 0, operation, source_event: None })
        };
        let entries = [0, 1, 1, 2, 3].map(truncate_at).into();
        let mut batch = Batch { entries, next: transaction.position_of(4), open: None, bytes: 0 };
        let first = batch.take_first(2).unwrap();
        assert_eq!((first.entries.len(), first.next.index), (3, 2));
        assert!(batch.take_first(2).is_none());
    }
}
