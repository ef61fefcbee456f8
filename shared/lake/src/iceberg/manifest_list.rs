//! A manifest list: the Avro file that names a snapshot's manifests.

use apache_avro::Reader;
use apache_avro::types::Value;
use tidegate_core::Result;

use super::avro::{field, long, maybe, optional, record, record_schema, text, writer};
use super::manifest::{Content, Entry, Inherited, Status};
use super::snapshot::Snapshot;
use crate::error::LakeError;

const FIELDS: [(&str, i32, &str); 13] = [
    ("manifest_path", 500, "string"),
    ("manifest_length", 501, "long"),
    ("partition_spec_id", 502, "int"),
    ("content", 517, "int"),
    ("sequence_number", 515, "long"),
    ("min_sequence_number", 516, "long"),
    ("added_snapshot_id", 503, "long"),
    ("added_files_count", 504, "int"),
    ("existing_files_count", 505, "int"),
    ("deleted_files_count", 506, "int"),
    ("added_rows_count", 512, "long"),
    ("existing_rows_count", 513, "long"),
    ("deleted_rows_count", 514, "long"),
];

/// A manifest that has been encoded.
pub struct Listed {
    pub url: String,
    pub bytes: usize,
    pub spec: i32,
    pub content: Content,
    pub entries: Vec<Entry>,
}

/// Each manifest's URL, and what its entries inherit. `None` if it is damaged.
pub fn read(list: &[u8]) -> Option<Vec<(String, Inherited)>> {
    let listed = |manifest: Value| {
        let inherited = Inherited {
            snapshot_id: long(&manifest, "added_snapshot_id")?,
            sequence: long(&manifest, "sequence_number").unwrap_or(0),
            first_row_id: long(&manifest, "first_row_id"),
        };
        Some((text(&manifest, "manifest_path")?, inherited))
    };
    Reader::new(list).ok()?.map(|manifest| listed(manifest.ok()?)).collect()
}

pub fn write(format_version: u8, snapshot: &Snapshot, manifests: &[Listed]) -> Result<Vec<u8>> {
    let row_id = snapshot.first_row_id.map(|_| optional("first_row_id", 520, "long"));
    let fields = FIELDS.iter().map(|(name, id, kind)| field(name, *id, *kind)).chain(row_id);
    let schema = record_schema("manifest_file", fields);
    let mut header = vec![
        ("snapshot-id", snapshot.snapshot_id.to_string()),
        ("parent-snapshot-id", snapshot.parent_snapshot_id.map_or("null".to_owned(), |id| id.to_string())),
        ("sequence-number", snapshot.sequence_number.to_string()),
        ("format-version", format_version.to_string()),
    ];
    header.extend(snapshot.first_row_id.map(|id| ("first-row-id", id.to_string())));
    let mut list = writer(&schema, &header)?;
    for manifest in manifests {
        let names = FIELDS.iter().map(|(name, ..)| *name);
        let row_id = |id| ("first_row_id", maybe((manifest.content == Content::Data).then_some(id)));
        let values = names.zip(values(snapshot, manifest)).chain(snapshot.first_row_id.map(row_id));
        list.append_value(record(values)).map_err(LakeError::encoding)?;
    }
    Ok(list.into_inner().map_err(LakeError::encoding)?)
}

fn values(snapshot: &Snapshot, Listed { url, bytes, spec, content, entries }: &Listed) -> [Value; 13] {
    let with = |status| entries.iter().filter(move |entry| entry.status == status);
    let files = |status| Value::Int(with(status).count() as i32);
    let rows = |status| Value::Long(with(status).map(|entry| entry.file.rows as i64).fold(0, i64::saturating_add));
    let least_sequence = with(Status::Existing).map(|entry| entry.sequence).fold(snapshot.sequence_number, i64::min);
    [
        url.as_str().into(),
        (*bytes as i64).into(),
        (*spec).into(),
        (*content as i32).into(),
        snapshot.sequence_number.into(),
        least_sequence.into(),
        snapshot.snapshot_id.into(),
        files(Status::Added),
        files(Status::Existing),
        files(Status::Deleted),
        rows(Status::Added),
        rows(Status::Existing),
        rows(Status::Deleted),
    ]
}
