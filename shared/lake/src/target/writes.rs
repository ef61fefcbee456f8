//! Buffers a window's rows by table, and turns them into staged files and a draft of the next commit.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use chrono::Utc;
use tidegate_core::{
    Change, Chunk, Operation, Position, Present, Result, Row, Standing, TableName, TableSchema, Transaction,
};

use super::budget::Budget;
use super::draft::{Draft, Drafted};
use super::load_writer::LoadWriter;
use crate::commit::{CONCURRENT_REQUESTS, Ledger, Load, Mark, Move, Run, Stager, Table};
use crate::error::LakeError;
use crate::files::Delta;

/// Roughly how many times longer changes take to convert than to pack.
const CONVERTING_PER_PACKING: u32 = 5;
const REMOVED_AT_ONCE: usize = 4096;

pub struct Writes {
    /// The next commit, made when the first row for it arrives.
    pub draft: Option<Draft>,
    deltas: HashMap<TableName, Delta>,
    base: Option<LoadWriter>,
    pub stager: Stager,
    pub budget: Budget,
    pace: Pace,
}

/// How fast this machine has been, so that a small Lambda stops reading earlier than a large one.
#[derive(Default)]
struct Pace {
    converting: Duration,
    converted_bytes: usize,
}

impl Pace {
    fn note(&mut self, took: Duration, bytes: usize) {
        self.converting += took;
        self.converted_bytes += bytes;
    }
}

impl Writes {
    pub fn new(ledger: &Ledger, budget: Budget) -> Self {
        Self { draft: None, deltas: HashMap::new(), base: None, stager: ledger.stager(), budget, pace: Pace::default() }
    }

    pub fn forget(&mut self, ledger: &Ledger) {
        self.draft = None;
        self.deltas.clear();
        self.base = None;
        self.stager = ledger.stager();
        self.stager.most_in_flight = self.budget.file;
    }

    pub fn draft(&mut self, ledger: &Ledger) -> &mut Draft {
        self.draft.get_or_insert_with(|| Draft::new(&ledger.record))
    }

    pub fn drafted(&mut self, ledger: &Ledger, name: &TableName) -> &mut Drafted {
        self.draft(ledger).table(ledger, name)
    }

