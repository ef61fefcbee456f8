//! Which of Debezium's events each change makes, and in what order.
//!
//! The same entry always makes the same events, so a broker that holds some of them can be given just the rest.

use std::collections::HashMap;
use std::sync::Arc;

use async_trait::async_trait;
use tidegate_core::{
    BackfillCursor, Change, Chunk, Entry, Message, Operation, Result, Row, TableName, TableSchema, Topics, Transaction,
};

use super::documents::Documents;
use super::heartbeats::Heartbeats;
use super::messages::Messages;
use super::moment::Moment;
use super::origin::{Names, Origin};
use super::rows::Rows;
use super::table_event::{Op, TableEvent};
use super::transactions::{Order, Transactions};
use crate::broker::Wants;
use crate::codecs::{Codec, Codecs};
use crate::destinations::Destinations;
use crate::encode::Encode;
use crate::event::{About, EventBuffer, Mark};
use crate::output::Output;
use crate::properties::Properties;

pub struct Encoder<C: Codec> {
    names: Names,
    properties: Properties,
    wants: Wants,
    destinations: Destinations,
    output: Output<C>,
    /// As of this batch.
    now: Moment,
    tables: Vec<(Arc<TableSchema>, Table<C>)>,
    /// Into `tables`.
    indexes: HashMap<TableName, usize>,
    last_index: usize,
    messages: Messages<C>,
    heartbeats: Heartbeats<C>,
    transactions: Option<Transactions<C>>,
    has_loaded_a_row: bool,
}

enum Table<C: Codec> {
    Rows(Rows<C>),
    Documents(Documents<C>),
}

impl<C: Codec> Encoder<C> {
    pub fn new(names: Names, properties: Properties, codecs: Codecs<C>, wants: Wants) -> Self {
        Self {
            destinations: Destinations::new(&names.prefix, &properties.naming.delimiter, properties.transforms.clone()),
            output: Output::new(properties.transforms.clone(), codecs),
            now: Moment::new(0),
            tables: Vec::new(),
            indexes: HashMap::new(),
            last_index: 0,
            heartbeats: Heartbeats::new(&names, &properties),
            messages: Messages::new(&properties),
            transactions: properties
                .transaction_metadata
                .then(|| Transactions::new(properties.naming.transaction_topic(&names.prefix))),
            has_loaded_a_row: false,
            names,
            properties,
            wants,
        }
    }

    fn change(&mut self, change: &Change) -> Result<()> {
        let table = self.table(&change.table)?;
        self.output.start_entry(change.position.clone());
        let (op, before, after) = match &change.operation {
            Operation::Insert(row) => (Op::Create, None, Some(row)),
            Operation::Update { before, after } => (Op::Update, before.as_ref(), Some(after)),
            Operation::Delete(row) => (Op::Delete, Some(row), None),
            Operation::Truncate => (Op::Truncate, None, None),
        };
        if op == Op::Truncate && !self.properties.sends_truncates() {
            tracing::warn!(
                "{} was truncated or dropped, and consumers were not told. Events for that need skipped.operations=none, and envelopes",
                change.table.name
            );
            return Ok(());
        } else if op != Op::Truncate && self.properties.skipped.iter().any(|letter| letter == op.letter()) {
            return Ok(());
        }
        let is_key_change = match (&self.tables[table].1, before, after) {
            (Table::Rows(rows), Some(before), Some(after)) => rows.key_differs(before, after),
            _ => false,
        };
        for &op in if is_key_change { &[Op::Delete, Op::Create] } else { std::slice::from_ref(&op) } {
            let origin = &self.origin_of(change)?;
            let source_event = change.source_event.as_deref();
            let event = TableEvent { op, is_key_change, before, after, origin, source_event };
            self.emit(table, &event)?;
            if op == Op::Delete && self.properties.tombstones && self.wants.tombstones && !self.properties.native_events
            {
                self.emit(table, &TableEvent { op: Op::Tombstone, ..event })?;
            }
        }
        Ok(())
    }

