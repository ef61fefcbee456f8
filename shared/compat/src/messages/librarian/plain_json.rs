//! BSON as Go's JSON encoder writes the driver's values: without Extended JSON's tags.

use base64::prelude::BASE64_STANDARD;
use bson::{RawBsonRef, RawDocument};
use chrono::{DateTime, SecondsFormat};
use tidegate_core::limits::DEEPEST_DOCUMENT;
use tidegate_core::value::Dialect;
use tidegate_events::json::JsonBuffer;

/// `None` for BSON that is malformed.
pub fn write(out: &mut Vec<u8>, value: RawBsonRef<'_>) -> Option<()> {
    write_at(out, value, 0)
}

fn write_at(out: &mut Vec<u8>, value: RawBsonRef<'_>, depth: usize) -> Option<()> {
    match value {
        RawBsonRef::Document(document) => members(out, document, true, depth)?,
        RawBsonRef::Array(array) => members(out, RawDocument::from_bytes(array.as_bytes()).ok()?, false, depth)?,
        RawBsonRef::ObjectId(id) => out.string(&id.to_hex()),
        RawBsonRef::Decimal128(number) => out.string(&number.to_string()),
        RawBsonRef::Double(number) if number.is_finite() => out.formatted(format_args!("{number}")),
        RawBsonRef::Double(number) => out.double(number),
        RawBsonRef::DateTime(time) => match DateTime::from_timestamp_millis(time.timestamp_millis()) {
            Some(time) => {
                let text = time.to_rfc3339_opts(SecondsFormat::Millis, true);
                out.formatted(format_args!("\"{}Z\"", text.trim_end_matches(['Z', '0']).trim_end_matches('.')));
            }
            None => Dialect::RELAXED.write_value(out, value)?,
        },
        RawBsonRef::Binary(binary) => {
            out.formatted(format_args!("{{\"Subtype\":{},\"Data\":\"", u8::from(binary.subtype)));
            out.base64(&BASE64_STANDARD, binary.bytes);
            out.raw("\"}");
        }
        RawBsonRef::Timestamp(stamp) => {
            out.formatted(format_args!("{{\"T\":{},\"I\":{}}}", stamp.time, stamp.increment))
        }
        RawBsonRef::RegularExpression(regex) => {
            out.raw("{\"Pattern\":");
            out.string(regex.pattern.as_str());
            out.raw(",\"Options\":");
            out.string(regex.options.as_str());
            out.push(b'}');
        }
        RawBsonRef::JavaScriptCode(text) | RawBsonRef::Symbol(text) => out.string(text),
        _ => Dialect::RELAXED.write_value(out, value)?,
    }
    Some(())
}

fn members(out: &mut Vec<u8>, document: &RawDocument, has_names: bool, depth: usize) -> Option<()> {
    let depth = Some(depth + 1).filter(|&depth| depth <= DEEPEST_DOCUMENT)?;
    out.push(if has_names { b'{' } else { b'[' });
    for (index, member) in document.iter().enumerate() {
        let (name, value) = member.ok()?;
        out.raw(if index == 0 { "" } else { "," });
        if has_names {
            out.string(name.as_str());
            out.push(b':');
        }
        write_at(out, value, depth)?;
    }
    out.push(if has_names { b'}' } else { b']' });
    Some(())
}
