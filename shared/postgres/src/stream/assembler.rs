//! Gives each change its position, and groups changes into batches.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use tidegate_core::{Batch, Change, Entry, Operation, Position, StrayPartition, TableName, TableSchema, Transaction};

use super::pgoutput::Message;
use crate::debezium::PartlySent;
use crate::error::{PostgresError, PostgresResult};

pub struct Assembler {
    resume: Position,
    partly_sent: Option<PartlySent>,
    /// `None` for a table that is not selected.
    tables: HashMap<u32, Option<Arc<TableSchema>>>,
    append_only: HashSet<u32>,
    /// For a partitioned table, the tables whose rows came under its name while they were its partitions.
    visitors: HashMap<u32, Vec<TableName>>,
    open: Option<Open>,

    pile: Pile,
    /// Where reading goes on after the last whole transaction.
    boundary: u64,
    reported_boundary: u64,
}

struct Open {
    transaction: Arc<Transaction>,
    /// Its changes so far, selected or not.
    length: u64,
    has_entries: bool,
    /// Where its entries start in the pile.
    first_entry: usize,
    first_byte: usize,
}

#[derive(Default)]
struct Pile {
    entries: Vec<Entry>,
    bytes: usize,
}

impl Pile {
    fn push(&mut self, entry: Entry, is_replayed: bool) {
        self.entries.push(if is_replayed { Entry::Replayed(Box::new(entry)) } else { entry });
    }
}

impl Assembler {
    pub fn new(resume: Position) -> Self {
        let boundary = resume.log;
        Self {
            resume,
            partly_sent: None,
            tables: HashMap::new(),
            append_only: HashSet::new(),
            visitors: HashMap::new(),
            open: None,
            pile: Pile::default(),
            boundary,
            reported_boundary: boundary,
        }
    }

    /// What Debezium has sent is replayed, like all that comes before the position.
    pub fn after(self, partly_sent: Option<PartlySent>) -> Self {
        Self { partly_sent, ..self }
    }

    pub fn define(&mut self, oid: u32, mut table: Option<Arc<TableSchema>>) {
        // The server describes a root again for each partition, but each partition only once.
        if let Some((schema, visitors)) = table.as_mut().zip(self.visitors.get(&oid)) {
            Arc::make_mut(schema).parents.extend_from_slice(visitors);
        }
        self.tables.insert(oid, table);
    }

    pub fn keep_only_inserts(&mut self, oid: u32, is_append_only: bool) {
        _ = if is_append_only { self.append_only.insert(oid) } else { self.append_only.remove(&oid) };
    }

    /// From here on, some of `root`'s rows are another table's, whose column rules must hold for them.
    pub fn note_rows_of(&mut self, table: TableName, root: u32) {
        if let Some(Some(schema)) = self.tables.get_mut(&root) {
            Arc::make_mut(schema).parents.push(table.clone());
        }
        self.visitors.entry(root).or_default().push(table);
    }

    pub fn reload(&mut self, tables: impl IntoIterator<Item = TableName>) {
        self.pile.entries.extend(tables.into_iter().map(Entry::Reload));
    }

    pub fn ask_for_a_look(&mut self) {
        self.pile.entries.push(Entry::Refresh);
    }

    pub fn note_stray(&mut self, partition: Option<StrayPartition>) {
        self.pile.entries.extend(partition.map(Box::new).map(Entry::Stray));
    }

    pub fn boundary(&self) -> u64 {
        self.boundary
    }

    pub fn open_transaction(&self) -> PostgresResult<u64> {
        self.open.as_ref().map(|open| open.transaction.id).ok_or_else(outside_transaction)
    }

    pub fn is_between_transactions(&self) -> bool {
        self.open.is_none()
    }

    pub fn bytes(&self) -> usize {
        self.pile.bytes
    }

    pub fn count_bytes(&mut self, bytes: usize) {
        self.pile.bytes += bytes + size_of::<Entry>();
    }

    /// The server has decoded up to `lsn`. In mid-transaction that says nothing of what we have received.
    pub fn reached(&mut self, lsn: u64) {
        if self.open.is_none() {
            self.boundary = self.boundary.max(lsn);
        }
    }

