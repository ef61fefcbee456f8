//! `base/base_N.parquet`: a table's rows as of epoch N, the deleted ones with their `__deleted_at`.
//!
//! A reader takes a new base only if its epoch is past every delta that the reader has applied. So after a load, the
//! deltas are folded in first, and the file gets an epoch that no delta has.

use std::sync::Arc;

use arrow_array::{RecordBatch, new_null_array};
use bytes::Bytes;
use chrono::Utc;
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_writer::ArrowWriterOptions;
use parquet::basic::Compression;
use parquet::file::properties::WriterProperties;
use tidegate_core::{BlobStore, Result};

use super::Export;
use crate::commit::{Ledger, Record, Table};
use crate::compact;
use crate::error::LakeError;
use crate::files::{Conform, FileColumn, StoredFile, arrow_schema, compute};

const ROW_GROUP_BYTES: usize = 32 << 20;

/// A file is made in memory, and a window with a deadline has little of that and of time.
const MOST_BYTES_IN_A_SHORT_WINDOW: u64 = 24 << 20;
/// Added to a window's commit id by each commit that takes an epoch, so that a window in mid-write starts again.
const EPOCH_TAKEN: char = '+';

/// Catches up on what a killed window or compaction has left undone.
pub async fn export_pending(store: Arc<dyn BlobStore>) -> Result<()> {
    export_after_commit(&mut Ledger::open(store).await?, false).await
}

/// For a window that has just committed. Its ledger moves on only if no other window has committed since.
pub async fn export_after_commit(ledger: &mut Ledger, has_deadline: bool) -> Result<()> {
    let is_small =
        |table: &&Table| table.base_files().iter().map(|file| file.bytes).sum::<u64>() <= MOST_BYTES_IN_A_SHORT_WINDOW;
    let (tables, large): (Vec<_>, Vec<_>) =
        unexported(&ledger.record).partition(|table| !has_deadline || is_small(table));
    large
        .iter()
        .for_each(|table| tracing::warn!("{} is too large for a window to export; run `tidegate init`", table.name));
    let keys: Vec<_> = tables.iter().map(|table| table.name.to_string()).collect();
    if keys.is_empty() {
        return Ok(());
    }
    let reloaded = keys.iter().filter(|key| is_reloaded(&ledger.record, key)).cloned().collect();
    let mut latest = compact::fold_tables(ledger.store.clone(), reloaded).await?;
    export(&mut latest, &keys, false).await?;
    let window_commit = |ledger: &Ledger| ledger.record.log.commit_id.trim_end_matches(EPOCH_TAKEN).to_owned();
    if window_commit(&latest) == window_commit(ledger) {
        *ledger = latest;
    }
    Ok(())
}

/// For a compaction.
pub async fn export_bases(ledger: &mut Ledger) -> Result<()> {
    let keys: Vec<_> = unexported(&ledger.record).map(|table| table.name.to_string()).collect();
    export(ledger, &keys, true).await
}

fn is_reloaded(record: &Record, key: &str) -> bool {
    record.pg_cdc.as_ref().is_some_and(|state| state.reloaded.contains(key))
}

/// The tables whose base is newer than its file.
fn unexported(record: &Record) -> impl Iterator<Item = &Table> {
    let tables =
        record.pg_cdc.iter().flat_map(|state| record.tables.iter().map(move |(key, table)| (state, key, table)));
    let behind = tables.filter(|(state, key, table)| match state.reloaded.contains(*key) {
        true => !table.log.lacks_rows && !table.log.is_frozen(),
        false => {
            table.base.is_some() && state.exports.get(*key).is_none_or(|export| export.epoch < table.floor().epoch)
        }
    });
    behind.map(|(.., table)| table)
}

