//! An Iceberg v2 table over a base. Its files are staged and committed with the base that they describe, so the two
//! cannot differ. They are derived from the record and from Parquet footers, and are made anew if they are damaged.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use chrono::{DateTime, TimeDelta, Utc};
use futures_util::{StreamExt, TryStreamExt, stream};
use tidegate_core::stored::unique_id;
use tidegate_core::{BlobStore, Result};

use crate::columns::FileColumn;
use crate::commit::{Base, BaseFile, Iceberg, Mark, Move, Stager, Table};
use crate::error::LakeError;
use crate::files::StoredFile;
use crate::iceberg::manifest::{self, Inherited};
use crate::iceberg::{DataFile, Entry, Metadata, NextSnapshot, Operation, Statistics, Status};

const FOOTERS_AT_ONCE: usize = 32;

pub struct NextBase {
    pub floor: Mark,
    pub columns: Vec<FileColumn>,
    pub files: Vec<BaseFile>,
    pub deleted: Vec<BaseFile>,
    /// See [`Base::descends_from`].
    pub descends_from: Option<i64>,
}

/// Stages a snapshot of `next`, following that of `table`'s base. `staged` has the files that are not in place yet.
pub async fn snapshot(
    store: &Arc<dyn BlobStore>,
    table: &Table,
    next: NextBase,
    staged: &[Move],
    stager: &mut Stager,
) -> Result<Base> {
    let root = store.address();
    // The old snapshots of a lake that has been moved point at where it was.
    let previous = table.base.as_ref().filter(|base| base.iceberg.root == root);
    let earliest = table.base.as_ref().map(|base| base.made_at + TimeDelta::milliseconds(1));
    let (version, made_at) =
        (table.base.as_ref().map_or(1, |base| base.version + 1), Utc::now().max(earliest.unwrap_or_default()));
    let metadata = read_metadata(&**store, previous).await?;
    let earlier = match previous.filter(|_| metadata.is_some()) {
        Some(parent) => entries_of(&**store, parent).await?,
        None => Vec::new(),
    };
    // Dropping the table in an engine must not delete the lake's files.
    let metadata = metadata.unwrap_or_else(|| Metadata::new(format!("{root}/{}", table.folder), false));
    let new_schema = metadata.use_columns(&[&next.columns[..], &[FileColumn::exact()]].concat());
    let metadata = metadata.with(&new_schema);

    let (folder, name, snapshot_id) = (table.base_metadata_folder(), unique_id(), fastrand::i64(1..));
    let (manifest, manifest_list) =
        (format!("{folder}/{name}-m0.avro"), format!("{folder}/snap-{snapshot_id}-{name}.avro"));
    let snapshot = NextSnapshot {
        metadata: &metadata,
        id: snapshot_id,
        sequence: version as i64,
        timestamp_ms: made_at.timestamp_millis(),
        operation: Operation::Change,
        summary: BTreeMap::from([("tidegate.epoch".to_owned(), next.floor.epoch.to_string())]),
        urls: [format!("{root}/{manifest_list}"), format!("{root}/{manifest}"), String::new()],
    };
    let (encoded, updates) = snapshot.encode(&earlier, data_files(store, &earlier, &next.files, staged).await?)?;
    for (url, bytes) in encoded {
        stager.stage_bytes(url[root.len() + 1..].to_owned(), bytes.into()).await?;
    }
    let metadata = metadata.with(&updates);
    let iceberg = Iceberg {
        root,
        metadata: stage_metadata(&metadata, table, version, stager).await?,
        hinted_metadata: None,
        manifest_list,
        manifest,
        snapshot_id,
        oldest_replaced_at: oldest_replaced_at(&metadata),
    };
    let NextBase { floor, columns, files, deleted, descends_from } = next;
    Ok(Base { version, made_at, floor, columns, files, deleted, iceberg, descends_from })
}

/// Stages metadata without the snapshots that had been replaced by `cutoff`.
pub async fn expire(
    store: &Arc<dyn BlobStore>,
    table: &Table,
    base: Base,
    cutoff: DateTime<Utc>,
    stager: &mut Stager,
) -> Result<Base> {
    let Some(metadata) = read_metadata(&**store, Some(&base)).await? else {
        let Base { floor, columns, files, deleted, .. } = base;
        let next = NextBase { floor, columns, files, deleted, descends_from: Some(table.lineage()) };
        return snapshot(store, table, next, &[], stager).await;
    };
    let expiry = metadata.expire(cutoff, usize::MAX);
    let (metadata, version) = (metadata.with(expiry.as_slice()), base.version + 1);
    let iceberg = Iceberg {
        metadata: stage_metadata(&metadata, table, version, stager).await?,
        hinted_metadata: None,
        oldest_replaced_at: oldest_replaced_at(&metadata),
        ..base.iceberg
    };
    Ok(Base { version, iceberg, ..base })
}