    /// Also counts the event towards its transaction.
    fn origin_of(&mut self, change: &Change) -> Result<Origin> {
        let Change { transaction, record, .. } = change;
        // MongoDB's writes outside a transaction have no metadata.
        let is_transactional = change.source_event.is_none() || transaction.name.is_some();
        Ok(Origin {
            committed_at: Moment::new(transaction.committed_at),
            processed_at: self.now,
            snapshot: self.properties.converters.not_a_snapshot,
            transaction: Some(transaction.id),
            commit_lsn: Some(transaction.start.log),
            lsn: *record,
            order: self.place_in(is_transactional.then_some(transaction), Some(&change.table.name), *record)?,
        })
    }

    fn message(&mut self, message: &Message) -> Result<()> {
        if !self.messages.wants(message) {
            return Ok(());
        }
        self.output.start_entry(message.position.clone());
        let transaction = message.transaction.as_ref();
        let origin = Origin {
            committed_at: transaction.map_or(self.now, |transaction| Moment::new(transaction.committed_at)),
            processed_at: self.now,
            snapshot: self.properties.converters.not_a_snapshot,
            transaction: transaction.map(|transaction| transaction.id),
            commit_lsn: Some(message.position.log),
            lsn: message.record,
            order: self.place_in(transaction, None, message.record)?,
        };
        self.messages.emit(&mut self.output, &self.names, message, &origin)
    }

    fn place_in(
        &mut self,
        transaction: Option<&Arc<Transaction>>,
        table: Option<&TableName>,
        lsn: u64,
    ) -> Result<Option<Order>> {
        let (Some(transactions), Some(transaction)) = (&mut self.transactions, transaction) else { return Ok(None) };
        transactions.place(&mut self.output, transaction, table, lsn).map(Some)
    }

    /// With no row, it is a truncate.
    fn load_event(
        &mut self,
        chunk: &Chunk,
        row: Option<&Row>,
        snapshot: &'static str,
        cursor: Option<BackfillCursor>,
    ) -> Result<()> {
        let table = self.table(&chunk.table)?;
        self.output.start_row(&chunk.at, cursor);
        let origin = &Origin {
            committed_at: self.now,
            processed_at: self.now,
            snapshot: Some(snapshot),
            transaction: (!chunk.is_incremental).then_some(0),
            commit_lsn: chunk.is_incremental.then_some(chunk.at.log),
            lsn: chunk.at.log,
            order: None,
        };
        let op = if row.is_some() { Op::Read } else { Op::Truncate };
        self.emit(table, &TableEvent { op, is_key_change: false, before: None, after: row, origin, source_event: None })
    }

    fn emit(&mut self, table: usize, event: &TableEvent<'_>) -> Result<()> {
        match &mut self.tables[table].1 {
            Table::Rows(rows) => rows.emit(&mut self.output, &self.names, event),
            Table::Documents(documents) => documents.emit(&mut self.output, &self.names, event),
        }
    }

    /// Its index in `tables`.
    fn table(&mut self, schema: &Arc<TableSchema>) -> Result<usize> {
        let is_current = |index: &usize| self.tables.get(*index).is_some_and(|(known, _)| Arc::ptr_eq(known, schema));
        if !is_current(&self.last_index) {
            self.last_index = match self.indexes.get(&schema.name).copied().filter(is_current) {
                Some(index) => index,
                None => self.describe(schema)?,
            };
        }
        Ok(self.last_index)
    }

