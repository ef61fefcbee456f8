//! One round of a table's compaction: as many deltas as fit in memory, folded into the base.
//!
//! Each step looks for the changed keys in a few base files, and rewrites those that have any. Steps depend on nothing
//! but committed files, so they may run anywhere, in any order and more than once. The finish adds the rows that no step
//! found, and makes it all visible at once.
//!
//! A merge in key order would need no search, but a load comes in the source's order, which we cannot reproduce for
//! text, and sorting it would rewrite files that no change touches.

use std::collections::HashMap;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream};
use tidegate_core::stored::{digest, unique_id};
use tidegate_core::{BlobStore, Result};

use super::changes::Changes;
use super::rewrite::Rewriter;
use crate::commit::{Base, BaseFile, Compaction, Ledger, Mark, Move, Outcome, Stager, Step, Table};
use crate::error::LakeError;
use crate::files::FileColumn;
use crate::iceberg::{self, NextBase};
use crate::types::LakeType;

const STEP_WEIGHT: u64 = 64 << 20;
/// Files lighter than this are merged, up to `STEP_WEIGHT / 2` of them at a time.
const SMALL_WEIGHT: u64 = 4 << 20;
/// In a table lighter than this, all files get a new column, even one that is NULL in them.
const SMALL_TABLE_WEIGHT: u64 = 256 << 20;
/// A file of deleted rows expires whole, so it takes in no rows deleted more than this much later than its first.
const DELETED_SPAN_MICROS: i64 = 24 * 3600 * 1_000_000;

pub struct Round {
    pub store: Arc<dyn BlobStore>,
    pub table: Table,
    pub plan: Compaction,
    /// The plan's columns.
    pub shape: Vec<FileColumn>,
    pub changes: Changes,
    /// Rows deleted before this time, in microseconds, are not kept.
    pub deleted_since: i64,
    is_small_table: bool,
    staging_cutoff: i64,
}

/// A round's new base, staged and ready to commit.
pub struct Finished {
    pub key: String,
    /// The base and the plan that it builds on.
    pub base_version: Option<u64>,
    pub plan: Option<String>,
    pub shape: Vec<FileColumn>,
    pub base: Base,
    pub moves: Vec<Move>,
}

impl Round {
    /// Takes up the table's plan, or makes one for as much up to `goal` as `memory` holds.
    pub async fn open(ledger: &Ledger, table: &Table, goal: Mark, memory: u64, deleted_since: i64) -> Result<Self> {
        let (columns, until, memory) = match &table.compaction {
            Some(plan) => (plan.columns.clone(), plan.until, u64::MAX),
            None => (table.log.shown().columns, goal, memory),
        };
        let changes = Changes::read(&ledger.store, table, &columns, until, memory).await?;
        let fresh = Compaction { id: unique_id(), until: changes.until, columns, steps: Vec::new(), tail: Vec::new() };
        let mut round = Self {
            store: ledger.store.clone(),
            table: table.clone(),
            shape: fresh.columns.in_files(),
            plan: table.compaction.clone().unwrap_or(fresh),
            changes,
            deleted_since,
            is_small_table: table.base_weight() < SMALL_TABLE_WEIGHT,
            staging_cutoff: ledger.record.staging_cutoff,
        };
        if table.compaction.is_none() && !round.changes.empties_base {
            round.divide();
        }
        Ok(round)
    }

    fn divide(&mut self) {
        let (mut steps, mut tail) = (Vec::<Step>::new(), Vec::new());
        let (mut step_weight, mut tail_weight) = (STEP_WEIGHT, 0);
        for (index, file) in self.table.base_files().iter().enumerate() {
            if file.weight < SMALL_WEIGHT && tail_weight < STEP_WEIGHT / 2 {
                tail_weight += file.weight;
                tail.push(index);
            } else if self.may_be_changed(file) || self.is_misshapen(file) || self.may_hold_end_of_day() {
                if step_weight >= STEP_WEIGHT {
                    steps.push(Step { files: Vec::new(), outcome: None });
                    step_weight = 0;
                }
                step_weight += file.weight;
                steps.iter_mut().rev().take(1).for_each(|step| step.files.push(index));
            }
        }
        (self.plan.steps, self.plan.tail) = (steps, tail);
    }

    pub fn has_key(&self) -> bool {
        !self.plan.columns.key.is_empty()
    }

    pub fn may_be_changed(&self, file: &BaseFile) -> bool {
        let within = file.keys.as_ref().map_or(0..self.changes.keys.len(), |bounds| bounds.within(&self.changes.keys));
        file.rows > 0 && self.changes.fates.get(within).is_some_and(|fates| fates.iter().any(|fate| fate.takes > 0))
    }

    /// Whether it must be rewritten for its columns alone.
    pub fn is_misshapen(&self, file: &BaseFile) -> bool {
        let has = self.table.columns_of(file);
        let mut lacks = self.plan.columns.all.iter().filter(|column| has.iter().all(|other| other.id != column.id));
        has.iter().any(|column| !self.shape.contains(column))
            || lacks.any(|column| column.initial.is_some() || self.is_small_table)
    }

    /// Whether the base is version 0.1's and has times. Only a file's footer tells for sure.
    fn may_hold_end_of_day(&self) -> bool {
        self.table.base.as_ref().is_some_and(|base| base.iceberg.hinted_metadata.is_none())
            && self.shape.iter().any(|column| *column.kind.element() == LakeType::Time)
    }

    pub fn stager(&self) -> Stager {
        Stager::new(self.store.clone(), self.staging_cutoff)
    }

