//! A round that rewrites nothing. If a long backlog is scattered over the base, each of its rounds would rewrite all of
//! that. So all but the last only write their new rows, and note the positions of the old. The last drops those too.

use std::sync::Arc;

use tidegate_core::Result;
use tidegate_core::stored::{Stored, unique_id};

use super::rewrite::Rewriter;
use super::round::{DeadRows, Round};
use crate::commit::{Deferred, Move};
use crate::positions;

/// Returns what the record is to say of the table, and the staged files.
pub async fn defer(round: Arc<Round>) -> Result<(Deferred, Vec<Move>)> {
    let mut rewriter = Rewriter::new(round.clone(), Vec::new());
    let (mut dead, appended) = rewriter.mark_and_append().await?;
    let (deleted, _, mut stager) = rewriter.close().await?;
    let mut deferred = round.table.deferred.clone().unwrap_or_default();
    deferred.reached = round.changes.until;
    deferred.appended.extend(appended);
    deferred.deleted.extend(deleted);

    // A list is merged only into one of at least its own size, so there are few, and none is written often.
    let mut earlier = round.dead_lists.iter().rev().peekable();
    while let Some(smaller) = earlier.next_if(|list| positions::count(list) <= positions::count(&dead)) {
        dead = positions::union([&dead, smaller]);
        deferred.dead.pop();
    }
    let path = format!("_tidegate/compactions/{}.dead", unique_id());
    stager.stage_bytes(path.clone(), DeadRows { positions: dead }.encode().into()).await?;
    deferred.dead.push(path);
    Ok((deferred, stager.finish().await?))
}
