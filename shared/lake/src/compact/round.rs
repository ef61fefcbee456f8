//! One round of a table's compaction: as many deltas as fit in memory, folded into the base.
//!
//! Each step looks for the changed keys in a few base files, and rewrites those that have any. Steps depend on nothing
//! but committed files, so they may run anywhere, in any order and more than once. The finish adds the rows that no step
//! found, and makes it all visible at once.
//!
//! A merge in key order would need no search, but a load comes in the source's order, which we cannot reproduce for
//! text, and sorting it would rewrite files that no change touches.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tidegate_core::stored::{Stored, unique_id};
use tidegate_core::{BlobStore, Result};

use crate::changes::Changes;
use crate::columns::FileColumn;
use crate::commit::{Base, BaseFile, Compaction, Ledger, Mark, Stager, Step, Table};
use crate::error::LakeError;
use crate::positions::{self, Positions};
use crate::types::LakeType;

pub const STEP_WEIGHT: u64 = 64 << 20;
/// Files lighter than this are merged, up to `STEP_WEIGHT / 2` of them at a time.
pub const SMALL_WEIGHT: u64 = 4 << 20;
/// In a table lighter than this, all files get a new column, even one that is NULL in them.
const SMALL_TABLE_WEIGHT: u64 = 256 << 20;

#[derive(Serialize, Deserialize)]
pub struct DeadRows {
    #[serde(with = "crate::positions")]
    pub positions: Positions,
}

impl Stored for DeadRows {}

pub struct Round {
    pub store: Arc<dyn BlobStore>,
    /// Its base has the files that earlier rounds have appended too.
    pub table: Table,
    /// The rows that those rounds have replaced: as they are stored, and all together.
    pub dead_lists: Vec<Positions>,
    pub dead: Positions,
    /// Whether its own rewrites are left to a later round too.
    pub defers: bool,
    pub plan: Compaction,
    /// The plan's columns.
    pub shape: Vec<FileColumn>,
    pub changes: Changes,
    /// Rows deleted before this time, in microseconds, are not kept.
    pub deleted_since: i64,
    is_small_table: bool,
    staging_cutoff: i64,
}

impl Round {
    /// Takes up the table's plan, or makes one for as much up to `goal` as `memory` holds.
    pub async fn open(ledger: &Ledger, table: &Table, goal: Mark, memory: u64, deleted_since: i64) -> Result<Self> {
        let (table, dead_lists) = &with_deferred(&*ledger.store, table).await?;
        // A goal that another compaction has passed leaves only the columns to bring up to date.
        let goal = std::cmp::max_by_key(goal, table.floor(), |mark| mark.epoch);
        let (columns, until, memory) = match &table.compaction {
            Some(plan) => (plan.columns.clone(), plan.until, u64::MAX),
            None => (table.log.shown().columns, goal, memory),
        };
        let changes = Changes::read(&ledger.store, table, &columns, table.floor()..until, memory).await?;
        let fresh = Compaction { id: unique_id(), until: changes.until, columns, steps: Vec::new(), tail: Vec::new() };
        let mut round = Self {
            store: ledger.store.clone(),
            table: table.clone(),
            dead: positions::union(dead_lists),
            dead_lists: dead_lists.clone(),
            defers: false,
            shape: fresh.columns.in_files(),
            plan: table.compaction.clone().unwrap_or(fresh),
            changes,
            deleted_since,
            is_small_table: table.base_weight() < SMALL_TABLE_WEIGHT,
            staging_cutoff: ledger.record.staging_cutoff,
        };
        if table.compaction.is_none() && !round.changes.empties_base {
            let touched = table.base_files().iter().filter(|file| round.may_be_changed(file));
            let is_scattered = table.deferred.is_some() || touched.map(|file| file.weight).sum::<u64>() / 2 > memory;
            round.defers = is_scattered && round.changes.until.epoch < goal.epoch;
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
            } else if self.may_be_changed(file) || self.is_outdated(file) || self.may_hold_end_of_day() {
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
        file.rows > 0 && self.changes.takes_any(within)
    }

    /// Whether it must be rewritten though no change of this round touches it.
    pub fn is_outdated(&self, file: &BaseFile) -> bool {
        self.dead.contains_key(&file.path) || self.is_misshapen(file)
    }

    fn is_misshapen(&self, file: &BaseFile) -> bool {
        let has = self.table.columns_of(file);
        let mut lacks = self.plan.columns.all.iter().filter(|column| column.find_in(has).is_none());
        has.iter().any(|column| !self.shape.contains(column))
            || lacks.any(|column| column.initial.is_some() || self.is_small_table)
    }

    /// Whether the base is version 0.1's and has times. Only a file's footer tells for sure.
    fn may_hold_end_of_day(&self) -> bool {
        self.table.base.as_ref().is_some_and(Base::is_of_first_release)
            && self.shape.iter().any(|column| *column.kind.element() == LakeType::Time)
    }

    pub fn stager(&self) -> Stager {
        Stager::new(self.store.clone(), self.staging_cutoff)
    }
}

async fn with_deferred(store: &dyn BlobStore, table: &Table) -> Result<(Table, Vec<Positions>)> {
    let (mut table, mut dead_lists) = (table.clone(), Vec::new());
    if let (Some(base), Some(deferred)) = (&mut table.base, &table.deferred) {
        base.floor = deferred.reached;
        base.files.extend(deferred.appended.iter().cloned());
        for path in &deferred.dead {
            let list = store.get(path).await?.ok_or_else(|| LakeError::missing(store, path))?.bytes;
            let list = DeadRows::decode(&list, path).map_err(|error| LakeError::damaged(store, path, error.cause()))?;
            dead_lists.push(list.positions);
        }
    }
    Ok((table, dead_lists))
}
