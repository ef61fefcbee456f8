//! A value's calls as JSON.

use std::cell::OnceCell;

use base64::prelude::BASE64_STANDARD;

use crate::connect::{Group, Writer};
use crate::json::JsonBuffer;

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
