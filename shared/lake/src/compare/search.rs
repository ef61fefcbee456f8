//! One turn: ranges are compared until the time is up, and the next is read while the lake is scanned for the last.

use std::sync::Arc;

use futures_util::future::OptionFuture;
use tidegate_core::value::{hex, to_hex};
use tidegate_core::{BlobStore, Column, CompareCursor, Compared, KeyRange, Part, Result, RowRequest, Stretch};
use tokio::time::Instant;

use super::listing::{self, File, KnownBounds};
use super::plan::{Plan, incomparable};
use super::range::SourceRange;
use super::scan::{Scan, Span};
use super::suspects::Suspects;
use crate::commit::Table;
use crate::error::LakeError;
use crate::files::has_stand_in;
use crate::types::LakeType;

const KEYS_LOOKED_UP_AT_ONCE: usize = 2000;

/// `memory` is for all that it holds.
pub async fn search(
    store: &Arc<dyn BlobStore>,
    table: &Table,
    stretch: &Stretch<'_>,
    bounds: &mut KnownBounds,
    memory: usize,
) -> Result<(Compared, Suspects)> {
    let plan = Arc::new(Plan::of(table, stretch, memory / 3)?);
    let files = listing::list(&**store, table).await?;
    bounds.learn(store, &files, plan.bounded_columns()).await?;
    // Compaction refuses such deltas, whatever is written after them.
    let changes: u64 = files.iter().filter(|file| file.is_delta).map(|file| bounds.rows(file)).sum();
    if changes != table.log.head.rows - table.floor().rows {
        return Err(LakeError::damaged(
            &**store,
            &table.deltas_folder(),
            "they are not the deltas that were committed",
        )
        .into());
    }
    let suspects = Suspects::new(plan.clone(), table.clone());
    let mut search = Search { store, stretch, plan, files, bounds, suspects, rows: 0 };
    let next = if stretch.from.has_read_source { search.look_up_lake().await? } else { search.read_source().await? };
    Ok((Compared { rows: search.rows, next, has_suspects: !search.suspects.is_empty() }, search.suspects))
}

struct Search<'a> {
    store: &'a Arc<dyn BlobStore>,
    stretch: &'a Stretch<'a>,
    plan: Arc<Plan>,
    files: Vec<File>,
    bounds: &'a KnownBounds,
    suspects: Suspects,
    rows: u64,
}

