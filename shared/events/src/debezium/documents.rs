//! The events of one MongoDB collection.

use std::sync::Arc;

use bson::{RawArray, RawBsonRef, RawDocument};
use tidegate_core::value::{BadValue, Dialect, Mode};
use tidegate_core::{Cell, Result, Row, TableName, TableSchema};

use super::columns::json_text;
use super::origin::{Fact, Names, optional_int64, shared_source_fields, transaction_block};
use super::table_event::{Op, TableEvent};
use crate::codecs::Codec;
use crate::connect::{Group, Layout, Schema, Template, Type, Values, Writer};
use crate::event::About;
use crate::json::{JsonBuffer, quoted};
use crate::output::{Output, Plans};
use crate::properties::Properties;

/// Debezium writes a different dialect in each place.
const DOCUMENTS: Dialect = Dialect::java(Mode::Legacy, ",");
const KEYS: Dialect = Dialect::java(Mode::Relaxed, ",");
const UPDATED_FIELDS: Dialect = Dialect::java(Mode::Relaxed, ", ");

pub struct Documents<C: Codec> {
    format: CollectionFormat,
    plans: Plans<C, Case, Slot>,
}

struct CollectionFormat {
    schema: Arc<TableSchema>,
    destination: String,
    /// The server's own change events, in place of Debezium's.
    is_native: bool,
    /// The server has no event for a document that is merely there. This starts one that is shaped like an insert.
    native_read: String,
}

/// All that an event's template depends on.
#[derive(PartialEq)]
struct Case {
    op: Op,
    has_order: bool,
}

#[derive(Clone, Copy)]
enum Slot {
    NativeKey,
    NativeEvent,
    Id,
    Before,
    After,
    Update,
    Ordinal,
    Session,
    TransactionNumber,
    WallTime,
    Fact(Fact),
}

impl From<Fact> for Slot {
    fn from(fact: Fact) -> Self {
        Self::Fact(fact)
    }
}

impl<C: Codec> Documents<C> {
    pub fn new(schema: Arc<TableSchema>, destination: String, properties: &Properties) -> Self {
        let is_native = properties.native_events;
        let [database, collection] = [&schema.name.schema, &schema.name.name].map(|name| quoted(name));
        let native_read =
            format!("{{\"operationType\":\"read\",\"ns\":{{\"db\":{database},\"coll\":{collection}}},\"documentKey\":");
        Self {
            plans: Plans::new(About::Table(schema.name.clone())),
            format: CollectionFormat { schema, destination, is_native, native_read },
        }
    }

    pub fn emit(&mut self, output: &mut Output<C>, names: &Names, event: &TableEvent<'_>) -> Result<()> {
        let format = &self.format;
        let case = Case { op: event.op, has_order: event.origin.order.is_some() };
        let values = DocumentValues { format, event, parts: None };
        output.emit(&mut self.plans, case, |case| format.template(names, case), values)
    }
}

impl CollectionFormat {
    fn template(&self, names: &Names, case: &Case) -> Template<Slot> {
        let (key, value) = if self.is_native {
            (Layout::slot(json_text(), Slot::NativeKey), Layout::slot(json_text(), Slot::NativeEvent))
        } else {
            let id = ("id", Layout::slot(Type::String.required(), Slot::Id));
            (Layout::structure(&format!("{}.Key", self.destination), None, [id]), self.envelope(names, case))
        };
        let key = (case.op != Op::Truncate).then_some(key);
        Template::new(self.destination.clone(), key, (case.op != Op::Tombstone).then_some(value))
    }

    fn envelope(&self, names: &Names, case: &Case) -> Layout<Slot> {
        let fields = [
            ("before", Layout::slot(json_text().optional(true), Slot::Before)),
            ("after", Layout::slot(json_text().optional(true), Slot::After)),
            ("updateDescription", Layout::slot(update_schema(), Slot::Update)),
            ("source", source(names, &self.schema.name)),
            ("op", Layout::text(case.op.letter()).optional(true)),
            ("ts_ms", optional_int64(Fact::ProcessedMillis)),
            ("transaction", transaction_block(case.has_order)),
        ];
        Layout::structure(&format!("{}.Envelope", self.destination), None, fields)
    }
}

