//! Values as Java prints them, and bytes as they are.

use base64::prelude::BASE64_STANDARD;
use tidegate_core::Result;
use tidegate_core::value::java_real;

use super::Written;
use super::java::{self, Logical};
use crate::connect::{Content, Group, Layout, Schema, Type, Values, Writer};
use crate::json::JsonBuffer;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Style {
    /// `StringConverter`'s: `Struct{id=1,tags=[a, b]}`
    ToString,
    /// `SimpleHeaderConverter`'s: `{"id":1,"tags":["a","b"]}`
    Header,
    /// For a layout of the type bytes.
    Raw,
}

pub struct Plan<S> {
    style: Style,
    layout: Layout<S>,
    schema: Schema,
}

impl<S: Copy> Plan<S> {
    pub fn new(style: Style, layout: &Layout<S>) -> Self {
        Self { style, layout: layout.clone(), schema: layout.schema() }
    }

    #[inline(never)]
    pub fn write(&self, values: &mut impl Values<S>, out: &mut Vec<u8>) -> Result<Written> {
        let expected = Some(&self.schema);
        let mut writer = TextWriter { out, style: self.style, expected, open: Vec::new(), written: Written::Bytes };
        write_layout(&self.layout, values, &mut writer)?;
        Ok(writer.written)
    }
}

fn write_layout<S: Copy>(layout: &Layout<S>, values: &mut impl Values<S>, out: &mut TextWriter<'_>) -> Result<()> {
    match layout.content() {
        Content::Constant(constant) => constant.write(out),
        Content::Slot(slot) => values.write(*slot, out)?,
        Content::Fields(fields) => out.group(Group::Struct, |out| {
            fields.iter().try_for_each(|(name, field)| write_layout(field, values, out.member(name)))
        })?,
    }
    Ok(())
}

struct TextWriter<'a> {
    out: &'a mut Vec<u8>,
    style: Style,
    /// Of the next value. There is none inside a value that is outside its schema, such as an array of arrays.
    expected: Option<&'a Schema>,
    open: Vec<OpenGroup<'a>>,
    written: Written,
}

struct OpenGroup<'a> {
    group: Group,
    schema: Option<&'a Schema>,
    count: usize,
    /// Where its first and its latest part start.
    first: usize,
    latest: usize,
}

impl<'a> TextWriter<'a> {
    fn logical(&self) -> Option<Logical> {
        self.expected.and_then(Logical::of)
    }

    fn quotes_strings(&self) -> bool {
        self.style == Style::Header && !self.open.is_empty()
    }

    fn assignment(&self) -> &'static str {
        if self.style == Style::Header { ":" } else { "=" }
    }

    /// Starts the open group's next part.
    fn separate(&mut self) {
        let assignment = self.assignment();
        let Some(open) = self.open.last_mut() else { return };
        open.latest = self.out.len();
        self.out.raw(match (open.group, self.style) {
            (Group::Pair, _) if open.count > 0 => assignment,
            // A struct's null fields are left out, and an array's first string may be empty.
            _ if open.count == 0 || open.group == Group::Struct && open.latest == open.first => "",
            (Group::Struct, _) | (_, Style::Header) => ",",
            _ => ", ",
        });
        self.expected = open.schema.and_then(|schema| part_of(schema, open.group, open.count));
        open.count += 1;
    }
}

fn part_of(schema: &Schema, group: Group, index: usize) -> Option<&Schema> {
    match (&schema.kind, group) {
        (Type::Struct(fields), _) => fields.get(index).map(|(_, field)| field),
        (Type::Array(items), _) => Some(items),
        (Type::Map(..), Group::Array) => Some(schema),
        (Type::Map(keys, _), Group::Pair) if index == 0 => Some(keys),
        (Type::Map(_, values), _) => Some(values),
        _ => None,
    }
}

fn is_map(schema: Option<&Schema>) -> bool {
    schema.is_some_and(|schema| matches!(schema.kind, Type::Map(..)))
}

impl Writer for TextWriter<'_> {
    fn null(&mut self) {
        match self.open.last_mut() {
            None => self.written = Written::Null,
            Some(open) if open.group == Group::Struct && self.style == Style::ToString => {
                self.out.truncate(open.latest);
            }
            Some(_) => self.out.raw("null"),
        }
    }

    fn boolean(&mut self, value: bool) {
        self.out.raw(if value { "true" } else { "false" });
    }

    fn integer(&mut self, value: impl Into<i128>) {
        let value = value.into();
        let spell = if self.style == Style::Header { java::header_date } else { java::date };
        match self.logical().and_then(|logical| logical.millis(value)).and_then(spell) {
            Some(date) => self.out.raw(&date),
            None => self.out.integer(value),
        }
    }

    fn float(&mut self, value: f32) {
        self.out.raw(&java_real(value));
    }

    fn double(&mut self, value: f64) {
        self.out.raw(&java_real(value));
    }

    fn string(&mut self, text: &str) {
        if self.quotes_strings() {
            self.out.formatted(format_args!("\"{}\"", text.replace('\\', "\\\\").replace('"', "\\\"")));
        } else {
            self.out.raw(text);
        }
    }

    /// `StringConverter` prints only a Java object's address or length, so here bytes are as in a header.
    fn bytes(&mut self, bytes: &[u8]) {
        match (self.style, self.logical()) {
            (Style::Raw, _) => self.out.extend_from_slice(bytes),
            (_, Some(Logical::Decimal { scale })) => self.out.raw(&java::decimal(bytes, scale)),
            _ => self.plain_string(|text| text.base64(&BASE64_STANDARD, bytes)),
        }
    }

    fn open(&mut self, group: Group) {
        self.out.raw(match group {
            Group::Struct if self.style == Style::ToString => "Struct{",
            Group::Array if !is_map(self.expected) => "[",
            Group::Pair => "",
            _ => "{",
        });
        let first = self.out.len();
        self.open.push(OpenGroup { group, schema: self.expected, count: 0, first, latest: first });
    }

    fn member(&mut self, name: &str) -> &mut Self {
        self.separate();
        self.string(name);
        self.out.raw(self.assignment());
        self
    }

    fn item(&mut self) -> &mut Self {
        self.separate();
        self
    }

    fn close(&mut self, group: Group) {
        let schema = self.open.pop().and_then(|open| open.schema);
        self.out.raw(match group {
            Group::Array if !is_map(schema) => "]",
            Group::Pair => "",
            _ => "}",
        });
    }
}
