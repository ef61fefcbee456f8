//! Values as sources give them, in Postgres's text forms or as BSON. Their readers are shared by every target and by snapshot and stream alike.
//!
//! The parsers assume the settings that the source pins: ISO dates, UTC, hex `bytea`. Each returns `None` for text that the
//! server would not have written.

mod array;
mod bad_value;
mod extended_json;
mod number;
mod temporal;

pub use array::{ArrayText, Token};
pub use bad_value::BadValue;
pub use extended_json::{Dialect, Mode, is_too_deep};
pub use number::{Decimal, Number, float, integer, java_real};
pub use temporal::{Extended, MICROS_PER_DAY, civil_from_days, date, time, time_with_zone, timestamp};

pub use faster_hex::hex_string as to_hex;

pub fn boolean(text: &[u8]) -> Option<bool> {
    match text {
        b"t" => Some(true),
        b"f" => Some(false),
        _ => None,
    }
}

/// Appends the bytes of a `bytea` to `out`.
pub fn bytes(text: &[u8], out: &mut Vec<u8>) -> Option<()> {
    hex(text.strip_prefix(b"\\x")?, out)
}

/// Appends the bytes that hex digits spell to `out`.
pub fn hex(digits: &[u8], out: &mut Vec<u8>) -> Option<()> {
    let start = out.len();
    out.resize(start + digits.len() / 2, 0);
    if digits.is_empty() { Some(()) } else { faster_hex::hex_decode(digits, &mut out[start..]).ok() }
}

/// How many bytes at the start of `text` JSON takes as they are, if it takes none from `LIMIT` up.
#[inline]
pub fn plain_length<const LIMIT: u8>(text: &[u8]) -> usize {
    // With no branch within a block, the compiler tests it all at once.
    let is_plain = |block: &&[u8; 16]| !block.iter().fold(false, |found, &byte| found | is_special(byte, LIMIT));
    let skipped = text.as_chunks().0.iter().take_while(is_plain).count() * 16;
    // One byte at a time, a table is faster than the comparisons.
    let special = const { &special_bytes(LIMIT) };
    text[skipped..].iter().position(|&byte| special[usize::from(byte)]).map_or(text.len(), |at| skipped + at)
}

#[inline]
const fn is_special(byte: u8, limit: u8) -> bool {
    (byte < 0x20) | (byte >= limit) | (byte == b'"') | (byte == b'\\')
}

const fn special_bytes(limit: u8) -> [bool; 256] {
    let (mut table, mut byte) = ([false; 256], 0);
    while byte < table.len() {
        table[byte] = is_special(byte as u8, limit);
        byte += 1;
    }
    table
}

/// JSON's two-character escape for `character`, if it has one.
#[inline]
pub fn short_escape(character: char) -> Option<&'static str> {
    Some(match character {
        '"' => "\\\"",
        '\\' => "\\\\",
        '\n' => "\\n",
        '\r' => "\\r",
        '\t' => "\\t",
        '\u{8}' => "\\b",
        '\u{c}' => "\\f",
        _ => return None,
    })
}

pub fn uuid(text: &[u8]) -> Option<[u8; 16]> {
    uuid::Uuid::try_parse_ascii(text).ok().map(uuid::Uuid::into_bytes)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { cases: 4000, rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn no_text_makes_a_parser_panic(text in r#"([0-9]{1,25}|[-+:. ,{}"\\\[\]=x]|BC|NULL|é){0,14}"#) {
            let text = text.as_bytes();
            let _ = (integer(text), date(text), time(text), time_with_zone(text), timestamp(text), uuid(text));
            let _ = (bytes(text, &mut Vec::new()), ArrayText::new(text).map(|array| array.take(100).count()));
            if let Some(Number::Finite(decimal)) = Number::parse(text) {
                prop_assert!(decimal.unscaled(2).is_none_or(|value| (value < 0) <= decimal.negative));
            }
        }
    }
}
