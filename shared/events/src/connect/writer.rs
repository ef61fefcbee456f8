//! How a value reaches a codec: as calls, in the order of its schema.

use std::cell::OnceCell;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Group {
    /// Each value in it follows a [`Writer::member`].
    Struct,
    /// As a struct, where the keys are strings. Any other map is an array of pairs.
    Map,
    /// Each value in it follows a [`Writer::item`].
    Array,
    /// As an array, of a key and its value.
    Pair,
}

/// The provided methods are shortcuts that an encoding may take. Each means just what its default does.
pub trait Writer: Sized {
    /// What a quotation mark is within a [`Writer::plain_string`].
    const QUOTE: &'static [u8] = b"\"";

    fn null(&mut self);
    fn boolean(&mut self, value: bool);
    /// A time that is very far off does not fit its schema's 64 bits.
    fn integer(&mut self, value: impl Into<i128>);
    fn float(&mut self, value: f32);
    fn double(&mut self, value: f64);
    fn string(&mut self, text: &str);
    fn bytes(&mut self, bytes: &[u8]);
    fn open(&mut self, group: Group);
    fn member(&mut self, name: &str) -> &mut Self;
    fn item(&mut self) -> &mut Self;
    fn close(&mut self, group: Group);

    /// An integer, with the decimal text that it was read from.
    fn digits(&mut self, value: i64, _text: &[u8]) {
        self.integer(value);
    }

    /// A string that `compose` appends to a buffer: printable ASCII, with no backslash.
    fn plain_string(&mut self, compose: impl FnOnce(&mut Vec<u8>)) {
        let mut text = Vec::new();
        compose(&mut text);
        self.string(&String::from_utf8_lossy(&text));
    }

    /// What `write` writes, for the few values that JSON spells in a way of their own.
    fn spelt_in_json(
        &mut self,
        _spell: impl FnOnce(&mut Vec<u8>) -> Option<()>,
        write: impl FnOnce(&mut Self) -> Option<()>,
    ) -> Option<()> {
        write(self)
    }

    /// What `write` writes, which is the same whenever it comes with this `json`. JSON keeps its text there.
    fn repeated(&mut self, _json: &OnceCell<Vec<u8>>, write: impl FnOnce(&mut Self)) {
        write(self);
    }

    /// Whether the encoding can hold all that was written. A column can have values outside its schema: `NaN` in a
    /// decimal, or an array of arrays. The error for one then names its table, key and column.
    fn is_exact(&self) -> bool {
        true
    }

    fn integer_or_null(&mut self, value: Option<impl Into<i128>>) {
        match value {
            Some(value) => self.integer(value),
            None => self.null(),
        }
    }

    fn string_or_null(&mut self, text: Option<&str>) {
        match text {
            Some(text) => self.string(text),
            None => self.null(),
        }
    }

    fn group<T>(&mut self, group: Group, write: impl FnOnce(&mut Self) -> T) -> T {
        self.open(group);
        let outcome = write(self);
        self.close(group);
        outcome
    }

    fn array<T>(&mut self, items: impl IntoIterator<Item = T>, write: impl Fn(&mut Self, T)) {
        self.group(Group::Array, |out| items.into_iter().for_each(|item| write(out.item(), item)));
    }

    /// Stops at the first item for which `write` returns `None`.
    fn try_array<T>(
        &mut self,
        items: impl IntoIterator<Item = T>,
        write: impl Fn(&mut Self, T) -> Option<()>,
    ) -> Option<()> {
        self.group(Group::Array, |out| items.into_iter().try_for_each(|item| write(out.item(), item)))
    }
}
