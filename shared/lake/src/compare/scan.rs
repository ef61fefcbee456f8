//! Plays the lake's rows, oldest first, over a range of the source's.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow_array::RecordBatch;
use futures_util::{Stream, StreamExt, TryFutureExt, TryStreamExt, stream};
use tidegate_core::{BlobStore, Result};

use super::digest::DIFFERS;
use super::listing::{File, KnownBounds};
use super::plan::Plan;
use super::range::SourceRange;
use crate::files::{Conform, DeltaBatch, StoredFile, compute};

/// What a key takes in a map, beyond its bytes.
pub const KEY_OVERHEAD: usize = 96;

/// Keys past `after`, up to and including `until`, in the lake's order.
#[derive(Clone, Default)]
pub struct Span {
    pub after: Option<Vec<u8>>,
    pub until: Option<Vec<u8>>,
}

impl Span {
    pub fn holds(&self, key: &[u8]) -> bool {
        self.after.as_deref().is_none_or(|after| after < key) && self.until.as_deref().is_none_or(|until| key <= until)
    }

    /// The two are values of the key's first column.
    fn overlaps(&self, least: &[u8], greatest: &[u8]) -> bool {
        self.after.as_deref().is_none_or(|after| starts_by(after, greatest))
            && self.until.as_deref().is_none_or(|until| least <= until)
    }
}

fn starts_by(key: &[u8], greatest_first: &[u8]) -> bool {
    key <= greatest_first || key.starts_with(greatest_first)
}

pub struct Scan {
    pub plan: Arc<Plan>,
    /// Its hashes are marked where the lake's differ.
    pub source: SourceRange,
    /// Indexes into it, in the lake's order.
    pub order: Vec<u32>,
    /// For each of those, how many such rows the lake has. Equal rows of a table with no key count at the first.
    pub counts: Vec<u32>,
    /// Where extra rows are sought. It ends sooner if there are too many.
    pub span: Option<Span>,
    pub was_cut_short: bool,
    pub extra: BTreeMap<Vec<u8>, u32>,
    extra_bytes: usize,
    pub has_doubled_key: bool,
}

impl Scan {
    pub fn new(plan: Arc<Plan>, source: SourceRange, span: Option<Span>) -> Self {
        let mut order: Vec<_> = (0..source.keys.len() as u32).collect();
        order.sort_by_key(|&index| source.keys.get(index as usize));
        let (counts, extra) = (vec![0; order.len()], BTreeMap::new());
        Self { plan, source, order, counts, span, was_cut_short: false, extra, extra_bytes: 0, has_doubled_key: false }
    }

    pub async fn over(mut self, store: &Arc<dyn BlobStore>, files: &[File], bounds: &KnownBounds) -> Result<Self> {
        let plan = self.plan.clone();
        let columns = &plan.alignment.columns;
        for file in files.iter().filter(|file| !file.is_delta) {
            if !self.needs(file, bounds) {
                continue;
            }
            let (conform, weight) = (Conform::new(&file.shape, &columns.all, &[]), file.weight);
            let stored = StoredFile::open(store, &file.path, file.bytes).await?.fetch_for(&conform).await?;
            self = compute(move || {
                stored.batches(&conform, weight)?.try_for_each(|batch| batch.map(|batch| self.play(&batch, None)))?;
                Ok(self)
            })
            .await?;
        }
        let deltas: Vec<_> = files.iter().filter(|file| file.is_delta && self.needs(file, bounds)).collect();
        let mut deltas = std::pin::pin!(read_deltas(store, deltas, &plan));
        while let Some(batches) = deltas.try_next().await? {
            self = compute(move || {
                batches.iter().for_each(|batch| self.play(&batch.rows, Some(batch)));
                Ok(self)
            })
            .await?;
        }
        Ok(self)
    }

    pub fn key(&self, at: usize) -> &[u8] {
        self.source.keys.get(self.order[at] as usize)
    }

    /// The hashes of the row at this place in the lake's order.
    pub fn hashes(&mut self, at: usize) -> &mut [u64] {
        let width = self.plan.slots.len();
        &mut self.source.hashes[self.order[at] as usize * width..][..width]
    }

    /// A delta may take a row out of the part, so only its keys count.
    fn needs(&self, file: &File, bounds: &KnownBounds) -> bool {
        let is_in_part = self.plan.part.conditions().iter().enumerate().all(|(index, condition)| {
            bounds.of(file, 1 + index).is_none_or(|(least, greatest)| condition.may_hold(least, greatest))
        });
        let has_keys = bounds.of(file, 0).is_none_or(|(least, greatest)| {
            let first = self.first_from(least);
            first < self.order.len() && starts_by(self.key(first), greatest)
                || self.span.as_ref().is_some_and(|span| span.overlaps(least, greatest))
        });
        has_keys && (is_in_part || file.is_delta)
    }