impl Search<'_> {
    fn request(&self, keys: KeyRange, part: Part) -> RowRequest {
        let only_keys = self.plan.slots.len() == 0 && self.plan.alignment.has_key();
        let (rows_at_once, patience) = (self.stretch.pace.rows_at_once(1), Some(self.stretch.patience));
        RowRequest { keys, part, only_keys, rows_at_once, patience }
    }

    fn is_enough(&self) -> bool {
        self.suspects.is_full() || self.stretch.until.is_some_and(|until| until <= Instant::now())
    }

    /// Whether the source reads its keys in the lake's order, but for values that their columns cannot hold.
    fn is_ordered(&self) -> bool {
        let sorts_alike = |column: &Column| {
            let by_collation = matches!(LakeType::of(&column.kind), LakeType::Text | LakeType::List(_));
            let has_two_zeros = matches!(LakeType::of(&column.kind), LakeType::Float | LakeType::Double);
            column.rule.is_none() && !by_collation && !has_two_zeros
        };
        self.plan.alignment.has_key() && self.plan.source.key_columns().all(sorts_alike)
    }

    /// Returns where to go on.
    async fn read_source(&mut self) -> Result<Option<CompareCursor>> {
        let (Stretch { record, task, from, source, pace, until, .. }, plan) = (self.stretch, self.plan.clone());
        let (mut reader, has_key) = (source.reader(Some(record)).await?, plan.alignment.has_key());
        let keys = KeyRange { after: from.in_source.clone(), until: None };
        reader.open(&plan.source, &self.request(keys, task.part.clone())).await?;
        let (mut rows, mut after) = (pace.of(&mut *reader), decoded(&from.in_mirror));
        let until = until.filter(|_| has_key);
        let mut range = SourceRange::read(&mut rows, &plan, from.in_source.clone(), until).await?;
        if !has_key && !range.ends_table {
            return Err(incomparable(&plan.source, "it has no key, and is too large to compare in one piece"));
        }
        loop {
            self.rows += range.keys.len() as u64;
            let span = self.span_of(&range, after)?;
            let goes_on = !range.ends_table && !self.is_enough();
            let reading = goes_on.then(|| SourceRange::read(&mut rows, &plan, range.reached(), until));
            let scan = Scan::new(plan.clone(), range, span.clone().filter(|_| plan.sought.extra));
            let (scan, next) =
                tokio::join!(scan.over(self.store, &self.files, self.bounds), OptionFuture::from(reading));
            let mut scan = scan?;
            if scan.has_doubled_key {
                let folder = self.suspects.table.base_folder();
                return Err(LakeError::damaged(&**self.store, &folder, "it has two rows with one key").into());
            }
            let span = scan.span.take().or(span);
            self.suspects.add(&mut scan, span.as_ref());
            let cursor = self.cursor_after(&scan, span);
            match next.transpose()? {
                Some(next) if !scan.was_cut_short && !self.suspects.is_full() => range = next,
                _ => return Ok(cursor),
            }
            after = cursor.and_then(|cursor| decoded(&cursor.in_mirror));
        }
    }

    /// The lake's keys that the range answers for, if that is known.
    fn span_of(&self, range: &SourceRange, after: Option<Vec<u8>>) -> Result<Option<Span>> {
        if range.is_whole_table() {
            return Ok(Some(Span { after, until: None }));
        }
        if !self.is_ordered() {
            return Ok(None);
        }
        let kinds = self.plan.alignment.key_kinds();
        if !range.keys.iter().is_sorted() && !range.keys.iter().filter(|key| !has_stand_in(key, &kinds)).is_sorted() {
            return Err(incomparable(&self.plan.source, "the source sorts its keys in an order of its own"));
        }
        let greatest = range.keys.iter().max().max(after.as_deref()).unwrap_or_default().to_vec();
        Ok(Some(Span { after, until: (!range.ends_table).then_some(greatest) }))
    }

    fn cursor_after(&self, scan: &Scan, span: Option<Span>) -> Option<CompareCursor> {
        let (range, until) = (&scan.source, span.as_ref().and_then(|span| span.until.as_deref()));
        let in_mirror = until.map(to_hex);
        if scan.was_cut_short {
            let is_done = |end: usize| self.is_ordered() && end > 0 && Some(range.keys.get(end - 1)) <= until;
            let done = range.lots.iter().take_while(|(end, _)| is_done(*end)).last();
            let in_source = done.map_or(&range.after, |(_, key)| key).clone();
            return Some(CompareCursor { in_source, in_mirror, has_read_source: false });
        }
        if !range.ends_table {
            return Some(CompareCursor { in_source: range.reached(), in_mirror, has_read_source: false });
        }
        (span.is_none() && self.plan.sought.extra)
            .then(|| CompareCursor { has_read_source: true, ..CompareCursor::default() })
    }

    /// The second phase. Each of the lake's keys is extra unless the source has it.
    async fn look_up_lake(&mut self) -> Result<Option<CompareCursor>> {
        let (Stretch { record, from, source, pace, .. }, plan) = (self.stretch, self.plan.clone());
        let (mut reader, mut after) = (source.reader(Some(record)).await?, decoded(&from.in_mirror));
        loop {
            let scan = Scan::new(plan.clone(), SourceRange::default(), Some(Span { after, until: None }));
            let Scan { mut extra, span, .. } = scan.over(self.store, &self.files, self.bounds).await?;
            let mut until = span.and_then(|span| span.until);
            while !extra.is_empty() {
                let at_once = pace.rows_at_once(1).unwrap_or(usize::MAX).min(KEYS_LOOKED_UP_AT_ONCE);
                let rest = extra.keys().nth(at_once).cloned().map(|key| extra.split_off(&key)).unwrap_or_default();
                let mut sought = std::mem::replace(&mut extra, rest);
                let last = sought.keys().next_back().cloned();
                let part = self.suspects.part_with(&sought.keys().map(Vec::as_slice).collect::<Vec<_>>());
                let part =
                    part.ok_or_else(|| incomparable(&plan.source, "its keys cannot be looked up in the source"))?;
                reader.open(&plan.source, &self.request(KeyRange::default(), part)).await?;
                let (mut rows, mut is_last) = (pace.of(&mut *reader), false);
                while !is_last {
                    let read = rows.next(usize::MAX).await?;
                    let found = plan.alignment.keys(&plan.alignment.convert(plan.source.clone(), &read.rows)?);
                    found.iter().for_each(|key| _ = sought.remove(key));
                    is_last = read.last;
                }
                sought.into_iter().for_each(|(key, count)| self.suspects.add_extra(key, count));
                if self.is_enough() && !extra.is_empty() {
                    until = last;
                    break;
                }
            }
            if until.is_none() || self.is_enough() {
                return Ok(until.map(|key| CompareCursor { in_mirror: Some(to_hex(&key)), ..(*from).clone() }));
            }
            after = until;
        }
    }
}

fn decoded(cursor: &Option<String>) -> Option<Vec<u8>> {
    let mut key = Vec::new();
    hex(cursor.as_ref()?.as_bytes(), &mut key).map(|()| key)
}
