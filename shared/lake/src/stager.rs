//! Encodes full buffers as Parquet and uploads them to the staging folder, while the next rows are being read.

use std::sync::Arc;
use std::time::{Duration, Instant};

use arrow_array::RecordBatch;
use bytes::Bytes;
use chrono::Utc;
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_writer::ArrowWriterOptions;
use parquet::basic::Compression;
use parquet::errors::ParquetError;
use parquet::file::properties::{EnabledStatistics, WriterProperties};
use tidegate_core::stored::unique_id;
use tidegate_core::{BlobStore, Result};
use tokio::sync::Semaphore;
use tokio::task::JoinSet;

use crate::buffer::RowBuffer;
use crate::error::LakeError;
use crate::ledger::CONCURRENT_REQUESTS;
use crate::record::Move;

/// What may be on its way out while the buffers fill again.
const IN_FLIGHT_BYTES: usize = 16 << 20;
const ENCODERS: usize = 2;

pub struct Stager {
    store: Arc<dyn BlobStore>,
    encoders: Arc<Semaphore>,
    /// Each yields the size of its buffer and the time that it took.
    jobs: JoinSet<Result<(usize, Duration)>>,
    pub bytes_in_flight: usize,
    /// As last measured on a file large enough to tell.
    pub seconds_per_byte: Option<f64>,
    pub moves: Vec<Move>,
}

impl Stager {
    pub fn new(store: Arc<dyn BlobStore>) -> Self {
        let encoders = Arc::new(Semaphore::new(ENCODERS));
        Self { store, encoders, jobs: JoinSet::new(), bytes_in_flight: 0, seconds_per_byte: None, moves: Vec::new() }
    }

    /// `convert` runs on an encoder's thread, and yields about `size` bytes.
    pub async fn stage(
        &mut self,
        size: usize,
        epoch: u64,
        path: String,
        convert: impl FnOnce() -> Result<RowBuffer> + Send + 'static,
    ) -> Result<()> {
        while !self.jobs.is_empty()
            && (self.bytes_in_flight + size > IN_FLIGHT_BYTES || self.jobs.len() >= CONCURRENT_REQUESTS)
        {
            self.finish_one().await?;
        }
        // Not named .parquet, so that no reader's glob finds an uncommitted file.
        let staged = format!("_tidegate/staging/{}-{}.staged", Utc::now().timestamp(), unique_id());
        self.moves.push(Move { staged: staged.clone(), path: path.clone() });
        self.bytes_in_flight += size;
        let (store, encoders) = (self.store.clone(), self.encoders.clone());
        self.jobs.spawn(async move {
            let turn = encoders.acquire().await;
            let started = Instant::now();
            let failed = |cause: String| LakeError::Encoding { path: path.clone(), cause };
            let work = move || convert().map(|buffer| encode(&buffer.finish(epoch)?));
            let encoded = tokio::task::spawn_blocking(work).await.map_err(|cause| failed(cause.to_string()))??;
            drop(turn);
            store.put(&staged, encoded.map_err(|cause| failed(cause.to_string()))?).await?;
            Ok((size, started.elapsed()))
        });
        Ok(())
    }

    /// Waits until every file is in the staging folder.
    pub async fn finish(&mut self) -> Result<Vec<Move>> {
        while !self.jobs.is_empty() {
            self.finish_one().await?;
        }
        Ok(std::mem::take(&mut self.moves))
    }

    /// Takes note of the uploads that have ended, without waiting.
    pub fn collect_finished(&mut self) -> Result<()> {
        while let Some(joined) = self.jobs.try_join_next() {
            self.note(joined)?;
        }
        Ok(())
    }

    async fn finish_one(&mut self) -> Result<()> {
        let joined = self.jobs.join_next().await;
        joined.map_or(Ok(()), |joined| self.note(joined))
    }

    fn note(&mut self, joined: Result<Result<(usize, Duration)>, tokio::task::JoinError>) -> Result<()> {
        let (size, took) =
            joined.map_err(|cause| LakeError::Encoding { path: "a file".into(), cause: cause.to_string() })??;
        self.bytes_in_flight -= size;
        if size >= 1 << 20 {
            self.seconds_per_byte = Some(took.as_secs_f64() / size as f64);
        }
        Ok(())
    }
}

fn encode(batch: &RecordBatch) -> Result<Bytes, ParquetError> {
    let properties = WriterProperties::builder()
        .set_compression(Compression::SNAPPY)
        .set_statistics_enabled(EnabledStatistics::Chunk)
        // In a small file a dictionary costs more to set up than it saves.
        .set_dictionary_enabled(batch.num_rows() >= 1000)
        // Pages wait in memory until their row group ends.
        .set_max_row_group_bytes(Some(8 << 20))
        // A column with many distinct values gives up on its dictionary early.
        .set_dictionary_page_size_limit(64 << 10)
        .set_created_by(concat!("tidegate version ", env!("CARGO_PKG_VERSION")).to_owned())
        .build();
    let options = ArrowWriterOptions::new().with_properties(properties).with_skip_arrow_metadata(true);
    let mut writer = ArrowWriter::try_new_with_options(Vec::new(), batch.schema(), options)?;
    writer.write(batch)?;
    Ok(writer.into_inner()?.into())
}
