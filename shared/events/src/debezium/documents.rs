//! The keys and values of one MongoDB collection's events.

use std::sync::Arc;

use bson::{RawBsonRef, RawDocument};
use tidegate_core::value::{BadValue, Dialect, Mode};
use tidegate_core::{Cell, Result, Row, TableSchema};

use super::Names;
use super::source_block::{finer_times, opening};
use super::table::Envelope;
use super::transactions::Order;
use crate::json::{JsonBuffer, quoted};
use crate::properties::Properties;

/// Debezium writes a different dialect in each place.
const DOCUMENTS: Dialect = Dialect::java(Mode::Legacy, ",");
const KEYS: Dialect = Dialect::java(Mode::Relaxed, ",");
const UPDATED_FIELDS: Dialect = Dialect::java(Mode::Relaxed, ", ");

pub struct DocumentFormat {
    schema: Arc<TableSchema>,
    /// The server's own change events, in place of Debezium's.
    is_native: bool,
    opening: String,
    database: String,
    collection: String,
}

impl DocumentFormat {
    pub fn new(schema: Arc<TableSchema>, names: &Names, properties: &Properties) -> Self {
        Self {
            is_native: properties.native_events,
            opening: opening("mongodb", &names.prefix),
            database: quoted(&schema.name.schema),
            collection: quoted(&schema.name.name),
            schema,
        }
    }

    pub fn write_key(&self, out: &mut Vec<u8>, row: &Row) -> Result<()> {
        let write = |out: &mut Vec<u8>| {
            if self.is_native {
                return Dialect::RELAXED.write_document(out, row.cell(0).value()?);
            }
            out.raw("{\"id\":");
            embedded(out, KEYS, RawDocument::from_bytes(row.cell(0).value()?).ok()?.get("_id").ok()?)?;
            out.push(b'}');
            Some(())
        };
        Ok(write(out).ok_or_else(|| BadValue::new(&self.schema, row, 0))?)
    }

    pub fn write_value(&self, out: &mut Vec<u8>, event: &Envelope<'_>) -> Result<()> {
        let row = event.after.or(event.before).cloned().unwrap_or_else(|| Row::from_iter([Cell::Null]));
        let written = match (self.is_native, event.source_event) {
            (true, Some(change)) => Dialect::RELAXED.write_document(out, change),
            (true, None) => self.write_native_read(out, &row),
            (false, _) => self.write_envelope(out, event, &row),
        };
        Ok(written.ok_or_else(|| BadValue::new(&self.schema, &row, 1))?)
    }

    /// The server has no event for a document that is merely there, so this one is shaped like an insert.
    fn write_native_read(&self, out: &mut Vec<u8>, row: &Row) -> Option<()> {
        let Self { database, collection, .. } = self;
        out.formatted(format_args!(
            "{{\"operationType\":\"read\",\"ns\":{{\"db\":{database},\"coll\":{collection}}},\"documentKey\":"
        ));
        Dialect::RELAXED.write_document(out, row.cell(0).value()?)?;
        out.raw(",\"fullDocument\":");
        Dialect::RELAXED.write_document(out, row.cell(1).value()?)?;
        out.push(b'}');
        Some(())
    }

    fn write_envelope(&self, out: &mut Vec<u8>, event: &Envelope<'_>, row: &Row) -> Option<()> {
        let mut change = ChangeEvent::default();
        match event.source_event {
            Some(bytes) => change.read(RawDocument::from_bytes(bytes).ok()?)?,
            None => change.after = Some(RawDocument::from_bytes(row.cell(1).value()?).ok()?.into()),
        }
        out.raw("{\"before\":");
        embedded(out, DOCUMENTS, change.before)?;
        out.raw(",\"after\":");
        embedded(out, DOCUMENTS, change.after)?;
        out.raw(",\"updateDescription\":");
        match change.update.and_then(RawBsonRef::as_document) {
            Some(update) => write_update(out, update)?,
            None => out.raw("null"),
        }
        out.raw(",\"source\":");
        self.write_source(out, event, &change)?;
        out.raw(",\"op\":\"");
        out.push(event.operation as u8);
        out.raw("\",\"ts_ms\":");
        out.integer(event.origin.processed_at / 1000);
        out.raw(",\"transaction\":");
        Order::write(event.order.as_ref(), out);
        out.push(b'}');
        Some(())
    }

