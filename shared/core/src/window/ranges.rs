//! Loading a large table in key ranges, by a window's own workers and by others that hold no lease.
//!
//! Only the window starts and finishes such a load. A worker reads after the load's floor was committed, so whatever it
//! sees is at least that new, and the changes above the floor converge on it. Which worker reads a range, and how
//! often, therefore does not matter.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use tokio::task::JoinSet;
use tokio::time::Instant;

use super::clock::Clock;
use super::error::WindowError;
use super::session::read_checkpoint;
use super::settings::{Ranges, Settings};
use super::step::Step;
use super::work::Work;
use crate::{
    BackfillCursor, CheckpointStore, Class, Error, Observer, Pace, RangeId, RangeTarget, Result, RowRequest, Scope,
    SourceConnector, TableReader, TableRecord, TableSchema, TableSize,
};

const SMALLEST_RANGE_BYTES: u64 = 16 << 20;
const LARGEST_RANGE_BYTES: u64 = 1 << 30;
/// A table this large is divided even for one worker, so that others can join in.
const ALWAYS_DIVIDED_BYTES: u64 = 256 << 20;
const USUAL_RANGES: u64 = 64;
/// They are all listed in the lake's commit record.
const MOST_RANGES: u64 = 4096;
const REPORT_INTERVAL: Duration = Duration::from_millis(100);

/// 1 if the table is better loaded in one sequence.
pub fn range_count(size: TableSize, workers: usize) -> usize {
    if workers == 1 && size.bytes < ALWAYS_DIVIDED_BYTES {
        return 1;
    }
    let range_bytes = (size.bytes / USUAL_RANGES).clamp(SMALLEST_RANGE_BYTES, LARGEST_RANGE_BYTES);
    size.bytes.div_ceil(range_bytes).clamp(1, MOST_RANGES) as usize
}

#[derive(Clone)]
struct Worker {
    target: Arc<dyn RangeTarget>,
    record: Arc<TableRecord>,
    table: Arc<TableSchema>,
    clock: Clock,
    yield_at: Option<Instant>,
    pace: Pace,
    /// For any range.
    request: RowRequest,
    read: Arc<AtomicU64>,
    committed: Arc<AtomicU64>,
}

impl Worker {
    /// Returns false if time ran out, after committing what it had read. The reader is then of no more use.
    async fn load(&self, reader: &mut dyn TableReader, id: &RangeId) -> Result<bool> {
        let about_it = |error: Error| error.about(&id.table);
        loop {
            let Some((keys, mut writer)) = self.target.begin(id, &self.table).await? else { return Ok(true) };
            let request = RowRequest { keys, ..self.request.clone() };
            let open = reader.open(&self.table, &request);
            if self
                .clock
                .while_reading(Duration::ZERO, self.yield_at, open)
                .await
                .transpose()
                .map_err(about_it)?
                .is_none()
            {
                return Ok(false);
            }
            let (mut rows, mut count, mut reached) = (self.pace.of(reader), 0, None);
            let is_done = loop {
                let Some(read) = self.clock.while_reading(Duration::ZERO, self.yield_at, rows.next(usize::MAX)).await
                else {
                    break false;
                };
                let read = read.map_err(about_it)?;
                writer.write(&read.rows).await?;
                count += read.rows.len() as u64;
                self.read.fetch_add(read.rows.len() as u64, Ordering::Relaxed);
                if read.last {
                    break true;
                }
                reached = read.last_key(&self.table).or(reached);
            };
            if !is_done && reached.is_none() {
                return Ok(false);
            }
            if writer.commit(reached.filter(|_| !is_done)).await? {
                self.committed.fetch_add(count, Ordering::Relaxed);
                return Ok(is_done);
            }
            self.read.fetch_sub(count, Ordering::Relaxed);
        }
    }

    async fn take_from(self, queue: Arc<Mutex<std::vec::IntoIter<RangeId>>>, source: Arc<dyn Observer>) -> Result<()> {
        let mut reader = source.reader(Some(&self.record)).await?;
        let next = || queue.lock().unwrap_or_else(PoisonError::into_inner).next();
        while let Some(id) = next() {
            if !self.load(&mut *reader, &id).await? {
                break;
            }
        }
        Ok(())
    }
}

