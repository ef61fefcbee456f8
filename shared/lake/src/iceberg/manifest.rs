//! A manifest: the Avro file that lists a snapshot's data files, or its delete files.

use std::sync::LazyLock;

use apache_avro::types::Value;
use apache_avro::{Reader, Schema};
use serde::{Deserialize, Serialize};
use serde_json::json;
use tidegate_core::Result;

use super::avro::{
    by_field, bytes, field, get, long, map, maybe, optional, pairs, present, record, record_schema, text, writer,
};
use super::metadata::Metadata;
use super::statistics::Statistics;
use crate::error::LakeError;

static ENTRY: LazyLock<[Schema; 2]> = LazyLock::new(|| [2, 3].map(entry_schema));

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Status {
    Existing = 0,
    Added = 1,
    Deleted = 2,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Content {
    #[default]
    Data = 0,
    Positions = 1,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct DataFile {
    pub url: String,
    pub content: Content,
    pub rows: u64,
    pub bytes: u64,
    pub statistics: Statistics,
    pub first_row_id: Option<i64>,
    /// Present if it is a part of a Puffin file. Any other file is Parquet.
    pub vector: Option<Vector>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Vector {
    pub data_url: String,
    pub offset: u64,
    pub length: u64,
}

impl DataFile {
    pub fn identity(&self) -> (String, Option<u64>) {
        (self.url.clone(), self.vector.as_ref().map(|vector| vector.offset))
    }

    pub fn content_bytes(&self) -> u64 {
        self.vector.as_ref().map_or(self.bytes, |vector| vector.length)
    }
}

#[derive(Clone)]
pub struct Entry {
    pub status: Status,
    pub snapshot_id: i64,
    pub sequence: i64,
    pub file_sequence: i64,
    pub file: DataFile,
}

impl Entry {
    pub fn is_live(&self) -> bool {
        self.status != Status::Deleted
    }

    pub fn is_data(&self) -> bool {
        self.file.content == Content::Data
    }
}

/// What a manifest's entries take from its list where they leave it out.
#[derive(Clone, Copy, Default)]
pub struct Inherited {
    pub snapshot_id: i64,
    pub sequence: i64,
    pub first_row_id: Option<i64>,
}

/// The live entries. `None` if it is damaged, or has a file that is not Parquet or that deletes by equality.
pub fn read(manifest: &[u8], mut inherited: Inherited) -> Option<Vec<Entry>> {
    let mut entries = Vec::new();
    for entry in Reader::new(manifest).ok()? {
        let entry = entry.ok()?;
        if long(&entry, "status")? == Status::Deleted as i64 {
            continue;
        }
        let mut file = read_file(get(&entry, "data_file")?)?;
        if file.first_row_id.is_none() && file.content == Content::Data {
            file.first_row_id = inherited.first_row_id;
            inherited.first_row_id = inherited.first_row_id.map(|next| next.saturating_add(file.rows as i64));
        }
        entries.push(Entry {
            status: Status::Existing,
            snapshot_id: long(&entry, "snapshot_id").unwrap_or(inherited.snapshot_id),
            sequence: long(&entry, "sequence_number").unwrap_or(inherited.sequence),
            file_sequence: long(&entry, "file_sequence_number").unwrap_or(inherited.sequence),
            file,
        });
    }
    Some(entries)
}

fn read_file(file: &Value) -> Option<DataFile> {
    let count = |name| u64::try_from(long(file, name)?).ok();
    let counts = |name| pairs(file, name, |pair| long(pair, "value"));
    let bounds = |name| pairs(file, name, |pair| bytes(pair, "value"));
    let vector = match text(file, "file_format")?.to_uppercase().as_str() {
        "PARQUET" => None,
        "PUFFIN" => Some(Vector {
            data_url: text(file, "referenced_data_file")?,
            offset: count("content_offset")?,
            length: count("content_size_in_bytes")?,
        }),
        _ => return None,
    };
    Some(DataFile {
        url: text(file, "file_path")?,
        content: *[Content::Data, Content::Positions].get(count("content").unwrap_or(0) as usize)?,
        rows: count("record_count")?,
        bytes: count("file_size_in_bytes")?,
        statistics: Statistics {
            sizes: counts("column_sizes"),
            values: counts("value_counts"),
            nulls: counts("null_value_counts"),
            nans: counts("nan_value_counts"),
            lower: bounds("lower_bounds"),
            upper: bounds("upper_bounds"),
        },
        first_row_id: long(file, "first_row_id"),
        vector,
    })
}

pub fn write(metadata: &Metadata, spec: i32, content: Content, entries: &[Entry]) -> Result<Vec<u8>> {
    let is_third = metadata.format_version >= 3;
    let header = [
        ("schema", json!(metadata.schema()).to_string()),
        ("schema-id", metadata.current_schema_id.to_string()),
        ("partition-spec", "[]".to_owned()),
        ("partition-spec-id", spec.to_string()),
        ("content", if content == Content::Data { "data" } else { "deletes" }.to_owned()),
        ("format-version", metadata.format_version.to_string()),
    ];
    let mut writer = writer(&ENTRY[usize::from(is_third)], &header)?;
    for entry in entries {
        let entry = record([
            ("status", (entry.status as i32).into()),
            ("snapshot_id", present(entry.snapshot_id)),
            ("sequence_number", present(entry.sequence)),
            ("file_sequence_number", present(entry.file_sequence)),
            ("data_file", file_value(entry.file.clone(), is_third)),
        ]);
        writer.unvalidated_append_value(entry).map_err(LakeError::encoding)?;
    }
    Ok(writer.into_inner().map_err(LakeError::encoding)?)
}

fn file_value(file: DataFile, is_third: bool) -> Value {
    let DataFile { url, content, rows, bytes, statistics, first_row_id, vector } = file;
    let fields = [
        ("content", (content as i32).into()),
        ("file_path", url.into()),
        ("file_format", if vector.is_some() { "PUFFIN" } else { "PARQUET" }.into()),
        ("partition", record([])),
        ("record_count", (rows as i64).into()),
        ("file_size_in_bytes", (bytes as i64).into()),
        ("column_sizes", by_field(statistics.sizes, Value::Long)),
        ("value_counts", by_field(statistics.values, Value::Long)),
        ("null_value_counts", by_field(statistics.nulls, Value::Long)),
        ("nan_value_counts", by_field(statistics.nans, Value::Long)),
        ("lower_bounds", by_field(statistics.lower, Value::Bytes)),
        ("upper_bounds", by_field(statistics.upper, Value::Bytes)),
    ];
    let of_third = [
        ("first_row_id", maybe(first_row_id)),
        ("referenced_data_file", maybe(vector.as_ref().map(|vector| vector.data_url.as_str()))),
        ("content_offset", maybe(vector.as_ref().map(|vector| vector.offset as i64))),
        ("content_size_in_bytes", maybe(vector.as_ref().map(|vector| vector.length as i64))),
    ];
    record(fields.into_iter().chain(of_third.into_iter().filter(|_| is_third)))
}

fn entry_schema(format_version: u8) -> Schema {
    let mut fields = vec![
        field("content", 134, "int"),
        field("file_path", 100, "string"),
        field("file_format", 101, "string"),
        field("partition", 102, json!({ "type": "record", "name": "r102", "fields": [] })),
        field("record_count", 103, "long"),
        field("file_size_in_bytes", 104, "long"),
        map("column_sizes", 108, 117, "long"),
        map("value_counts", 109, 119, "long"),
        map("null_value_counts", 110, 121, "long"),
        map("nan_value_counts", 137, 138, "long"),
        map("lower_bounds", 125, 126, "bytes"),
        map("upper_bounds", 128, 129, "bytes"),
    ];
    if format_version >= 3 {
        fields.extend([
            optional("first_row_id", 142, "long"),
            optional("referenced_data_file", 143, "string"),
            optional("content_offset", 144, "long"),
            optional("content_size_in_bytes", 145, "long"),
        ]);
    }
    record_schema(
        "manifest_entry",
        [
            field("status", 0, "int"),
            optional("snapshot_id", 1, "long"),
            optional("sequence_number", 3, "long"),
            optional("file_sequence_number", 4, "long"),
            field("data_file", 2, json!({ "type": "record", "name": "r2", "fields": fields })),
        ],
    )
}
