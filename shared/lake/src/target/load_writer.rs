//! Turns a load's rows into staged base files. One batch is encoded while the next is being read.

use std::sync::Arc;

use tidegate_core::{Result, Row, TableSchema};
use tokio::task::JoinHandle;

use crate::columns::FileColumn;
use crate::commit::{BaseFile, Stager};
use crate::error::LakeError;
use crate::files::{Packer, RowBuffer, file_weight_for};

const BATCH_BYTES: usize = 2 << 20;

enum Encoder {
    Idle(Box<Packer>),
    Busy(JoinHandle<Result<Box<Packer>>>),
}

pub struct LoadWriter {
    pub schema: Arc<TableSchema>,
    pub columns: Vec<FileColumn>,
    folder: String,
    buffer: RowBuffer,
    encoder: Option<Encoder>,
    /// The weight of the table's other rows, as far as it is known.
    table_weight: u64,
    /// What it has been given since it last staged a file.
    pub unstaged_bytes: usize,
    /// How many values have gone to `__exact`.
    pub exact_values: u64,
    files: Vec<BaseFile>,
}

impl LoadWriter {
    pub fn new(schema: Arc<TableSchema>, columns: Vec<FileColumn>, folder: String, table_weight: u64) -> Self {
        let packer = Packer::new(schema.key.clone(), columns.len(), file_weight_for(table_weight));
        let buffer = RowBuffer::for_base(schema.clone(), &columns);
        let encoder = Some(Encoder::Idle(packer.into()));
        Self {
            schema,
            columns,
            folder,
            buffer,
            encoder,
            table_weight,
            unstaged_bytes: 0,
            exact_values: 0,
            files: Vec::new(),
        }
    }

    /// Returns how many bytes it made of the rows.
    pub fn convert(&mut self, rows: &[Row]) -> Result<usize> {
        let before = self.buffer.bytes;
        rows.iter().try_for_each(|row| self.buffer.push_row(row))?;
        self.exact_values += std::mem::take(&mut self.buffer.exact_values);
        self.unstaged_bytes += self.buffer.bytes - before;
        Ok(self.buffer.bytes - before)
    }

    pub async fn encode_if_full(&mut self, stager: &mut Stager) -> Result<()> {
        if self.buffer.bytes >= BATCH_BYTES { self.encode(stager, false).await } else { Ok(()) }
    }

    /// With `even_if_empty`, no rows make one empty file, from which readers learn the columns.
    pub async fn finish(mut self, stager: &mut Stager, even_if_empty: bool) -> Result<Vec<BaseFile>> {
        if self.unstaged_bytes > 0 || self.buffer.rows > 0 || even_if_empty && self.files.is_empty() {
            self.encode(stager, true).await?;
        }
        self.idle_packer(stager).await?;
        Ok(self.files)
    }

    async fn encode(&mut self, stager: &mut Stager, closes: bool) -> Result<()> {
        let mut packer = self.idle_packer(stager).await?;
        packer.file_weight = file_weight_for(self.table_weight);
        let is_needed = self.buffer.rows > 0 || self.files.is_empty();
        let buffer = std::mem::replace(&mut self.buffer, RowBuffer::for_base(self.schema.clone(), &self.columns));
        self.encoder = Some(Encoder::Busy(tokio::task::spawn_blocking(move || {
            if is_needed {
                packer.write(&buffer.finish(0)?)?;
            }
            if closes { packer.close().map(|()| packer) } else { Ok(packer) }
        })));
        Ok(())
    }

    async fn idle_packer(&mut self, stager: &mut Stager) -> Result<Box<Packer>> {
        let mut packer = match self.encoder.take() {
            Some(Encoder::Idle(packer)) => packer,
            Some(Encoder::Busy(job)) => job.await.map_err(LakeError::encoding)??,
            None => return Err(LakeError::encoding("an earlier batch failed").into()),
        };
        for file in std::mem::take(&mut packer.full) {
            self.table_weight += file.weight;
            self.unstaged_bytes = self.buffer.bytes;
            self.files.push(stager.stage_base(&self.folder, &self.columns, file).await?);
        }
        Ok(packer)
    }
}