fn oldest_replaced_at(metadata: &Metadata) -> Option<DateTime<Utc>> {
    DateTime::from_timestamp_millis(metadata.history().get(1)?.timestamp_ms)
}

/// An entry has no statistics if they must be read again: version 0.1 counted no NaNs.
async fn entries_of(store: &dyn BlobStore, base: &Base) -> Result<Vec<Entry>> {
    let (root, path) = (store.address(), &base.iceberg.manifest);
    let inherited =
        Inherited { snapshot_id: base.iceberg.snapshot_id, sequence: base.version as i64, first_row_id: None };
    if let Some(mut entries) = store.get(path).await?.and_then(|blob| manifest::read(&blob.bytes, inherited)) {
        if base.is_of_first_release() {
            entries.iter_mut().for_each(|entry| entry.file.statistics = Statistics::default());
        }
        return Ok(entries);
    }
    tracing::warn!("{root}/{path} is missing or damaged, so it is being made again");
    let Inherited { snapshot_id, sequence, .. } = inherited;
    let entry = |file| Entry { status: Status::Existing, snapshot_id, sequence, file_sequence: sequence, file };
    Ok(without_statistics(&root, &base.files).map(|(_, file)| entry(file)).collect())
}

/// Iceberg is not told of an empty file.
fn without_statistics<'a>(root: &str, files: &'a [BaseFile]) -> impl Iterator<Item = (&'a String, DataFile)> {
    files.iter().filter(|file| file.rows > 0).map(move |BaseFile { path, rows, bytes, .. }| {
        (path, DataFile { url: format!("{root}/{path}"), rows: *rows, bytes: *bytes, ..DataFile::default() })
    })
}

async fn data_files(
    store: &Arc<dyn BlobStore>,
    earlier: &[Entry],
    files: &[BaseFile],
    staged: &[Move],
) -> Result<Vec<DataFile>> {
    let staged: HashMap<_, _> = staged.iter().map(|file| (&file.path, &file.staged)).collect();
    let described = earlier.iter().map(|entry| &entry.file).filter(|file| !file.statistics.sizes.is_empty());
    let described: HashMap<_, _> = described.map(|file| (&file.url, file)).collect();
    let (mut listed, mut footers) = (Vec::new(), Vec::new());
    for (path, file) in without_statistics(&store.address(), files) {
        match described.get(&file.url) {
            Some(known) => listed.push((*known).clone()),
            None => footers.push(describe(store, path, file, staged.get(path).copied())),
        }
    }
    listed.extend(stream::iter(footers).buffered(FOOTERS_AT_ONCE).try_collect::<Vec<_>>().await?);
    Ok(listed)
}

/// Returns its path.
async fn stage_metadata(metadata: &Metadata, table: &Table, version: u64, stager: &mut Stager) -> Result<String> {
    let path = format!("{}/{version:05}-{}.metadata.json", table.base_metadata_folder(), uuid::Uuid::new_v4());
    stager.stage_bytes(path.clone(), metadata.encode().into()).await.map(|()| path)
}

async fn describe(
    store: &Arc<dyn BlobStore>,
    path: &String,
    file: DataFile,
    staged: Option<&String>,
) -> Result<DataFile> {
    let path = staged.unwrap_or(path);
    match StoredFile::open(store, path, file.bytes).await {
        Ok(stored) => Ok(DataFile { statistics: Statistics::of(&stored.footer), ..file }),
        // A clean-up sweeps the files of a writer that has stalled. They were never committed, so nothing is damaged.
        Err(_) if staged.is_some() && matches!(store.get_range(path, 0..1).await, Ok(None)) => {
            Err(LakeError::StagedTooLongAgo(store.address()).into())
        }
        Err(error) => Err(error),
    }
}

async fn read_metadata(store: &dyn BlobStore, base: Option<&Base>) -> Result<Option<Metadata>> {
    let Some(path) = base.map(|base| &base.iceberg.metadata) else { return Ok(None) };
    let metadata = store.get(path).await?.and_then(|blob| serde_json::from_slice(&blob.bytes).ok());
    if metadata.is_none() {
        tracing::warn!(
            "{}/{path} is missing or damaged, so it is being made again, with one snapshot",
            store.address()
        );
    }
    Ok(metadata)
}