    /// `plan` is the record's latest. With no key, a step must know how many equal rows the earlier ones have removed.
    pub async fn run_step(self: Arc<Self>, plan: &Compaction, step: usize) -> Result<(Outcome, Vec<Move>)> {
        let earlier = if self.has_key() { Vec::new() } else { self.found_by(plan).await? };
        let mut rewriter = Rewriter::new(self.clone(), earlier);
        let replaced = rewriter.rewrite_each(&self.plan.steps[step].files).await?;
        let (deleted, found, mut stager) = rewriter.close().await?;
        let path = (!found.is_empty()).then(|| format!("_tidegate/compactions/{}.found", unique_id()));
        let list: Bytes = found.iter().flat_map(|index| index.to_le_bytes()).collect();
        let found_digest = digest(&list);
        if let Some(path) = &path {
            stager.stage_bytes(path.clone(), list).await?;
        }
        Ok((Outcome { replaced, deleted, found: path, found_digest }, stager.finish().await?))
    }

    /// Also runs the steps that have no outcome, which saves a round of one step from committing its plan.
    pub async fn finish(self: Arc<Self>, table: &Table) -> Result<Finished> {
        let plan = table.compaction.as_ref().unwrap_or(&self.plan);
        let mut rewriter = Rewriter::new(self.clone(), self.found_by(plan).await?);
        let mut replaced: HashMap<_, _> = plan.outcomes().flat_map(|outcome| outcome.replaced.clone()).collect();
        for step in plan.steps.iter().filter(|step| step.outcome.is_none()) {
            replaced.extend(rewriter.rewrite_each(&step.files).await?);
        }
        let old = if self.changes.empties_base { &[] } else { table.base_files() };
        let is_all = old
            .iter()
            .enumerate()
            .all(|(index, _)| plan.tail.contains(&index) || replaced.get(&index).is_some_and(Vec::is_empty));
        let merged = rewriter.merge_and_append(&plan.tail, is_all).await?;
        if merged.is_some() {
            replaced.extend(plan.tail.iter().map(|index| (*index, Vec::new())));
        }
        let kept = old
            .iter()
            .enumerate()
            .flat_map(|(index, file)| replaced.remove(&index).unwrap_or_else(|| vec![file.clone()]));
        let files = kept.chain(merged.into_iter().flatten()).collect();

        let mut deleted = table.deleted_files().to_vec();
        deleted.extend(plan.outcomes().flat_map(|outcome| outcome.deleted.clone()));
        let small = self.mergeable(table, &deleted, rewriter.last_deleted_at());
        deleted.retain(|file| small.iter().all(|other| other.path != file.path));
        rewriter.take_in_deleted(&small).await?;
        let (newly_deleted, _, mut stager) = rewriter.close().await?;
        deleted.extend(newly_deleted);

        let mut moves = stager.finish().await?;
        let next = NextBase { floor: plan.until, columns: self.shape.clone(), files, deleted };
        let base = iceberg::snapshot(&self.store, table, next, &moves, &mut stager).await?;
        moves.extend(stager.finish().await?);
        Ok(Finished {
            key: table.name.to_string(),
            base_version: table.base.as_ref().map(|base| base.version),
            plan: table.compaction.as_ref().map(|plan| plan.id.clone()),
            shape: self.shape.clone(),
            base,
            moves,
        })
    }

    /// The small files of deleted rows that can share a file with each other, or with rows deleted up to `own`.
    fn mergeable(&self, table: &Table, deleted: &[BaseFile], own: Option<i64>) -> Vec<BaseFile> {
        let last = deleted.iter().filter_map(|file| Some(file.deleted_between?.1)).max().max(own).unwrap_or(0);
        let is_recent = |file: &BaseFile| {
            file.deleted_between.is_some_and(|(first, _)| last.saturating_sub(first) < DELETED_SPAN_MICROS)
        };
        let small = deleted
            .iter()
            .filter(|file| file.weight < SMALL_WEIGHT && is_recent(file) && table.columns_of(file) == self.shape);
        let mut room = STEP_WEIGHT / 2;
        let fitting = small.take_while(|file| room.checked_sub(file.weight).map(|left| room = left).is_some());
        Some(fitting.cloned().collect::<Vec<_>>())
            .filter(|files| files.len() + usize::from(own.is_some()) > 1)
            .unwrap_or_default()
    }

    /// How many base rows the finished steps have found for each key.
    async fn found_by(&self, plan: &Compaction) -> Result<Vec<u32>> {
        let mut lists = stream::iter(plan.outcomes().map(|outcome| self.read_list(outcome)).collect::<Vec<_>>())
            .buffer_unordered(16);
        let mut counts = vec![0; self.changes.fates.len()];
        while let Some(list) = lists.try_next().await? {
            for index in list.as_chunks().0.iter().map(|bytes| u32::from_le_bytes(*bytes) as usize) {
                let damaged = || {
                    LakeError::damaged(&*self.store, &self.table.deltas_folder(), "it has changed during a compaction")
                };
                *counts.get_mut(index).ok_or_else(damaged)? += 1;
            }
        }
        Ok(counts)
    }

    async fn read_list(&self, outcome: &Outcome) -> Result<Bytes> {
        let Some(path) = &outcome.found else { return Ok(Bytes::new()) };
        let list = self.store.get(path).await?.ok_or_else(|| LakeError::missing(&*self.store, path))?.bytes;
        if digest(&list) == outcome.found_digest {
            Ok(list)
        } else {
            Err(LakeError::damaged(&*self.store, path, "it is not what was written").into())
        }
    }
}
