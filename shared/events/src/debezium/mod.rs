//! Debezium's events: which of them each change makes, and in what order.
//!
//! The same entry always makes the same events, so a broker that holds some of them can be given just the rest.

mod converter;
mod defaults;
mod documents;
#[cfg(test)]
mod fuzz;
mod hstore;
mod messages;
mod numbers;
mod pgvector;
mod placeholders;
mod postgis;
mod schemas;
mod source_block;
mod table;
mod times;
mod transactions;

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use tidegate_core::{
    BackfillCursor, Change, Chunk, Entry, Operation, Position, Result, Row, TableName, TableSchema, Transaction,
};

use self::documents::DocumentFormat;
use self::messages::MessageFormat;
use self::source_block::Origin;
use self::table::{Envelope, TableFormat};
use self::transactions::{Order, Transactions};
use crate::destinations::Destinations;
use crate::encode::Encode;
use crate::event::{Event, EventBuffer, Mark, Topic};
use crate::properties::{FlatDeletes, Properties};

pub struct Names {
    pub prefix: String,
    pub database: String,
}

/// What a broker can use.
#[derive(Clone, Copy)]
pub struct Wants {
    /// Without compaction by key, a tombstone says nothing that its delete did not.
    pub tombstones: bool,
    /// Each row of a load must carry its own cursor.
    pub row_cursors: bool,
    /// It puts each key into JSON as it is, so a key cannot be bare text.
    pub json_keys: bool,
}

struct Table {
    topic: Arc<Topic>,
    schema: Arc<TableSchema>,
    format: Format,
}

enum Format {
    Rows(Box<TableFormat>),
    Documents(DocumentFormat),
}

impl Format {
    fn write_key(&self, out: &mut Vec<u8>, row: &Row, is_header: bool) -> Result<()> {
        match self {
            Self::Rows(rows) => {
                rows.write_key(out, row, if is_header { &rows.header_wrapper } else { &rows.key_wrapper })
            }
            Self::Documents(documents) => documents.write_key(out, row),
        }
    }

    fn write_value(&self, out: &mut Vec<u8>, event: &Envelope<'_>) -> Result<()> {
        match self {
            Self::Rows(rows) => rows.write_value(out, event),
            Self::Documents(documents) => documents.write_value(out, event),
        }
    }
}

pub struct Encoder {
    destinations: Destinations,
    out: EventBuffer,
    /// Microseconds since 1970, as of this batch.
    now: i64,
    /// The last event that the broker holds.
    delivered: Mark,
    /// The entry at hand, and how many events it has made.
    current: Mark,
    names: Names,
    properties: Properties,
    wants: Wants,
    tables: HashMap<TableName, Arc<Table>>,
    last_table: Option<Arc<Table>>,
    messages: MessageFormat,
    transactions: Option<Transactions>,
    has_loaded_a_row: bool,
}

