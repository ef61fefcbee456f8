//! An Iceberg v2 table over a base. Its files are staged and committed with the base that they describe, so the two
//! cannot differ. They are derived from the record and from Parquet footers, and are made anew if they are damaged.

mod manifest;
mod metadata;
mod statistics;

use std::collections::HashMap;
use std::sync::Arc;

use chrono::{DateTime, TimeDelta, Utc};
use futures_util::{StreamExt, TryStreamExt, stream};
use tidegate_core::stored::unique_id;
use tidegate_core::{BlobStore, Result};

use self::manifest::{Manifest, Snapshot};
use self::metadata::Metadata;
use self::statistics::Statistics;
use crate::commit::{Base, BaseFile, Iceberg, Mark, Move, Stager, Table};
use crate::files::{FileColumn, StoredFile};

const FOOTERS_AT_ONCE: usize = 32;

pub struct NextBase {
    pub floor: Mark,
    pub columns: Vec<FileColumn>,
    pub files: Vec<BaseFile>,
    pub deleted: Vec<BaseFile>,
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
    let mut metadata =
        read_metadata(&**store, previous).await?.unwrap_or_else(|| Metadata::new(format!("{root}/{}", table.folder)));
    let schema = metadata.use_columns(&next.columns);
    let snapshot = Snapshot { id: fastrand::i64(1..), parent: metadata.current_snapshot(), sequence: version as i64 };

    let live = next.files.iter().filter(|file| file.rows > 0);
    let mut unlisted: HashMap<_, _> = live.map(|file| (format!("{root}/{}", file.path), file)).collect();
    let mut manifest = Manifest::new(&schema, snapshot)?;
    if let Some(path) = previous.map(|base| &base.iceberg.manifest) {
        let bytes = store.get(path).await?.map(|blob| blob.bytes);
        if !bytes.is_some_and(|bytes| manifest.keep_from(&bytes, |url| unlisted.remove(url).is_some())) {
            tracing::warn!("{root}/{path} is missing or damaged, so it is being made again");
        }
    }
    let staged: HashMap<_, _> = staged.iter().map(|file| (&file.path, &file.staged)).collect();
    let added = next.files.iter().filter_map(|file| unlisted.remove_entry(&format!("{root}/{}", file.path)));
    let footers: Vec<_> =
        added.map(|(url, file)| describe(store, url, file, staged.get(&file.path).copied())).collect();
    let mut footers = stream::iter(footers).buffered(FOOTERS_AT_ONCE);
    while let Some((url, file, statistics)) = footers.try_next().await? {
        manifest.add(&url, file, statistics)?;
    }
    drop(footers);

    let (folder, id) = (format!("{}/metadata", table.folder), unique_id());
    let (manifest_path, list_path) =
        (format!("{folder}/{id}-m0.avro"), format!("{folder}/snap-{}-{id}.avro", snapshot.id));
    let (manifest, list) = manifest.finish(&format!("{root}/{manifest_path}"))?;
    metadata.add_snapshot(snapshot, made_at, &format!("{root}/{list_path}"), &next);
    let iceberg = Iceberg {
        root,
        metadata: metadata_path(table, version),
        manifest_list: list_path.clone(),
        manifest: manifest_path.clone(),
        snapshot_id: snapshot.id,
        oldest_replaced_at: metadata.oldest_replaced_at(),
    };
    for (path, bytes) in [(manifest_path, manifest), (list_path, list), (iceberg.metadata.clone(), metadata.encode())] {
        stager.stage_bytes(path, bytes.into()).await?;
    }
    let NextBase { floor, columns, files, deleted } = next;
    Ok(Base { version, made_at, floor, columns, files, deleted, iceberg })
}

/// Stages metadata without the snapshots that had been replaced by `cutoff`.
pub async fn expire(
    store: &Arc<dyn BlobStore>,
    table: &Table,
    base: Base,
    cutoff: DateTime<Utc>,
    stager: &mut Stager,
) -> Result<Base> {
    let Some(mut metadata) = read_metadata(&**store, Some(&base)).await? else {
        let Base { floor, columns, files, deleted, .. } = base;
        return snapshot(store, table, NextBase { floor, columns, files, deleted }, &[], stager).await;
    };
    metadata.expire(cutoff);
    let path = metadata_path(table, base.version + 1);
    stager.stage_bytes(path.clone(), metadata.encode().into()).await?;
    let iceberg = Iceberg { metadata: path, oldest_replaced_at: metadata.oldest_replaced_at(), ..base.iceberg };
    Ok(Base { version: base.version + 1, iceberg, ..base })
}

async fn describe<'a>(
    store: &Arc<dyn BlobStore>,
    url: String,
    file: &'a BaseFile,
    staged: Option<&String>,
) -> Result<(String, &'a BaseFile, Statistics)> {
    let stored = StoredFile::open(store, staged.unwrap_or(&file.path), file.bytes).await?;
    Ok((url, file, Statistics::of(&stored.footer)))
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

fn metadata_path(table: &Table, version: u64) -> String {
    format!("{}/metadata/{version:05}-{}.metadata.json", table.folder, uuid::Uuid::new_v4())
}
