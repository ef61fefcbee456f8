//! Fields' defaults, as an Avro schema states them.

use super::shape::{Kind, Null, Shape};
use super::writer::AvroWriter;
use crate::codecs::json::JsonWriter;
use crate::connect::{Constant, Schema, Type, Writer};
use crate::json::JsonBuffer;

/// Removes those that are outside their type, such as `NaN` for a decimal. Debezium has none for a struct either.
pub fn keep_valid(schema: &mut Schema) {
    match &mut schema.kind {
        Type::Array(items) => keep_valid(items),
        Type::Map(keys, values) => [keys, values].into_iter().for_each(|part| keep_valid(part)),
        Type::Struct(fields) => fields.iter_mut().for_each(|(_, field)| keep_valid(field)),
        kind if schema.default.as_ref().is_none_or(|default| encoded(default, Kind::of(kind)).is_some()) => return,
        _ => {}
    }
    schema.default = None;
}

/// As `connect.default` has it.
pub fn write(out: &mut Vec<u8>, kind: &Type, default: &Constant) {
    match (kind, default.as_str()) {
        (_, Some(text)) => out.inner_string(text),
        // A character for each byte.
        (Type::Bytes, _) => {
            let bytes = encoded(default, Kind::RawBytes).unwrap_or_default();
            out.inner_string(&bytes.into_iter().map(char::from).collect::<String>());
        }
        _ => default.write(&mut JsonWriter(out)),
    }
}

/// As a field has it, where Java widens a float to a double.
pub fn write_for_field(out: &mut Vec<u8>, kind: &Type, default: &Constant) {
    match encoded(default, Kind::Float).and_then(|bytes| bytes.try_into().ok()) {
        Some(bytes) => out.double(f32::from_le_bytes(bytes).into()),
        None => write(out, kind, default),
    }
}

fn encoded(value: &Constant, kind: Kind) -> Option<Vec<u8>> {
    let mut bytes = Vec::new();
    let shape = Shape { kind, null: Null::Forbidden };
    let mut writer = AvroWriter::new(&mut bytes, &shape);
    value.write(&mut writer);
    writer.is_exact().then_some(bytes)
}