    /// What the record has of the table that has this name now.
    pub fn committed<'a>(&self, ledger: &'a Ledger, name: &TableName) -> Option<&'a Table> {
        let key = name.to_string();
        self.draft
            .as_ref()
            .map_or_else(|| ledger.record.tables.get(&key), |draft| draft.committed(&ledger.record, &key))
    }

    pub async fn write(&mut self, ledger: &Ledger, changes: &[&Change]) -> Result<()> {
        for run in changes.chunk_by(|a, b| Arc::ptr_eq(&a.table, &b.table)) {
            self.write_run(ledger, run).await?;
        }
        if self.buffered_bytes() > self.budget.buffered {
            self.stage_deltas_down_to(ledger, self.budget.buffered / 8 * 7).await?;
        }
        self.stager.collect_finished()
    }

    pub async fn load(&mut self, ledger: &Ledger, chunk: &Chunk) -> Result<()> {
        if chunk.merges {
            return self.merge(ledger, chunk).await;
        }
        let mut writer = match self.base.take() {
            Some(writer) => writer,
            None => self.open_base(ledger, chunk).await?,
        };
        let started = Instant::now();
        let converted = writer.convert(&chunk.rows)?;
        self.pace.note(started.elapsed(), converted);
        writer.encode_if_full(&mut self.stager).await?;
        self.base = Some(writer);
        if chunk.ends_table {
            self.stage_base(ledger, chunk.starts_table).await?;
            self.drafted(ledger, &chunk.table.name).finish_load();
        }
        self.stager.collect_finished()
    }

    /// Stages all that is buffered, and hands it over for a commit.
    pub async fn finish(&mut self, ledger: &Ledger) -> Result<(Draft, Vec<Move>)> {
        self.stage_all(ledger).await?;
        let staged = self.stager.finish().await?;
        Ok((self.draft.take().unwrap_or_else(|| Draft::new(&ledger.record)), staged))
    }

    pub async fn stage_all(&mut self, ledger: &Ledger) -> Result<()> {
        self.stage_deltas_down_to(ledger, 0).await?;
        self.stage_base(ledger, false).await
    }

    /// `request` is how long the store takes to answer.
    pub fn time_to_commit(&self, request: Duration) -> Duration {
        if self.draft.is_none() {
            return Duration::ZERO;
        }
        // Until a file has been timed, encoding and uploading are taken to cost three times the conversion.
        let converting = self.pace.converting.as_secs_f64() / self.pace.converted_bytes.max(1 << 20) as f64;
        let per_byte = self.stager.seconds_per_byte.unwrap_or(3.0 * converting);
        let files = self.deltas.len() + self.stager.moves.len();
        let requests = 4
            + 2 * files.div_ceil(CONCURRENT_REQUESTS)
            + (self.stager.moves.len() / self.deltas.len().max(1)).min(files);
        let bytes = self.buffered_bytes()
            + self.base.as_ref().map_or(0, |base| base.unstaged_bytes.min(self.budget.file))
            + self.stager.bytes_in_flight;
        Duration::from_secs_f64(1.5 * per_byte * bytes as f64 + 0.002 * self.deltas.len() as f64)
            + request * requests as u32
    }

    fn buffered_bytes(&self) -> usize {
        self.deltas.values().map(|delta| delta.bytes).sum()
    }

    /// Appends changes of one table, in one shape.
    async fn write_run(&mut self, ledger: &Ledger, changes: &[&Change]) -> Result<()> {
        let schema = &changes[0].table;
        let fits = |buffer: &mut Delta| {
            let fits = Arc::ptr_eq(&buffer.schema, schema) || buffer.schema == *schema;
            buffer.schema = if fits { schema.clone() } else { buffer.schema.clone() };
            fits
        };
        if !self.deltas.get_mut(&schema.name).is_some_and(fits) {
            self.start_delta(ledger, schema, schema.clone(), changes[0].position.generation).await?;
        }
        let (Some(buffer), Some(draft)) = (self.deltas.get_mut(&schema.name), &mut self.draft) else { return Ok(()) };
        let started = Instant::now();
        let before = buffer.bytes;
        for change in changes {
            let mut push = |operation, row| {
                draft.log.last_seq += 1;
                buffer.push(operation, row, draft.log.last_seq, change)
            };
            match &change.operation {
                Operation::Insert(row) => push(b'I', Some(row)),
                Operation::Update { before: Some(before), after }
                    if schema.key.is_empty() || schema.key_differs(before, after) =>
                {
                    push(b'D', Some(before));
                    push(b'I', Some(after));
                }
                Operation::Update { after, .. } => push(b'U', Some(after)),
                Operation::Delete(row) => push(b'D', Some(row)),
                Operation::Truncate => push(b'T', None),
            }
        }
        let size = buffer.bytes;
        self.pace.note(started.elapsed() * CONVERTING_PER_PACKING, size - before);
        if size >= self.budget.file { self.stage_delta(ledger, &schema.name).await } else { Ok(()) }
    }

    /// Its rows will be read as `cells` says.
    async fn start_delta(
        &mut self,
        ledger: &Ledger,
        table: &TableSchema,
        cells: Arc<TableSchema>,
        generation: u32,
    ) -> Result<()> {
        self.stage_delta(ledger, &table.name).await?;
        let log = &mut self.drafted(ledger, &table.name).table.log;
        let (columns, fits) = log.layout.for_delta(table, generation);
        if !fits {
            log.broken_after.get_or_insert(log.head);
        }
        self.deltas.insert(table.name.clone(), Delta::new(cells, columns));
        Ok(())
    }

    /// A table's first file in a commit gets the lake's next epoch, and each further one the epoch after that.
    pub async fn stage_delta(&mut self, ledger: &Ledger, name: &TableName) -> Result<()> {
        let Some(buffer) = self.deltas.remove(name) else { return Ok(()) };
        let committed_epoch = ledger.record.log.last_epoch;
        let floor = self.committed(ledger, name).map_or(0, |table| table.floor().epoch);
        let table = &mut self.drafted(ledger, name).table;
        let log = &mut table.log;
        let epoch = committed_epoch.max(log.head.epoch) + 1;
        log.head = Mark { epoch, seq: buffer.last_seq, files: log.head.files + 1, rows: log.head.rows + buffer.rows };
        if log.runs.last().is_none_or(|run| run.columns != buffer.columns) {
            log.runs.push(Run { first_epoch: epoch, columns: buffer.columns.clone() });
            // Nothing reads the deltas of a shape once they are all in the base.
            let folded = log.runs.iter().skip(1).take_while(|next| next.first_epoch <= floor + 1).count();
            log.runs.drain(..folded);
        }
        let path = table.delta_path(epoch);
        let draft = self.draft(ledger);
        draft.log.last_epoch = draft.log.last_epoch.max(epoch);
        let exact_values = draft.exact_values.clone();
        self.stager.stage(buffer.bytes, path, move || buffer.encode(epoch, &exact_values)).await
    }

    async fn stage_base(&mut self, ledger: &Ledger, even_if_empty: bool) -> Result<()> {
        let Some(writer) = self.base.take() else { return Ok(()) };
        let name = writer.schema.name.clone();
        let columns = writer.columns.clone();
        self.draft(ledger).exact_values.fetch_add(writer.exact_values, Ordering::Relaxed);
        let files = writer.finish(&mut self.stager, even_if_empty).await?;
        let drafted = self.drafted(ledger, &name);
        drafted.table.add_shape(&columns);
        drafted.files.extend(files);
        Ok(())
    }

    /// Turns the largest deltas into files until at most `keep` bytes stay buffered.
    async fn stage_deltas_down_to(&mut self, ledger: &Ledger, keep: usize) -> Result<()> {
        let mut sizes: Vec<_> = self.deltas.iter().map(|(name, buffer)| (buffer.bytes, name.clone())).collect();
        sizes.sort();
        let mut buffered: usize = sizes.iter().map(|(bytes, _)| bytes).sum();
        while let Some((bytes, name)) = sizes.pop().filter(|_| buffered > keep) {
            self.stage_delta(ledger, &name).await?;
            buffered -= bytes;
        }
        Ok(())
    }

    async fn open_base(&mut self, ledger: &Ledger, chunk: &Chunk) -> Result<LoadWriter> {
        let schema = &chunk.table;
        let generation = chunk.at.generation;
        if chunk.starts_table {
            self.stage_deltas_down_to(ledger, 0).await?;
            let highest_column = schema.columns.iter().map(|column| column.number).max().unwrap_or(0);
            self.drafted(ledger, &schema.name).start_load(
                &Present { schema, generation, highest_column },
                chunk.load,
                None,
            );
        }
        let loading = self.committed(ledger, &schema.name).and_then(|table| table.loading.as_ref());
        let weight = loading.filter(|_| !chunk.starts_table).map_or(0, Load::expected_weight);
        let table = &self.drafted(ledger, &schema.name).table;
        let columns = table.log.layout.for_base(schema).ok_or_else(|| LakeError::Reshaped(schema.name.to_string()))?;
        Ok(LoadWriter::new(schema.clone(), columns, table.base_folder(), weight))
    }

    /// A load into an append-only table. Its rows go to the deltas as inserts, so each replaces only the row of its own key.
    async fn merge(&mut self, ledger: &Ledger, chunk: &Chunk) -> Result<()> {
        self.insert(ledger, &chunk.table, &chunk.rows, &chunk.at).await?;
        if chunk.ends_table {
            let log = &mut self.drafted(ledger, &chunk.table.name).table.log;
            log.standing = Standing::Current;
            log.lacks_rows = false;
        }
        Ok(())
    }

    pub async fn insert(
        &mut self,
        ledger: &Ledger,
        table: &Arc<TableSchema>,
        rows: &[Row],
        at: &Position,
    ) -> Result<()> {
        self.write(ledger, &changes(table, rows, at, Operation::Insert).iter().collect::<Vec<_>>()).await
    }

    /// `rows` are of `table`, in the form that `cells` says.
    pub async fn remove(
        &mut self,
        ledger: &Ledger,
        table: &TableSchema,
        cells: Arc<TableSchema>,
        rows: &[Row],
        at: &Position,
    ) -> Result<()> {
        for some in rows.chunks(REMOVED_AT_ONCE) {
            if self.deltas.get(&table.name).is_none_or(|delta| delta.schema != cells) {
                self.start_delta(ledger, table, cells.clone(), at.generation).await?;
            }
            self.write(ledger, &changes(&cells, some, at, Operation::Delete).iter().collect::<Vec<_>>()).await?;
        }
        Ok(())
    }
}

/// Changes that no transaction of the source made.
fn changes(table: &Arc<TableSchema>, rows: &[Row], at: &Position, operation: fn(Row) -> Operation) -> Vec<Change> {
    let committed_at = Utc::now().timestamp_micros();
    let transaction = Arc::new(Transaction { id: 0, name: None, start: at.clone(), committed_at });
    let change = |row: &Row| Change {
        table: table.clone(),
        transaction: transaction.clone(),
        position: at.clone(),
        record: at.log,
        operation: operation(row.clone()),
        source_event: None,
    };
    rows.iter().map(change).collect()
}
