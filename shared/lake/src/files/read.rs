//! Reads a committed file, whole or in part.

use std::borrow::Borrow;
use std::ops::Range;
use std::sync::Arc;

use arrow_array::RecordBatch;
use bytes::{Buf, Bytes};
use futures_util::future::try_join_all;
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReaderBuilder};
use parquet::errors::ParquetError;
use parquet::file::metadata::{ParquetMetaData, ParquetMetaDataReader};
use parquet::file::reader::{ChunkReader, Length};
use tidegate_core::{BlobStore, Error, Result};

use super::Conform;
use crate::error::LakeError;

const FOOTER_GUESS: u64 = 64 << 10;
/// Up to this size, one request for all of a file beats several for its parts.
const SMALL_FILE_BYTES: u64 = 1 << 20;
const BATCH_BYTES: i64 = 1 << 20;

/// The parts of a file that have been fetched, each with its offset.
#[derive(Clone)]
struct Pieces(Vec<(u64, Bytes)>);

impl Pieces {
    fn from(&self, start: u64) -> Result<Bytes, ParquetError> {
        let within = |(at, piece): &(u64, Bytes)| {
            start
                .checked_sub(*at)
                .filter(|offset| *offset < piece.len() as u64)
                .map(|offset| piece.slice(offset as usize..))
        };
        self.0.iter().filter_map(within).max_by_key(Bytes::len).ok_or_else(ends_early)
    }
}

fn ends_early() -> ParquetError {
    ParquetError::EOF("it ends early".to_owned())
}

impl Length for Pieces {
    fn len(&self) -> u64 {
        self.0.iter().map(|(at, piece)| at + piece.len() as u64).max().unwrap_or(0)
    }
}

impl ChunkReader for Pieces {
    type T = bytes::buf::Reader<Bytes>;

    fn get_read(&self, start: u64) -> Result<Self::T, ParquetError> {
        self.from(start).map(Buf::reader)
    }

    fn get_bytes(&self, start: u64, length: usize) -> Result<Bytes, ParquetError> {
        let rest = if length == 0 { Bytes::new() } else { self.from(start)? };
        (length <= rest.len()).then(|| rest.slice(..length)).ok_or_else(ends_early)
    }
}

#[derive(Clone)]
pub struct StoredFile {
    store: Arc<dyn BlobStore>,
    path: String,
    pub footer: Arc<ParquetMetaData>,
    pieces: Pieces,
    is_whole: bool,
}

impl StoredFile {
    pub async fn whole(store: &Arc<dyn BlobStore>, path: &str) -> Result<Self> {
        let bytes = store.get(path).await?.ok_or_else(|| LakeError::missing(&**store, path))?.bytes;
        let footer = ParquetMetaDataReader::new().parse_and_finish(&bytes);
        let footer = Arc::new(footer.map_err(|cause| LakeError::damaged(&**store, path, cause))?);
        Ok(Self {
            store: store.clone(),
            path: path.to_owned(),
            footer,
            pieces: Pieces(vec![(0, bytes)]),
            is_whole: true,
        })
    }

    /// Fetches as little as it can. `size` is the file's.
    pub async fn open(store: &Arc<dyn BlobStore>, path: &str, size: u64) -> Result<Self> {
        if size <= SMALL_FILE_BYTES {
            return Self::whole(store, path).await;
        }
        let (mut reader, mut wanted) = (ParquetMetaDataReader::new(), FOOTER_GUESS);
        let footer = loop {
            let tail = fetch(&**store, path, size.saturating_sub(wanted)..size).await?;
            match reader.try_parse_sized(&tail, size) {
                Err(ParquetError::NeedMoreData(needed)) if needed as u64 > wanted && wanted < size => {
                    wanted = needed as u64
                }
                outcome => break outcome.and_then(|()| reader.finish()),
            }
        };
        let footer = Arc::new(footer.map_err(|cause| LakeError::damaged(&**store, path, cause))?);
        Ok(Self { store: store.clone(), path: path.to_owned(), footer, pieces: Pieces(Vec::new()), is_whole: false })
    }

    /// Fetches the columns that `conform` needs.
    pub async fn fetch_for(mut self, conform: &Conform) -> Result<Self> {
        if self.is_whole {
            return Ok(self);
        }
        let (mask, mut ranges) = (self.mask(conform), Vec::<Range<u64>>::new());
        for group in self.footer.row_groups() {
            for (_, chunk) in group.columns().iter().enumerate().filter(|(leaf, _)| mask.leaf_included(*leaf)) {
                let start = chunk.dictionary_page_offset().unwrap_or(chunk.data_page_offset()) as u64;
                let end = start.saturating_add(chunk.compressed_size() as u64);
                match ranges
                    .last_mut()
                    .filter(|last| (last.end..last.end.saturating_add(SMALL_FILE_BYTES)).contains(&start))
                {
                    Some(last) => last.end = end,
                    None => ranges.push(start..end),
                }
            }
        }
        let fetched = try_join_all(ranges.iter().map(|range| fetch(&*self.store, &self.path, range.clone()))).await?;
        self.pieces = Pieces(ranges.iter().map(|range| range.start).zip(fetched).collect());
        Ok(self)
    }

    pub fn rows(&self) -> u64 {
        self.footer.file_metadata().num_rows() as u64
    }

    /// Decodes what has been fetched. `weight` is about what its rows take in memory, if that is known.
    pub fn batches<C: Borrow<Conform>>(
        &self,
        conform: C,
        weight: u64,
    ) -> Result<impl Iterator<Item = Result<RecordBatch>> + use<C>> {
        let encoded: i64 = self.footer.row_groups().iter().map(|group| group.total_byte_size()).sum();
        let row_bytes = encoded.max(weight as i64) / self.rows().max(1) as i64;
        let options = ArrowReaderOptions::new().with_skip_arrow_metadata(true);
        let reader = ArrowReaderMetadata::try_new(self.footer.clone(), options).and_then(|footer| {
            ParquetRecordBatchReaderBuilder::new_with_metadata(self.pieces.clone(), footer)
                .with_projection(self.mask(conform.borrow()))
                .with_batch_size((BATCH_BYTES / row_bytes.max(1)).clamp(1, 8192) as usize)
                .build()
        });
        let (reader, file) = (reader.map_err(|cause| self.damaged(cause))?, self.clone());
        Ok(reader.map(move |batch| {
            batch.and_then(|batch| conform.borrow().apply(&batch)).map_err(|cause| file.damaged(cause))
        }))
    }

    pub fn damaged(&self, cause: impl ToString) -> Error {
        LakeError::damaged(&*self.store, &self.path, cause).into()
    }

    fn mask(&self, conform: &Conform) -> ProjectionMask {
        conform.projection(self.footer.file_metadata().schema_descr())
    }
}

pub async fn fetch(store: &dyn BlobStore, path: &str, range: Range<u64>) -> Result<Bytes> {
    let bytes = store.get_range(path, range.clone()).await?.ok_or_else(|| LakeError::missing(store, path))?;
    let is_whole = bytes.len() as u64 == range.end - range.start;
    if is_whole { Ok(bytes) } else { Err(LakeError::damaged(store, path, ends_early()).into()) }
}
