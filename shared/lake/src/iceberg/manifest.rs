//! A snapshot's two Avro files: one manifest of all its data files, and the list that names that manifest.

use std::sync::LazyLock;

use apache_avro::types::Value;
use apache_avro::{Codec, DeflateSettings, Reader, Schema, Writer};
use serde_json::json;
use tidegate_core::Result;

use super::{Statistics, metadata};
use crate::commit::BaseFile;
use crate::error::LakeError;

const EXISTING: i32 = 0;
const ADDED: i32 = 1;

static ENTRY: LazyLock<Schema> = LazyLock::new(|| {
    // Iceberg stores a map with integer keys as an array of pairs.
    let map = |name: &str, id: i32, key: i32, value: &str| {
        let pair = json!({ "type": "record", "name": format!("k{key}_v{}", key + 1), "fields": [field("key", key, "int"), field("value", key + 1, value)] });
        optional(name, id, json!({ "type": "array", "logicalType": "map", "items": pair }))
    };
    let data_file = json!({ "type": "record", "name": "r2", "fields": [
        field("content", 134, "int"),
        field("file_path", 100, "string"),
        field("file_format", 101, "string"),
        field("partition", 102, json!({ "type": "record", "name": "r102", "fields": [] })),
        field("record_count", 103, "long"),
        field("file_size_in_bytes", 104, "long"),
        map("column_sizes", 108, 117, "long"),
        map("value_counts", 109, 119, "long"),
        map("null_value_counts", 110, 121, "long"),
        map("lower_bounds", 125, 126, "bytes"),
        map("upper_bounds", 128, 129, "bytes"),
    ]});
    record_schema(
        "manifest_entry",
        [
            field("status", 0, "int"),
            optional("snapshot_id", 1, "long"),
            optional("sequence_number", 3, "long"),
            optional("file_sequence_number", 4, "long"),
            field("data_file", 2, data_file),
        ],
    )
});

fn field(name: &str, id: i32, kind: impl Into<serde_json::Value>) -> serde_json::Value {
    json!({ "name": name, "type": kind.into(), "field-id": id })
}

fn optional(name: &str, id: i32, kind: impl Into<serde_json::Value>) -> serde_json::Value {
    json!({ "name": name, "type": ["null", kind.into()], "default": null, "field-id": id })
}

fn record_schema(name: &str, fields: impl IntoIterator<Item = serde_json::Value>) -> Schema {
    let schema = json!({ "type": "record", "name": name, "fields": fields.into_iter().collect::<Vec<_>>() });
    Schema::parse_str(&schema.to_string()).expect("the schema is a constant")
}

fn record<'a>(fields: impl IntoIterator<Item = (&'a str, Value)>) -> Value {
    Value::Record(fields.into_iter().map(|(name, value)| (name.to_owned(), value)).collect())
}

fn present(value: impl Into<Value>) -> Value {
    Value::Union(1, Box::new(value.into()))
}

fn by_field<T>(pairs: Vec<(i32, T)>, value: fn(T) -> Value) -> Value {
    present(Value::Array(
        pairs.into_iter().map(|(id, item)| record([("key", id.into()), ("value", value(item))])).collect(),
    ))
}

fn get<'a>(record: &'a Value, name: &str) -> Option<&'a Value> {
    let Value::Record(fields) = record else { return None };
    fields
        .iter()
        .find(|(field, _)| field == name)
        .map(|(_, value)| if let Value::Union(_, inner) = value { inner } else { value })
}

fn writer<'a>(schema: &'a Schema, header: &[(&str, String)]) -> Result<Writer<'a, Vec<u8>>> {
    let mut writer = Writer::with_codec(schema, Vec::new(), Codec::Deflate(DeflateSettings::default()))
        .map_err(LakeError::encoding)?;
    for (key, value) in header.iter().chain([&("format-version", "2".to_owned())]) {
        writer.add_user_metadata((*key).to_owned(), value).map_err(LakeError::encoding)?;
    }
    Ok(writer)
}

#[derive(Clone, Copy)]
pub struct Snapshot {
    pub id: i64,
    pub parent: Option<i64>,
    pub sequence: i64,
}

pub struct Manifest {
    writer: Writer<'static, Vec<u8>>,
    snapshot: Snapshot,
    least_sequence: i64,
    /// Files and rows.
    added: (i32, i64),
    existing: (i32, i64),
}

