//! Uploads files to the staging folder, encoding them first if need be, while the next rows are being read.

use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use chrono::Utc;
use tidegate_core::stored::unique_id;
use tidegate_core::{BlobStore, Result};
use tokio::sync::Semaphore;
use tokio::task::JoinSet;

use super::{BaseFile, Move, shape_id};
use crate::columns::FileColumn;
use crate::error::LakeError;
use crate::files::{Encoded, compute};

pub const STAGING_FOLDER: &str = "_tidegate/staging";
pub const CONCURRENT_REQUESTS: usize = 64;
/// What may be on its way out while the buffers fill again.
const IN_FLIGHT_BYTES: usize = 16 << 20;
const ENCODERS: usize = 2;

pub struct Stager {
    store: Arc<dyn BlobStore>,
    /// The record's, so that a writer whose clock is behind can still commit.
    pub cutoff: i64,
    encoders: Arc<Semaphore>,
    /// Each yields the size of its buffer and the time that it took.
    jobs: JoinSet<Result<(usize, Duration)>>,
    pub bytes_in_flight: usize,
    pub most_in_flight: usize,
    /// As last measured on a file large enough to tell.
    pub seconds_per_byte: Option<f64>,
    pub moves: Vec<Move>,
}

impl Stager {
    pub fn new(store: Arc<dyn BlobStore>, cutoff: i64) -> Self {
        let (encoders, jobs) = (Arc::new(Semaphore::new(ENCODERS)), JoinSet::new());
        Self {
            store,
            cutoff,
            encoders,
            jobs,
            bytes_in_flight: 0,
            most_in_flight: IN_FLIGHT_BYTES,
            seconds_per_byte: None,
            moves: Vec::new(),
        }
    }

    /// `encode` runs on an encoder's thread, and frees about `size` bytes.
    pub async fn stage(
        &mut self,
        size: usize,
        path: String,
        encode: impl FnOnce() -> Result<Bytes> + Send + 'static,
    ) -> Result<()> {
        while !self.jobs.is_empty()
            && (self.bytes_in_flight + size > self.most_in_flight || self.jobs.len() >= CONCURRENT_REQUESTS)
        {
            self.finish_one().await?;
        }
        // Not named .parquet, so that no reader's glob finds an uncommitted file.
        let staged = format!("{STAGING_FOLDER}/{}-{}.staged", Utc::now().timestamp().max(self.cutoff), unique_id());
        self.moves.push(Move { staged: staged.clone(), path });
        self.bytes_in_flight += size;
        let (store, encoders) = (self.store.clone(), self.encoders.clone());
        self.jobs.spawn(async move {
            let turn = encoders.acquire().await;
            let started = Instant::now();
            let encoded = compute(encode).await?;
            drop(turn);
            store.put(&staged, encoded).await?;
            Ok((size, started.elapsed()))
        });
        Ok(())
    }

    pub async fn stage_bytes(&mut self, path: String, bytes: Bytes) -> Result<()> {
        self.stage(bytes.len(), path, || Ok(bytes)).await
    }

    pub async fn stage_base(&mut self, folder: &str, columns: &[FileColumn], file: Encoded) -> Result<BaseFile> {
        let (path, Encoded { bytes, rows, weight, keys }) =
            (format!("{folder}/part-{:.20}.parquet", unique_id()), file);
        let size = bytes.len() as u64;
        self.stage_bytes(path.clone(), bytes).await?;
        Ok(BaseFile { path, rows, bytes: size, weight, shape: shape_id(columns), keys, deleted_between: None })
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
        let (size, took) = joined.map_err(LakeError::encoding)??;
        self.bytes_in_flight -= size;
        if size >= 1 << 20 {
            self.seconds_per_byte = Some(took.as_secs_f64() / size as f64);
        }
        Ok(())
    }
}
