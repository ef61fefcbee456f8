//! The [`Target`] port for the lake: buffers rows per table, and turns them into files and commits.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use tidegate_core::{
    Batch, BlobStore, CatalogUpdate, Change, Chunk, Claim, LeaseLost, Operation, Progress, Recovered, Result,
    TableName, TableSchema, Target,
};

use crate::buffer::RowBuffer;
use crate::catalog;
use crate::delta::Delta;
use crate::ledger::{CONCURRENT_REQUESTS, Ledger};
use crate::record::{Base, BaseFile, Record};
use crate::stager::Stager;

/// A buffer of this size becomes a file.
const FILE_BYTES: usize = 16 << 20;
/// When the buffers hold more than this together, the largest become files.
const BUFFERED_BYTES: usize = 24 << 20;

/// Roughly how many times longer changes take to convert than to pack.
const CONVERTING_PER_PACKING: u32 = 5;

pub struct Lake {
    store: Arc<dyn BlobStore>,
    ledger: Ledger,
    claim: Option<Claim>,
    /// The next commit, made when the first row for it arrives.
    draft: Option<Record>,
    deltas: HashMap<TableName, Delta>,
    base: Option<RowBuffer>,
    stager: Stager,
    pace: Pace,
}

/// How fast this machine and this store have been, so that a small Lambda stops reading earlier than a large one.
#[derive(Default)]
struct Pace {
    request: Duration,
    converting: Duration,
    converted_bytes: usize,
}

impl Lake {
    pub fn new(store: Arc<dyn BlobStore>) -> Self {
        let (ledger, stager) = (Ledger::empty(store.clone()), Stager::new(store.clone()));
        Self {
            store,
            ledger,
            claim: None,
            draft: None,
            deltas: HashMap::new(),
            base: None,
            stager,
            pace: Pace::default(),
        }
    }

    fn draft(&mut self) -> &mut Record {
        self.draft.get_or_insert_with(|| self.ledger.record.clone())
    }

    fn forget_writes(&mut self) {
        (self.draft, self.base, self.stager) = (None, None, Stager::new(self.store.clone()));
        self.deltas.clear();
    }

