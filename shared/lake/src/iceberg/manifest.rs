//! A snapshot's two Avro files: one manifest of the data files that it has or removes, and the list that names it.

use std::collections::HashMap;
use std::sync::LazyLock;

use apache_avro::types::Value;
use apache_avro::{Reader, Schema, Writer};
use serde_json::json;
use tidegate_core::Result;

use super::avro::{by_field, field, get, long, map, optional, present, record, record_schema, writer};
use super::snapshot::{Snapshot, Tallies};
use super::{Statistics, metadata};
use crate::commit::BaseFile;
use crate::error::LakeError;

static ENTRY: LazyLock<Schema> = LazyLock::new(|| {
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
        map("nan_value_counts", 137, 138, "long"),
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

#[derive(Clone, Copy)]
enum Status {
    Existing = 0,
    Added = 1,
    Deleted = 2,
}

pub struct Manifest {
    writer: Writer<'static, Vec<u8>>,
    snapshot: Snapshot,
    parent: Option<Snapshot>,
    /// The snapshots that added those of the parent's files whose entries were not copied.
    origins: HashMap<String, Snapshot>,
    /// Of the live files.
    least_sequence: i64,
    pub tallies: Tallies,
}

impl Manifest {
    pub fn new(schema: &metadata::Schema, snapshot: Snapshot, parent: Option<Snapshot>) -> Result<Self> {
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
            parent,
            origins: HashMap::new(),
            least_sequence: snapshot.sequence,
            tallies: Tallies::default(),
        })
    }

    /// Copies the entries of the parent's manifest for the files that `takes`, unless they lack a statistic that today's
    /// have. Returns `None` if not all of it could be read.
    pub fn copy_from(&mut self, earlier: &[u8], mut takes: impl FnMut(&str) -> bool) -> Option<()> {
        let entries = Reader::new(earlier).ok()?;
        let can_be_copied = *entries.writer_schema() == *ENTRY;
        for entry in entries {
            let entry = entry.ok()?;
            if *get(&entry, "status")? == Value::Int(Status::Deleted as i32) {
                continue;
            }
            let origin = Snapshot { id: long(&entry, "snapshot_id")?, sequence: long(&entry, "sequence_number")? };
            let file = get(&entry, "data_file")?;
            let Value::String(url) = get(file, "file_path")? else { return None };
            if can_be_copied && takes(url) {
                self.append(Status::Existing, origin, file.clone()).ok()?;
            } else {
                self.origins.insert(url.clone(), origin);
            }
        }
        Some(())
    }

    pub fn add(&mut self, url: &str, file: &BaseFile, statistics: Statistics) -> Result<()> {
        self.append(Status::Added, self.snapshot, data_file(url, file, statistics))
    }

    /// For a file of the parent's whose entry was not copied.
    pub fn keep(&mut self, url: &str, file: &BaseFile, statistics: Statistics) -> Result<()> {
        self.append(Status::Existing, self.origin_of(url), data_file(url, file, statistics))
    }

    /// Its entry has no statistics, because bounds are rows' values and would outlive a purge.
    pub fn remove(&mut self, url: &str, file: &BaseFile) -> Result<()> {
        let stamp = Snapshot { id: self.snapshot.id, sequence: self.origin_of(url).sequence };
        self.append(Status::Deleted, stamp, data_file(url, file, Statistics::default()))
    }

    /// If the parent's manifest was damaged, all that is known is that the parent had the file.
    fn origin_of(&self, url: &str) -> Snapshot {
        self.origins.get(url).copied().or(self.parent).unwrap_or(self.snapshot)
    }

    fn append(&mut self, status: Status, stamp: Snapshot, data_file: Value) -> Result<()> {
        let tally = match status {
            Status::Existing => &mut self.tallies.existing,
            Status::Added => &mut self.tallies.added,
            Status::Deleted => &mut self.tallies.deleted,
        };
        tally.files += 1;
        tally.rows = tally.rows.saturating_add(long(&data_file, "record_count").unwrap_or(0));
        tally.bytes = tally.bytes.saturating_add(long(&data_file, "file_size_in_bytes").unwrap_or(0));
        if let Status::Existing = status {
            self.least_sequence = self.least_sequence.min(stamp.sequence);
        }
        let entry = record([
            ("status", (status as i32).into()),
            ("snapshot_id", present(stamp.id)),
            ("sequence_number", present(stamp.sequence)),
            ("file_sequence_number", present(stamp.sequence)),
            ("data_file", data_file),
        ]);
        Ok(self.writer.unvalidated_append_value(entry).map(drop).map_err(LakeError::encoding)?)
    }

    /// The manifest, which will be at `url`, and the list.
    pub fn finish(self, url: &str) -> Result<(Vec<u8>, Vec<u8>)> {
        let manifest = self.writer.into_inner().map_err(LakeError::encoding)?;
        let Snapshot { id, sequence } = self.snapshot;
        let Tallies { existing, added, deleted } = self.tallies;
        let fields: [(&str, i32, Value); 13] = [
            ("manifest_path", 500, url.into()),
            ("manifest_length", 501, (manifest.len() as i64).into()),
            ("partition_spec_id", 502, 0.into()),
            ("content", 517, 0.into()),
            ("sequence_number", 515, sequence.into()),
            ("min_sequence_number", 516, self.least_sequence.into()),
            ("added_snapshot_id", 503, id.into()),
            ("added_files_count", 504, added.files.into()),
            ("existing_files_count", 505, existing.files.into()),
            ("deleted_files_count", 506, deleted.files.into()),
            ("added_rows_count", 512, added.rows.into()),
            ("existing_rows_count", 513, existing.rows.into()),
            ("deleted_rows_count", 514, deleted.rows.into()),
        ];
        let kind = |value: &Value| match value {
            Value::Int(_) => "int",
            Value::Long(_) => "long",
            _ => "string",
        };
        let schema =
            record_schema("manifest_file", fields.iter().map(|(name, id, value)| field(name, *id, kind(value))));
        let parent = self.parent.map_or("null".to_owned(), |parent| parent.id.to_string());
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

fn data_file(url: &str, file: &BaseFile, statistics: Statistics) -> Value {
    record([
        ("content", 0.into()),
        ("file_path", url.into()),
        ("file_format", "PARQUET".into()),
        ("partition", record([])),
        ("record_count", (file.rows as i64).into()),
        ("file_size_in_bytes", (file.bytes as i64).into()),
        ("column_sizes", by_field(statistics.sizes, Value::Long)),
        ("value_counts", by_field(statistics.values, Value::Long)),
        ("null_value_counts", by_field(statistics.nulls, Value::Long)),
        ("nan_value_counts", by_field(statistics.nans, Value::Long)),
        ("lower_bounds", by_field(statistics.lower, Value::Bytes)),
        ("upper_bounds", by_field(statistics.upper, Value::Bytes)),
    ])
}
