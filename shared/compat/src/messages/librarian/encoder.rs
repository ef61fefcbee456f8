//! Librarian's events: a `payload` envelope, keyed by `database.schema.table`, all on one topic.

use std::collections::HashMap;
use std::sync::Arc;

use bson::{RawBsonRef, RawDocument};
use tidegate_core::value::BadValue;
use tidegate_core::{Cell, Change, Chunk, Entry, Operation, Result, Row, TableName, TableSchema, Target, Transaction};
use tidegate_events::json::{JsonBuffer, quoted};
use tidegate_events::{About, Encode, Event, EventBuffer, EventTarget, Mark, Topic, Wants};

use super::plain_json;

/// Only these are numbers. Every other type is Postgres's text.
const INT4_AND_INT8: [u32; 2] = [23, 20];

/// `database` is Postgres's; a collection's name holds its own.
pub fn target(events: EventTarget, topic: &str, database: &str) -> Box<dyn Target> {
    let encoder = LibrarianEncoder {
        topic: topic.to_owned(),
        database: database.to_owned(),
        wants: events.broker.wants(),
        out: EventBuffer::default(),
        now_ms: 0,
        tables: HashMap::new(),
        open: None,
        reading: 0,
    };
    events.encoded_by(encoder)
}

struct LibrarianEncoder {
    topic: String,
    database: String,
    wants: Wants,
    out: EventBuffer,
    now_ms: i64,
    tables: HashMap<TableName, Table>,
    /// The transaction at hand, and its events so far.
    open: Option<(Arc<Transaction>, u64)>,
    /// Differs for each transaction, and for each reading of one.
    reading: u64,
}

struct Table {
    topic: Arc<Topic>,
    key: String,
    /// The members of `source` that never vary, before and after its time.
    source: (String, String),
    /// Its events so far, in the reading with this number.
    count: (u64, u64),
}

impl LibrarianEncoder {
    fn table(&mut self, schema: &TableSchema) -> &mut Table {
        let name = &schema.name;
        self.tables.entry(name.clone()).or_insert_with(|| {
            let (connector, database, space) = match schema.holds_documents() {
                true => ("mongodb", &name.schema, &name.name),
                false => ("postgresql", &self.database, &name.schema),
            };
            let key = format!("{database}.{space}.{}", name.name);
            let [database, space, table] = [database, space, &name.name].map(|text| quoted(text));
            Table {
                topic: Arc::new(Topic { name: self.topic.clone(), about: About::Table(name.clone()) }),
                key: if self.wants.json_keys { quoted(&key) } else { key },
                source: (
                    format!("\"version\":\"1.0.0\",\"connector\":\"{connector}\",\"name\":{database}"),
                    format!("\"db\":{database},\"schema\":{space},\"table\":{table}"),
                ),
                count: (0, 0),
            }
        })
    }

    /// Returns the change's place in its transaction, and among that transaction's changes to its table.
    fn count(&mut self, change: &Change) -> (u64, u64) {
        self.open.take_if(|(open, _)| !Arc::ptr_eq(open, &change.transaction));
        self.reading += u64::from(self.open.is_none());
        let (_, total) = self.open.get_or_insert_with(|| (change.transaction.clone(), 0));
        *total += 1;
        let (total, reading) = (*total, self.reading);
        let count = &mut self.table(&change.table).count;
        *count = (reading, if count.0 == reading { count.1 + 1 } else { 1 });
        (total, count.1)
    }

    fn change(&mut self, change: &Change) -> Result<()> {
        let order = self.count(change);
        let table = &*change.table;
        let (operation, before, after) = match &change.operation {
            Operation::Insert(row) => ('c', None, Some(row)),
            Operation::Update { before, after } => ('u', before.as_ref(), Some(after)),
            Operation::Delete(row) => ('d', Some(row), None),
            Operation::Truncate => (if table.holds_documents() { 'r' } else { 't' }, None, None),
        };
        let images = |out: &mut Vec<u8>| match &change.source_event {
            Some(event) => write_documents(out, event, operation)
                .ok_or_else(|| BadValue::new(table, after.or(before).unwrap_or(&Row::from_iter([Cell::Null])), 1)),
            None => write_rows(out, table, before, after),
        };
        let mark = Mark { position: change.position.clone(), parts: 1, backfill: None };
        self.emit(table, mark, operation, Some((change, order)), images)
    }

