//! The story of a seed: a storm of overlapping windows, writes, commands and faults, then a calm in which to catch up.

use std::sync::Arc;
use std::time::Duration;

use tidegate_core::window::{self, Ports, Ranges, Resync, Settings};
use tidegate_core::{Patterns, RangeTarget, Report, Result, SnapshotMode, Status};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;

use crate::audit::{Attempt, asks_for_more_time};
use crate::checkpoints::Checkpoints;
use crate::compactor::{compact_in_the_calm, compact_in_the_storm};
use crate::process::{LONGEST_DELAY, Process};
use crate::scenario::{Kind, PIPELINE, Scenario, pick};
use crate::source;
use crate::target;
use crate::worker;
use crate::world::Shared;

const MOST_CALM_WINDOWS: usize = 200;
const FOR_EVER: Duration = Duration::from_secs(3_600);

pub async fn operate(shared: Shared) {
    let scenario = shared.lock().scenario.clone();
    let story = async {
        storm(&shared, &scenario).await;
        calm(&shared, &scenario).await;
        if scenario.kind == Kind::Lake && !shared.lock().has_failed() {
            compact_in_the_calm(&shared).await;
        }
    };
    if timeout(FOR_EVER, story).await.is_err() {
        shared.lock().violate("no progress: a window never ended");
    }
}

async fn pause_up_to(shared: &Shared, millis: u64) {
    let millis = shared.lock().rng.u64(1..=millis);
    sleep(Duration::from_millis(millis)).await;
}

async fn storm(shared: &Shared, scenario: &Scenario) {
    let (ends, mut tasks) = (Instant::now() + scenario.storm, JoinSet::new());
    tasks.spawn(write(shared.clone(), scenario.clone()));
    if scenario.has_commands {
        tasks.spawn(give_commands(shared.clone(), scenario.clone()));
    }
    if scenario.kind == Kind::Lake {
        tasks.spawn(start_compactions(shared.clone(), scenario.clone()));
    }
    while Instant::now() < ends && !shared.lock().has_failed() {
        let (settings, stop_after) = draw_settings(shared, scenario);
        if let Some(delay) = stop_after {
            tasks.spawn(stop(settings.stop.clone(), delay));
        }
        let world = shared.clone();
        tasks.spawn(async move { drop(run_window(&world, &settings).await) });
        pause_up_to(shared, 4_000).await;
        if scenario.kind == Kind::Lake && shared.lock().lake_reader.sees_a_load() {
            tasks.spawn(start_workers(shared.clone(), scenario.clone()));
        }
    }
    shared.lock().is_calm = true;
    tasks.join_all().await;
}

/// Any of `drain`, `init`, `run` and the state machine's step, and when it is asked to stop.
fn draw_settings(shared: &Shared, scenario: &Scenario) -> (Settings, Option<Duration>) {
    let rng = &mut shared.lock().rng;
    let (scheduled, stop_after) = (scenario.settings(), Some(Duration::from_millis(rng.u64(..25_000))));
    match rng.u8(..10) {
        0 | 1 => (Settings { window: None, ..scheduled }, None),
        2 => (Settings { window: None, linger: None, ..scheduled }, stop_after),
        3 => (Settings { linger: Some(Duration::from_secs(3)), ..scheduled }, None),
        4 => (Settings { ranges: Ranges::HandOut, ..scheduled }, None),
        5 => (scheduled, stop_after.map(|delay| delay / 20)),
        _ => (scheduled, None),
    }
}

async fn stop(token: CancellationToken, delay: Duration) {
    sleep(delay).await;
    token.cancel();
}

async fn write(shared: Shared, scenario: Scenario) {
    loop {
        pause_up_to(&shared, scenario.write_gap_ms).await;
        let world = &mut *shared.lock();
        if world.is_calm {
            return;
        }
        // Without a load, only what is written after set-up can be expected.
        if scenario.snapshot == SnapshotMode::Initial || world.audit.log_starts.is_some() {
            let commit = world.database.transact(&mut world.rng, &scenario);
            world.note(format_args!("{commit:?}"));
        }
    }
}

/// `None` if it was killed.
async fn run_window(shared: &Shared, settings: &Settings) -> Option<Result<Report>> {
    let (process, started) = (Process::start(shared), Instant::now());
    let (id, log_end_at_start) = (process.id, shared.lock().database.end());
    shared.lock().note(format_args!("#{id} starts: window {:?}, linger {:?}", settings.window, settings.linger));
    let ports = Ports {
        source: source::connector(&process),
        target: target::open(process.clone()),
        checkpoints: Arc::new(Checkpoints(process.clone())),
        catalog: None,
        heartbeat_action: None,
    };
    let outcome = process.run(window::run(ports, settings)).await?;
    let mut world = shared.lock();
    world.note(format_args!("#{id} ends: {:?}", outcome.as_ref().map(|report| report.status)));
    let attempt = Attempt { process: id, log_end_at_start, allowed: settings.window, took: started.elapsed() };
    world.audit_window(&attempt, &outcome);
    Some(outcome)
}

async fn start_compactions(shared: Shared, scenario: Scenario) {
    let mut compactions = JoinSet::new();
    while !shared.lock().is_calm {
        compactions.spawn(compact_in_the_storm(shared.clone()));
        pause_up_to(&shared, scenario.compaction_gap_ms).await;
    }
    compactions.join_all().await;
}

