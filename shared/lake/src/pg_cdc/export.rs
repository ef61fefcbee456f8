//! `base/base_N.parquet`: a table's rows as of epoch N, the deleted ones with their `__deleted_at`.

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
use crate::commit::{Ledger, Table};
use crate::error::LakeError;
use crate::files::{Conform, FileColumn, StoredFile, arrow_schema, compute};

const ROW_GROUP_BYTES: usize = 32 << 20;

/// Catches up on what a killed window or compaction has left undone.
pub async fn export_pending(store: Arc<dyn BlobStore>) -> Result<()> {
    export_bases(&mut Ledger::open(store).await?, false).await
}

/// Exports each base that is newer than its file.
pub async fn export_bases(ledger: &mut Ledger, has_compacted: bool) -> Result<()> {
    let Some(state) = &ledger.record.pg_cdc else { return Ok(()) };
    let is_behind = |known: Option<&Export>, epoch| known.is_none_or(|export| export.epoch < epoch);
    let tables = ledger.record.tables.iter().filter(|(key, table)| {
        table.base.as_ref().is_some_and(|base| is_behind(state.exports.get(*key), base.floor.epoch))
    });
    let (mut stager, mut written) = (ledger.stager(), Vec::new());
    for (key, table) in tables {
        let (epoch, rows) = (table.floor().epoch, table.base_rows());
        let path = format!("{}/base/base_{epoch:06}.parquet", table.folder);
        stager.stage_bytes(path.clone(), whole_base(&ledger.store, table).await?).await?;
        written.push((key.clone(), Export { epoch, rows, path: Some(path), inherited: None }));
    }
    let moves = stager.finish().await?;
    let commit = ledger.update(|edit| {
        let Some(state) = &mut edit.record.pg_cdc else { return false };
        for ((key, export), file) in written.iter().zip(&moves) {
            if is_behind(state.exports.get(key), export.epoch) {
                edit.replaced.extend(state.exports.insert(key.clone(), export.clone()).and_then(|old| old.path));
                edit.record.moves.push(file.clone());
            }
        }
        state.last_compacted_at = has_compacted.then(Utc::now).or(state.last_compacted_at);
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
