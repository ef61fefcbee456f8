//! Makes a snapshot from a table's files.

use std::collections::BTreeMap;

use serde_json::Map;
use tidegate_core::Result;

use super::manifest::{self, Content, DataFile, Entry, Status};
use super::manifest_list::{self, Listed};
use super::metadata::{Metadata, Update};
use super::snapshot::Snapshot;
use crate::error::LakeError;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Operation {
    /// Rows may have changed. The files say whether that is an append, a delete or an overwrite.
    Change,
    Rewrite,
}

pub struct NextSnapshot<'a> {
    /// It has the schema and the format version that the snapshot will have.
    pub metadata: &'a Metadata,
    pub id: i64,
    pub sequence: i64,
    pub timestamp_ms: i64,
    pub operation: Operation,
    pub summary: BTreeMap<String, String>,
    /// Where its list, its manifest of data and its manifest of deletes will be.
    pub urls: [String; 3],
}

/// Each file's URL and content, and what makes the snapshot current.
pub type Encoded = (Vec<(String, Vec<u8>)>, [Update; 2]);

impl NextSnapshot<'_> {
    /// `earlier` are the parent's files, `files` are this snapshot's.
    pub fn encode(self, earlier: &[Entry], files: Vec<DataFile>) -> Result<Encoded> {
        let Self { metadata, id, sequence, timestamp_ms, operation, mut summary, urls: [list_url, data, deletes] } =
            self;
        let mut entries = entries(earlier, files, id, sequence);
        let first_row_id = (metadata.format_version >= 3).then(|| metadata.next_row_id.unwrap_or(0));
        summary.extend(figures(&entries, operation));
        let unnumbered = entries.iter().filter(|it| it.is_live() && it.is_data() && it.file.first_row_id.is_none());
        let added_rows = first_row_id.map(|_| unnumbered.map(|entry| entry.file.rows as i64).sum());

        let spec = metadata.unpartitioned_spec().ok_or_else(|| LakeError::Partitioned(metadata.location.clone()))?;
        let delete_entries: Vec<_> = entries.extract_if(.., |entry| !entry.is_data()).collect();
        let (mut encoded, mut listed) = (Vec::new(), Vec::new());
        for (url, content, entries) in [(data, Content::Data, entries), (deletes, Content::Positions, delete_entries)] {
            if content == Content::Data || !entries.is_empty() {
                let bytes = manifest::write(metadata, spec, content, &entries)?;
                listed.push(Listed { url: url.clone(), bytes: bytes.len(), spec, content, entries });
                encoded.push((url, bytes));
            }
        }
        let snapshot = Snapshot {
            snapshot_id: id,
            parent_snapshot_id: metadata.current_snapshot().map(|parent| parent.snapshot_id),
            sequence_number: sequence,
            timestamp_ms,
            manifest_list: list_url.clone(),
            summary,
            schema_id: Some(metadata.current_schema_id),
            first_row_id,
            added_rows,
            rest: Map::new(),
        };
        encoded.push((list_url, manifest_list::write(metadata.format_version, &snapshot, &listed)?));
        let make_current = Update::SetSnapshotRef { ref_name: "main", r#type: "branch", snapshot_id: id };
        Ok((encoded, [Update::AddSnapshot { snapshot }, make_current]))
    }
}

fn entries(earlier: &[Entry], files: Vec<DataFile>, snapshot_id: i64, sequence: i64) -> Vec<Entry> {
    let mut earlier: BTreeMap<_, _> = earlier.iter().map(|entry| (entry.file.identity(), entry)).collect();
    let entry = |file: DataFile| match earlier.remove(&file.identity()) {
        Some(known) => Entry { status: Status::Existing, file, ..*known },
        None => Entry { status: Status::Added, snapshot_id, sequence, file_sequence: sequence, file },
    };
    let mut entries: Vec<_> = files.into_iter().map(entry).collect();
    entries.extend(earlier.into_values().map(|known| {
        // Bounds are rows' values, and would outlive a purge.
        let file = DataFile { statistics: Default::default(), ..known.file.clone() };
        Entry { status: Status::Deleted, snapshot_id, file, ..*known }
    }));
    entries
}

fn figures(entries: &[Entry], operation: Operation) -> impl Iterator<Item = (String, String)> {
    let (added, removed) = (&[Status::Added][..], &[Status::Deleted][..]);
    let (live, data, deletes) = (&[Status::Added, Status::Existing][..], Some(true), Some(false));
    let sum = |statuses: &[Status], is_data: Option<bool>, measure: fn(&DataFile) -> u64| {
        let meant =
            entries.iter().filter(|it| statuses.contains(&it.status) && is_data.is_none_or(|is| is == it.is_data()));
        meant.map(|entry| measure(&entry.file)).fold(0, u64::saturating_add)
    };
    let (files, rows, bytes) = (|_: &DataFile| 1, |file: &DataFile| file.rows, DataFile::content_bytes);
    let name = match (sum(added, data, files), sum(removed, None, files) + sum(added, deletes, files)) {
        _ if operation == Operation::Rewrite => "replace",
        (_, 0) => "append",
        (0, _) => "delete",
        _ => "overwrite",
    };
    let figures = [
        ("added-data-files", sum(added, data, files)),
        ("added-records", sum(added, data, rows)),
        ("added-delete-files", sum(added, deletes, files)),
        ("added-position-deletes", sum(added, deletes, rows)),
        ("added-files-size", sum(added, None, bytes)),
        ("deleted-data-files", sum(removed, data, files)),
        ("deleted-records", sum(removed, data, rows)),
        ("removed-delete-files", sum(removed, deletes, files)),
        ("removed-position-deletes", sum(removed, deletes, rows)),
        ("removed-files-size", sum(removed, None, bytes)),
        ("total-data-files", sum(live, data, files)),
        ("total-records", sum(live, data, rows)),
        ("total-delete-files", sum(live, deletes, files)),
        ("total-position-deletes", sum(live, deletes, rows)),
        ("total-equality-deletes", 0),
        ("total-files-size", sum(live, None, bytes)),
    ];
    let figures = figures.into_iter().map(|(name, figure)| (name.to_owned(), figure.to_string()));
    figures.chain([("operation".to_owned(), name.to_owned())])
}