    fn emit(
        &mut self,
        schema: &TableSchema,
        mark: Mark,
        operation: char,
        change: Option<(&Change, (u64, u64))>,
        write_images: impl FnOnce(&mut Vec<u8>) -> Result<(), BadValue>,
    ) -> Result<()> {
        let table = &self.tables[&schema.name];
        let now = self.now_ms;
        let key = self.out.span(|out| out.raw(&table.key));
        let value = self.out.try_span(|out| {
            out.raw("{\"payload\":{");
            write_images(out)?;
            let (opening, names) = &table.source;
            let is_read = change.is_none();
            out.formatted(format_args!(",\"source\":{{{opening},\"ts_ms\":{now},\"snapshot\":\"{is_read}\",{names}"));
            let mut transaction = None;
            match change.map(|(change, _)| (change, &change.position.token)) {
                Some((change, Some(token))) => {
                    out.raw(",\"resume_token\":");
                    out.string(token);
                    transaction = change.transaction.name.clone();
                }
                Some((Change { transaction: of, .. }, None)) => {
                    out.formatted(format_args!(",\"lsn\":{},\"txId\":{}", of.start.log, of.id));
                    transaction = Some(of.id.to_string());
                }
                None if schema.holds_documents() => {}
                None => out.formatted(format_args!(",\"lsn\":{}", mark.position.log)),
            }
            out.formatted(format_args!(",\"xmin\":null}},\"op\":\"{operation}\",\"ts_ms\":{now},\"transaction\":"));
            match transaction.zip(change) {
                Some((id, (_, (total, in_table)))) => {
                    out.raw("{\"id\":");
                    out.string(&id);
                    out.formatted(format_args!(",\"total_order\":{total},\"data_collection_order\":{in_table}}}"));
                }
                None => out.raw("null"),
            }
            out.raw("}}");
            Ok::<_, BadValue>(())
        })?;
        self.out.events.push(Event {
            topic: table.topic.clone(),
            key: Some(key),
            value: Some(value),
            headers: Vec::new(),
            placement: Default::default(),
            mark,
        });
        Ok(())
    }
}

impl Encode for LibrarianEncoder {
    fn out(&mut self) -> &mut EventBuffer {
        &mut self.out
    }

    fn set_time(&mut self, now: i64) {
        self.now_ms = now / 1000;
    }

    /// Its brokers commit whole entries, so none is ever half delivered.
    fn resume(&mut self, _: Mark) {
        self.out = EventBuffer::default();
        self.open = None;
    }

    fn entry(&mut self, entry: &Entry) -> Result<()> {
        match entry {
            Entry::Change(change) => return self.change(change),
            Entry::Replayed(earlier) => {
                if let Entry::Change(change) = &**earlier {
                    self.count(change);
                }
            }
            Entry::Message(_)
            | Entry::Commit { .. }
            | Entry::Reload(_)
            | Entry::Stray(_)
            | Entry::Refresh
            | Entry::Heartbeat(_) => {}
        }
        Ok(())
    }

    fn row(&mut self, chunk: &Chunk, index: usize) -> Result<()> {
        let table = &*chunk.table;
        let row = &chunk.rows[index];
        self.table(table);
        let images = |out: &mut Vec<u8>| {
            if !table.holds_documents() {
                return write_rows(out, table, None, Some(row));
            }
            out.raw("\"before\":null,\"after\":");
            let document = row.cell(1).value().and_then(|bytes| RawDocument::from_bytes(bytes).ok());
            document.and_then(|found| plain_json::write(out, found.into())).ok_or_else(|| BadValue::new(table, row, 1))
        };
        self.emit(table, Mark { position: chunk.at.clone(), ..Mark::default() }, 'r', None, images)
    }
}

fn write_rows(
    out: &mut Vec<u8>,
    table: &TableSchema,
    before: Option<&Row>,
    after: Option<&Row>,
) -> Result<(), BadValue> {
    for (label, row) in [("\"before\":", before), (",\"after\":", after)] {
        out.raw(label);
        let Some(row) = row else {
            out.raw("null");
            continue;
        };
        out.push(b'{');
        // A value that is still unknown is left out, because any stand-in could pass for the value.
        let cells = table.columns.iter().zip(row.cells()).enumerate().filter(|(_, (_, cell))| *cell != Cell::Unchanged);
        for (written, (index, (column, cell))) in cells.enumerate() {
            out.raw(if written == 0 { "" } else { "," });
            out.string(&column.name);
            out.push(b':');
            let is_number = INT4_AND_INT8.contains(&column.type_id);
            match cell.value().map(std::str::from_utf8) {
                None => out.raw("null"),
                Some(Ok(digits)) if is_number => out.raw(digits),
                Some(Ok(text)) => out.string(text),
                Some(Err(_)) => return Err(BadValue::new(table, row, index)),
            }
        }
        out.push(b'}');
    }
    Ok(())
}

/// Where the event lacks a document, its key stands in.
fn write_documents(out: &mut Vec<u8>, event: &[u8], operation: char) -> Option<()> {
    let event = RawDocument::from_bytes(event).ok()?;
    let document = |name, or_key: bool| {
        let found = event.get_document(name).ok().or_else(|| event.get_document("documentKey").ok().filter(|_| or_key));
        found.map_or(RawBsonRef::Null, RawBsonRef::Document)
    };
    out.raw("\"before\":");
    plain_json::write(out, document("fullDocumentBeforeChange", operation == 'd'))?;
    out.raw(",\"after\":");
    plain_json::write(out, document("fullDocument", operation == 'u'))
}
