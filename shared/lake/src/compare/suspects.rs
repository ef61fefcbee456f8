//! Rows that differed when they were compared, perhaps only because the source was ahead.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use futures_util::TryStreamExt;
use tidegate_core::{BlobStore, Differences, KeyRange, Part, Result, Row, TableSchema};

use super::alignment::as_text;
use super::digest::DIFFERS;
use super::listing;
use super::plan::{Plan, incomparable};
use super::scan::{KEY_OVERHEAD, Scan, Span, read_deltas};
use crate::commit::Table;
use crate::files::{DeltaBatch, has_stand_in};

const NAMED_KEY_BYTES: usize = 200;

enum Fault {
    Missing(u32),
    /// In these slots.
    Altered(Vec<usize>),
    Extra(u32),
}

pub struct Suspects {
    plan: Arc<Plan>,
    /// As it was compared.
    pub table: Table,
    /// With an index into `lots`, unless the row is extra.
    faults: BTreeMap<Vec<u8>, (Fault, usize)>,
    lots: Vec<KeyRange>,
    bytes: usize,
}

impl Suspects {
    pub(super) fn new(plan: Arc<Plan>, table: Table) -> Self {
        Self { plan, table, faults: BTreeMap::new(), lots: Vec::new(), bytes: 0 }
    }

    pub fn is_empty(&self) -> bool {
        self.faults.is_empty()
    }

    pub(super) fn is_full(&self) -> bool {
        self.bytes >= self.plan.memory
    }

    /// `span` has the keys that no other scan answers for.
    pub(super) fn add(&mut self, scan: &mut Scan, span: Option<&Span>) {
        let (sought, kinds, is_whole) =
            (self.plan.sought, self.plan.alignment.key_kinds(), scan.source.is_whole_table());
        // The source has such a key elsewhere in its order than the lake, and so perhaps in another range.
        let is_misplaced = |key: &[u8]| !is_whole && has_stand_in(key, &kinds);
        let mut at = 0;
        while at < scan.order.len() {
            let is_same = |other: &usize| !self.plan.alignment.has_key() && scan.key(*other) == scan.key(at);
            let in_source = 1 + (at + 1..scan.order.len()).take_while(is_same).count() as u32;
            let in_lake = scan.counts[at];
            let differing = scan.hashes(at).iter().enumerate().filter(|(_, hash)| *hash & DIFFERS != 0);
            let differing: Vec<_> = differing.map(|(slot, _)| slot).collect();
            let fault = match in_lake.cmp(&in_source) {
                std::cmp::Ordering::Less => sought.missing.then_some(Fault::Missing(in_source - in_lake)),
                std::cmp::Ordering::Greater => sought.extra.then_some(Fault::Extra(in_lake - in_source)),
                std::cmp::Ordering::Equal => (!differing.is_empty()).then_some(Fault::Altered(differing)),
            };
            let key = scan.key(at);
            if let Some(fault) = fault.filter(|_| span.is_none_or(|span| span.holds(key)) || is_misplaced(key)) {
                let lot = scan.source.lot_of(scan.order[at] as usize);
                let known = self.lots.iter().rposition(|known| *known == lot);
                self.lots.extend(known.is_none().then_some(lot));
                self.insert(key.to_vec(), fault, known.unwrap_or(self.lots.len() - 1));
            }
            at += in_source as usize;
        }
        for (key, count) in std::mem::take(&mut scan.extra).into_iter().filter(|(key, _)| !is_misplaced(key)) {
            self.add_extra(key, count);
        }
    }

    pub(super) fn add_extra(&mut self, key: Vec<u8>, count: u32) {
        self.insert(key, Fault::Extra(count), 0);
    }

    fn insert(&mut self, key: Vec<u8>, fault: Fault, lot: usize) {
        self.bytes += key.len() + KEY_OVERHEAD;
        self.faults.insert(key, (fault, lot));
    }

    /// Clears those that the changes up to `latest` have overwritten. Returns false if that cannot be told.
    pub async fn clear_by(&mut self, store: &Arc<dyn BlobStore>, latest: &Table) -> Result<bool> {
        let (then, now) = (&self.table.log, &latest.log);
        if now.is_frozen() || now.standing != then.standing || now.layout.columns != then.layout.columns {
            return Ok(false);
        }
        let (files, plan) = (listing::deltas(&**store, latest, then.head).await?, self.plan.clone());
        let (mut deltas, mut touched) =
            (std::pin::pin!(read_deltas(store, files.iter().collect(), &plan)), BTreeSet::new());
        while let Some(batches) = deltas.try_next().await? {
            batches.iter().for_each(|batch| self.clear_by_batch(batch, &mut touched));
        }
        // With no key, nothing says whether the source was read before such a change or after it.
        touched.retain(|key| self.faults.remove(key).is_some());
        Ok(touched.is_empty() || plan.sought.missing)
    }