fn source(names: &Names, collection: &TableName) -> Layout<Slot> {
    let sequence = Layout::null(Type::String.optional());
    let shared = shared_source_fields("mongodb", &names.prefix, &collection.schema, sequence);
    let own = [
        ("collection", Layout::text(&collection.name)),
        ("ord", Layout::slot(Type::Int32.required(), Slot::Ordinal)),
        ("lsid", Layout::slot(Type::String.optional(), Slot::Session)),
        ("txnNumber", optional_int64(Slot::TransactionNumber)),
        ("wallTime", optional_int64(Slot::WallTime)),
    ];
    Layout::structure("io.debezium.connector.mongo.Source", 1, shared.into_iter().chain(own))
}

fn update_schema() -> Schema {
    let name = |part: &str| format!("io.debezium.connector.mongodb.changestream.{part}");
    let truncated = Type::structure([("field", Type::String.required()), ("size", Type::Int32.required())]);
    let fields = [
        ("removedFields", Type::array(Type::String.required()).optional()),
        ("updatedFields", json_text().optional(true)),
        ("truncatedArrays", Type::array(truncated.required().named(&name("truncatedarray"), 1)).optional()),
    ];
    Type::structure(fields).optional().named(&name("updatedescription"), 1)
}

struct DocumentValues<'a> {
    format: &'a CollectionFormat,
    event: &'a TableEvent<'a>,
    /// Read for the first slot that needs them.
    parts: Option<Parts<'a>>,
}

impl Values<Slot> for DocumentValues<'_> {
    #[inline]
    fn write(&mut self, slot: Slot, out: &mut impl Writer) -> Result<()> {
        self.try_write(slot, out).filter(|()| out.is_exact()).ok_or_else(|| {
            let row = self.row().cloned().unwrap_or_else(|| Row::from_iter([Cell::Null]));
            let column = if matches!(slot, Slot::NativeKey | Slot::Id) { 0 } else { 1 };
            BadValue::new(&self.format.schema, &row, column).into()
        })
    }
}

impl<'a> DocumentValues<'a> {
    fn row(&self) -> Option<&'a Row> {
        self.event.after.or(self.event.before)
    }

    /// The first holds the `_id`, and the second the document.
    fn cell(&self, index: usize) -> Option<&'a [u8]> {
        self.row()?.cell(index).value()
    }

    fn parts(&mut self) -> Option<&Parts<'a>> {
        if self.parts.is_none() {
            self.parts = Some(match self.event.source_event {
                Some(bytes) => Parts::read(RawDocument::from_bytes(bytes).ok()?)?,
                None => Parts { after: Some(RawDocument::from_bytes(self.cell(1)?).ok()?.into()), ..Parts::default() },
            });
        }
        self.parts.as_ref()
    }

    #[inline]
    fn try_write(&mut self, slot: Slot, out: &mut impl Writer) -> Option<()> {
        let origin = self.event.origin;
        let is_change = self.event.source_event.is_some();
        match slot {
            Slot::NativeKey => whole_json(out, |json| Dialect::RELAXED.write_document(json, self.cell(0)?))?,
            Slot::NativeEvent => whole_json(out, |json| self.spell_native_event(json))?,
            Slot::Id => embedded(out, KEYS, RawDocument::from_bytes(self.cell(0)?).ok()?.get("_id").ok()?)?,
            Slot::Before => embedded(out, DOCUMENTS, self.parts()?.before)?,
            Slot::After => embedded(out, DOCUMENTS, self.parts()?.after)?,
            Slot::Update => match self.parts()?.update.and_then(RawBsonRef::as_document) {
                Some(update) => out.group(Group::Struct, |out| write_update(out, update))?,
                None => out.null(),
            },
            Slot::Ordinal => out.integer(if is_change { i64::from(origin.lsn as u32) } else { -1 }),
            Slot::Session => embedded(out, DOCUMENTS, self.parts()?.session)?,
            Slot::TransactionNumber => out.integer_or_null(self.parts()?.transaction.and_then(RawBsonRef::as_i64)),
            Slot::WallTime => out.integer_or_null(is_change.then_some(origin.committed_at.micros / 1000)),
            // This connector marks only the very last document of a snapshot.
            Slot::Fact(Fact::Snapshot) if !is_change && origin.snapshot != Some("last") => out.string("true"),
            Slot::Fact(fact) => origin.write(fact, out),
        }
        Some(())
    }

    fn spell_native_event(&self, json: &mut Vec<u8>) -> Option<()> {
        if let Some(change) = self.event.source_event {
            return Dialect::RELAXED.write_document(json, change);
        }
        json.raw(&self.format.native_read);
        Dialect::RELAXED.write_document(json, self.cell(0)?)?;
        json.raw(",\"fullDocument\":");
        Dialect::RELAXED.write_document(json, self.cell(1)?)?;
        json.push(b'}');
        Some(())
    }
}

