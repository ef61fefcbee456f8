//! Loading the rows that tables held before the log carried them.
//!
//! Rows enter the stream at the window's position, and are read from a snapshot that sees at least all before it.
//! Changes after it replay over them, and by key that converges. With no key nothing converges, so such a table is
//! read at one exact position, in one commit, and its changes before that position are dropped.

use std::time::Duration;

use chrono::Utc;
use tokio::time::Instant;

use super::error::WindowError;
use super::ranges::range_count;
use super::step::Step;
use super::work::Work;
use crate::{
    BackfillCursor, Chunk, Class, Error, KeyRange, LoadProgress, Present, Refill, Result, RowRequest, TableReader,
    TableRecord,
};

/// A long window lets the log drain after this long.
const TURN: Duration = Duration::from_secs(60);

enum Way {
    InSequence,
    InRanges,
}

impl Work<'_> {
    pub(super) async fn backfill(&mut self) -> Result<()> {
        self.prepare_loads().await?;
        if self.lane.tables.ready_load(&self.lane.written).is_none() || self.clock.is_over(Duration::ZERO) {
            return Ok(());
        }
        self.look_before_reading().await?;
        let mut reader = self.feed.source.reader(self.session.checkpoint.generation).await?;
        let yield_at = self.clock.is_long().then(|| Instant::now() + TURN);
        while let Some((load, record)) = self.lane.tables.ready_load(&self.lane.written) {
            let name = &record.schema.name;
            match self.load(&mut *reader, load, &record, yield_at).await {
                Ok(true) => {}
                Ok(false) => break,
                Err(error) if error.is(Class::Held) => {
                    if record.schema.key.is_empty() {
                        self.lane.discard().await?
                    } else {
                        self.settle().await?
                    }
                    self.hold(name, &error).await?;
                    self.prepare_loads().await?;
                    continue;
                }
                Err(error) => return Err(error),
            }
            self.release(name).await?;
            if let Some(progress) = &mut self.session.checkpoint.load_progress {
                progress.estimated_rows = progress.rows;
            }
            self.note_loaded(self.loaded_rows());
        }
        self.settle().await?;
        self.describe_tables().await
    }

    /// Returns whether the load is finished.
    async fn load(
        &mut self,
        reader: &mut dyn TableReader,
        load: u64,
        record: &TableRecord,
        yield_at: Option<Instant>,
    ) -> Result<bool> {
        if record.schema.key.is_empty() {
            // It may have to discard what it has written.
            self.settle().await?;
        }
        self.go_ahead(record).await?;
        match self.prepare_load(load, record).await? {
            Way::InRanges => self.load_ranges(load, record, yield_at).await,
            Way::InSequence => self.load_table(reader, load, record, yield_at).await,
        }
    }

    /// Sizes a load that has not begun, and divides it if that is possible and worth it.
    async fn prepare_load(&mut self, load: u64, record: &TableRecord) -> Result<Way> {
        let table = &record.schema;
        self.reporter.step = Step::loading(&table.name);
        tracing::info!("{}", self.reporter.step);
        let has_begun = self.lane.has_begun_load(record);
        let way = if self.lane.is_divided(record) { Way::InRanges } else { Way::InSequence };
        let progress = &mut self.session.checkpoint.load_progress;
        let is_running = |progress: &LoadProgress| progress.load == load;
        if let Some(parked) = record.parked.as_ref().filter(|_| !progress.as_ref().is_some_and(is_running)) {
            *progress = parked.progress.clone().map(|progress| LoadProgress { load, ..progress });
        }
        if has_begun && progress.as_ref().is_some_and(is_running) {
            return Ok(way);
        }
        let about_it = |error: Error| error.about(&table.name);
        let (size, now) = (self.feed.source.size_of(table).await.map_err(about_it)?, Utc::now());
        self.session.checkpoint.load_progress =
            Some(LoadProgress { load, rows: 0, estimated_rows: size.rows, started_at: now, updated_at: now });
        let parts = range_count(size, self.settings.loads.workers);
        let is_indivisible = table.key.is_empty() || record.refill == Refill::Merge;
        if has_begun || parts == 1 || is_indivisible || !self.lane.keeps_rows() {
            return Ok(way);
        }
        let cuts = self.feed.source.cuts(table, parts).await.map_err(about_it)?;
        let highest_column = self.lane.tables.highest_column(&table.name);
        if let Some(mirror) = self.lane.target.mirror() {
            mirror
                .divide(&Present { schema: table, generation: record.generation, highest_column }, load, cuts)
                .await?;
        }
        Ok(Way::InRanges)
    }

    fn loaded_rows(&self) -> u64 {
        self.session.checkpoint.load_progress.as_ref().map_or(0, |progress| progress.rows)
    }

    pub(super) fn note_loaded(&mut self, rows: u64) {
        let Some(progress) = &mut self.session.checkpoint.load_progress else { return };
        self.session.last_save.is_outdated |= progress.rows != rows;
        progress.rows = rows;
        progress.updated_at = Utc::now();
        self.settings.meter.show(&self.reporter.step.doing, rows, progress.estimated_rows);
    }

    /// Returns whether the load is finished.
    async fn load_table(
        &mut self,
        reader: &mut dyn TableReader,
        load: u64,
        record: &TableRecord,
        yield_at: Option<Instant>,
    ) -> Result<bool> {
        let table = record.schema.clone();
        let has_key = !table.key.is_empty();
        let mut is_first_load = self.reporter.report.snapshot_rows + self.lane.uncommitted.snapshot_rows == 0;
        if !table.holds_documents() {
            self.reporter.step = Step::on(
                &table.name,
                format!("waiting for older transactions that wrote to {}, before loading it", table.name),
            );
        }
        let request = RowRequest {
            keys: KeyRange { after: self.lane.loaded_to(record), until: None },
            rows_at_once: self.pace.rows_at_once(1),
            patience: Some(self.patience(record)),
            ..RowRequest::default()
        };
        let (reserve, open) = (self.lane.target.pending().time_to_commit, reader.open(&table, &request));
        let Some(opened) = self.clock.while_reading(reserve, yield_at, open).await else {
            tracing::warn!("the backfill is {}", self.reporter.step);
            return Ok(false);
        };
        if let Some(exact_at) = opened.map_err(|error| error.about(&table.name))? {
            let change = |known: &mut TableRecord| {
                known.schema = table.clone();
                known.exact_at = Some(exact_at);
            };
            self.change_record(&table.name, change).await?;
        }

        self.reporter.step = Step::loading(&table.name);
        let (mut starts_table, mut rows) = (request.keys.after.is_none(), self.pace.of(reader));
        // With no key to resume from, stopping only leaves rows that will be sent again.
        let may_stop_early = has_key || self.lane.is_atomic();
        let clock = if may_stop_early { self.clock.clone() } else { self.clock.with_overtime() };
        loop {
            let (reserve, wake) = (self.lane.target.pending().time_to_commit, yield_at.filter(|_| has_key));
            let next = rows.next(self.lane.target.pending().portion);
            let Some(read) = clock.while_reading(reserve, wake, next).await else { break };
            let read = read.map_err(|error| error.about(&table.name))?;
            let ends_backfill = read.last && !read.rows.is_empty() && self.is_last_with_rows(rows.reader, load).await?;
            let reached = read.last_key(&table);
            let chunk = Chunk {
                load,
                source_keys: read.source_keys,
                starts_table: std::mem::take(&mut starts_table),
                ends_table: read.last,
                ends_backfill,
                repeats: record.repeats,
                merges: record.refill == Refill::Merge,
                is_incremental: record.is_incremental,
                ..Chunk::of(table.clone(), read.rows, self.lane.written.position.clone())
            };
            self.lane.load(&chunk, reached, self.session).await?;
            self.note_loaded(self.loaded_rows() + chunk.rows.len() as u64);
            if has_key || chunk.ends_table {
                self.settle_if_due().await?;
            }
            if has_key {
                self.release(&table.name).await?;
            }
            self.save_if_due().await?;
            if chunk.ends_table {
                return Ok(true);
            }
            if may_stop_early && self.is_asked_to_stop(Some(&table.name)).await? {
                is_first_load = false;
                break;
            }
        }
        if !has_key {
            self.lane.discard().await?;
            if is_first_load && !self.settings.stop.is_cancelled() {
                let error = WindowError::KeylessTableTooLarge { table: table.name.to_string() }.into();
                // The next window starts with the other loads.
                self.hold(&table.name, &error).await?;
                self.reporter.deferred = Some(error);
            }
        }
        Ok(false)
    }

    async fn is_last_with_rows(&mut self, reader: &mut dyn TableReader, load: u64) -> Result<bool> {
        if self.lane.target.topics().is_none() {
            return Ok(false);
        }
        for record in self.lane.tables.pending_loads(&BackfillCursor::finished(load)) {
            if record.hold.is_some() || reader.has_rows(&record.schema).await? {
                return Ok(false);
            }
        }
        Ok(true)
    }
}
