//! Loading the rows that tables held before the log carried them.
//!
//! Rows enter the stream at the window's position, and are read from a snapshot that sees at least all before it.
//! Changes after it replay over them, and by key that converges. With no key nothing converges, so such a table is
//! read at one exact position, in one commit, and its changes before that position are dropped.

use std::time::Duration;

use tokio::time::Instant;

use super::{Window, WindowError};
use crate::{BackfillCursor, Chunk, Result, TableReader, TableRecord};

/// A window with no deadline lets the log drain after this long.
const TURN: Duration = Duration::from_secs(60);

impl Window<'_> {
    pub(super) async fn backfill(&mut self) -> Result<()> {
        self.prepare_loads().await?;
        if self.tables.ready_load(&self.written).is_none() || self.clock.is_over(Duration::ZERO) {
            return Ok(());
        }
        self.close_stream().await;
        let mut reader = self.ports.source.reader(self.session.checkpoint.generation).await?;
        let yield_at = (!self.clock.has_deadline()).then(|| Instant::now() + TURN);
        while let Some((load, record)) = self.tables.ready_load(&self.written) {
            if !self.load_table(&mut *reader, load, record, yield_at).await? {
                break;
            }
        }
        self.settle().await
    }

    /// Returns whether the load is finished.
    async fn load_table(
        &mut self,
        reader: &mut dyn TableReader,
        load: u64,
        record: TableRecord,
        yield_at: Option<Instant>,
    ) -> Result<bool> {
        let table = record.schema.clone();
        let has_key = !table.key.is_empty();
        if !has_key {
            self.settle().await?;
        }
        let is_first_load = self.report.snapshot_rows + self.uncommitted.snapshot_rows == 0;
        let after = self.written.backfill.after.clone().filter(|_| self.written.backfill.load == load);
        self.step = format!("waiting for older transactions that wrote to {}, before loading it", table.name);
        let (reserve, open) = (self.ports.target.time_to_commit(), reader.open(&table, after.as_deref()));
        let Some(opened) = self.clock.while_reading(reserve, yield_at, open).await else {
            tracing::warn!("the backfill is {}", self.step);
            return Ok(false);
        };
        if let Some(exact_at) = opened? {
            self.save_records(vec![TableRecord { exact_at: Some(exact_at), ..record.clone() }]).await?;
        }

        self.step = format!("loading {}", table.name);
        tracing::info!("loading {}", table.name);
        let mut starts_table = after.is_none();
        loop {
            let (reserve, wake) = (self.ports.target.time_to_commit(), yield_at.filter(|_| has_key));
            let Some(read) = self.clock.while_reading(reserve, wake, reader.next()).await else { break };
            let read = read?;
            let ends_backfill = read.last && !read.rows.is_empty() && self.is_last_with_rows(reader, load).await?;
            let chunk = Chunk {
                load,
                table: table.clone(),
                rows: read.rows,
                at: self.written.position.clone(),
                starts_table: std::mem::take(&mut starts_table),
                ends_table: read.last,
                ends_backfill,
                repeats: record.repeats,
            };
            self.write_chunk(&chunk).await?;
            if has_key || chunk.ends_table {
                self.settle_if_due().await?;
                self.save_if_due().await?;
            }
            if chunk.ends_table {
                return Ok(true);
            }
        }
        if !has_key {
            self.discard().await?;
            if is_first_load && !self.settings.stop.is_cancelled() {
                self.deferred = Some(WindowError::KeylessTableTooLarge { table: table.name.to_string() }.into());
            }
        }
        Ok(false)
    }

    async fn is_last_with_rows(&self, reader: &mut dyn TableReader, mut load: u64) -> Result<bool> {
        if !self.ports.target.marks_end_of_backfill() {
            return Ok(false);
        }
        while let Some((next, record)) = self.tables.next_load(&BackfillCursor::finished(load)) {
            if reader.has_rows(&record.schema).await? {
                return Ok(false);
            }
            load = next;
        }
        Ok(true)
    }

    async fn write_chunk(&mut self, chunk: &Chunk) -> Result<()> {
        self.prove_lease().await?;
        self.ports.target.load(chunk).await?;
        self.uncommitted.snapshot_rows += chunk.rows.len() as u64;
        self.uncommitted.add_bytes(chunk.rows.iter().map(|row| row.size()).sum());
        if chunk.ends_table {
            self.written.backfill = BackfillCursor::finished(chunk.load);
        } else if let Some(row) = chunk.rows.last().filter(|_| !chunk.table.key.is_empty()) {
            self.written.backfill = BackfillCursor { load: chunk.load, after: Some(chunk.table.key_text(row)) };
        }
        Ok(())
    }
}
