//! JSON, byte for byte as Debezium's Java writes it. A key's bytes choose its partition, so the spelling matters.

use std::io::Write;

use base64::Engine;
use tidegate_core::value::{java_real, plain_length, short_escape};

pub trait JsonBuffer {
    fn raw(&mut self, text: &str);
    fn integer(&mut self, value: impl itoa::Integer);
    fn string(&mut self, text: &str);
    /// Without the quotes.
    fn escaped(&mut self, text: &str);
    /// For JSON that goes inside another string, which Java writes as characters: none is split into surrogates.
    fn inner_string(&mut self, text: &str);
    /// Without quotes.
    fn base64(&mut self, engine: &impl Engine, bytes: &[u8]);
    fn formatted(&mut self, text: std::fmt::Arguments<'_>);
    fn double(&mut self, value: f64);
    fn float(&mut self, value: f32);
}

impl JsonBuffer for Vec<u8> {
    #[inline]
    fn raw(&mut self, text: &str) {
        self.extend_from_slice(text.as_bytes());
    }

    #[inline]
    fn integer(&mut self, value: impl itoa::Integer) {
        self.raw(itoa::Buffer::new().format(value));
    }

    #[inline]
    fn string(&mut self, text: &str) {
        self.push(b'"');
        self.escaped(text);
        self.push(b'"');
    }

    fn escaped(&mut self, mut text: &str) {
        // A byte from 0xF0 starts a character that Java holds as two surrogates, and writes as two escapes.
        loop {
            let (plain, rest) = text.split_at(plain_length::<0xF0>(text.as_bytes()));
            self.raw(plain);
            let mut rest = rest.chars();
            let Some(character) = rest.next() else { return };
            match short_escape(character) {
                // The commonest, and copying a known length takes no call.
                Some(_) if character == '"' => self.raw("\\\""),
                Some(escape) => self.raw(escape),
                None => character
                    .encode_utf16(&mut [0; 2])
                    .iter()
                    .for_each(|unit| self.formatted(format_args!("\\u{unit:04X}"))),
            }
            text = rest.as_str();
        }
    }

    fn inner_string(&mut self, text: &str) {
        self.push(b'"');
        for piece in text.split_inclusive(|c: char| c.len_utf16() == 2) {
            let plain = piece.trim_end_matches(|c: char| c.len_utf16() == 2);
            self.escaped(plain);
            self.raw(&piece[plain.len()..]);
        }
        self.push(b'"');
    }

    fn base64(&mut self, engine: &impl Engine, bytes: &[u8]) {
        let start = self.len();
        self.resize(start + bytes.len().div_ceil(3) * 4, 0);
        engine.encode_slice(bytes, &mut self[start..]).expect("the room was computed above");
    }

    fn formatted(&mut self, text: std::fmt::Arguments<'_>) {
        self.write_fmt(text).expect("writing to memory cannot fail");
    }

    fn double(&mut self, value: f64) {
        real(self, &java_real(value), value.is_finite());
    }

    fn float(&mut self, value: f32) {
        real(self, &java_real(value), value.is_finite());
    }
}

fn real(out: &mut Vec<u8>, text: &str, is_finite: bool) {
    if is_finite { out.raw(text) } else { out.string(text) }
}

/// A JSON string of `text`.
pub fn quoted(text: &str) -> String {
    build(|out| out.string(text))
}

/// What `write` writes, as text.
fn build(write: impl FnOnce(&mut Vec<u8>)) -> String {
    let mut out = Vec::new();
    write(&mut out);
    String::from_utf8_lossy(&out).into_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_and_strings_are_spelt_as_java_spells_them() {
        let doubles =
            [0.0, -0.0, 100.0, 0.001, 1e-4, 1e7, 123_456_789.125, 5e-324].map(|value| build(|out| out.double(value)));
        assert_eq!(doubles, ["0.0", "-0.0", "100.0", "0.001", "1.0E-4", "1.0E7", "1.23456789125E8", "4.9E-324"]);
        assert_eq!(build(|out| out.float(1.1)), "1.1");
        assert_eq!(quoted("é/\u{1f}\n🌊\""), r#""é/\u001F\n\uD83C\uDF0A\"""#);
    }
}
