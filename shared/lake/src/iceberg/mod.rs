//! An Iceberg v2 table over a base. Its files are staged and committed with the base that they describe, so the two
//! cannot differ. They are derived from the record and from Parquet footers, and are made anew if they are damaged.

mod avro;
mod manifest;
mod metadata;
mod snapshot;
mod statistics;

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use bytes::Bytes;
use chrono::{DateTime, TimeDelta, Utc};
use futures_util::{StreamExt, TryStreamExt, stream};
use tidegate_core::stored::unique_id;
use tidegate_core::{BlobStore, Result};

use self::manifest::Manifest;
use self::metadata::Metadata;
use self::snapshot::Snapshot;
use self::statistics::Statistics;
use crate::columns::FileColumn;
use crate::commit::{Base, BaseFile, Iceberg, Mark, Move, Stager, Table, version_hint};
use crate::error::LakeError;
use crate::files::StoredFile;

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
    let snapshot = Snapshot { id: fastrand::i64(1..), sequence: version as i64 };
    let parent = metadata.current_snapshot();
    let mut manifest = Manifest::new(&schema, snapshot, parent)?;
    list_files(store, &mut manifest, previous.filter(|_| parent.is_some()), &next.files, staged).await?;

    let (folder, id) = (format!("{}/metadata", table.folder), unique_id());
    let (manifest_path, list_path) =
        (format!("{folder}/{id}-m0.avro"), format!("{folder}/snap-{}-{id}.avro", snapshot.id));
    metadata.add_snapshot(snapshot, made_at, &format!("{root}/{list_path}"), manifest.tallies, next.floor.epoch);
    let (manifest, list) = manifest.finish(&format!("{root}/{manifest_path}"))?;
    let iceberg = Iceberg {
        root,
        metadata: metadata_path(table, version),
        hinted_metadata: Some(version_hint::metadata_path(&table.folder, version)),
        manifest_list: list_path.clone(),
        manifest: manifest_path.clone(),
        snapshot_id: snapshot.id,
        oldest_replaced_at: metadata.oldest_replaced_at(),
    };
    stager.stage_bytes(manifest_path, manifest.into()).await?;
    stager.stage_bytes(list_path, list.into()).await?;
    stage_metadata(&metadata, &iceberg, stager).await?;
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
    let version = base.version + 1;
    let iceberg = Iceberg {
        metadata: metadata_path(table, version),
        hinted_metadata: base.iceberg.hinted_metadata.map(|_| version_hint::metadata_path(&table.folder, version)),
        oldest_replaced_at: metadata.oldest_replaced_at(),
        ..base.iceberg
    };
    stage_metadata(&metadata, &iceberg, stager).await?;
    Ok(Base { version, iceberg, ..base })
}

/// Gives `manifest` an entry for each of `files`, and for each of the parent's that is not among them.
async fn list_files(
    store: &Arc<dyn BlobStore>,
    manifest: &mut Manifest,
    parent: Option<&Base>,
    files: &[BaseFile],
    staged: &[Move],
) -> Result<()> {
    let root = store.address();
    let earlier = by_url(&root, parent.map_or(&[], |base| &base.files));
    let live = by_url(&root, files);
    let mut unlisted: HashSet<_> = live.iter().map(|(url, _)| url.as_str()).collect();
    let removed: Vec<_> = earlier.iter().filter(|(url, _)| !unlisted.contains(url.as_str())).collect();
    if let Some(path) = parent.map(|base| &base.iceberg.manifest) {
        let blob = store.get(path).await?;
        if blob.and_then(|blob| manifest.copy_from(&blob.bytes, |url| unlisted.remove(url))).is_none() {
            tracing::warn!("{root}/{path} is missing or damaged, so it is being made again");
        }
    }
    removed.into_iter().try_for_each(|(url, file)| manifest.remove(url, file))?;

    let staged: HashMap<_, _> = staged.iter().map(|file| (&file.path, &file.staged)).collect();
    let earlier: HashSet<_> = earlier.iter().map(|(url, _)| url).collect();
    let unlisted = live.iter().filter(|(url, _)| unlisted.contains(url.as_str()));
    let footers: Vec<_> =
        unlisted.map(|(url, file)| describe(store, url.clone(), file, staged.get(&file.path).copied())).collect();
    let mut footers = stream::iter(footers).buffered(FOOTERS_AT_ONCE);
    while let Some((url, file, statistics)) = footers.try_next().await? {
        if earlier.contains(&url) {
            manifest.keep(&url, file, statistics)?
        } else {
            manifest.add(&url, file, statistics)?
        }
    }
    Ok(())
}

/// Iceberg is not told of an empty file.
fn by_url<'a>(root: &str, files: &'a [BaseFile]) -> Vec<(String, &'a BaseFile)> {
    files.iter().filter(|file| file.rows > 0).map(|file| (format!("{root}/{}", file.path), file)).collect()
}

/// Catalogs and readers of a folder expect different names, so it is written under both.
async fn stage_metadata(metadata: &Metadata, iceberg: &Iceberg, stager: &mut Stager) -> Result<()> {
    let bytes = Bytes::from(metadata.encode());
    stager.stage_bytes(iceberg.metadata.clone(), bytes.clone()).await?;
    if let Some(path) = &iceberg.hinted_metadata {
        stager.stage_bytes(path.clone(), bytes).await?;
    }
    Ok(())
}

async fn describe<'a>(
    store: &Arc<dyn BlobStore>,
    url: String,
    file: &'a BaseFile,
    staged: Option<&String>,
) -> Result<(String, &'a BaseFile, Statistics)> {
    let path = staged.unwrap_or(&file.path);
    match StoredFile::open(store, path, file.bytes).await {
        Ok(stored) => Ok((url, file, Statistics::of(&stored.footer))),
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

fn metadata_path(table: &Table, version: u64) -> String {
    format!("{}/metadata/{version:05}-{}.metadata.json", table.folder, uuid::Uuid::new_v4())
}