/// Of the server's event.
#[derive(Default)]
struct Parts<'a> {
    before: Option<RawBsonRef<'a>>,
    after: Option<RawBsonRef<'a>>,
    update: Option<RawBsonRef<'a>>,
    session: Option<RawBsonRef<'a>>,
    transaction: Option<RawBsonRef<'a>>,
}

impl<'a> Parts<'a> {
    fn read(event: &'a RawDocument) -> Option<Self> {
        let mut parts = Self::default();
        for member in event {
            let (name, value) = member.ok()?;
            let part = match name.as_str() {
                "fullDocumentBeforeChange" => &mut parts.before,
                "fullDocument" => &mut parts.after,
                "updateDescription" => &mut parts.update,
                "lsid" => &mut parts.session,
                "txnNumber" => &mut parts.transaction,
                _ => continue,
            };
            *part = Some(value).filter(|value| *value != RawBsonRef::Null);
        }
        Some(parts)
    }
}

/// In any other encoding it is a string.
fn whole_json(out: &mut impl Writer, spell: impl Fn(&mut Vec<u8>) -> Option<()>) -> Option<()> {
    out.spelt_in_json(&spell, |out| json_string(out, 0, &spell))
}

/// Extended JSON as a string, or null.
fn embedded(out: &mut impl Writer, dialect: Dialect, value: Option<RawBsonRef<'_>>) -> Option<()> {
    let Some(value) = value else {
        out.null();
        return Some(());
    };
    let capacity = value.as_document().map_or(64, |document| document.as_bytes().len() * 2);
    json_string(out, capacity, |json| dialect.write_value(json, value))
}

fn json_string(out: &mut impl Writer, capacity: usize, spell: impl Fn(&mut Vec<u8>) -> Option<()>) -> Option<()> {
    let mut json = Vec::with_capacity(capacity);
    spell(&mut json)?;
    out.string(std::str::from_utf8(&json).ok()?);
    Some(())
}

fn write_update(out: &mut impl Writer, update: &RawDocument) -> Option<()> {
    let unless_empty = |name| update.get_array(name).ok().filter(|array| !array.is_empty());
    match unless_empty("removedFields") {
        Some(names) => write_names(out.member("removedFields"), names)?,
        None => out.member("removedFields").null(),
    }
    embedded(out.member("updatedFields"), UPDATED_FIELDS, update.get("updatedFields").ok()?)?;
    match unless_empty("truncatedArrays") {
        Some(arrays) => write_truncations(out.member("truncatedArrays"), arrays)?,
        None => out.member("truncatedArrays").null(),
    }
    Some(())
}

fn write_names(out: &mut impl Writer, names: &RawArray) -> Option<()> {
    out.spelt_in_json(
        |json| Dialect::RELAXED.write_value(json, RawBsonRef::Array(names)),
        |out| out.try_array(names, |out, name| name.ok()?.as_str().map(|name| out.string(name))),
    )
}

fn write_truncations(out: &mut impl Writer, arrays: &RawArray) -> Option<()> {
    out.try_array(arrays, |out, array| {
        let array = array.ok()?.as_document()?;
        out.open(Group::Struct);
        out.member("field").string(array.get_str("field").ok()?);
        out.member("size").integer(array.get_i32("newSize").ok()?);
        out.close(Group::Struct);
        Some(())
    })
}
