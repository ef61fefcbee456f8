//! Where a pipeline stands, from its checkpoint and, if they are configured, its source and its lake.

use std::collections::BTreeMap;

use chrono::{DateTime, Utc};
use serde::Serialize;
use tidegate_core::window::{self, Saved};
use tidegate_core::{LastError, LastWindow, LoadProgress, Result, Stale, TableRecord};
use tidegate_lake::TableSummary;
use tidegate_postgres::SlotStatus;

use crate::config::{Config, SourceAddress, TargetAddress};
use crate::secrets::{SOURCE, reveal};
use crate::wiring;

#[derive(Debug, Serialize)]
pub struct PipelineStatus {
    pub pipeline: String,
    pub source: String,
    pub target: String,
    pub paused: bool,
    pub position: Option<String>,
    pub committed: Option<String>,
    /// Set while a window holds the lease.
    pub leased_until: Option<DateTime<Utc>>,
    pub last_window: Option<LastWindow>,
    pub last_error: Option<LastError>,
    /// Present when a source is configured and has the slot.
    pub slot: Option<SlotStatus>,
    pub tables: Vec<TableStatus>,
    /// What could not be looked at.
    pub warnings: Vec<String>,
}

#[derive(Debug, Serialize)]
pub struct TableStatus {
    pub table: String,
    /// `streaming`, `loading`, `waiting`, `paused`, `stale` or `left_out`.
    pub state: &'static str,
    /// Why it is stale, and what to do.
    pub reason: Option<String>,
    /// Present while it is loading.
    pub progress: Option<TableProgress>,
    /// Present when a lake is configured.
    #[serde(flatten)]
    pub lake: Option<TableSummary>,
}

#[derive(Debug, Serialize)]
pub struct TableProgress {
    pub rows: u64,
    pub estimated_rows: u64,
    pub percent: f64,
    pub seconds_left: Option<u64>,
}

pub async fn read(config: &Config) -> Result<PipelineStatus> {
    let saved = window::read_checkpoint(&*wiring::checkpoints(config).await?, &config.id).await?;
    let mut warnings = Vec::new();
    let slot = slot(config).await.map_err(|warning| warnings.push(warning)).ok().flatten();
    let mut lake = lake(config).await.map_err(|error| warnings.push(error.to_string())).unwrap_or_default();
    let tables = saved.tables.iter().map(|record| table(&saved, record, lake.remove(&record.schema.name.to_string())));
    let (tables, Saved { checkpoint, requests, leased_until, .. }) = (tables.collect(), saved);
    Ok(PipelineStatus {
        pipeline: config.id.clone(),
        tables,
        source: checkpoint.source,
        target: checkpoint.target,
        paused: requests.paused,
        position: checkpoint.scanned_to.map(|position| position.to_string()),
        committed: checkpoint.committed.map(|progress| progress.position.to_string()),
        leased_until: leased_until.filter(|until| *until > Utc::now()),
        last_window: checkpoint.last_window,
        last_error: checkpoint.last_error,
        slot,
        warnings,
    })
}

async fn slot(config: &Config) -> Result<Option<SlotStatus>, String> {
    let config = reveal(config, SOURCE, None).await.map_err(|error| error.to_string())?;
    let Some(url) = config.source().ok().and_then(SourceAddress::postgres) else { return Ok(None) };
    match wiring::postgres(&config, url).slot_status().await {
        Ok(None) => Err("the source has no slot for this pipeline; run `tidegate resync`".to_owned()),
        outcome => outcome.map_err(|error| error.to_string()),
    }
}

async fn lake(config: &Config) -> Result<BTreeMap<String, TableSummary>> {
    match config.target().ok().and_then(TargetAddress::lake) {
        Some(address) => tidegate_lake::summarize(wiring::blob_store(address).await?).await,
        None => Ok(BTreeMap::new()),
    }
}

fn table(saved: &Saved, record: &TableRecord, lake: Option<TableSummary>) -> TableStatus {
    let (name, cursor) = (&record.schema.name, saved.checkpoint.backfill());
    let progress = saved.checkpoint.load_progress.as_ref().filter(|progress| record.load == Some(progress.load));
    let state = match &record.stale {
        _ if saved.requests.paused_tables.contains(name) => "paused",
        _ if record.membership.is_none() => "left_out",
        Some(Stale::Altered(_)) => "stale",
        // It has been resumed, and the next window will queue its load.
        Some(Stale::Paused) => "waiting",
        None if record.is_pending(&cursor) && progress.is_some() => "loading",
        None if record.is_pending(&cursor) => "waiting",
        None => "streaming",
    };
    let progress = progress.filter(|_| state == "loading").map(|saved| {
        // Workers commit to the lake between windows.
        let progress = match lake.as_ref().and_then(|lake| lake.loaded_rows).filter(|rows| *rows > saved.rows) {
            Some(rows) => LoadProgress { rows, updated_at: Utc::now(), ..saved.clone() },
            None => saved.clone(),
        };
        let (percent, seconds_left) = (progress.percent(), progress.seconds_left());
        TableProgress { rows: progress.rows, estimated_rows: progress.estimated_rows, percent, seconds_left }
    });
    let reason = record.stale.as_ref().filter(|_| state != "waiting").map(|stale| stale.describe(name));
    TableStatus { table: name.to_string(), state, reason, progress, lake }
}
