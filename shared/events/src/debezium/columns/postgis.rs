//! Postgres's points, and PostGIS's values, which the server prints as extended well-known binary in hex.

use tidegate_core::value;

use crate::connect::{Group, Writer};

pub const EMPTY_COLLECTION: &str = "010700000000000000";
/// A flag in the word that gives the shape's type.
const HAS_SRID: u32 = 1 << 29;

pub fn shape(out: &mut impl Writer, text: &[u8]) -> Option<()> {
    let mut binary = Vec::new();
    value::hex(text, &mut binary)?;
    let from_bytes = if *binary.first()? == 0 { u32::from_be_bytes } else { u32::from_le_bytes };
    let word = |at: usize| binary.get(at..)?.first_chunk().copied().map(from_bytes);
    let srid = if word(1)? & HAS_SRID == 0 { None } else { Some(word(5)? as i32) };
    write_shape(out, &binary, srid);
    Some(())
}

pub fn write_shape(out: &mut impl Writer, binary: &[u8], srid: Option<i32>) {
    out.open(Group::Struct);
    out.member("wkb").bytes(binary);
    out.member("srid").integer_or_null(srid);
    out.close(Group::Struct);
}

/// `(1.5,-2)`
pub fn point(out: &mut impl Writer, text: &[u8]) -> Option<()> {
    let (x, y) = std::str::from_utf8(text).ok()?.trim_matches(['(', ')']).split_once(',')?;
    let (x, y): (f64, f64) = (x.parse().ok()?, y.parse().ok()?);
    // Well-known binary: little-endian, a point, its coordinates.
    write_point(out, x, y, &[&[1, 1, 0, 0, 0][..], &x.to_le_bytes(), &y.to_le_bytes()].concat());
    Some(())
}

pub fn write_point(out: &mut impl Writer, x: f64, y: f64, binary: &[u8]) {
    out.open(Group::Struct);
    out.member("x").double(x);
    out.member("y").double(y);
    out.member("wkb").bytes(binary);
    out.member("srid").null();
    out.close(Group::Struct);
}

/// An array of shapes in the usual notation. Hex holds no colon, so every one is a separator or in the bounds.
pub fn with_commas(array: &[u8]) -> Vec<u8> {
    array.iter().map(|&byte| if byte == b':' { b',' } else { byte }).collect()
}