    fn describe(&mut self, schema: &Arc<TableSchema>) -> Result<usize> {
        let destination = self.destinations.choose(&schema.name);
        let about = if self.destinations.is_outbox(schema) { About::Outbox } else { About::Table }(schema.name.clone());
        let table = if schema.holds_documents() {
            Table::Documents(Documents::new(schema.clone(), about, destination, &self.properties))
        } else {
            Table::Rows(Rows::new(
                schema.clone(),
                about,
                destination,
                &self.properties,
                self.output.values_have_schemas(),
            )?)
        };
        if let Some(&index) = self.indexes.get(&schema.name) {
            self.tables[index] = (schema.clone(), table);
            return Ok(index);
        }
        if matches!(&table, Table::Rows(rows) if !rows.old_rows_have_key()) {
            tracing::warn!(
                "the old rows of {} lack columns of its message.key.columns, so the keys of its deletes will hold null. \
                 Set its REPLICA IDENTITY to FULL",
                schema.name
            );
        }
        self.indexes.insert(schema.name.clone(), self.tables.len());
        self.tables.push((schema.clone(), table));
        Ok(self.tables.len() - 1)
    }
}

#[async_trait]
impl<C: Codec> Encode for Encoder<C> {
    fn out(&mut self) -> &mut EventBuffer {
        &mut self.output.buffer
    }

    fn topics(&mut self) -> Option<&mut dyn Topics> {
        Some(&mut self.destinations)
    }

    async fn settle(&mut self) -> Result<()> {
        self.output.settle().await
    }

    fn set_time(&mut self, now: i64) {
        self.now = Moment::new(now);
    }

    fn resume(&mut self, delivered: Mark) {
        self.has_loaded_a_row |= delivered.backfill.as_ref().is_some_and(|cursor| cursor.load > 0);
        self.output.resume(delivered);
    }

    fn entry(&mut self, entry: &Entry) -> Result<()> {
        match entry {
            Entry::Change(change) => self.change(change),
            Entry::Message(message) => self.message(message),
            Entry::Heartbeat(at) => self.heartbeats.emit(&mut self.output, &self.names, at, self.now),
            // It counts towards its transaction's totals, and goes nowhere.
            Entry::Replayed(entry) if self.transactions.is_some() => {
                let bytes = self.out().bytes.len();
                let events = self.out().events.len();
                self.entry(entry)?;
                self.out().bytes.truncate(bytes);
                self.out().events.truncate(events);
                Ok(())
            }
            Entry::Replayed(_) | Entry::Reload(_) | Entry::Stray(_) | Entry::Refresh => Ok(()),
            Entry::Commit { transaction, at, next } => match &mut self.transactions {
                Some(transactions) if transactions.has_begun(transaction) => {
                    self.output.start_entry(at.clone());
                    transactions.end(&mut self.output, transaction, next.log)
                }
                _ => Ok(()),
            },
        }
    }

    /// Rows with no key cannot replace the ones that were sent before, so a truncate clears those away first.
    fn start_load(&mut self, chunk: &Chunk) -> Result<()> {
        // Even a table with no rows has its key checked.
        self.table(&chunk.table)?;
        if !chunk.repeats || !chunk.table.key.is_empty() || self.properties.flattens() {
            return Ok(());
        }
        self.load_event(chunk, None, "true", Some(BackfillCursor { load: chunk.load, after: None }))
    }

    fn row(&mut self, chunk: &Chunk, index: usize) -> Result<()> {
        let is_first = chunk.starts_table && index == 0;
        let is_last = chunk.ends_table && index + 1 == chunk.rows.len();
        let snapshot = match (is_first, is_last, std::mem::replace(&mut self.has_loaded_a_row, true)) {
            _ if chunk.is_incremental => "incremental",
            (_, true, _) if chunk.ends_backfill => "last",
            (true, _, false) => "first",
            (_, true, _) => "last_in_data_collection",
            (true, ..) => "first_in_data_collection",
            _ => "true",
        };
        let cursor = self.wants.row_cursors.then(|| match is_last {
            true => BackfillCursor::finished(chunk.load),
            false => BackfillCursor { load: chunk.load, after: chunk.key_after(index) },
        });
        self.load_event(chunk, Some(&chunk.rows[index]), snapshot, cursor)
    }
}
