//! What a person does to a pipeline between windows.

use std::sync::Arc;

use tokio_util::sync::CancellationToken;

use super::error::WindowError;
use super::lifecycle::with_new_load;
use super::session::{Session, change_requests, read_checkpoint, unknown_pipeline};
use super::settings::Settings;
use super::tables::Tables;
use crate::stored::unique_id;
use crate::{
    Batch, Checkpoint, CheckpointStore, Claim, Durable, Keeps, Part, Patterns, Refill, Removal, Requests, Result,
    SourceConnector, TableName, TableRecord,
};

/// Pauses or resumes `tables`, which it lists, or with none named the whole pipeline. A running window soon notices.
pub async fn set_paused(
    store: &dyn CheckpointStore,
    pipeline: &str,
    tables: &Patterns,
    paused: bool,
) -> Result<Vec<TableName>> {
    let saved = read_checkpoint(store, pipeline).await?;
    let mut known = saved.requests.paused_tables;
    known.extend(saved.tables.iter().map(|record| record.schema.name.clone()));
    let named = matching(pipeline, tables, known.iter())?;
    let change = |requests: &mut Requests| match (tables.is_empty(), paused) {
        (true, _) => requests.paused = paused,
        (false, true) => requests.paused_tables.extend(named.iter().cloned()),
        (false, false) => requests.paused_tables.retain(|table| !named.contains(table)),
    };
    change_requests(store, pipeline, change).await?;
    Ok(named)
}

/// Asks the running window, or the next, to compare and repair these parts of the tables that the patterns match.
pub async fn request_repairs(store: &dyn CheckpointStore, pipeline: &str, parts: &[(Patterns, Part)]) -> Result<()> {
    let saved = read_checkpoint(store, pipeline).await?;
    if saved.requests.paused {
        return Err(WindowError::Paused(pipeline.to_owned()).into());
    }
    let mut repairs = Vec::new();
    for (tables, part) in parts {
        for table in matching(pipeline, tables, saved.tables.iter().map(|record| &record.schema.name))? {
            if saved.requests.paused_tables.contains(&table) {
                return Err(WindowError::TablePaused(table.to_string()).into());
            }
            repairs.push((table, part.clone()));
        }
    }
    let add = |requests: &mut Requests| {
        requests.repairs.retain(|earlier| !repairs.contains(earlier));
        requests.repairs.extend(repairs.iter().cloned());
    };
    change_requests(store, pipeline, add).await
}

fn matching<'a>(
    pipeline: &str,
    patterns: &Patterns,
    known: impl Iterator<Item = &'a TableName> + Clone,
) -> Result<Vec<TableName>> {
    match patterns.unmatched(known.clone()).first() {
        Some(table) => {
            Err(WindowError::UnknownTable { pipeline: pipeline.to_owned(), table: table.to_string() }.into())
        }
        None => Ok(known.filter(|name| patterns.matches(name)).cloned().collect()),
    }
}

