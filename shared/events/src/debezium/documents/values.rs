//! What one document's event has in its slots.

use std::sync::Arc;

use bson::{Document, RawArray, RawBsonRef, RawDocument};
use tidegate_core::value::{BadValue, Dialect, Mode, is_too_deep};
use tidegate_core::{Cell, Error, Result, Row, TableSchema, fault};

use crate::connect::{Group, Values, Writer};
use crate::debezium::origin::Fact;
use crate::debezium::table_event::TableEvent;
use crate::json::{JsonBuffer, quoted};
use crate::properties::FieldRule;

/// Debezium writes a different dialect in each place.
const DOCUMENTS: Dialect = Dialect::java(Mode::Legacy, ",");
const KEYS: Dialect = Dialect::java(Mode::Relaxed, ",");
const UPDATED_FIELDS: Dialect = Dialect::java(Mode::Relaxed, ", ");

#[derive(Clone, Copy)]
pub enum Slot {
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

pub struct Collection {
    pub schema: Arc<TableSchema>,
    pub rules: Vec<FieldRule>,
    /// The server has no event for a document that is merely there. This starts one that is shaped like an insert.
    native_read: String,
}

impl Collection {
    pub fn new(schema: Arc<TableSchema>, rules: Vec<FieldRule>) -> Self {
        let [database, collection] = [&schema.name.schema, &schema.name.name].map(|name| quoted(name));
        let native_read =
            format!("{{\"operationType\":\"read\",\"ns\":{{\"db\":{database},\"coll\":{collection}}},\"documentKey\":");
        Self { schema, rules, native_read }
    }
}

pub struct DocumentValues<'a> {
    collection: &'a Collection,
    event: &'a TableEvent<'a>,
    content: Content<'a>,
    /// Read for the first slot that needs them.
    parts: Option<Parts<'a>>,
}

#[derive(Clone, Copy)]
enum Content<'a> {
    /// The server's own event.
    Change(&'a [u8]),
    /// A document that was loaded.
    Loaded(&'a [u8]),
}

impl Values<Slot> for DocumentValues<'_> {
    #[inline]
    fn write(&mut self, slot: Slot, out: &mut impl Writer) -> Result<()> {
        let column = if matches!(slot, Slot::NativeKey | Slot::Id) { 0 } else { 1 };
        self.try_write(slot, out).filter(|()| out.is_exact()).ok_or_else(|| self.bad_value(column))
    }

    fn bson(&mut self, slot: Slot) -> Option<RawBsonRef<'_>> {
        match slot {
            Slot::Id => self.id(),
            Slot::Before => self.parts()?.before,
            Slot::After => self.parts()?.after,
            Slot::Update => self.parts()?.update,
            _ => None,
        }
    }

    fn describe(&self) -> Option<String> {
        Some(self.collection.schema.describe_key(self.row()?))
    }
}

impl<'a> DocumentValues<'a> {
    pub fn new(collection: &'a Collection, event: &'a TableEvent<'a>) -> Self {
        let loaded = || Content::Loaded(event.after.and_then(|row| row.cell(1).value()).unwrap_or_default());
        Self { collection, event, content: event.source_event.map_or_else(loaded, Content::Change), parts: None }
    }

    pub fn with_content(self, bytes: &'a [u8]) -> Self {
        let content = if self.event.source_event.is_some() { Content::Change(bytes) } else { Content::Loaded(bytes) };
        Self { content, parts: None, ..self }
    }

    /// The content, once the rules for fields have been applied to it.
    pub fn edited(&self) -> Result<Vec<u8>> {
        let (Content::Change(bytes) | Content::Loaded(bytes)) = self.content;
        // Reading it recurses.
        let readable = RawDocument::from_bytes(bytes).ok().filter(|_| !is_too_deep(bytes));
        let mut document = readable.and_then(|raw| Document::try_from(raw).ok()).ok_or_else(|| self.bad_value(1))?;
        let apply =
            if self.event.source_event.is_some() { FieldRule::apply_to_event } else { FieldRule::apply_to_document };
        if self.collection.rules.iter().try_for_each(|rule| apply(rule, &mut document)).is_none() {
            let (table, key) = (&self.collection.schema.name, self.describe().unwrap_or_default());
            let error =
                fault!("events.rename_collides", Stop, "field.renames would overwrite a field of {table}, {key}");
            return Err(error.undeliverable(table, "choose another name"));
        }
        document.to_vec().map_err(|_| self.bad_value(1))
    }

    #[cold]
    fn bad_value(&self, column: usize) -> Error {
        let row = self.row().cloned().unwrap_or_else(|| Row::from_iter([Cell::Null]));
        BadValue::new(&self.collection.schema, &row, column).into()
    }

    fn id(&self) -> Option<RawBsonRef<'a>> {
        RawDocument::from_bytes(self.key()?).ok()?.get("_id").ok()?
    }

    fn row(&self) -> Option<&'a Row> {
        self.event.after.or(self.event.before)
    }

    /// A document that holds the `_id`.
    fn key(&self) -> Option<&'a [u8]> {
        self.row()?.cell(0).value()
    }

    fn parts(&mut self) -> Option<&Parts<'a>> {
        if self.parts.is_none() {
            self.parts = Some(match self.content {
                Content::Change(bytes) => Parts::read(RawDocument::from_bytes(bytes).ok()?)?,
                Content::Loaded(bytes) => {
                    Parts { after: Some(RawDocument::from_bytes(bytes).ok()?.into()), ..Parts::default() }
                }
            });
        }
        self.parts.as_ref()
    }

    #[inline]
    fn try_write(&mut self, slot: Slot, out: &mut impl Writer) -> Option<()> {
        let origin = self.event.origin;
        let is_change = self.event.source_event.is_some();
        match slot {
            Slot::NativeKey => whole_json(out, |json| Dialect::RELAXED.write_document(json, self.key()?))?,
            Slot::NativeEvent => whole_json(out, |json| self.spell_native_event(json))?,
            Slot::Id => embedded(out, KEYS, Some(self.id()?))?,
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
            Slot::Fact(Fact::Snapshot) if !is_change && !matches!(origin.snapshot, Some("last" | "incremental")) => {
                out.string("true")
            }
            Slot::Fact(fact) => origin.write(fact, out),
        }
        Some(())
    }

    fn spell_native_event(&self, json: &mut Vec<u8>) -> Option<()> {
        let document = match self.content {
            Content::Change(change) => return Dialect::RELAXED.write_document(json, change),
            Content::Loaded(document) => document,
        };
        json.raw(&self.collection.native_read);
        Dialect::RELAXED.write_document(json, self.key()?)?;
        json.raw(",\"fullDocument\":");
        Dialect::RELAXED.write_document(json, document)?;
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