async fn export(ledger: &mut Ledger, keys: &[String], has_compacted: bool) -> Result<()> {
    let (record, mut stager, mut written) = (&ledger.record, ledger.stager(), Vec::new());
    let fresh_epoch = record.log.last_epoch + 1;
    for table in unexported(record).filter(|table| keys.contains(&table.name.to_string())) {
        let (key, floor) = (table.name.to_string(), table.floor());
        let takes_epoch = is_reloaded(record, &key);
        if takes_epoch && floor != table.log.head {
            continue;
        }
        let epoch = if takes_epoch { fresh_epoch } else { floor.epoch };
        let path = format!("{}/base/base_{epoch:06}.parquet", table.folder);
        stager.stage_bytes(path.clone(), whole_base(&ledger.store, table).await?).await?;
        let export = Export { epoch, rows: table.base_rows(), path: Some(path), inherited: None };
        written.push((key, compact::state_of(table), takes_epoch, export));
    }
    let moves = stager.finish().await?;
    let commit = ledger.update(|edit| {
        let Record { pg_cdc: Some(state), tables, log, .. } = &mut edit.record else { return false };
        let mut committed = Vec::new();
        for ((key, made_from, takes_epoch, export), file) in written.iter().zip(&moves) {
            let Some(table) = tables.get_mut(key) else { continue };
            if *takes_epoch {
                let is_current = compact::state_of(table) == *made_from
                    && table.floor() == table.log.head
                    && table.compaction.is_none();
                let Some(base) = table.base.as_mut().filter(|_| is_current && state.reloaded.remove(key)) else {
                    continue;
                };
                (base.version, base.floor.epoch, table.log.head.epoch) = (base.version + 1, export.epoch, export.epoch);
                log.last_epoch = log.last_epoch.max(export.epoch);
                log.commit_id = format!("{}{EPOCH_TAKEN}", log.commit_id);
            } else if state.exports.get(key).is_some_and(|known| known.epoch >= export.epoch) {
                continue;
            }
            edit.replaced.extend(state.exports.insert(key.clone(), export.clone()).and_then(|old| old.path));
            committed.push(file.clone());
        }
        state.last_compacted_at = has_compacted.then(Utc::now).or(state.last_compacted_at);
        edit.record.moves = committed;
        !edit.record.moves.is_empty()
    });
    commit.await.map(drop)
}

async fn whole_base(store: &Arc<dyn BlobStore>, table: &Table) -> Result<Bytes> {
    let (columns, own) = (table.log.shown().columns, [FileColumn::deleted_at()]);
    let schema = arrow_schema(&columns.in_files(), &own);
    let properties = WriterProperties::builder().set_compression(Compression::SNAPPY).build();
    let options = ArrowWriterOptions::new().with_properties(properties).with_skip_arrow_metadata(true);
    let mut writer =
        ArrowWriter::try_new_with_options(Vec::new(), schema.clone(), options).map_err(LakeError::encoding)?;
    // The deleted come first, so that a reader who keeps the last row of each key sees one that was inserted again.
    for (files, own) in [(table.deleted_files(), &own[..]), (table.base_files(), &[])] {
        for file in files {
            let (stored, weight) = (StoredFile::whole(store, &file.path).await?, file.weight);
            let (conform, schema) = (Conform::new(table.columns_of(file), &columns.all, own), schema.clone());
            writer = compute(move || {
                for batch in stored.batches(&conform, weight)? {
                    let (_, mut arrays, rows) = batch?.into_parts();
                    arrays.extend(
                        schema.fields()[arrays.len()..].iter().map(|field| new_null_array(field.data_type(), rows)),
                    );
                    let batch = RecordBatch::try_new(schema.clone(), arrays).map_err(LakeError::encoding)?;
                    writer.write(&batch).map_err(LakeError::encoding)?;
                    if writer.memory_size() > ROW_GROUP_BYTES {
                        writer.flush().map_err(LakeError::encoding)?;
                    }
                }
                Ok(writer)
            })
            .await?;
        }
    }
    Ok(writer.into_inner().map_err(LakeError::encoding)?.into())
}
