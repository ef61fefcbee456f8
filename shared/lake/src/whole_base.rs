//! A table's base as one Parquet file, for readers that take no other.

use std::sync::Arc;

use arrow_array::{RecordBatch, new_null_array};
use bytes::Bytes;
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_writer::ArrowWriterOptions;
use parquet::basic::Compression;
use parquet::file::properties::WriterProperties;
use tidegate_core::{BlobStore, Result};

use crate::columns::{FileColumn, arrow_schema};
use crate::commit::Table;
use crate::error::LakeError;
use crate::files::{Conform, StoredFile, compute};

const ROW_GROUP_BYTES: usize = 32 << 20;

/// It is made in memory. The deleted rows are in it too, with their `__deleted_at`.
pub async fn whole_base(store: &Arc<dyn BlobStore>, table: &Table) -> Result<Bytes> {
    let columns = table.log.shown().columns;
    let own = [FileColumn::deleted_at()];
    let schema = arrow_schema(&columns.in_files(), &own);
    let properties = WriterProperties::builder().set_compression(Compression::SNAPPY).build();
    let options = ArrowWriterOptions::new().with_properties(properties).with_skip_arrow_metadata(true);
    let mut writer =
        ArrowWriter::try_new_with_options(Vec::new(), schema.clone(), options).map_err(LakeError::encoding)?;
    // The deleted come first, so that a reader who keeps the last row of each key sees one that was inserted again.
    for (files, own) in [(table.deleted_files(), &own[..]), (table.base_files(), &[])] {
        for file in files {
            let stored = StoredFile::whole(store, &file.path).await?;
            let weight = file.weight;
            let conform = Conform::new(table.columns_of(file), &columns.all, own);
            let schema = schema.clone();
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
