//! JSON as Kafka Connect's converter writes it, with or without a schema beside each payload.

use std::cell::OnceCell;
use std::collections::HashMap;
use std::sync::Arc;

use base64::prelude::BASE64_STANDARD;
use tidegate_core::Result;

use super::Codec;
use crate::connect::{Content, Group, Layout, Schema, Type, Values, Writer};
use crate::json::JsonBuffer;

pub struct Json {
    has_schemas: bool,
    /// The last for each destination. A table has a plan for each operation, and they share this long text.
    openings: HashMap<String, Arc<[u8]>>,
}

/// Names, punctuation and constants are text by now, so only the slots are left to write.
pub struct Plan<S> {
    /// `{"schema":…,"payload":`
    opening: Option<Arc<[u8]>>,
    /// Each slot, with the text before it.
    slots: Vec<(Box<[u8]>, S)>,
    ending: Vec<u8>,
}

impl Json {
    pub fn new(has_schemas: bool) -> Self {
        Self { has_schemas, openings: HashMap::new() }
    }

    fn opening(&mut self, destination: &str, schema: &Schema) -> Arc<[u8]> {
        let mut text = b"{\"schema\":".to_vec();
        write_schema(&mut JsonWriter(&mut text), schema, None);
        text.raw(",\"payload\":");
        let shared = self.openings.entry(destination.to_owned()).or_default();
        if **shared != *text {
            *shared = text.into();
        }
        shared.clone()
    }
}

impl Codec for Json {
    type Plan<S: Copy + Send> = Plan<S>;

    fn has_schemas(&self) -> bool {
        self.has_schemas
    }

    fn prepare<S: Copy + Send>(&mut self, destination: &str, layout: &Layout<S>) -> Result<Plan<S>> {
        let opening = self.has_schemas.then(|| self.opening(destination, &layout.schema()));
        let mut plan = Plan { opening, slots: Vec::new(), ending: Vec::new() };
        plan.append(layout);
        plan.ending.extend(self.has_schemas.then_some(b'}'));
        Ok(plan)
    }

    #[inline]
    fn write<S: Copy + Send>(plan: &Plan<S>, values: &mut impl Values<S>, out: &mut Vec<u8>) -> Result<()> {
        if let Some(opening) = &plan.opening {
            out.extend_from_slice(opening);
        }
        for (text, slot) in &plan.slots {
            out.extend_from_slice(text);
            values.write(*slot, &mut JsonWriter(out))?;
        }
        out.extend_from_slice(&plan.ending);
        Ok(())
    }
}

impl<S: Copy> Plan<S> {
    fn append(&mut self, layout: &Layout<S>) {
        match layout.content() {
            Content::Constant(constant) => constant.write(&mut JsonWriter(&mut self.ending)),
            Content::Slot(slot) => self.slots.push((std::mem::take(&mut self.ending).into(), *slot)),
            Content::Fields(fields) => {
                JsonWriter(&mut self.ending).open(Group::Struct);
                for (name, field) in fields {
                    JsonWriter(&mut self.ending).member(name);
                    self.append(field);
                }
                JsonWriter(&mut self.ending).close(Group::Struct);
            }
        }
    }
}

/// `field` is its name in a struct.
fn write_schema(out: &mut JsonWriter<'_>, schema: &Schema, field: Option<&str>) {
    out.open(Group::Struct);
    write_type(out.member("type"), &schema.kind);
    out.member("optional").boolean(schema.is_optional);
    schema.name.iter().for_each(|name| out.member("name").string(name));
    schema.version.iter().for_each(|version| out.member("version").integer(*version));
    schema.doc.iter().for_each(|doc| out.member("doc").string(doc));
    if !schema.parameters.is_empty() {
        out.member("parameters").open(Group::Map);
        schema.parameters.iter().for_each(|(name, value)| out.member(name).string(value));
        out.close(Group::Map);
    }
    schema.default.iter().for_each(|default| default.write(out.member("default")));
    field.iter().for_each(|field| out.member("field").string(field));
    out.close(Group::Struct);
}

