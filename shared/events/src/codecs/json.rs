//! JSON as Kafka Connect's converter writes it, with or without a schema beside each payload.

use std::collections::HashMap;
use std::sync::Arc;

use tidegate_core::Result;

pub use super::json_writer::JsonWriter;
use super::numeric::{Decimals, NumericWriter, scale_of};
use crate::connect::{Content, Group, Layout, Schema, Type, Values, Writer};
use crate::json::JsonBuffer;

/// A transform can make a destination of every value in a column.
const MOST_OPENINGS: usize = 4096;

pub struct Json {
    has_schemas: bool,
    decimals: Decimals,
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
    /// Each slot's, if decimals are numbers.
    scales: Option<Vec<Option<i64>>>,
}

impl Json {
    pub fn new(has_schemas: bool, decimals: Decimals) -> Self {
        Self { has_schemas, decimals, openings: HashMap::new() }
    }

    fn opening(&mut self, destination: &str, schema: &Schema) -> Arc<[u8]> {
        let mut text = b"{\"schema\":".to_vec();
        write_schema(&mut JsonWriter(&mut text), schema, None, self.decimals);
        text.raw(",\"payload\":");
        if self.openings.len() >= MOST_OPENINGS {
            self.openings.clear();
        }
        let shared = self.openings.entry(destination.to_owned()).or_default();
        if **shared != *text {
            *shared = text.into();
        }
        shared.clone()
    }

    pub fn has_schemas(&self) -> bool {
        self.has_schemas
    }

    pub fn prepare<S: Copy>(&mut self, destination: &str, layout: &Layout<S>) -> Plan<S> {
        let opening = self.has_schemas.then(|| self.opening(destination, &layout.schema()));
        let scales = (self.decimals == Decimals::Numeric).then(Vec::new);
        let mut plan = Plan { opening, slots: Vec::new(), ending: Vec::new(), scales };
        plan.append(layout);
        plan.ending.extend(self.has_schemas.then_some(b'}'));
        plan
    }
}

impl<S: Copy> Plan<S> {
    #[inline]
    pub fn write(&self, values: &mut impl Values<S>, out: &mut Vec<u8>) -> Result<()> {
        if let Some(opening) = &self.opening {
            out.extend_from_slice(opening);
        }
        if let Some(scales) = &self.scales {
            return self.write_numeric(scales, values, out);
        }
        for (text, slot) in &self.slots {
            out.extend_from_slice(text);
            values.write(*slot, &mut JsonWriter(out))?;
        }
        out.extend_from_slice(&self.ending);
        Ok(())
    }

    #[inline(never)]
    fn write_numeric(&self, scales: &[Option<i64>], values: &mut impl Values<S>, out: &mut Vec<u8>) -> Result<()> {
        for ((text, slot), &scale) in self.slots.iter().zip(scales) {
            out.extend_from_slice(text);
            values.write(*slot, &mut NumericWriter { json: JsonWriter(out), scale })?;
        }
        out.extend_from_slice(&self.ending);
        Ok(())
    }

    fn append(&mut self, layout: &Layout<S>) {
        match layout.content() {
            Content::Constant(constant) if self.scales.is_some() => {
                constant.write(&mut Decimals::Numeric.writer(&mut self.ending, &layout.schema()));
            }
            Content::Constant(constant) => constant.write(&mut JsonWriter(&mut self.ending)),
            Content::Slot(slot) => {
                self.slots.push((std::mem::take(&mut self.ending).into(), *slot));
                self.scales.iter_mut().for_each(|scales| scales.push(scale_of(&layout.schema())));
            }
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
pub fn write_schema(out: &mut JsonWriter<'_>, schema: &Schema, field: Option<&str>, decimals: Decimals) {
    out.open(Group::Struct);
    write_type(out.member("type"), &schema.kind, decimals);
    out.member("optional").boolean(schema.is_optional);
    schema.name.iter().for_each(|name| out.member("name").string(name));
    schema.version.iter().for_each(|version| out.member("version").integer(*version));
    schema.doc.iter().for_each(|doc| out.member("doc").string(doc));
    if !schema.parameters.is_empty() {
        out.member("parameters").open(Group::Map);
        schema.parameters.iter().for_each(|(name, value)| out.member(name).string(value));
        out.close(Group::Map);
    }
    schema.default.iter().for_each(|default| default.write(&mut decimals.writer(out.member("default").0, schema)));
    field.iter().for_each(|field| out.member("field").string(field));
    out.close(Group::Struct);
}

/// The type's name, then the members that say what it is made of.
fn write_type(out: &mut JsonWriter<'_>, kind: &Type, decimals: Decimals) {
    match kind {
        Type::Boolean => out.string("boolean"),
        Type::Int16 => out.string("int16"),
        Type::Int32 => out.string("int32"),
        Type::Int64 => out.string("int64"),
        Type::Float32 => out.string("float"),
        Type::Float64 => out.string("double"),
        Type::String => out.string("string"),
        Type::Bytes => out.string("bytes"),
        Type::Array(items) => {
            out.string("array");
            write_schema(out.member("items"), items, None, decimals);
        }
        Type::Map(keys, values) => {
            out.string("map");
            write_schema(out.member("keys"), keys, None, decimals);
            write_schema(out.member("values"), values, None, decimals);
        }
        Type::Struct(fields) => {
            out.string("struct");
            out.member("fields").array(fields, |out, (name, field)| write_schema(out, field, Some(name), decimals));
        }
    }
}