impl Manifest {
    pub fn new(schema: &metadata::Schema, snapshot: Snapshot) -> Result<Self> {
        let header = [
            ("schema", json!(schema).to_string()),
            ("schema-id", schema.schema_id.to_string()),
            ("partition-spec", "[]".to_owned()),
            ("partition-spec-id", "0".to_owned()),
            ("content", "data".to_owned()),
        ];
        Ok(Self {
            writer: writer(&ENTRY, &header)?,
            snapshot,
            least_sequence: snapshot.sequence,
            added: (0, 0),
            existing: (0, 0),
        })
    }

    /// Copies an earlier manifest's entries for the files that `takes`. Returns false if not all of it could be read.
    pub fn keep_from(&mut self, earlier: &[u8], mut takes: impl FnMut(&str) -> bool) -> bool {
        let mut keep = |mut entry: Value| {
            let file = get(&entry, "data_file")?;
            let (Value::String(url), &Value::Long(rows), &Value::Long(sequence)) =
                (get(file, "file_path")?, get(file, "record_count")?, get(&entry, "sequence_number")?)
            else {
                return None;
            };
            if takes(url) {
                let Value::Record(fields) = &mut entry else { return None };
                fields.first_mut()?.1 = EXISTING.into();
                self.writer.unvalidated_append_value(entry).ok()?;
                (self.existing, self.least_sequence) =
                    ((self.existing.0 + 1, self.existing.1 + rows), self.least_sequence.min(sequence));
            }
            Some(())
        };
        let reader = Reader::new(earlier).ok().filter(|reader| *reader.writer_schema() == *ENTRY);
        reader.is_some_and(|mut entries| entries.all(|entry| entry.ok().and_then(&mut keep).is_some()))
    }

    pub fn add(&mut self, url: &str, file: &BaseFile, statistics: Statistics) -> Result<()> {
        let data_file = record([
            ("content", 0.into()),
            ("file_path", url.into()),
            ("file_format", "PARQUET".into()),
            ("partition", record([])),
            ("record_count", (file.rows as i64).into()),
            ("file_size_in_bytes", (file.bytes as i64).into()),
            ("column_sizes", by_field(statistics.sizes, Value::Long)),
            ("value_counts", by_field(statistics.values, Value::Long)),
            ("null_value_counts", by_field(statistics.nulls, Value::Long)),
            ("lower_bounds", by_field(statistics.lower, Value::Bytes)),
            ("upper_bounds", by_field(statistics.upper, Value::Bytes)),
        ]);
        let entry = record([
            ("status", ADDED.into()),
            ("snapshot_id", present(self.snapshot.id)),
            ("sequence_number", present(self.snapshot.sequence)),
            ("file_sequence_number", present(self.snapshot.sequence)),
            ("data_file", data_file),
        ]);
        self.added = (self.added.0 + 1, self.added.1 + file.rows as i64);
        Ok(self.writer.append_value(entry).map(drop).map_err(LakeError::encoding)?)
    }

    /// The manifest, which will be at `url`, and the list.
    pub fn finish(self, url: &str) -> Result<(Vec<u8>, Vec<u8>)> {
        let (manifest, Snapshot { id, parent, sequence }) =
            (self.writer.into_inner().map_err(LakeError::encoding)?, self.snapshot);
        let fields: [(&str, i32, Value); 13] = [
            ("manifest_path", 500, url.into()),
            ("manifest_length", 501, (manifest.len() as i64).into()),
            ("partition_spec_id", 502, 0.into()),
            ("content", 517, 0.into()),
            ("sequence_number", 515, sequence.into()),
            ("min_sequence_number", 516, self.least_sequence.into()),
            ("added_snapshot_id", 503, id.into()),
            ("added_files_count", 504, self.added.0.into()),
            ("existing_files_count", 505, self.existing.0.into()),
            ("deleted_files_count", 506, 0.into()),
            ("added_rows_count", 512, self.added.1.into()),
            ("existing_rows_count", 513, self.existing.1.into()),
            ("deleted_rows_count", 514, 0i64.into()),
        ];
        let kind = |value: &Value| match value {
            Value::Int(_) => "int",
            Value::Long(_) => "long",
            _ => "string",
        };
        let schema =
            record_schema("manifest_file", fields.iter().map(|(name, id, value)| field(name, *id, kind(value))));
        let parent = parent.map_or("null".to_owned(), |parent| parent.to_string());
        let header = [
            ("snapshot-id", id.to_string()),
            ("parent-snapshot-id", parent),
            ("sequence-number", sequence.to_string()),
        ];
        let mut list = writer(&schema, &header)?;
        list.append_value(record(fields.map(|(name, _, value)| (name, value)))).map_err(LakeError::encoding)?;
        Ok((manifest, list.into_inner().map_err(LakeError::encoding)?))
    }
}