/// The type's name, then the members that say what it is made of.
fn write_type(out: &mut JsonWriter<'_>, kind: &Type) {
    match kind {
        Type::Boolean => out.string("boolean"),
        Type::Int8 => out.string("int8"),
        Type::Int16 => out.string("int16"),
        Type::Int32 => out.string("int32"),
        Type::Int64 => out.string("int64"),
        Type::Float32 => out.string("float"),
        Type::Float64 => out.string("double"),
        Type::String => out.string("string"),
        Type::Bytes => out.string("bytes"),
        Type::Array(items) => {
            out.string("array");
            write_schema(out.member("items"), items, None);
        }
        Type::Map(keys, values) => {
            out.string("map");
            write_schema(out.member("keys"), keys, None);
            write_schema(out.member("values"), values, None);
        }
        Type::Struct(fields) => {
            out.string("struct");
            out.member("fields").array(fields, |out, (name, field)| write_schema(out, field, Some(name)));
        }
    }
}

pub struct JsonWriter<'a>(pub &'a mut Vec<u8>);

impl Writer for JsonWriter<'_> {
    const QUOTE: &'static [u8] = b"\\\"";

    #[inline]
    fn null(&mut self) {
        self.0.raw("null");
    }

    #[inline]
    fn boolean(&mut self, value: bool) {
        self.0.raw(if value { "true" } else { "false" });
    }

    #[inline]
    fn integer(&mut self, value: impl Into<i128>) {
        let value = value.into();
        match i64::try_from(value) {
            // It prints faster.
            Ok(narrow) => self.0.integer(narrow),
            Err(_) => self.0.integer(value),
        }
    }

    fn float(&mut self, value: f32) {
        self.0.float(value);
    }

    fn double(&mut self, value: f64) {
        self.0.double(value);
    }

    #[inline]
    fn string(&mut self, text: &str) {
        self.0.string(text);
    }

    fn bytes(&mut self, bytes: &[u8]) {
        self.plain_string(|out| out.base64(&BASE64_STANDARD, bytes));
    }

    #[inline]
    fn open(&mut self, group: Group) {
        self.0.push(if matches!(group, Group::Struct | Group::Map) { b'{' } else { b'[' });
    }

    fn member(&mut self, name: &str) -> &mut Self {
        self.item().string(name);
        self.0.push(b':');
        self
    }

    /// No value ends in an opening bracket, so the last byte tells whether this is the first.
    #[inline]
    fn item(&mut self) -> &mut Self {
        if !matches!(self.0.last(), Some(b'{' | b'[')) {
            self.0.push(b',');
        }
        self
    }

    #[inline]
    fn close(&mut self, group: Group) {
        self.0.push(if matches!(group, Group::Struct | Group::Map) { b'}' } else { b']' });
    }

    #[inline]
    fn digits(&mut self, value: i64, text: &[u8]) {
        match text {
            // JSON allows no leading zero.
            [b'0', _, ..] | [b'-', b'0', ..] => self.0.integer(value),
            _ => self.0.extend_from_slice(text),
        }
    }

    #[inline]
    fn plain_string(&mut self, compose: impl FnOnce(&mut Vec<u8>)) {
        self.0.push(b'"');
        compose(self.0);
        self.0.push(b'"');
    }

    #[inline]
    fn repeated(&mut self, json: &OnceCell<Vec<u8>>, write: impl FnOnce(&mut Self)) {
        if let Some(text) = json.get() {
            return self.0.extend_from_slice(text);
        }
        let start = self.0.len();
        write(self);
        json.get_or_init(|| self.0[start..].to_vec());
    }

    fn spelt_in_json(
        &mut self,
        spell: impl FnOnce(&mut Vec<u8>) -> Option<()>,
        _: impl FnOnce(&mut Self) -> Option<()>,
    ) -> Option<()> {
        spell(self.0)
    }
}
