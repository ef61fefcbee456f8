//! The [`Target`] port for the lake: buffers rows per table, and turns them into files and commits.

mod budget;
mod draft;
mod merge;
mod mirror;
mod origin;
mod ranges;

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use futures_util::FutureExt;
use futures_util::future::OptionFuture;
use tidegate_core::stored::unique_id;
use tidegate_core::{
    Batch, BlobStore, Change, Chunk, Claim, Error, Held, Mirror, Operation, Pending, Present, Receipt, Result, Stamp,
    TableName, Target,
};
use tokio_util::task::AbortOnDropHandle;

use self::budget::Budget;
use self::draft::{Draft, Drafted};
use self::origin::{Describer, warn_of_stale_roles};
pub use self::ranges::Ranges;
use crate::commit::{CONCURRENT_REQUESTS, Ledger, Load, Log, Mark, Record, Run, Stager};
use crate::error::LakeError;
use crate::files::{Delta, LoadWriter};
use crate::pg_cdc::{self, Description};

/// Roughly how many times longer changes take to convert than to pack.
const CONVERTING_PER_PACKING: u32 = 5;

pub struct Lake {
    store: Arc<dyn BlobStore>,
    ledger: Ledger,
    pipeline: String,
    /// The next commit, made when the first row for it arrives.
    draft: Option<Draft>,
    deltas: HashMap<TableName, Delta>,
    base: Option<LoadWriter>,
    stager: Stager,
    budget: Budget,
    pace: Pace,
    /// Values that have been committed to `__exact`, and not yet reported.
    exact_values: u64,
    pg_cdc: Option<Description>,
    has_deadline: bool,
    describer: Option<Describer>,
    /// Kept until the window has reached its source. If it cannot, that failure says it all.
    unread_grants: Option<Error>,
    follower_of_grants: Option<AbortOnDropHandle<()>>,
}

/// How fast this machine and this store have been, so that a small Lambda stops reading earlier than a large one.
#[derive(Default)]
struct Pace {
    request: Duration,
    converting: Duration,
    converted_bytes: usize,
}

impl Lake {
    /// `memory` is that of the whole process, if it is known.
    pub fn new(store: Arc<dyn BlobStore>, memory: Option<u64>) -> Self {
        let (ledger, stager) = (Ledger::empty(store.clone()), Stager::new(store.clone(), 0));
        Self {
            store,
            ledger,
            pipeline: String::new(),
            draft: None,
            deltas: HashMap::new(),
            base: None,
            stager,
            budget: Budget::of(memory),
            pace: Pace::default(),
            exact_values: 0,
            pg_cdc: None,
            has_deadline: true,
            describer: None,
            unread_grants: None,
            follower_of_grants: None,
        }
    }

    /// Starts the lake in pg-cdc's format, taking over what that tool may have left there.
    pub fn for_pg_cdc(self, description: Description, has_deadline: bool) -> Self {
        Self { pg_cdc: Some(description), has_deadline, ..self }
    }

    fn draft(&mut self) -> &mut Draft {
        self.draft.get_or_insert_with(|| Draft::new(&self.ledger.record))
    }

    fn drafted(&mut self, name: &TableName) -> &mut Drafted {
        self.draft.get_or_insert_with(|| Draft::new(&self.ledger.record)).table(&self.ledger.record, name)
    }

    fn forget_writes(&mut self) {
        (self.draft, self.base, self.stager) = (None, None, self.ledger.stager());
        self.stager.most_in_flight = self.budget.file;
        self.deltas.clear();
    }

    fn buffered_bytes(&self) -> usize {
        self.deltas.values().map(|delta| delta.bytes).sum()
    }

    /// Appends changes of one table, in one shape.
    async fn write_run(&mut self, changes: &[&Change]) -> Result<()> {
        let schema = &changes[0].table;
        let fits = |buffer: &mut Delta| {
            let fits = Arc::ptr_eq(&buffer.schema, schema) || buffer.schema == *schema;
            buffer.schema = if fits { schema.clone() } else { buffer.schema.clone() };
            fits
        };
        if !self.deltas.get_mut(&schema.name).is_some_and(fits) {
            self.stage_delta(&schema.name).await?;
            let log = &mut self.drafted(&schema.name).table.log;
            let (columns, fits) = log.layout.for_delta(schema, changes[0].position.generation);
            if !fits {
                log.broken_after.get_or_insert(log.head);
            }
            self.deltas.insert(schema.name.clone(), Delta::new(schema.clone(), columns));
        }
        let (Some(buffer), Some(draft)) = (self.deltas.get_mut(&schema.name), &mut self.draft) else { return Ok(()) };
        let (started, before) = (Instant::now(), buffer.bytes);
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
        self.note_conversion(started.elapsed() * CONVERTING_PER_PACKING, size - before);
        if size >= self.budget.file { self.stage_delta(&schema.name).await } else { Ok(()) }
    }

