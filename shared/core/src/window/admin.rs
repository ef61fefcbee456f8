//! What a person does to a pipeline between windows.

use std::sync::Arc;

use tokio_util::sync::CancellationToken;

use super::session::{Session, decode_checkpoint, read_tables};
use super::{Settings, Tables, WindowError};
use crate::stored::unique_id;
use crate::{
    Batch, Checkpoint, CheckpointStore, Claim, Durable, Patterns, Result, Source, StoredCheckpoint, TableRecord,
};

/// Reads without the lease, so a running window is not disturbed.
pub async fn read_checkpoint(
    store: &dyn CheckpointStore,
    pipeline: &str,
) -> Result<(StoredCheckpoint, Checkpoint, Vec<TableRecord>)> {
    let stored = store.read(pipeline).await?;
    let Some((document, stored)) = stored.and_then(|stored| Some((stored.document.clone()?, stored))) else {
        return Err(unknown_pipeline(store, pipeline).into());
    };
    Ok((stored, decode_checkpoint(store, pipeline, &document)?, read_tables(store, pipeline).await?))
}

/// Removes what the pipeline made on the source, then its checkpoint, and lists what went. The target is kept.
pub async fn tear_down(
    mut source: Box<dyn Source>,
    store: Arc<dyn CheckpointStore>,
    settings: &Settings,
) -> Result<Vec<String>> {
    let mut session = acquire_existing(store, settings).await?;
    let outcome = async {
        let removed = remove_from_source(&mut *source, &session, false).await?;
        let tables: Vec<_> = session.tables().await?.iter().map(|record| record.schema.name.clone()).collect();
        session.save_tables(&[], &tables).await?;
        session.forget();
        Ok(removed)
    };
    let outcome: Result<_> = outcome.await;
    let released = session.release().await;
    outcome.and_then(|removed| released.map(|()| removed))
}

/// Makes the next window load `tables` again. With none named, it starts a new log and loads them all.
pub async fn resync(
    mut source: Box<dyn Source>,
    store: Arc<dyn CheckpointStore>,
    settings: &Settings,
    tables: &Patterns,
) -> Result<()> {
    let mut session = acquire_existing(store, settings).await?;
    let outcome = match tables.is_empty() {
        true => start_new_generation(&mut *source, &mut session).await,
        false => queue_loads(&session, settings, tables).await,
    };
    outcome.and(session.release().await)
}

/// Shows each batch from now on, until `show` returns false or `stop` is cancelled. No checkpoint is involved.
pub async fn tail(
    mut source: Box<dyn Source>,
    stop: &CancellationToken,
    mut show: impl FnMut(&Batch) -> bool,
) -> Result<()> {
    let claim = Claim { pipeline: "tail".to_owned(), owner: unique_id(), epoch: 1, adopts: false };
    source.connect(&claim).await?;
    let watch = async {
        let mut stream = source.watch().await?;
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
    let removed = async {
        source.connect(&Claim { epoch: 2, ..claim }).await?;
        source.unwatch().await
    };
    outcome.and(removed.await)
}

async fn start_new_generation(source: &mut dyn Source, session: &mut Session) -> Result<()> {
    remove_from_source(source, session, true).await?;
    let old = &session.checkpoint;
    session.checkpoint =
        Checkpoint { owner: old.owner.clone(), generation: old.generation + 1, ..Checkpoint::default() };
    Ok(())
}

async fn queue_loads(session: &Session, settings: &Settings, tables: &Patterns) -> Result<()> {
    let mut records = session.tables().await?;
    if let Some(table) = tables.unmatched(records.iter().map(|record| &record.schema.name)).first() {
        return Err(WindowError::UnknownTable { pipeline: settings.pipeline.clone(), table: table.to_string() }.into());
    }
    // The target may be ahead of the checkpoint, by finishing the highest-numbered load at most.
    let cursor = session.checkpoint.committed.clone().unwrap_or_default().backfill;
    let first_load = Tables::new(records.clone()).unused_load_number(&cursor);
    records.retain(|record| tables.matches(&record.schema.name));
    for (record, load) in records.iter_mut().zip(first_load..) {
        (record.load, record.not_before, record.repeats, record.exact_at) = (Some(load), None, true, None);
    }
    session.save_tables(&records, &[]).await
}

async fn remove_from_source(source: &mut dyn Source, session: &Session, for_resync: bool) -> Result<Vec<String>> {
    let Some(state) = &session.checkpoint.source_state else { return Ok(Vec::new()) };
    source.connect(&session.claim()).await?;
    source.tear_down(state, for_resync).await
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

fn unknown_pipeline(store: &dyn CheckpointStore, pipeline: &str) -> WindowError {
    WindowError::UnknownPipeline { pipeline: pipeline.to_owned(), checkpoint: store.address() }
}
