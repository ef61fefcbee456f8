//! Encodes batches of rows as Parquet files of a useful size.

use arrow_array::{Array, RecordBatch};
use arrow_schema::SchemaRef;
use bytes::Bytes;
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_writer::ArrowWriterOptions;
use parquet::basic::Compression;
use parquet::file::properties::{EnabledStatistics, WriterProperties, WriterPropertiesBuilder};
use tidegate_core::Result;

use super::{Bounds, Keys};
use crate::error::LakeError;

const LEAST_FILE_WEIGHT: u64 = 16 << 20;
/// A file is held whole while it is written and while it is read.
const LARGEST_FILE_BYTES: usize = 24 << 20;

/// What rows take in memory.
pub fn weight(batch: &RecordBatch) -> u64 {
    batch.columns().iter().map(|column| column.to_data().get_slice_memory_size().unwrap_or(0) as u64).sum()
}

/// Small files make a change cheap to fold in, and large ones keep a large table's list of them short.
pub fn file_weight_for(table_weight: u64) -> u64 {
    (table_weight / 128).clamp(LEAST_FILE_WEIGHT, 256 << 20)
}

pub struct Encoded {
    pub bytes: Bytes,
    pub rows: u64,
    pub weight: u64,
    pub keys: Option<Bounds>,
}

pub struct Packer {
    /// The places of the key's columns, and of `__exact`.
    key: Vec<usize>,
    exact: usize,
    /// A file ends when its rows weigh this much.
    pub file_weight: u64,
    open: Option<(ArrowWriter<Vec<u8>>, Encoded)>,
    pub full: Vec<Encoded>,
}

impl Packer {
    pub fn new(key: Vec<usize>, exact: usize, file_weight: u64) -> Self {
        Self { key, exact, file_weight, open: None, full: Vec::new() }
    }

    /// An empty batch makes a file too, if no other follows.
    pub fn write(&mut self, batch: &RecordBatch) -> Result<()> {
        let (writer, file) = match &mut self.open {
            Some(open) => open,
            closed => closed.insert((
                writer_for(batch.schema(), batch.num_rows())?,
                Encoded { bytes: Bytes::new(), rows: 0, weight: 0, keys: None },
            )),
        };
        writer.write(batch).map_err(LakeError::encoding)?;
        (file.rows, file.weight) = (file.rows + batch.num_rows() as u64, file.weight + weight(batch));
        if !self.key.is_empty() {
            Bounds::widen(&mut file.keys, &Keys::of(batch, &self.key, self.exact));
        }
        let is_full = file.weight >= self.file_weight || writer.bytes_written() >= LARGEST_FILE_BYTES - ROW_GROUP_BYTES;
        if is_full { self.close() } else { Ok(()) }
    }

    pub fn close(&mut self) -> Result<()> {
        if let Some((writer, file)) = self.open.take() {
            self.full.push(Encoded { bytes: writer.into_inner().map_err(LakeError::encoding)?.into(), ..file });
        }
        Ok(())
    }
}

/// Pages wait in memory until their row group ends.
const ROW_GROUP_BYTES: usize = 8 << 20;

/// `rows` is the least that the file will have.
pub fn properties_for(rows: usize) -> WriterPropertiesBuilder {
    WriterProperties::builder()
        .set_statistics_enabled(EnabledStatistics::Chunk)
        // In a small file a dictionary costs more to set up than it saves.
        .set_dictionary_enabled(rows >= 1000)
        // A column with many distinct values gives up on its dictionary early.
        .set_dictionary_page_size_limit(64 << 10)
        .set_created_by(concat!("tidegate version ", env!("CARGO_PKG_VERSION")).to_owned())
}

pub fn writer_for(fields: SchemaRef, rows: usize) -> Result<ArrowWriter<Vec<u8>>> {
    writer_with(
        fields,
        properties_for(rows).set_compression(Compression::SNAPPY).set_max_row_group_bytes(Some(ROW_GROUP_BYTES)),
    )
}

pub fn writer_with(fields: SchemaRef, properties: WriterPropertiesBuilder) -> Result<ArrowWriter<Vec<u8>>> {
    let options = ArrowWriterOptions::new().with_properties(properties.build()).with_skip_arrow_metadata(true);
    Ok(ArrowWriter::try_new_with_options(Vec::new(), fields, options).map_err(LakeError::encoding)?)
}