    /// A table's first file in a commit gets the lake's next epoch, and each further one the epoch after that.
    async fn stage_delta(&mut self, name: &TableName) -> Result<()> {
        let Some(buffer) = self.deltas.remove(name) else { return Ok(()) };
        let committed_epoch = self.ledger.record.log.last_epoch;
        let floor = self.ledger.record.tables.get(&name.to_string()).map_or(0, |table| table.floor().epoch);
        let table = &mut self.drafted(name).table;
        let (log, epoch) = (&mut table.log, committed_epoch + 1);
        let epoch = epoch.max(log.head.epoch + 1);
        log.head = Mark { epoch, seq: buffer.last_seq, files: log.head.files + 1, rows: log.head.rows + buffer.rows };
        if log.runs.last().is_none_or(|run| run.columns != buffer.columns) {
            log.runs.push(Run { first_epoch: epoch, columns: buffer.columns.clone() });
            // Nothing reads the deltas of a shape once they are all in the base.
            let folded = log.runs.iter().skip(1).take_while(|next| next.first_epoch <= floor + 1).count();
            log.runs.drain(..folded);
        }
        let path = table.delta_path(epoch);
        let draft = self.draft();
        draft.log.last_epoch = draft.log.last_epoch.max(epoch);
        let exact_values = draft.exact_values.clone();
        self.stager.stage(buffer.bytes, path, move || buffer.encode(epoch, &exact_values)).await
    }

    async fn stage_base(&mut self, even_if_empty: bool) -> Result<()> {
        let Some(writer) = self.base.take() else { return Ok(()) };
        let (name, columns) = (writer.schema.name.clone(), writer.columns.clone());
        self.draft().exact_values.fetch_add(writer.exact_values, Ordering::Relaxed);
        let files = writer.finish(&mut self.stager, even_if_empty).await?;
        let drafted = self.drafted(&name);
        drafted.table.add_shape(&columns);
        drafted.files.extend(files);
        Ok(())
    }

    /// Turns the largest deltas into files until at most `keep` bytes stay buffered.
    async fn stage_deltas_down_to(&mut self, keep: usize) -> Result<()> {
        let mut sizes: Vec<_> = self.deltas.iter().map(|(name, buffer)| (buffer.bytes, name.clone())).collect();
        sizes.sort();
        let mut buffered: usize = sizes.iter().map(|(bytes, _)| bytes).sum();
        while let Some((bytes, name)) = sizes.pop().filter(|_| buffered > keep) {
            self.stage_delta(&name).await?;
            buffered -= bytes;
        }
        Ok(())
    }

    async fn open_base(&mut self, chunk: &Chunk) -> Result<LoadWriter> {
        let (schema, generation) = (&chunk.table, chunk.at.generation);
        if chunk.starts_table {
            self.stage_deltas_down_to(0).await?;
            let highest_column = schema.columns.iter().map(|column| column.number).max().unwrap_or(0);
            self.drafted(&schema.name).start_load(&Present { schema, generation, highest_column }, chunk.load, None);
        }
        let loading = self.ledger.record.tables.get(&schema.name.to_string()).and_then(|table| table.loading.as_ref());
        let weight = loading.filter(|load| load.number == chunk.load).map_or(0, Load::expected_weight);
        let table = &self.drafted(&schema.name).table;
        let columns = table.log.layout.for_base(schema).ok_or_else(|| LakeError::Reshaped(schema.name.to_string()))?;
        Ok(LoadWriter::new(schema.clone(), columns, table.base_folder(), weight))
    }

    fn time_to_commit(&self) -> Duration {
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
            + self.pace.request * requests as u32
    }

    fn note_conversion(&mut self, took: Duration, bytes: usize) {
        self.pace.converting += took;
        self.pace.converted_bytes += bytes;
    }
}

#[async_trait]
impl Target for Lake {
    fn address(&self) -> String {
        self.store.address()
    }

    fn mirror(&mut self) -> Option<&mut dyn Mirror> {
        self.unread_grants.take().into_iter().for_each(warn_of_stale_roles);
        Some(self)
    }

