//! Compaction: folding deltas into the base, from storage alone and beside anything else that writes to the lake.
//!
//! It takes no lease. Each commit says what it builds on, and is dropped if that has changed.

mod clean;
mod compactor;
mod deferral;
mod dropped;
mod purge;
mod rewrite;
mod round;
mod schedule;
mod settings;
mod steps;

use std::sync::Arc;
use std::time::Duration;

use tidegate_core::{Catalog, ErrorKind, Meter, Result};
use tokio_util::sync::CancellationToken;

use self::clean::Due;
use self::compactor::Compactor;
pub use self::settings::{CompactSettings, Compacted, StepId};
use crate::commit::{Ledger, Mark};
use crate::current::{Effort, IcebergSettings, TimeLimit, Upkeep};
use crate::lake_store::{After, LakeStore};
use crate::retention::{Retention, cutoff};

const ATTEMPTS: usize = 3;
const MEMORY_IN_A_WINDOW: u64 = 16 << 20;

/// `catalog` is told of the bases, and `iceberg` says where the current tables are.
pub async fn compact(
    store: LakeStore,
    catalog: Option<Arc<dyn Catalog>>,
    iceberg: Option<IcebergSettings>,
    settings: &CompactSettings,
) -> Result<Compacted> {
    let mut compactor = Compactor::new(store.open().await?, settings);
    let mut upkeep = Upkeep::open(&store, &compactor.ledger, iceberg).await?;
    let limit = TimeLimit { deadline: settings.deadline, stop: settings.stop.clone() };
    let (mut goals, skipped) = schedule::choose(&compactor.ledger, settings, upkeep.has_tables())?;
    compactor.done.skipped_tables = skipped;
    // One damaged table must not hold up the others.
    let mut failure = None;
    // A commit that another compaction has overtaken is dropped, and that one may not get as far.
    for _ in 0..ATTEMPTS {
        for (key, goal) in std::mem::take(&mut goals) {
            match compactor.fold(&key, goal).await {
                Err(error) if error.kind() == ErrorKind::Stop => {
                    failure.replace(error).iter().for_each(|earlier| tracing::error!("{earlier}"))
                }
                outcome => goals.push(outcome.map(|()| (key, goal))?),
            }
        }
        compactor.commit_finished().await?;
        let is_handed_out = |key: &String| compactor.done.open_steps.iter().any(|step| step.table == *key);
        goals.retain(|(key, goal)| compactor.has_work(key, *goal) && !is_handed_out(key));
    }
    compactor.done.more |= !goals.is_empty();
    let Compactor { mut ledger, mut done, .. } = compactor;
    store.extension.export(&mut ledger, After::Compaction).await?;
    let (mut purged, mut unpurged) = (None, None);
    if settings.purges {
        done.skipped_tables.extend(purge::empty_dropped(&mut ledger, settings).await?);
        purged = Some(purge::folders(&ledger, settings)?);
        unpurged = purge::check_loads_finished(&ledger, settings).err();
    }
    let folders = purge::folders(&ledger, settings)?;
    let mut due = None;
    if failure.is_none() {
        dropped::remove(&mut ledger, settings).await?;
        due = Some(Due::release(&mut ledger, &settings.retention, purged.clone()).await?);
    }
    // Before anything is deleted, because a current table may still need the deltas that have just been folded.
    let written_before = cutoff(settings.retention.deleted);
    let effort = if settings.purges { Effort::Purge } else { Effort::Compaction { written_before } };
    match upkeep.follow(&ledger, &folders, effort, &limit).await {
        Ok(is_done) => done.more |= !is_done,
        // The lake's own clean-up goes on: a table whose deltas are gone starts again from the base.
        Err(error) => failure = failure.or(Some(error)),
    }
    if let Some(catalog) = catalog {
        upkeep.register(&ledger, &*catalog).await?;
    }
    if let Some(due) = due {
        let (removed, more) = due.delete(&mut ledger, || !limit.allows(Duration::ZERO)).await?;
        let (swept, more_to_sweep) = upkeep.sweep(&mut ledger, &folders, &limit).await?;
        let unused_since = cutoff(settings.retention.replaced.filter(|_| purged.is_none()));
        let of_dropped = dropped::sweep(&mut ledger, unused_since, &purged.unwrap_or_default()).await?;
        done.files_removed = removed + swept + of_dropped;
        done.more |= more || more_to_sweep;
    }
    if settings.purges {
        done.skipped_tables.extend(upkeep.beyond_reach(&ledger).await?);
    }
    failure.or(unpurged).map_or(Ok(done), Err)
}

/// Folds all the deltas of the tables with these keys, removes nothing, and returns the record as it then is.
pub async fn fold_tables(ledger: Ledger, keys: Vec<String>) -> Result<Ledger> {
    let settings = CompactSettings {
        tables: keys,
        if_worthwhile: false,
        hands_out_steps: false,
        memory: MEMORY_IN_A_WINDOW,
        workers: 1,
        deadline: None,
        retention: Retention { replaced: None, changes: None, deleted: None },
        purges: false,
        stop: CancellationToken::new(),
        meter: Meter::default(),
    };
    let mut compactor = Compactor::new(ledger, &settings);
    for key in &settings.tables {
        compactor.fold(key, compactor.table(key)?.log.shown().until).await?;
    }
    compactor.commit_finished().await?;
    Ok(compactor.ledger)
}

/// Returns false if the deadline came first. A step that is done, or whose plan is over, needs nothing.
pub async fn compact_step(store: LakeStore, settings: &CompactSettings, id: &StepId) -> Result<bool> {
    let mut compactor = Compactor::new(store.open().await?, settings);
    let is_wanted = |step: &usize| id.step.is_none_or(|wanted| wanted == *step);
    let steps: Vec<_> = compactor.open_steps(&id.table, &id.plan).into_iter().filter(is_wanted).collect();
    if !steps.is_empty() {
        let round = compactor.round(&id.table, Mark::default()).await?;
        compactor.run_steps(&round, steps, |_| {}).await?;
    }
    Ok(!compactor.done.more)
}
