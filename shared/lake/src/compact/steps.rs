//! Runs a round's steps, and its finish. Both only stage files: the compactor commits them.

use std::collections::HashMap;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream};
use tidegate_core::Result;
use tidegate_core::stored::{digest, unique_id};

use super::rewrite::Rewriter;
use super::round::{Round, SMALL_WEIGHT, STEP_WEIGHT};
use crate::base_table::{self, NextBase};
use crate::columns::FileColumn;
use crate::commit::{Base, BaseFile, BaseState, Compaction, Move, Outcome, Table};
use crate::error::LakeError;

/// A file of deleted rows expires whole, so it takes in no rows deleted more than this much later than its first.
const DELETED_SPAN_MICROS: i64 = 24 * 3600 * 1_000_000;

/// A round's new base, staged and ready to commit.
pub struct Finished {
    pub key: String,
    pub builds_on: BaseState,
    pub shape: Vec<FileColumn>,
    pub base: Base,
    pub moves: Vec<Move>,
}

/// `plan` is the record's latest. With no key, a step must know how many equal rows the earlier ones have removed.
pub async fn run(round: Arc<Round>, plan: &Compaction, step: usize) -> Result<(Outcome, Vec<Move>)> {
    let earlier = if round.has_key() { Vec::new() } else { found_by(&round, plan).await? };
    let mut rewriter = Rewriter::new(round.clone(), earlier);
    let replaced = rewriter.rewrite_each(&round.plan.steps[step].files).await?;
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
pub async fn finish(round: Arc<Round>, table: &Table) -> Result<Finished> {
    let plan = table.compaction.as_ref().unwrap_or(&round.plan);
    let mut rewriter = Rewriter::new(round.clone(), found_by(&round, plan).await?);
    let mut replaced: HashMap<_, _> = plan.outcomes().flat_map(|outcome| outcome.replaced.clone()).collect();
    for step in plan.steps.iter().filter(|step| step.outcome.is_none()) {
        replaced.extend(rewriter.rewrite_each(&step.files).await?);
    }
    let old = if round.changes.empties_base { &[] } else { round.table.base_files() };
    let is_all = old
        .iter()
        .enumerate()
        .all(|(index, _)| plan.tail.contains(&index) || replaced.get(&index).is_some_and(Vec::is_empty));
    let merged = rewriter.merge_and_append(&plan.tail, is_all).await?;
    if merged.is_some() {
        replaced.extend(plan.tail.iter().map(|index| (*index, Vec::new())));
    }
    let kept =
        old.iter().enumerate().flat_map(|(index, file)| replaced.remove(&index).unwrap_or_else(|| vec![file.clone()]));
    let files = kept.chain(merged.into_iter().flatten()).collect();

    let mut deleted = table.deleted_files().to_vec();
    deleted.extend(table.deferred.iter().flat_map(|deferred| deferred.deleted.clone()));
    deleted.extend(plan.outcomes().flat_map(|outcome| outcome.deleted.clone()));
    let small = mergeable(&round, table, &deleted, rewriter.last_deleted_at());
    deleted.retain(|file| small.iter().all(|other| other.path != file.path));
    rewriter.take_in_deleted(&small).await?;
    let (newly_deleted, _, mut stager) = rewriter.close().await?;
    deleted.extend(newly_deleted);

    let mut moves = stager.finish().await?;
    let next = NextBase {
        floor: plan.until,
        columns: round.shape.clone(),
        files,
        deleted,
        descends_from: Some(table.lineage()),
    };
    let base = base_table::snapshot(&round.store, table, next, &moves, &mut stager).await?;
    moves.extend(stager.finish().await?);
    Ok(Finished {
        key: table.name.to_string(),
        builds_on: BaseState { load: None, ..table.base_state() },
        shape: round.shape.clone(),
        base,
        moves,
    })
}

/// The small files of deleted rows that can share a file with each other, or with rows deleted up to `own`.
fn mergeable(round: &Round, table: &Table, deleted: &[BaseFile], own: Option<i64>) -> Vec<BaseFile> {
    let last = deleted.iter().filter_map(|file| Some(file.deleted_between?.1)).max().max(own).unwrap_or(0);
    let is_recent = |file: &BaseFile| {
        file.deleted_between.is_some_and(|(first, _)| last.saturating_sub(first) < DELETED_SPAN_MICROS)
    };
    let small = deleted
        .iter()
        .filter(|file| file.weight < SMALL_WEIGHT && is_recent(file) && table.columns_of(file) == round.shape);
    let mut room = STEP_WEIGHT / 2;
    let fitting = small.take_while(|file| room.checked_sub(file.weight).map(|left| room = left).is_some());
    Some(fitting.cloned().collect::<Vec<_>>())
        .filter(|files| files.len() + usize::from(own.is_some()) > 1)
        .unwrap_or_default()
}

/// How many base rows the finished steps have found for each key.
async fn found_by(round: &Round, plan: &Compaction) -> Result<Vec<u32>> {
    let mut lists =
        stream::iter(plan.outcomes().map(|outcome| read_list(round, outcome)).collect::<Vec<_>>()).buffer_unordered(16);
    let mut counts = vec![0; round.changes.fates.len()];
    while let Some(list) = lists.try_next().await? {
        for index in list.as_chunks().0.iter().map(|bytes| u32::from_le_bytes(*bytes) as usize) {
            let damaged = || {
                LakeError::damaged(&*round.store, &round.table.deltas_folder(), "it has changed during a compaction")
            };
            *counts.get_mut(index).ok_or_else(damaged)? += 1;
        }
    }
    Ok(counts)
}

async fn read_list(round: &Round, outcome: &Outcome) -> Result<Bytes> {
    let Some(path) = &outcome.found else { return Ok(Bytes::new()) };
    let list = round.store.get(path).await?.ok_or_else(|| LakeError::missing(&*round.store, path))?.bytes;
    if digest(&list) == outcome.found_digest {
        Ok(list)
    } else {
        Err(LakeError::damaged(&*round.store, path, "it is not what was written").into())
    }
}