    /// Writes nothing to fence, so that an idle window costs no write: an earlier epoch's commit, should one still
    /// land, is a valid continuation that makes ours conflict, and after ours it can only fail.
    async fn recover(&mut self, claim: &Claim) -> Result<Held> {
        let (started, request) = (Instant::now(), &mut self.pace.request);
        let ledger =
            Ledger::read_as(self.store.clone(), self.pg_cdc.is_some()).inspect(|_| *request = started.elapsed());
        let (ledger, grants) = tokio::join!(ledger, OptionFuture::from(self.describer.as_ref().map(Describer::read)));
        (self.ledger, self.unread_grants) = (ledger?, grants.and_then(Result::err));
        if self.pg_cdc.is_some() && self.ledger.record.revision > 0 && self.ledger.record.pg_cdc.is_none() {
            return Err(LakeError::NotForPgCdc(self.address()).into());
        }
        if let Some(describer) = &self.describer {
            describer.publish(&mut self.ledger, claim).await?;
            self.follower_of_grants = (!self.has_deadline).then(|| describer.follow(self.store.clone(), claim.clone()));
        }
        self.forget_writes();
        self.pipeline = claim.pipeline.clone();
        self.ledger.publish().await?;
        let Record { revision, log: Log { owner, lease_epoch, progress, .. }, .. } = &self.ledger.record;
        let stamp = Stamp { owner: owner.clone(), epoch: *lease_epoch, progress: progress.clone() };
        Ok(Held::atomic((*revision > 0).then_some(stamp)))
    }

    async fn write(&mut self, batch: &Batch) -> Result<()> {
        let changes: Vec<_> = batch.changes().collect();
        for run in changes.chunk_by(|a, b| Arc::ptr_eq(&a.table, &b.table)) {
            self.write_run(run).await?;
        }
        if self.buffered_bytes() > self.budget.buffered {
            self.stage_deltas_down_to(self.budget.buffered / 8 * 7).await?;
        }
        self.stager.collect_finished()
    }

    async fn load(&mut self, chunk: &Chunk) -> Result<()> {
        if chunk.merges {
            return self.merge(chunk).await;
        }
        let mut writer = match self.base.take() {
            Some(writer) => writer,
            None => self.open_base(chunk).await?,
        };
        let started = Instant::now();
        let converted = writer.convert(&chunk.rows)?;
        self.note_conversion(started.elapsed(), converted);
        writer.encode_if_full(&mut self.stager).await?;
        self.base = Some(writer);
        if chunk.ends_table {
            self.stage_base(chunk.starts_table).await?;
            self.drafted(&chunk.table.name).finish_load();
        }
        self.stager.collect_finished()
    }

    fn pending(&self) -> Pending {
        Pending { has_writes: self.draft.is_some(), time_to_commit: self.time_to_commit(), ..Pending::default() }
    }

    async fn commit(&mut self, stamp: &Stamp) -> Result<Receipt> {
        if self.pg_cdc.is_some() && self.ledger.record.revision == 0 {
            pg_cdc::take_over(&mut self.ledger, &stamp.progress).await?;
        }
        self.stage_deltas_down_to(0).await?;
        self.stage_base(false).await?;
        let staged = self.stager.finish().await?;
        let (pipeline, Stamp { owner, epoch, progress }) = (self.pipeline.clone(), stamp.clone());
        let mut draft = self.draft.take().unwrap_or_else(|| Draft::new(&self.ledger.record));
        let (follows, commit_id) = (draft.log.commit_id.clone(), unique_id());
        draft.log = Log { commit_id, pipeline, owner, lease_epoch: epoch, progress, ..draft.log };
        // Workers and compactions may get in first any number of times. Only another window's commit is a conflict.
        while self.ledger.record.log.commit_id == follows {
            let mut edit = draft.lay_over(&self.ledger, &staged).await?;
            pg_cdc::describe(&mut edit.record, self.pg_cdc.as_ref());
            edit.record.origin = self.describer.as_ref().map(|describer| describer.origin(&edit.record));
            self.ledger.try_commit(edit).await?;
        }
        self.stager.cutoff = self.ledger.record.staging_cutoff;
        if self.ledger.record.log.commit_id.starts_with(&draft.log.commit_id) {
            self.exact_values = self.exact_values.saturating_add(draft.exact_values.load(Ordering::Relaxed));
            pg_cdc::export_after_commit(&mut self.ledger, self.has_deadline).await?;
            Ok(Receipt { sequence: None, exact_values: std::mem::take(&mut self.exact_values) })
        } else {
            Err(LakeError::Moved(self.address()).into())
        }
    }

    async fn discard(&mut self) -> Result<()> {
        let staged = self.stager.finish().await?;
        self.forget_writes();
        self.ledger.discard(&staged).await;
        Ok(())
    }
}
