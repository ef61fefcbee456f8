//! Finding a table's deltas, which the record counts but does not list.

use tidegate_core::{BlobStore, Result};

use super::{Mark, Table};
use crate::columns::FileColumn;
use crate::error::LakeError;

pub struct DeltaFile<'a> {
    pub epoch: u64,
    pub path: String,
    pub bytes: u64,
    pub columns: &'a [FileColumn],
}

/// Those past `after` and up to `until` that are there, in order.
pub async fn present_deltas<'a>(
    store: &dyn BlobStore,
    table: &'a Table,
    after: Mark,
    until: Mark,
) -> Result<Vec<DeltaFile<'a>>> {
    if after.epoch >= until.epoch {
        return Ok(Vec::new());
    }
    let runs: Vec<_> = table.log.runs_after(after.epoch).collect();
    let listed = store.list(&table.deltas_folder()).await?.into_iter().filter_map(|file| {
        let epoch = Table::epoch_of(&file.name).filter(|epoch| *epoch <= until.epoch)?;
        let (_, columns) = runs.iter().find(|(epochs, _)| epochs.contains(&epoch))?;
        Some(DeltaFile { epoch, path: table.delta_path(epoch), bytes: file.bytes, columns })
    });
    let mut files: Vec<_> = listed.collect();
    files.sort_by_key(|file| file.epoch);
    Ok(files)
}

/// The one delta past `after` and up to `until`, if there is just one. Finding it takes no listing.
pub fn only_delta(table: &Table, after: Mark, until: Mark) -> Option<DeltaFile<'_>> {
    let (epoch, is_only) = (until.epoch, until.files == after.files.saturating_add(1));
    let (_, columns) = table.log.runs_after(after.epoch).find(|(epochs, _)| is_only && epochs.contains(&epoch))?;
    Some(DeltaFile { epoch, path: table.delta_path(epoch), bytes: 0, columns })
}

/// The deltas past `after` and up to `until`, or an error unless they are just those that were committed.
pub async fn all_deltas<'a>(
    store: &dyn BlobStore,
    table: &'a Table,
    after: Mark,
    until: Mark,
) -> Result<Vec<DeltaFile<'a>>> {
    let (files, expected) =
        (present_deltas(store, table, after, until).await?, until.files.saturating_sub(after.files));
    if files.len() as u64 == expected {
        return Ok(files);
    }
    let cause = format!(
        "epochs {} to {} should be {expected} files, and {} are there",
        after.epoch + 1,
        until.epoch,
        files.len()
    );
    Err(LakeError::damaged(store, &table.deltas_folder(), cause).into())
}
