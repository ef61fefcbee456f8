//! Avro as Iceberg uses it: every field has an id, and a map with integer keys is an array of pairs.

use apache_avro::types::Value;
use apache_avro::{Codec, DeflateSettings, Schema, Writer};
use serde_json::json;
use tidegate_core::Result;

use crate::error::LakeError;

pub fn field(name: &str, id: i32, kind: impl Into<serde_json::Value>) -> serde_json::Value {
    json!({ "name": name, "type": kind.into(), "field-id": id })
}

pub fn optional(name: &str, id: i32, kind: impl Into<serde_json::Value>) -> serde_json::Value {
    json!({ "name": name, "type": ["null", kind.into()], "default": null, "field-id": id })
}

/// `key` is the id of its keys. Its values have the next.
pub fn map(name: &str, id: i32, key: i32, value: &str) -> serde_json::Value {
    let fields = [field("key", key, "int"), field("value", key + 1, value)];
    let pair = json!({ "type": "record", "name": format!("k{key}_v{}", key + 1), "fields": fields });
    optional(name, id, json!({ "type": "array", "logicalType": "map", "items": pair }))
}

pub fn record_schema(name: &str, fields: impl IntoIterator<Item = serde_json::Value>) -> Schema {
    let schema = json!({ "type": "record", "name": name, "fields": fields.into_iter().collect::<Vec<_>>() });
    Schema::parse_str(&schema.to_string()).expect("the schema is a constant")
}

pub fn record<'a>(fields: impl IntoIterator<Item = (&'a str, Value)>) -> Value {
    Value::Record(fields.into_iter().map(|(name, value)| (name.to_owned(), value)).collect())
}

pub fn present(value: impl Into<Value>) -> Value {
    Value::Union(1, Box::new(value.into()))
}

pub fn by_field<T>(pairs: Vec<(i32, T)>, value: fn(T) -> Value) -> Value {
    present(Value::Array(
        pairs.into_iter().map(|(id, item)| record([("key", id.into()), ("value", value(item))])).collect(),
    ))
}

pub fn get<'a>(record: &'a Value, name: &str) -> Option<&'a Value> {
    let Value::Record(fields) = record else { return None };
    fields
        .iter()
        .find(|(field, _)| field == name)
        .map(|(_, value)| if let Value::Union(_, inner) = value { inner } else { value })
}

pub fn maybe(value: Option<impl Into<Value>>) -> Value {
    value.map_or(Value::Union(0, Box::new(Value::Null)), present)
}

pub fn long(record: &Value, name: &str) -> Option<i64> {
    match get(record, name)? {
        Value::Long(number) => Some(*number),
        Value::Int(number) => Some((*number).into()),
        _ => None,
    }
}

pub fn text(record: &Value, name: &str) -> Option<String> {
    if let Value::String(text) = get(record, name)? { Some(text.clone()) } else { None }
}

pub fn bytes(record: &Value, name: &str) -> Option<Vec<u8>> {
    if let Value::Bytes(bytes) = get(record, name)? { Some(bytes.clone()) } else { None }
}

/// What [`by_field`] wrote.
pub fn pairs<T>(record: &Value, name: &str, value: impl Fn(&Value) -> Option<T>) -> Vec<(i32, T)> {
    let Some(Value::Array(pairs)) = get(record, name) else { return Vec::new() };
    pairs.iter().filter_map(|pair| Some((long(pair, "key")?.try_into().ok()?, value(pair)?))).collect()
}

pub fn writer<'a>(schema: &'a Schema, header: &[(&str, String)]) -> Result<Writer<'a, Vec<u8>>> {
    let mut writer = Writer::with_codec(schema, Vec::new(), Codec::Deflate(DeflateSettings::default()))
        .map_err(LakeError::encoding)?;
    for (key, value) in header {
        writer.add_user_metadata((*key).to_owned(), value).map_err(LakeError::encoding)?;
    }
    Ok(writer)
}