    /// Returns the change that `message` made, if it is one to deliver.
    pub fn push(&mut self, record: u64, message: Message) -> PostgresResult<Option<&mut Change>> {
        match message {
            Message::Row { table, width, operation } => return self.push_change(table, Some(width), record, operation),
            Message::Truncate { tables } => {
                for table in tables {
                    self.push_change(table, None, record, Operation::Truncate)?;
                }
            }
            Message::Begin { commit_lsn, committed_at, xid } => {
                let transaction =
                    Arc::new(Transaction { id: xid.into(), name: None, start: self.between(commit_lsn), committed_at });
                let (first_entry, first_byte) = (self.pile.entries.len(), self.pile.bytes);
                self.open = Some(Open { transaction, length: 0, has_entries: false, first_entry, first_byte });
            }
            Message::Commit { end_lsn } => {
                let Open { transaction, length, has_entries, .. } = self.open.take().ok_or_else(outside_transaction)?;
                if has_entries {
                    self.pile.entries.push(Entry::Commit {
                        at: transaction.position_of(length),
                        transaction,
                        next: self.between(end_lsn),
                    });
                }
                self.reached(end_lsn);
            }
            Message::Logical { is_transactional, end_lsn, prefix, content } => {
                let (transaction, position) = match self.open.as_mut().filter(|_| is_transactional) {
                    Some(open) => {
                        (open.length, open.has_entries) = (open.length + 1, true);
                        (Some(open.transaction.clone()), open.transaction.position_of(open.length - 1))
                    }
                    // It stands alone in the log, and a stream that starts at its end does not repeat it.
                    None => (None, self.between(end_lsn.saturating_sub(1))),
                };
                let sent = self.partly_sent.zip(transaction.as_ref());
                let is_replayed = position < self.resume || sent.is_some_and(|(sent, it)| sent.covers(it.id, end_lsn));
                let message = tidegate_core::Message { transaction, position, record: end_lsn, prefix, content };
                self.pile.push(Entry::Message(message), is_replayed);
                self.reached(end_lsn);
            }
            Message::Relation(_) | Message::Ignored => {}
        }
        Ok(None)
    }

    fn push_change(
        &mut self,
        oid: u32,
        width: Option<usize>,
        record: u64,
        operation: Operation,
    ) -> PostgresResult<Option<&mut Change>> {
        let open = self.open.as_mut().ok_or_else(outside_transaction)?;
        let index = open.length;
        open.length += 1;
        let table = match self.tables.get(&oid) {
            Some(None) => return Ok(None),
            _ if !matches!(operation, Operation::Insert(_)) && self.append_only.contains(&oid) => return Ok(None),
            Some(Some(table)) if width.is_none_or(|width| width == table.columns.len()) => table.clone(),
            _ => return Err(PostgresError::Protocol(format!("a row that does not fit what it said of table {oid}"))),
        };
        open.has_entries = true;
        let position = open.transaction.position_of(index);
        let was_sent = self.partly_sent.is_some_and(|sent| sent.covers(open.transaction.id, record));
        let is_replayed = position < self.resume || was_sent;
        let change =
            Change { table, transaction: open.transaction.clone(), position, record, operation, source_event: None };
        self.pile.push(Entry::Change(change), is_replayed);
        Ok(match self.pile.entries.last_mut() {
            Some(Entry::Change(change)) => Some(change),
            _ => None,
        })
    }

    /// All that has gathered: the whole transactions, then the part of an open one.
    pub fn take(&mut self) -> impl Iterator<Item = Batch> + use<> {
        let capacity = self.pile.entries.len();
        let mut whole = std::mem::replace(&mut self.pile, Pile { entries: Vec::with_capacity(capacity), bytes: 0 });
        let part = self.open.as_mut().map(|open| {
            let (first_entry, first_byte) =
                (std::mem::take(&mut open.first_entry), std::mem::take(&mut open.first_byte));
            let entries = if first_entry == 0 {
                std::mem::take(&mut whole.entries)
            } else {
                whole.entries.split_off(first_entry)
            };
            let bytes = std::mem::replace(&mut whole.bytes, first_byte) - first_byte;
            Batch {
                entries,
                next: open.transaction.position_of(open.length),
                open: Some(open.transaction.clone()),
                bytes,
            }
        });
        let has_news =
            std::mem::replace(&mut self.reported_boundary, self.boundary) < self.boundary || !whole.entries.is_empty();
        let whole = has_news.then(|| Batch {
            entries: whole.entries,
            next: self.between(self.boundary),
            open: None,
            bytes: whole.bytes,
        });
        whole.into_iter().chain(part)
    }

    fn between(&self, lsn: u64) -> Position {
        Position::between_transactions(self.resume.generation, lsn)
    }
}

fn outside_transaction() -> PostgresError {
    PostgresError::Protocol("a change outside any transaction".into())
}