pub enum Resync {
    /// Load these again, from the same log.
    Tables(Patterns),
    /// The same, even where that drops rows of an append-only table.
    DiscardingArchives(Patterns),
    /// Start a new log, and load every table.
    Everything,
    /// Start a new log, and compare each table that a mirror holds with the source.
    Repairing,
    /// Start a new log, and take the user's word that it begins where the old one ended.
    WithoutLoad,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum AfterTeardown {
    Forget,
    /// Leaves an empty checkpoint that is paused, or the next scheduled window would create a new slot.
    Pause,
}

/// Removes what the pipeline made on the source, then its checkpoint, and lists what went. The target is kept.
pub async fn tear_down(
    source: &dyn SourceConnector,
    store: Arc<dyn CheckpointStore>,
    settings: &Settings,
    after: AfterTeardown,
) -> Result<Vec<String>> {
    let mut session = acquire_existing(store.clone(), settings).await?;
    let outcome = async {
        let removed = remove_from_source(source, &session, Removal::Teardown).await?;
        let tables: Vec<_> = session.tables().await?.iter().map(|record| record.schema.name.clone()).collect();
        session.save_tables(&[], &tables).await?;
        match after {
            AfterTeardown::Forget => session.forget(),
            AfterTeardown::Pause => {
                change_requests(&*store, &settings.pipeline, |requests| {
                    *requests = Requests { paused: true, ..Requests::default() }
                })
                .await?;
                session.checkpoint = Checkpoint::default();
            }
        }
        Ok(removed)
    };
    let outcome: Result<_> = outcome.await;
    let released = session.release().await;
    outcome.and_then(|removed| released.map(|()| removed))
}

/// Prepares a resync, which the next windows carry out.
pub async fn resync(
    source: &dyn SourceConnector,
    store: Arc<dyn CheckpointStore>,
    settings: &Settings,
    what: &Resync,
) -> Result<()> {
    let mut session = acquire_existing(store, settings).await?;
    let outcome = match what {
        _ if session.requests.paused => Err(WindowError::Paused(settings.pipeline.clone()).into()),
        Resync::Tables(_) | Resync::DiscardingArchives(_) if session.checkpoint.ending.is_some() => {
            Err(WindowError::Ended(settings.pipeline.clone()).into())
        }
        Resync::Tables(tables) => queue_loads(&session, settings, tables, Refill::Replace).await,
        Resync::DiscardingArchives(tables) => queue_loads(&session, settings, tables, Refill::DiscardArchive).await,
        Resync::Everything => start_new_generation(source, &mut session, false).await,
        Resync::Repairing => {
            let started = start_new_generation(source, &mut session, false).await;
            started.inspect(|()| session.checkpoint.repairs_the_gap = true)
        }
        Resync::WithoutLoad => start_new_generation(source, &mut session, true).await,
    };
    outcome.and(session.release().await)
}

/// Refuses a resync that could only leave a table stale.
pub async fn check_archives_can_merge(
    store: &dyn CheckpointStore,
    settings: &Settings,
    tables: &Patterns,
) -> Result<()> {
    let saved = read_checkpoint(store, &settings.pipeline).await?;
    let cannot_merge = |record: &&TableRecord| {
        let is_archive = settings.selection.append_only.matches(&record.schema.name);
        is_archive && record.schema.key.is_empty() && !record.is_pending(&saved.checkpoint.backfill())
    };
    match saved.tables.iter().filter(|record| tables.matches(&record.schema.name)).find(cannot_merge) {
        Some(record) => Err(WindowError::KeylessArchive(record.schema.name.to_string()).into()),
        None => Ok(()),
    }
}

/// Shows each batch from now on, until `show` returns false or `stop` is cancelled. No checkpoint is involved.
pub async fn tail(
    source: &dyn SourceConnector,
    stop: &CancellationToken,
    mut show: impl FnMut(&Batch) -> bool,
) -> Result<()> {
    let claim = Claim { pipeline: "tail".to_owned(), owner: unique_id(), epoch: 1, adopts: false };
    let mut watched = source.open(&claim).await?;
    let watch = async {
        let mut stream = watched.watch().await?;
        loop {
            let batch = stream.next().await?;
            if !show(&batch) {
                return Ok(());
            }
            stream.acknowledge(&Durable(batch.next));
        }
    };
    let outcome = stop.run_until_cancelled(watch).await.unwrap_or(Ok(()));
    // A later epoch ends the first one's sessions, which may be waiting on the server or have been lost.
    drop(watched);
    let removed = async { source.open(&Claim { epoch: 2, ..claim }).await?.unwatch().await };
    outcome.and(removed.await)
}

pub(super) async fn start_new_generation(
    source: &dyn SourceConnector,
    session: &mut Session,
    is_seamless: bool,
) -> Result<()> {
    let old = session.checkpoint.clone();
    // The word covers this gap alone, not an earlier one whose loads have yet to be queued.
    let is_seamless = is_seamless && (old.tables_recorded || old.is_seamless);
    remove_from_source(source, session, Removal::Resync).await?;
    if is_seamless {
        // A target that keeps no position will not say which loads had finished.
        let (cursor, records) = (old.backfill(), session.tables().await?);
        let loaded = records.into_iter().filter(|record| record.load.is_some() && !record.is_pending(&cursor));
        session
            .save_tables(&loaded.map(|record| TableRecord { load: None, ..record }).collect::<Vec<_>>(), &[])
            .await?;
    }
    session.checkpoint =
        Checkpoint { owner: old.owner, generation: old.generation + 1, is_seamless, ..Checkpoint::default() };
    Ok(())
}

async fn queue_loads(session: &Session, settings: &Settings, tables: &Patterns, refill: Refill) -> Result<()> {
    let records = session.tables().await?;
    let named = matching(&settings.pipeline, tables, records.iter().map(|record| &record.schema.name))?;
    if let Some(table) = named.iter().find(|table| session.requests.paused_tables.contains(table)) {
        return Err(WindowError::TablePaused(table.to_string()).into());
    }
    let asked = records.iter().filter(|record| tables.matches(&record.schema.name));
    let mut queued: Vec<_> = asked.map(|record| TableRecord { refill, ..with_new_load(record.clone()) }).collect();
    if refill == Refill::DiscardArchive {
        for record in &mut queued {
            record.kept_parts.clear();
            record.keeps = if record.keeps == Keeps::Everything { Keeps::Nothing } else { record.keeps };
        }
    }
    // The target may be ahead of the checkpoint, by finishing the highest-numbered load at most.
    Tables::new(records).number_loads(&mut queued, &session.checkpoint.backfill());
    session.save_tables(&queued, &[]).await
}

async fn remove_from_source(source: &dyn SourceConnector, session: &Session, why: Removal) -> Result<Vec<String>> {
    let Some(state) = &session.checkpoint.source_state else { return Ok(Vec::new()) };
    source.open(&session.claim(false)).await?.tear_down(state, why).await
}

async fn acquire_existing(store: Arc<dyn CheckpointStore>, settings: &Settings) -> Result<Session> {
    let pipeline = &settings.pipeline;
    // Reading first keeps a mistyped --checkpoint from creating a store.
    read_checkpoint(&*store, pipeline).await?;
    let session = Session::acquire(store.clone(), pipeline, settings.lease).await?;
    let mut session = session.ok_or_else(|| WindowError::Busy(pipeline.clone()))?;
    if !session.exists() {
        session.release().await?;
        return Err(unknown_pipeline(&*store, pipeline).into());
    }
    Ok(session)
}