    fn buffered_bytes(&self) -> usize {
        self.deltas.values().map(|delta| delta.bytes).chain(self.base.as_ref().map(|base| base.bytes)).sum()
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
            let layout = &mut self.draft().table(&schema.name).layout;
            layout.follow(schema);
            let buffer = Delta::new(schema.clone(), layout.columns.clone());
            self.deltas.insert(schema.name.clone(), buffer);
        }
        let (Some(buffer), Some(draft)) = (self.deltas.get_mut(&schema.name), &mut self.draft) else { return Ok(()) };
        let (started, before) = (Instant::now(), buffer.bytes);
        for change in changes {
            let mut push = |operation, row| {
                draft.last_seq += 1;
                buffer.push(operation, row, draft.last_seq, change)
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
        if size >= FILE_BYTES { self.stage_delta(&schema.name).await } else { Ok(()) }
    }

    /// A table's first file in a commit gets the lake's next epoch, and each further one the epoch after that.
    async fn stage_delta(&mut self, name: &TableName) -> Result<()> {
        let Some(buffer) = self.deltas.remove(name) else { return Ok(()) };
        let committed_epoch = self.ledger.record.last_epoch;
        let draft = self.draft();
        let table = draft.table(name);
        let epoch = table.latest_delta_epoch.max(committed_epoch) + 1;
        table.latest_delta_epoch = epoch;
        let path = table.delta_path(epoch);
        draft.last_epoch = draft.last_epoch.max(epoch);
        self.stager.stage(buffer.bytes, epoch, path, || buffer.convert()).await
    }

    async fn stage_base(&mut self) -> Result<()> {
        let Some(buffer) = self.base.take() else { return Ok(()) };
        let table = self.draft().table(&buffer.schema.name);
        let folder = table.load_folder(table.loading.as_ref().map_or(0, |loading| loading.load));
        let Some(loading) = &mut table.loading else { return Ok(()) };
        let path = format!("{folder}/part-{:06}.parquet", loading.files.len() + 1);
        loading.files.push(BaseFile { path: path.clone(), rows: buffer.rows as u64 });
        self.stager.stage(buffer.bytes, 0, path, || Ok(buffer)).await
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

    fn start_load(&mut self, load: u64, schema: &TableSchema) {
        let draft = self.draft();
        let (floor_seq, floor_epoch) = (draft.last_seq, draft.last_epoch);
        let table = draft.table(&schema.name);
        let abandoned =
            table.loading.replace(Base { load, floor_seq, floor_epoch, columns: Vec::new(), files: Vec::new() });
        table.retire(abandoned);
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

    fn is_atomic(&self) -> bool {
        true
    }

    fn needs_whole_rows(&self) -> bool {
        true
    }

    /// Writes nothing to fence, so that an idle window costs no write: an earlier epoch's commit, should one still
    /// land, is a valid continuation that makes ours conflict, and after ours it can only fail.
    async fn recover(&mut self, claim: &Claim) -> Result<Recovered> {
        self.forget_writes();
        let started = Instant::now();
        self.ledger = Ledger::read(self.store.clone()).await?;
        (self.pace.request, self.claim) = (started.elapsed(), Some(claim.clone()));
        if self.ledger.record.owner == claim.owner && self.ledger.record.lease_epoch > claim.epoch {
            return Err(LeaseLost(claim.pipeline.clone()).into());
        }
        self.ledger.publish().await?;
        let Record { revision, owner, progress, .. } = &self.ledger.record;
        Ok(if *revision == 0 {
            Recovered::Empty
        } else {
            Recovered::At { owner: owner.clone(), progress: progress.clone() }
        })
    }

    async fn write(&mut self, batch: &Batch) -> Result<()> {
        let changes: Vec<_> = batch.changes().collect();
        for run in changes.chunk_by(|a, b| Arc::ptr_eq(&a.table, &b.table)) {
            self.write_run(run).await?;
        }
        if self.buffered_bytes() > BUFFERED_BYTES {
            self.stage_deltas_down_to(BUFFERED_BYTES / 8 * 7).await?;
        }
        self.stager.collect_finished()
    }

    async fn load(&mut self, chunk: &Chunk) -> Result<()> {
        let schema = &chunk.table;
        if chunk.starts_table {
            self.stage_deltas_down_to(0).await?;
            self.start_load(chunk.load, schema);
        }
        // An empty table gets one empty file, from which readers learn its columns.
        if self.base.is_none() && (chunk.starts_table || !chunk.rows.is_empty()) {
            let table = self.draft().table(&schema.name);
            table.layout.follow(schema);
            table.loading.iter_mut().for_each(|loading| loading.columns = table.layout.columns.clone());
            self.base = Some(RowBuffer::for_base(schema.clone(), &table.layout.columns));
        }
        if let Some(buffer) = &mut self.base {
            let (started, before) = (Instant::now(), buffer.bytes);
            chunk.rows.iter().try_for_each(|row| buffer.push_row(row))?;
            let converted = buffer.bytes - before;
            self.note_conversion(started.elapsed(), converted);
        }
        if chunk.ends_table || self.buffered_bytes() >= FILE_BYTES {
            self.stage_base().await?;
        }
        if chunk.ends_table {
            let table = self.draft().table(&schema.name);
            let old = std::mem::replace(&mut table.base, table.loading.take());
            table.retire(old);
        }
        self.stager.collect_finished()
    }

    fn has_writes(&self) -> bool {
        self.draft.is_some()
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
        let bytes = self.buffered_bytes() + self.stager.bytes_in_flight;
        Duration::from_secs_f64(1.5 * per_byte * bytes as f64 + 0.002 * self.deltas.len() as f64)
            + self.pace.request * requests as u32
    }

    async fn commit(&mut self, progress: &Progress) -> Result<()> {
        self.stage_deltas_down_to(0).await?;
        self.stage_base().await?;
        let moves = self.stager.finish().await?;
        let Claim { pipeline, owner, epoch, .. } = self.claim.clone().expect("the window recovers first");
        let draft = self.draft.take().unwrap_or_else(|| self.ledger.record.clone());
        self.ledger
            .swap(Record { pipeline, owner, lease_epoch: epoch, progress: progress.clone(), moves, ..draft })
            .await?;
        self.ledger.publish().await
    }

    async fn discard(&mut self) -> Result<()> {
        let staged: Vec<_> = self.stager.finish().await?.into_iter().map(|file| file.staged).collect();
        self.forget_writes();
        self.store.delete(&staged).await
    }

    fn catalog_update(&self) -> Option<CatalogUpdate> {
        Some(catalog::describe(&self.ledger.record, &self.store.address()))
    }
}