    fn first_from(&self, key: &[u8]) -> usize {
        self.order.partition_point(|&index| self.source.keys.get(index as usize) < key)
    }

    /// `near` is where the last search ended, which is all that a sorted file needs.
    #[inline]
    fn find(&self, key: &[u8], near: &mut usize) -> Option<usize> {
        let is_it = |at: usize| at < self.order.len() && self.key(at) == key;
        if self.plan.alignment.has_key() && is_it(*near + 1) {
            *near += 1;
        } else if self.order.is_empty() || key < self.key(0) || self.key(self.order.len() - 1) < key {
            return None;
        } else {
            *near = self.first_from(key);
        }
        is_it(*near).then_some(*near)
    }

    fn play(&mut self, batch: &RecordBatch, delta: Option<&DeltaBatch>) {
        let plan = self.plan.clone();
        let Plan { alignment, slots, .. } = &*plan;
        let (has_key, mut near, mut hashes, mut may_be_extra) = (alignment.has_key(), 0, None, None);
        for (row, key) in alignment.keys(batch).iter().enumerate() {
            let operation = delta.map_or(b'I', |delta| delta.operation(row));
            if operation == b'T' {
                self.counts.fill(0);
                (self.extra, self.extra_bytes, self.has_doubled_key) = Default::default();
            } else if let Some(at) = self.find(key, &mut near) {
                let had = self.counts[at];
                self.has_doubled_key |= has_key && delta.is_none() && had > 0;
                self.counts[at] = counted(had, operation != b'D', has_key);
                if operation == b'D' {
                    continue;
                }
                let unsent = delta.map(|delta| delta.unsent(row)).unwrap_or_default();
                let in_lake = &hashes.get_or_insert_with(|| slots.hashes(alignment, batch))[row * slots.len()..];
                for (slot, (hash, in_lake)) in self.hashes(at).iter_mut().zip(in_lake).enumerate() {
                    if slots.is_sent(slot, &unsent) {
                        *hash = *hash & !DIFFERS | u64::from(*hash & !DIFFERS != *in_lake);
                    } else if had == 0 {
                        *hash |= DIFFERS;
                    }
                }
            } else if self.span.as_ref().is_some_and(|span| span.holds(key)) {
                let is_there = operation != b'D' && may_be_extra.get_or_insert_with(|| plan.may_be_extra(batch))[row];
                self.note_extra(key, is_there);
            }
        }
    }

    fn note_extra(&mut self, key: &[u8], is_there: bool) {
        let had = self.extra.remove(key).inspect(|_| self.extra_bytes -= key.len() + KEY_OVERHEAD);
        let count = counted(had.unwrap_or(0), is_there, self.plan.alignment.has_key());
        if count > 0 {
            self.extra.insert(key.to_vec(), count);
            self.extra_bytes += key.len() + KEY_OVERHEAD;
        }
        while self.extra_bytes > self.plan.memory && self.extra.len() > 1 {
            self.extra_bytes -= self.extra.pop_last().map_or(0, |(key, _)| key.len() + KEY_OVERHEAD);
            self.span.iter_mut().for_each(|span| span.until = self.extra.keys().next_back().cloned());
            self.was_cut_short = true;
        }
    }
}

fn counted(had: u32, adds: bool, has_key: bool) -> u32 {
    match (has_key, adds) {
        (true, _) => adds.into(),
        (false, true) => had.saturating_add(1),
        (false, false) => had.saturating_sub(1),
    }
}

/// In order, with the next few on their way.
pub fn read_deltas<'a>(
    store: &'a Arc<dyn BlobStore>,
    files: Vec<&'a File>,
    plan: &'a Arc<Plan>,
) -> impl Stream<Item = Result<Vec<DeltaBatch>>> + Send + 'a {
    let largest = files.iter().map(|file| file.bytes).max().unwrap_or(0).max(1);
    let fetch = |file: &'a File| StoredFile::whole(store, &file.path).map_ok(|stored| (stored, file.shape.clone()));
    let fetches: Vec<_> = files.into_iter().map(fetch).collect();
    stream::iter(fetches).buffered((plan.memory / largest as usize).clamp(1, 16)).and_then(|(stored, shape)| {
        let plan = plan.clone();
        compute(move || DeltaBatch::read(&stored, &shape, &plan.alignment.columns))
    })
}