type Header = Option<(&'static str, Range<usize>)>;

impl Encoder {
    pub fn new(names: Names, properties: Properties, wants: Wants) -> Self {
        Self {
            destinations: Destinations::new(&names.prefix),
            out: EventBuffer::default(),
            now: 0,
            delivered: Mark::default(),
            current: Mark::default(),
            tables: HashMap::new(),
            last_table: None,
            messages: MessageFormat::new(&names, &properties),
            transactions: properties.transaction_metadata.then(|| Transactions::new(&names.prefix, &properties)),
            has_loaded_a_row: false,
            names,
            properties,
            wants,
        }
    }

    fn change(&mut self, change: &Change) -> Result<()> {
        let table = self.table(&change.table)?;
        self.start_entry(change.position.clone());
        let mut event =
            |operation, before, after, header| self.change_event(&table, change, operation, (before, after), header);
        match &change.operation {
            Operation::Insert(row) => event('c', None, Some(row), None),
            Operation::Update { before: Some(before), after } if matches!(&table.format, Format::Rows(rows) if rows.key_differs(before, after)) =>
            {
                event('d', Some(before), None, Some(("__debezium.newkey", after)))?;
                event('c', None, Some(after), Some(("__debezium.oldkey", before)))
            }
            Operation::Update { before, after } => event('u', before.as_ref(), Some(after), None),
            Operation::Delete(row) => event('d', Some(row), None, None),
            Operation::Truncate => event('t', None, None, None),
        }
    }

    fn change_event(
        &mut self,
        table: &Table,
        change: &Change,
        operation: char,
        (before, after): (Option<&Row>, Option<&Row>),
        other_key: Option<(&'static str, &Row)>,
    ) -> Result<()> {
        let is_native_drop = self.properties.native_events && operation == 't';
        let is_skipped =
            !is_native_drop && self.properties.skipped.contains(if other_key.is_some() { 'u' } else { operation });
        if operation == 't' && (is_skipped || self.properties.flat.is_some()) {
            tracing::warn!(
                "{} was truncated or dropped, and consumers were not told. Events for that need skipped.operations=none, and envelopes",
                change.table.name
            );
            return Ok(());
        } else if is_skipped {
            return Ok(());
        }
        let Change { transaction, record, .. } = change;
        // MongoDB's writes outside a transaction have no metadata.
        let is_transactional = change.source_event.is_none() || transaction.name.is_some();
        let order = if is_transactional { self.place_in(transaction, Some(&change.table.name), *record) } else { None };
        let origin = Origin {
            committed_at: transaction.committed_at,
            processed_at: self.now,
            snapshot: self.properties.not_a_snapshot,
            transaction: Some(transaction.id),
            commit_lsn: Some(transaction.start.log),
            lsn: *record,
        };
        let format = &table.format;
        let header = match other_key {
            Some((name, row)) => Some((name, self.out.try_span(|out| format.write_key(out, row, true))?)),
            None => None,
        };
        self.table_event(
            table,
            &Envelope { operation, before, after, origin, order, source_event: change.source_event.as_deref() },
            header,
        )
    }

    fn table_event(&mut self, table: &Table, event: &Envelope<'_>, header: Header) -> Result<()> {
        let format = &table.format;
        let keyed_row =
            event.after.or(event.before).filter(|_| !matches!(format, Format::Rows(rows) if !rows.has_key()));
        let key = keyed_row.map(|row| self.out.try_span(|out| format.write_key(out, row, false))).transpose()?;
        let trailing_tombstone = self.properties.tombstones && self.wants.tombstones && !self.properties.native_events;
        let (has_value, has_tombstone) = match self.properties.flat.as_ref().map(|flat| flat.deletes) {
            _ if event.operation != 'd' => (true, false),
            None | Some(FlatDeletes::RewriteWithTombstone) => (true, trailing_tombstone),
            Some(FlatDeletes::Rewrite) => (true, false),
            Some(FlatDeletes::Tombstone) => (false, true),
            Some(FlatDeletes::Drop) => (false, false),
        };
        if has_value {
            let value = self.out.try_span(|out| format.write_value(out, event))?;
            self.emit(table.topic.clone(), key.clone(), Some(value), header.clone());
        }
        if has_tombstone {
            self.emit(table.topic.clone(), key, None, header);
        }
        Ok(())
    }

    /// Counts an event, and puts BEGIN before the first.
    fn place_in(&mut self, transaction: &Arc<Transaction>, table: Option<&TableName>, lsn: u64) -> Option<Order> {
        let transactions = self.transactions.as_mut()?;
        transactions.follow(transaction);
        if !transactions.has_begun() {
            self.transaction_event(transaction, lsn);
        }
        Some(self.transactions.as_mut()?.count(table, transactions::id(transaction, lsn)))
    }

    fn transaction_event(&mut self, transaction: &Transaction, lsn: u64) {
        let Some(transactions) = &self.transactions else { return };
        let id = transactions::id(transaction, lsn);
        let key = self.out.span(|out| transactions.write_key(out, &id));
        let value = self.out.span(|out| transactions.write_value(out, &id, transaction));
        self.emit(transactions.topic.clone(), Some(key), Some(value), None);
    }

    fn load_event(
        &mut self,
        table: &Table,
        chunk: &Chunk,
        row: Option<&Row>,
        snapshot: &'static str,
        cursor: Option<BackfillCursor>,
    ) -> Result<()> {
        // A row is no part of the entry at its position, so it passes on how much of that entry has been delivered.
        let parts = if self.delivered.is_at(&chunk.at) { self.delivered.parts } else { 0 };
        self.current = Mark { position: chunk.at.clone(), parts, backfill: cursor };
        let origin = Origin {
            committed_at: self.now,
            processed_at: self.now,
            snapshot,
            transaction: Some(0),
            commit_lsn: None,
            lsn: chunk.at.log,
        };
        let event = Envelope {
            operation: if row.is_some() { 'r' } else { 't' },
            before: None,
            after: row,
            origin,
            order: None,
            source_event: None,
        };
        self.table_event(table, &event, None)
    }

    /// A rename makes two changes at one position, whose events are counted together.
    fn start_entry(&mut self, position: Position) {
        let goes_on = self.current.position == position && self.current.backfill.is_none();
        self.current = Mark { position, parts: if goes_on { self.current.parts } else { 0 }, backfill: None };
    }

    fn emit(&mut self, topic: Arc<Topic>, key: Option<Range<usize>>, value: Option<Range<usize>>, header: Header) {
        if self.current.backfill.is_none() {
            self.current.parts += 1;
            if self.current.parts <= self.delivered.parts && self.delivered.is_at(&self.current.position) {
                return;
            }
        }
        self.out.events.push(Event { topic, key, value, header, mark: self.current.clone() });
    }

    fn table(&mut self, schema: &Arc<TableSchema>) -> Result<Arc<Table>> {
        let is_current = |table: &&Arc<Table>| Arc::ptr_eq(&table.schema, schema);
        if let Some(table) = self.last_table.as_ref().filter(is_current) {
            return Ok(table.clone());
        }
        let table = match self.tables.get(&schema.name).filter(is_current) {
            Some(table) => table.clone(),
            None => self.describe(schema)?,
        };
        Ok(self.last_table.insert(table).clone())
    }

    fn describe(&mut self, schema: &Arc<TableSchema>) -> Result<Arc<Table>> {
        let topic = Topic { name: self.destinations.of(&schema.name), subject: schema.name.to_string() };
        let format = if schema.holds_documents() {
            Format::Documents(DocumentFormat::new(schema.clone(), &self.names, &self.properties))
        } else {
            Format::Rows(Box::new(TableFormat::new(schema.clone(), &topic.name, &self.names, &self.properties)?))
        };
        if matches!(&format, Format::Rows(rows) if !rows.old_rows_have_key()) && !self.tables.contains_key(&schema.name)
        {
            tracing::warn!(
                "the old rows of {} lack columns of its message.key.columns, so the keys of its deletes will hold null. \
                 Set its REPLICA IDENTITY to FULL",
                schema.name
            );
        }
        let table = Arc::new(Table { topic: Arc::new(topic), schema: schema.clone(), format });
        self.tables.insert(schema.name.clone(), table.clone());
        Ok(table)
    }
}

impl Encode for Encoder {
    fn out(&mut self) -> &mut EventBuffer {
        &mut self.out
    }

    fn destinations(&mut self) -> Option<&mut Destinations> {
        Some(&mut self.destinations)
    }

    fn set_time(&mut self, now: i64) {
        self.now = now;
    }

    fn resume(&mut self, delivered: Mark) {
        self.has_loaded_a_row |= delivered.backfill.as_ref().is_some_and(|cursor| cursor.load > 0);
        (self.delivered, self.current, self.out) = (delivered, Mark::default(), EventBuffer::default());
    }

    fn entry(&mut self, entry: &Entry) -> Result<()> {
        match entry {
            Entry::Change(change) => self.change(change),
            Entry::Message(message) => {
                self.start_entry(message.position.clone());
                let order = message.transaction.as_ref().and_then(|open| self.place_in(open, None, message.record));
                let key = self.out.span(|out| self.messages.write_key(out, message));
                let value = self.out.span(|out| self.messages.write_value(out, message, order.as_ref(), self.now));
                self.emit(self.messages.topic.clone(), Some(key), Some(value), None);
                Ok(())
            }
            // It counts towards its transaction's totals, and goes nowhere.
            Entry::Replayed(entry) if self.transactions.is_some() => {
                let (bytes, events) = (self.out.bytes.len(), self.out.events.len());
                self.entry(entry)?;
                self.out.bytes.truncate(bytes);
                self.out.events.truncate(events);
                Ok(())
            }
            Entry::Replayed(_) | Entry::Reload(_) | Entry::Stray(_) | Entry::Refresh => Ok(()),
            Entry::Commit { transaction, at, next } => {
                self.transactions.iter_mut().for_each(|transactions| transactions.follow(transaction));
                if self.transactions.as_ref().is_some_and(Transactions::has_begun) {
                    self.start_entry(at.clone());
                    self.transaction_event(transaction, next.log);
                }
                Ok(())
            }
        }
    }

    /// Rows with no key cannot replace the ones that were sent before, so a truncate clears those away first.
    fn start_load(&mut self, chunk: &Chunk) -> Result<()> {
        let table = self.table(&chunk.table)?;
        if !chunk.repeats || !chunk.table.key.is_empty() || self.properties.flat.is_some() {
            return Ok(());
        }
        self.load_event(&table, chunk, None, r#""true""#, Some(BackfillCursor { load: chunk.load, after: None }))
    }

    fn row(&mut self, chunk: &Chunk, index: usize) -> Result<()> {
        let (table, row) = (self.table(&chunk.table)?, &chunk.rows[index]);
        let (is_first, is_last) = (chunk.starts_table && index == 0, chunk.ends_table && index + 1 == chunk.rows.len());
        let snapshot = match (is_first, is_last, std::mem::replace(&mut self.has_loaded_a_row, true)) {
            (_, true, _) if chunk.ends_backfill => r#""last""#,
            (true, _, false) => r#""first""#,
            (_, true, _) => r#""last_in_data_collection""#,
            (true, ..) => r#""first_in_data_collection""#,
            _ => r#""true""#,
        };
        let cursor = self.wants.row_cursors.then(|| match is_last {
            true => BackfillCursor::finished(chunk.load),
            false => BackfillCursor { load: chunk.load, after: chunk.key_after(index) },
        });
        self.load_event(&table, chunk, Some(row), snapshot, cursor)
    }
}
