//! Compactions, which take no lease and run beside the windows and each other.

use std::time::Duration;

use tidegate_compat::pg_cdc::any_lake;
use tidegate_core::{ErrorKind, Meter, Result};
use tidegate_lake::{CompactSettings, Compacted, Retention};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use crate::bucket::{self, Client};
use crate::process::Process;
use crate::scenario::pick;
use crate::world::{Shared, World};

const PLENTY_OF_MEMORY: u64 = 64 << 20;

/// As `compact` is run by hand, with no limit on its time.
fn in_full(retention: Retention) -> CompactSettings {
    CompactSettings {
        tables: Vec::new(),
        if_worthwhile: false,
        hands_out_steps: false,
        memory: PLENTY_OF_MEMORY,
        workers: 1,
        deadline: None,
        retention,
        purges: false,
        stop: CancellationToken::new(),
        meter: Meter::default(),
    }
}

fn draw_settings(world: &mut World) -> CompactSettings {
    let rng = &mut world.rng;
    let time = pick(rng, &[None, None, Some(Duration::from_millis(300))]);
    CompactSettings {
        if_worthwhile: rng.bool(),
        // The smaller takes only a few deltas in a round.
        memory: pick(rng, &[16 << 10, PLENTY_OF_MEMORY]),
        deadline: time.map(|time| (Instant::now() + time).into_std()),
        ..in_full(world.scenario.retention)
    }
}

/// `None` if it was killed.
async fn run(process: &Process, settings: &CompactSettings) -> Option<Result<Compacted>> {
    process.world().note(format_args!("#{} compacts", process.id));
    let store = any_lake(bucket::connect(process, Client::Compactor));
    let outcome = process.run(tidegate_lake::compact(store, None, None, settings)).await?;
    process.world().note(format_args!("#{} ends: {outcome:?}", process.id));
    Some(outcome)
}

pub async fn compact_in_the_storm(shared: Shared) {
    if !shared.lock().lake_reader.has_found_a_lake() {
        return;
    }
    let settings = draw_settings(&mut shared.lock());
    let outcome = run(&Process::start(&shared), &settings).await;
    let mut world = shared.lock();
    match outcome {
        Some(Ok(done)) if done.more => world.reach("a compaction that left work"),
        Some(Err(error)) if !matches!(error.kind(), ErrorKind::Transient | ErrorKind::Conflict) => {
            world.violate(format_args!("a compaction raised a false alarm: {error}"));
        }
        _ => {}
    }
}

/// With no faults and no other writer, one compaction must fold every delta, whatever the others left half done.
pub async fn compact_in_the_calm(shared: &Shared) {
    let settings = in_full(shared.lock().scenario.retention);
    let outcome = run(&Process::start(shared), &settings).await;
    let mut world = shared.lock();
    if let Some(Err(error)) = outcome {
        world.violate(format_args!("a compaction without faults failed: {error}"));
    }
    if let Some(table) = world.lake_reader.table_with_deltas() {
        world.violate(format_args!("a compaction without faults left deltas of {table}"));
    }
}