    fn write_source(&self, out: &mut Vec<u8>, event: &Envelope<'_>, change: &ChangeEvent<'_>) -> Option<()> {
        let (origin, is_change) = (&event.origin, event.source_event.is_some());
        out.raw(&self.opening);
        out.integer(origin.committed_at.div_euclid(1000));
        // This connector marks only the very last document of a snapshot.
        let snapshot = if is_change || origin.snapshot == r#""last""# { origin.snapshot } else { r#""true""# };
        [",\"snapshot\":", snapshot, ",\"db\":", &self.database, ",\"sequence\":null"]
            .into_iter()
            .for_each(|part| out.raw(part));
        finer_times(out, origin.committed_at);
        [",\"collection\":", &self.collection, ",\"ord\":"].into_iter().for_each(|part| out.raw(part));
        out.integer(if is_change { i64::from(origin.lsn as u32) } else { -1 });
        out.raw(",\"lsid\":");
        embedded(out, DOCUMENTS, change.session)?;
        let wall_time = is_change.then_some(origin.committed_at / 1000);
        for (label, number) in
            [(",\"txnNumber\":", change.transaction.and_then(RawBsonRef::as_i64)), (",\"wallTime\":", wall_time)]
        {
            out.raw(label);
            match number {
                Some(number) => out.integer(number),
                None => out.raw("null"),
            }
        }
        out.push(b'}');
        Some(())
    }
}

#[derive(Default)]
struct ChangeEvent<'a> {
    before: Option<RawBsonRef<'a>>,
    after: Option<RawBsonRef<'a>>,
    update: Option<RawBsonRef<'a>>,
    session: Option<RawBsonRef<'a>>,
    transaction: Option<RawBsonRef<'a>>,
}

impl<'a> ChangeEvent<'a> {
    fn read(&mut self, event: &'a RawDocument) -> Option<()> {
        for member in event {
            let (name, value) = member.ok()?;
            let field = match name.as_str() {
                "fullDocumentBeforeChange" => &mut self.before,
                "fullDocument" => &mut self.after,
                "updateDescription" => &mut self.update,
                "lsid" => &mut self.session,
                "txnNumber" => &mut self.transaction,
                _ => continue,
            };
            *field = Some(value).filter(|value| *value != RawBsonRef::Null);
        }
        Some(())
    }
}

/// Extended JSON inside a JSON string, or null.
fn embedded(out: &mut Vec<u8>, dialect: Dialect, value: Option<RawBsonRef<'_>>) -> Option<()> {
    let Some(value) = value else {
        out.raw("null");
        return Some(());
    };
    let mut text = Vec::with_capacity(value.as_document().map_or(64, |document| document.as_bytes().len() * 2));
    dialect.write_value(&mut text, value)?;
    out.string(std::str::from_utf8(&text).ok()?);
    Some(())
}

fn write_update(out: &mut Vec<u8>, update: &RawDocument) -> Option<()> {
    let unless_empty = |name| update.get_array(name).ok().filter(|array| !array.is_empty());
    out.raw("{\"removedFields\":");
    Dialect::RELAXED.write_value(out, unless_empty("removedFields").map_or(RawBsonRef::Null, RawBsonRef::Array))?;
    out.raw(",\"updatedFields\":");
    embedded(out, UPDATED_FIELDS, update.get("updatedFields").ok()?)?;
    out.raw(",\"truncatedArrays\":");
    let describe = |entry: bson::error::Result<RawBsonRef<'_>>| {
        let entry = entry.ok()?.as_document()?;
        Some(format!(
            "{{\"field\":{},\"size\":{}}}",
            quoted(entry.get_str("field").ok()?),
            entry.get_i32("newSize").ok()?
        ))
    };
    match unless_empty("truncatedArrays") {
        Some(arrays) => {
            out.raw(&format!("[{}]", arrays.into_iter().map(describe).collect::<Option<Vec<_>>>()?.join(",")))
        }
        None => out.raw("null"),
    }
    out.push(b'}');
    Some(())
}