impl Work<'_> {
    pub(super) fn awaits_workers(&mut self) -> bool {
        let next =
            self.lane.tables.next_load(&self.lane.settled.backfill).filter(|_| self.settings.ranges == Ranges::HandOut);
        next.is_some_and(|(_, record)| self.lane.is_divided(&record))
    }

    /// Works on a load that has been divided, and returns whether it is finished.
    pub(super) async fn load_ranges(
        &mut self,
        load: u64,
        record: &TableRecord,
        yield_at: Option<Instant>,
    ) -> Result<bool> {
        // Which counts as this window's progress, and tells `status` and the workers that the load is running.
        self.lane.written.backfill = BackfillCursor { load, after: None };
        self.settle().await?;
        let Some(target) = self.lane.target.mirror().map(|mirror| mirror.ranges()) else { return Ok(false) };
        let (owner, table) = (self.session.checkpoint.owner.clone(), &record.schema);
        self.reporter.step = Step::loading(&table.name);
        let mut open = target.open(&owner, &table.name).await?;
        if !open.ranges.is_empty() && self.settings.ranges == Ranges::Read {
            let (workers, loaded) = (self.settings.loads.workers.min(open.ranges.len()), open.rows);
            let (clock, stop) = self.clock.with_own_stop();
            let (rows_at_once, patience) = (self.pace.rows_at_once(workers), Some(self.patience(record)));
            let worker = Worker {
                target: target.clone(),
                record: Arc::new(record.clone()),
                table: table.clone(),
                clock,
                yield_at,
                pace: self.pace.clone(),
                request: RowRequest { rows_at_once, patience, ..RowRequest::default() },
                read: Arc::default(),
                committed: Arc::default(),
            };
            let source = self.observer().await?;
            let (queue, mut tasks) = (Arc::new(Mutex::new(open.ranges.into_iter())), JoinSet::new());
            for _ in 0..workers {
                tasks.spawn(worker.clone().take_from(queue.clone(), source.clone()));
            }
            let mut held = None;
            while !tasks.is_empty() {
                if let Ok(Some(ended)) = tokio::time::timeout(REPORT_INTERVAL, tasks.join_next()).await {
                    match ended.unwrap_or_else(|failure| std::panic::resume_unwind(failure.into_panic())) {
                        Err(error) if error.is(Class::Held) => held = Some(error),
                        outcome => outcome?,
                    }
                }
                let read = worker.read.load(Ordering::Relaxed);
                if held.is_some() || self.is_asked_to_stop(Some(&table.name)).await? {
                    stop.cancel();
                } else if read > 0 {
                    self.release(&table.name).await?;
                }
                self.note_loaded(loaded + read);
                self.save_if_due().await?;
            }
            self.reporter.report.snapshot_rows += worker.committed.load(Ordering::Relaxed);
            held.map_or(Ok(()), Err)?;
            open = target.open(&owner, &table.name).await?;
        }
        self.note_loaded(open.rows);
        if !open.ranges.is_empty() {
            return Ok(false);
        }
        if let Some(mirror) = self.lane.target.mirror() {
            mirror.finish_divided(&table.name).await?;
        }
        self.lane.written.backfill = BackfillCursor::finished(load);
        self.settle().await.map(|()| true)
    }
}

/// Loads one range beside the pipeline's windows. Returns false if `settings.window` ran out first; call it again.
pub async fn load_range(
    source: &dyn SourceConnector,
    store: &dyn CheckpointStore,
    target: Arc<dyn RangeTarget>,
    settings: &Settings,
    id: &RangeId,
) -> Result<bool> {
    let clock = Clock::start(settings.window, settings.stop.clone());
    let saved = read_checkpoint(store, &settings.pipeline).await?;
    let is_paused = saved.requests.paused || saved.requests.paused_tables.contains(&id.table);
    if is_paused || !target.open(&saved.checkpoint.owner, &id.table).await?.ranges.contains(id) {
        return Ok(true);
    }
    let remembered = saved.schemas();
    let record = saved.tables.into_iter().find(|record| record.schema.name == id.table).map(Arc::new);
    let source =
        source.observe(&saved.checkpoint.source_state.unwrap_or_default(), &remembered, Scope::Captured).await?;
    // The next window will notice that it is gone, and end the load.
    let table = source.tables().into_iter().find(|table| table.name == id.table);
    let Some((table, record)) = table.zip(record) else { return Ok(true) };
    let pace = Pace::new(settings.loads.rows_per_second);
    let request = RowRequest { rows_at_once: pace.rows_at_once(1), ..RowRequest::default() };
    let (read, committed) = Default::default();
    let worker = Worker { target, record, table, clock, yield_at: None, pace, request, read, committed };
    match worker.load(&mut *source.reader(Some(&worker.record)).await?, id).await? {
        false if worker.committed.load(Ordering::Relaxed) == 0 => {
            Err(WindowError::OutOfTime { step: Step::on(&id.table, format!("waiting for rows of {}", id.table)) }
                .into())
        }
        is_done => Ok(is_done),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranges_are_sized_by_bytes() {
        let count = |bytes, workers| range_count(TableSize { rows: 1, bytes }, workers);
        assert_eq!([count(0, 8), count(100 << 20, 1), count(100 << 20, 2)], [1, 1, 7]);
        assert_eq!([count(4 << 30, 1), count(1 << 40, 1), count(1 << 50, 1)], [64, 1024, 4096]);
    }
}
