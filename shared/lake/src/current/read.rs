//! Reads a Parquet file of the table, whoever wrote it: by field id, a row group at a time, and only the pages needed.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream};
use parquet::DecodeResult;
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{ArrowReaderOptions, ParquetRecordBatchReader, RowSelection};
use parquet::arrow::push_decoder::{ParquetPushDecoder, ParquetPushDecoderBuilder};
use parquet::file::metadata::{PageIndexPolicy, ParquetMetaData, ParquetMetaDataPushDecoder};
use tidegate_core::Result;

use super::table_files::{TableFiles, damaged};
use crate::columns::{FileColumn, LakeColumn};
use crate::files::{Conform, fetch};
use crate::iceberg::DataFile;
use crate::types::LakeType;

pub const FOOTER_GUESS: u64 = 64 << 10;
/// One request for a gap of this size costs less than a second request.
const GAP_BYTES: u64 = 1 << 20;
const BATCH_BYTES: i64 = 1 << 20;
const REQUESTS_AT_ONCE: usize = 8;

pub struct OpenFile {
    source: Source,
    pub footer: Arc<ParquetMetaData>,
}

struct Source {
    files: TableFiles,
    url: String,
    /// The end of the file, and where that starts.
    tail: (u64, Bytes),
}

impl OpenFile {
    /// Fetches the last `tail` bytes at once.
    pub async fn open(files: &TableFiles, file: &DataFile, tail: u64) -> Result<Self> {
        let (url, start) = (&file.url, file.bytes.saturating_sub(tail));
        let tail = (start, fetch(&*files.store, &files.path(url)?, start..file.bytes).await?);
        let source = Source { files: files.clone(), url: url.clone(), tail };
        let decoder = ParquetMetaDataPushDecoder::try_new(file.bytes).map_err(|cause| damaged(url, cause))?;
        let mut decoder =
            decoder.with_column_index_policy(PageIndexPolicy::Skip).with_offset_index_policy(PageIndexPolicy::Optional);
        let footer = loop {
            match decoder.try_decode().map_err(|cause| damaged(url, cause))? {
                DecodeResult::NeedsData(ranges) => {
                    let pieces = source.fetch(&ranges).await?;
                    decoder.push_ranges(ranges, pieces).map_err(|cause| damaged(url, cause))?;
                }
                DecodeResult::Data(footer) if footer.file_metadata().num_rows() as u64 == file.rows => break footer,
                _ => return Err(damaged(url, "it does not have the rows that its manifest counts")),
            }
        };
        Ok(Self { source, footer: Arc::new(footer) })
    }

    pub fn conform_to(&self, wanted: &[LakeColumn]) -> Conform {
        let roots = self.footer.file_metadata().schema_descr().root_schema().get_fields().iter();
        let with_ids = roots.map(|field| field.get_basic_info()).filter(|field| field.has_id());
        // Only ids and names decide where a column goes.
        let columns: Vec<_> = with_ids.map(|field| FileColumn::new(field.id(), field.name(), LakeType::Text)).collect();
        Conform::new(&columns, wanted, &[])
    }

    pub fn columns_for(&self, conform: &Conform) -> ProjectionMask {
        conform.projection(self.footer.file_metadata().schema_descr())
    }

    /// Of all rows, or of those at the rising positions `only`.
    pub fn row_groups(&self, columns: ProjectionMask, only: Option<&[u64]>) -> Result<RowGroups<'_>> {
        let rows = self.footer.file_metadata().num_rows();
        let chunks = self.footer.row_groups().iter().flat_map(|group| group.columns().iter().enumerate());
        let bytes = chunks
            .filter(|(leaf, _)| columns.leaf_included(*leaf))
            .map(|(_, chunk)| chunk.unencoded_byte_array_data_bytes().unwrap_or(0).max(chunk.uncompressed_size()));
        let batch_rows = (BATCH_BYTES / (bytes.fold(0, i64::saturating_add) / rows.max(1)).max(1)).clamp(1, 8192);
        let options = ArrowReaderOptions::new().with_skip_arrow_metadata(true);
        let decoder =
            ParquetPushDecoderBuilder::try_new_decoder_with_options(self.footer.clone(), options).and_then(|all| {
                let all = all.with_projection(columns).with_batch_size(batch_rows as usize);
                let Some(positions) = only else { return all.build() };
                let ranges = positions.iter().map(|&position| position as usize..position as usize + 1);
                all.with_row_selection(RowSelection::from_consecutive_ranges(ranges, rows as usize)).build()
            });
        Ok(RowGroups { source: &self.source, decoder: decoder.map_err(|cause| damaged(&self.source.url, cause))? })
    }
}

pub struct RowGroups<'a> {
    source: &'a Source,
    decoder: ParquetPushDecoder,
}

impl RowGroups<'_> {
    /// What it returns decodes as it is iterated, and fetches nothing.
    pub async fn next(&mut self) -> Result<Option<ParquetRecordBatchReader>> {
        let url = &self.source.url;
        loop {
            match self.decoder.try_next_reader().map_err(|cause| damaged(url, cause))? {
                DecodeResult::NeedsData(ranges) => {
                    let pieces = self.source.fetch(&ranges).await?;
                    self.decoder.push_ranges(ranges, pieces).map_err(|cause| damaged(url, cause))?;
                }
                DecodeResult::Data(reader) => return Ok(Some(reader)),
                DecodeResult::Finished => return Ok(None),
            }
        }
    }
}

impl Source {
    async fn fetch(&self, ranges: &[Range<u64>]) -> Result<Vec<Bytes>> {
        let mut missing: Vec<_> = ranges.iter().filter(|range| range.start < self.tail.0).cloned().collect();
        missing.sort_by_key(|range| range.start);
        missing.dedup_by(|next, last| {
            let is_near = next.start <= last.end.saturating_add(GAP_BYTES);
            last.end = if is_near { last.end.max(next.end) } else { last.end };
            is_near
        });
        let (store, path) = (&*self.files.store, self.files.path(&self.url)?);
        let requests: Vec<_> = missing.iter().map(|range| fetch(store, &path, range.clone())).collect();
        let fetched: Vec<_> = stream::iter(requests).buffered(REQUESTS_AT_ONCE).try_collect().await?;
        let pieces: Vec<_> = missing.iter().map(|range| range.start).zip(fetched).chain([self.tail.clone()]).collect();
        let slice = |range: &Range<u64>| {
            let holds = |(at, piece): &&(u64, Bytes)| *at <= range.start && range.end <= at + piece.len() as u64;
            let (at, piece) = pieces.iter().find(holds).filter(|_| range.start <= range.end)?;
            Some(piece.slice((range.start - at) as usize..(range.end - at) as usize))
        };
        ranges.iter().map(slice).collect::<Option<_>>().ok_or_else(|| damaged(&self.url, "it ends early"))
    }
}