    fn clear_by_batch(&mut self, batch: &DeltaBatch, touched: &mut BTreeSet<Vec<u8>>) {
        let Plan { source, alignment, slots, .. } = &*self.plan;
        for (row, key) in alignment.keys(&batch.rows).iter().enumerate() {
            let operation = batch.operation(row);
            if operation == b'T' {
                self.faults.clear();
            }
            let Some((fault, _)) = self.faults.get_mut(key) else { continue };
            // A document is left unsent only when it has been deleted since.
            let unsent = if operation == b'D' || source.holds_documents() { Vec::new() } else { batch.unsent(row) };
            let is_cleared = match fault {
                Fault::Extra(count) if !alignment.has_key() => {
                    touched.insert(key.to_vec());
                    *count -= u32::from(operation == b'D');
                    *count == 0
                }
                Fault::Extra(_) => true,
                Fault::Missing(_) => unsent.is_empty(),
                Fault::Altered(differing) => {
                    differing.retain(|slot| !slots.is_sent(*slot, &unsent));
                    differing.is_empty()
                }
            };
            if is_cleared {
                self.faults.remove(key);
            }
        }
    }

    pub fn differences(&self) -> Differences {
        let mut found = Differences::default();
        for (key, (fault, _)) in &self.faults {
            let (kind, total, count) = match fault {
                Fault::Missing(count) => ("missing", &mut found.missing, *count),
                Fault::Extra(count) => ("extra", &mut found.extra, *count),
                Fault::Altered(_) => ("altered", &mut found.altered, 1),
            };
            *total += u64::from(count);
            if found.named.len() < Differences::MOST_NAMED {
                found
                    .named
                    .push(format!("{kind} {}", self.plan.alignment.describe(&key[..key.len().min(NAMED_KEY_BYTES)])));
            }
        }
        if found.rows() <= Differences::MOST_KEYS_IN_PART && self.faults.keys().all(|key| key.len() <= NAMED_KEY_BYTES)
        {
            found.part = self.part_with(&self.faults.keys().map(Vec::as_slice).collect::<Vec<_>>()).unwrap_or_default();
        }
        found
    }

    pub(super) fn part_with(&self, keys: &[&[u8]]) -> Option<Part> {
        self.plan.alignment.part_with(&self.plan.source, keys)
    }

    /// Rows that stand for the extra ones, and their shape.
    pub fn removals(&self) -> Result<(Arc<TableSchema>, Vec<Row>)> {
        let source = &self.plan.source;
        let count = |fault: &Fault| if let Fault::Extra(count) = fault { *count as usize } else { 0 };
        let keys = self.faults.iter().flat_map(|(key, (fault, _))| std::iter::repeat_n(&key[..], count(fault)));
        let rows = self.plan.alignment.rows_with(source, &keys.collect::<Vec<_>>());
        Ok((as_text(source), rows.ok_or_else(|| incomparable(source, "its extra rows cannot be named exactly"))?))
    }

    /// The stretches of the source that hold the missing and altered rows.
    pub fn ranges_to_read(&self) -> Vec<KeyRange> {
        let wanted = self.faults.values().filter(|(fault, _)| !matches!(fault, Fault::Extra(_)));
        let mut ranges = Vec::<KeyRange>::new();
        for lot in wanted.map(|(_, lot)| *lot).collect::<BTreeSet<_>>().into_iter().map(|lot| &self.lots[lot]) {
            match ranges.last_mut().filter(|last| last.until == lot.after) {
                Some(last) => last.until = lot.until.clone(),
                None => ranges.push(lot.clone()),
            }
        }
        ranges
    }

    /// Those of the source's rows that the lake lacks, or has with other values.
    pub fn wanted_of(&self, rows: Vec<Row>) -> Result<Vec<Row>> {
        let keys = self.plan.alignment.keys(&self.plan.alignment.convert(self.plan.source.clone(), &rows)?);
        let is_wanted = |key| self.faults.get(key).is_some_and(|(fault, _)| !matches!(fault, Fault::Extra(_)));
        Ok(rows.into_iter().zip(keys.iter()).filter(|(_, key)| is_wanted(*key)).map(|(row, _)| row).collect())
    }
}
