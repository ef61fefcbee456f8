//! PostGIS's values, which the server prints as extended well-known binary in hex.

use base64::prelude::BASE64_STANDARD;
use tidegate_core::value;

use crate::json::JsonBuffer;

pub const EMPTY_COLLECTION: &str = "010700000000000000";
/// A flag in the word that gives the shape's type.
const HAS_SRID: u32 = 1 << 29;

pub fn shape(out: &mut Vec<u8>, text: &[u8]) -> Option<()> {
    let mut binary = Vec::new();
    value::hex(text, &mut binary)?;
    let from_bytes = if *binary.first()? == 0 { u32::from_be_bytes } else { u32::from_le_bytes };
    let word = |at: usize| binary.get(at..)?.first_chunk().copied().map(from_bytes);
    let srid = if word(1)? & HAS_SRID == 0 { None } else { Some(word(5)? as i32) };
    write(out, &binary, srid);
    Some(())
}

pub fn write(out: &mut Vec<u8>, binary: &[u8], srid: Option<i32>) {
    out.raw("{\"wkb\":");
    out.base64(&BASE64_STANDARD, binary);
    out.raw(",\"srid\":");
    match srid {
        Some(srid) => out.integer(srid),
        None => out.raw("null"),
    }
    out.push(b'}');
}

/// An array of shapes in the usual notation. Hex holds no colon, so every one is a separator or in the bounds.
pub fn with_commas(array: &[u8]) -> Vec<u8> {
    array.iter().map(|&byte| if byte == b':' { b',' } else { byte }).collect()
}
