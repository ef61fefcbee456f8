//! JSON with `decimal.format=NUMERIC`: a decimal is a number, and not the base64 of its bytes.

use super::java::{self, Logical};
use super::json_writer::JsonWriter;
use crate::connect::{Group, Schema, Type, Writer};
use crate::json::JsonBuffer;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Decimals {
    Base64,
    Numeric,
}

impl Decimals {
    /// For a constant of this schema.
    pub fn writer<'a>(self, out: &'a mut Vec<u8>, schema: &Schema) -> NumericWriter<'a> {
        NumericWriter { json: JsonWriter(out), scale: scale_of(schema).filter(|_| self == Self::Numeric) }
    }
}

pub struct NumericWriter<'a> {
    pub json: JsonWriter<'a>,
    /// If the value is a decimal, or an array of them.
    pub scale: Option<i64>,
}

pub fn scale_of(schema: &Schema) -> Option<i64> {
    match (&schema.kind, Logical::of(schema)) {
        (Type::Array(items), _) => scale_of(items),
        (_, Some(Logical::Decimal { scale })) => Some(scale),
        _ => None,
    }
}

impl Writer for NumericWriter<'_> {
    fn null(&mut self) {
        self.json.null();
    }

    fn boolean(&mut self, value: bool) {
        self.json.boolean(value);
    }

    fn integer(&mut self, value: impl Into<i128>) {
        self.json.integer(value);
    }

    fn float(&mut self, value: f32) {
        self.json.float(value);
    }

    fn double(&mut self, value: f64) {
        self.json.double(value);
    }

    fn string(&mut self, text: &str) {
        self.json.string(text);
    }

    fn bytes(&mut self, bytes: &[u8]) {
        match self.scale {
            Some(scale) => self.json.0.raw(&java::decimal(bytes, scale)),
            None => self.json.bytes(bytes),
        }
    }

    fn open(&mut self, group: Group) {
        self.json.open(group);
    }

    fn member(&mut self, name: &str) -> &mut Self {
        self.json.member(name);
        self
    }

    fn item(&mut self) -> &mut Self {
        self.json.item();
        self
    }

    fn close(&mut self, group: Group) {
        self.json.close(group);
    }

    fn spelt_in_json(
        &mut self,
        spell: impl FnOnce(&mut Vec<u8>) -> Option<()>,
        _: impl FnOnce(&mut Self) -> Option<()>,
    ) -> Option<()> {
        spell(self.json.0)
    }
}