/// As the state machine does, for some of the open ranges.
async fn start_workers(shared: Shared, scenario: Scenario) {
    let process = Process::start(&shared);
    let owner = shared.lock().store.owner();
    let tables: Vec<_> = shared.lock().database.tables.iter().map(|table| table.schema.name.clone()).collect();
    let mut open = Vec::new();
    for table in tables {
        let Some(Ok(of_table)) = process.run(worker::Ranges::new(&process).open(&owner, &table)).await else { return };
        open.extend(of_table.ranges);
    }
    let chosen = open.into_iter().filter(|_| shared.lock().rng.bool());
    let workers: JoinSet<_> = chosen.map(|id| load_range(Process::start(&shared), scenario.settings(), id)).collect();
    workers.join_all().await;
}

async fn load_range(process: Process, settings: Settings, id: tidegate_core::RangeId) {
    let (source, store) = (source::connector(&process), Checkpoints(process.clone()));
    let ranges = Arc::new(worker::Ranges::new(&process));
    drop(process.run(window::load_range(&*source, &store, ranges, &settings, &id)).await);
}

/// One at a time, as a person would. A broker's consumers are never told of rows that went while nobody looked, so
/// only a lake gets the commands that skip changes.
async fn give_commands(shared: Shared, scenario: Scenario) {
    loop {
        pause_up_to(&shared, 8_000).await;
        if shared.lock().is_calm {
            return;
        }
        let (table, command) = {
            let world = &mut *shared.lock();
            let commands: &[u8] = if scenario.kind == Kind::Lake { &[0, 0, 1, 2, 2, 3] } else { &[0, 0, 1] };
            (world.rng.usize(..world.database.tables.len()), pick(&mut world.rng, commands))
        };
        let named = Patterns::new([format!("t{table}")]);
        match command {
            0 => _ = resync(&shared, &scenario, Resync::Tables(named)).await,
            1 => pause_for_a_while(&shared, Patterns::default()).await,
            2 => {
                shared.lock().audit.excused.insert(table);
                pause_for_a_while(&shared, named).await;
            }
            _ => resync_everything(&shared, &scenario).await,
        }
    }
}

/// Returns whether it succeeded.
async fn resync(shared: &Shared, scenario: &Scenario, what: Resync) -> bool {
    let process = Process::start(shared);
    shared.lock().lives[process.id].can_freeze = false;
    shared.lock().note(format_args!("#{} resyncs", process.id));
    let (source, store) = (source::connector(&process), Arc::new(Checkpoints(process.clone())));
    let has_succeeded =
        matches!(process.run(window::resync(&*source, store, &scenario.settings(), &what)).await, Some(Ok(())));
    if has_succeeded {
        shared.lock().reach(if matches!(what, Resync::Tables(_)) { "a table resynced" } else { "a full resync" });
    }
    has_succeeded
}

async fn resync_everything(shared: &Shared, scenario: &Scenario) {
    // Until set-up has ended, a pipeline that loads nothing has promised nothing.
    let is_too_early = scenario.snapshot == SnapshotMode::Never && !shared.lock().lake_reader.has_found_a_lake();
    if is_too_early || shared.lock().audit.log_starts.is_none() {
        return;
    }
    shared.lock().audit.is_all_excused = true;
    shared.lock().audit.expects_a_gap = true;
    let compares = shared.lock().rng.bool();
    while !resync(shared, scenario, if compares { Resync::Repairing } else { Resync::Everything }).await {
        pause_up_to(shared, 1_000).await;
    }
    shared.lock().audit.expects_a_gap = false;
}

async fn pause_for_a_while(shared: &Shared, tables: Patterns) {
    set_paused(shared, &tables, true).await;
    // Until no request to pause can still be on its way.
    sleep(LONGEST_DELAY).await;
    while !set_paused(shared, &tables, false).await {}
}

/// Returns whether the store gave a clear answer.
async fn set_paused(shared: &Shared, tables: &Patterns, paused: bool) -> bool {
    let process = Process::start(shared);
    let outcome = process.run(window::set_paused(&Checkpoints(process.clone()), PIPELINE, tables, paused)).await;
    shared.lock().note(format_args!("#{} set paused to {paused}: {outcome:?}", process.id));
    outcome.is_some_and(|outcome| outcome.err().is_none_or(|error| error.kind() != tidegate_core::ErrorKind::Transient))
}

/// Scheduled windows must now catch up and free the log, or say that they need more time.
async fn calm(shared: &Shared, scenario: &Scenario) {
    sleep(LONGEST_DELAY + scenario.lease + Duration::from_millis(scenario.skew_ms as u64)).await;
    let mut needs_time = false;
    for _ in 0..MOST_CALM_WINDOWS {
        if shared.lock().has_failed() {
            return;
        }
        let settings = Settings { window: (!needs_time).then_some(scenario.window), ..scenario.settings() };
        let outcome = run_window(shared, &settings).await;
        needs_time = matches!(&outcome, Some(Err(error)) if asks_for_more_time(error));
        let mut world = shared.lock();
        let is_log_free = world.database.slot.as_ref().is_some_and(|slot| slot.confirmed == world.database.end());
        if matches!(outcome, Some(Ok(Report { status: Status::CaughtUp, .. }))) && is_log_free {
            return world.audit_convergence();
        }
    }
    shared.lock().violate(format_args!("no progress: {MOST_CALM_WINDOWS} windows without faults did not catch up"));
}
