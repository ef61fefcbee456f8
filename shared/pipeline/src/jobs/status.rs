//! Where a pipeline stands, from its checkpoint and, if they are configured, its source and its lake.

use std::collections::BTreeMap;

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use tidegate_core::window::{self, Saved};
use tidegate_core::{
    CheckpointStore, Counts, LastError, LastWindow, LogFigures, Period, Position, Result, TableRecord,
};
use tidegate_lake::TableSummary;
use tidegate_postgres::SlotStatus;

use super::health::Health;
use super::table_status::TableStatus;
use crate::config::secrets::{SOURCE, reveal};
use crate::config::wiring::Plugs;
use crate::config::{Config, wiring};
use crate::connectors::sources::postgres::Postgres;
use crate::stores;

#[derive(Debug, Serialize, Deserialize)]
pub struct PipelineStatus {
    pub pipeline: String,
    pub read_at: DateTime<Utc>,
    pub health: Health,
    pub source: String,
    pub target: String,
    pub paused: bool,
    pub position: Option<String>,
    pub committed: Option<String>,
    /// Set while a window holds the lease.
    pub leased_until: Option<DateTime<Utc>>,
    pub lag: CurrentLag,
    pub retained_wal_bytes: Option<u64>,
    pub oplog_seconds_left: Option<u64>,
    /// When the source gave those two and the lag in bytes.
    pub measured_at: Option<DateTime<Utc>>,
    pub reported_at: Option<DateTime<Utc>>,
    pub stale_tables: u64,
    #[serde(default)]
    pub held_tables: u64,
    /// Those that the audit has found, and that are not repaired.
    #[serde(default)]
    pub differing_rows: u64,
    /// All that it has ever found.
    #[serde(skip)]
    pub differing_rows_found: u64,
    /// The last window's report lists them, up to several thousand.
    pub skipped_tables: u64,
    pub last_window: Option<LastWindow>,
    /// Absent once a window has succeeded.
    pub last_error: Option<LastError>,
    pub recent_errors: Vec<LastError>,
    pub recent_windows: Vec<RecentWindows>,
    #[serde(skip)]
    pub totals: Counts,
    /// Present when a source is configured and has the slot.
    pub slot: Option<SlotStatus>,
    pub tables: Vec<TableStatus>,
    /// What could not be looked at.
    pub warnings: Vec<String>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct CurrentLag {
    pub bytes: Option<u64>,
    /// Since the last moment at which the target is known to have held everything.
    pub seconds: Option<f64>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct RecentWindows {
    pub started_at: DateTime<Utc>,
    pub ended_at: DateTime<Utc>,
    /// How many began in this time.
    pub windows: u64,
    pub failures: u64,
    pub changes: u64,
    pub snapshot_rows: u64,
    pub lag_seconds: u64,
}

pub async fn read(config: &Config) -> Result<PipelineStatus> {
    let saved = window::read_checkpoint(&*wiring::checkpoints(config).await?, &config.id).await?;
    // A pipeline that has ended with its load needs no log.
    let resume = saved.checkpoint.scanned_to.clone().filter(|_| saved.checkpoint.ending.is_none());
    let mut warnings = Vec::new();
    let (lake, of_lake) = lake(config).await.map_err(|error| warnings.push(error.to_string())).unwrap_or_default();
    warnings.extend(of_lake);
    let mut status = describe(&config.id, saved, lake);
    let failing = status.tables.iter().find_map(|table| table.lake.as_ref()?.iceberg.as_ref()?.last_error.as_ref());
    if let Some(error) = failing.filter(|_| !status.health.is_down()) {
        status.health = Health::failing(format!("an Iceberg table trails the lake: {error}"));
    }
    if let Err(error) = add_live_figures(&mut status, config, resume.as_ref()).await {
        warnings.push(error.to_string());
    }
    status.warnings.extend(warnings);
    Ok(status)
}

/// Asks neither the source nor the lake.
pub async fn from_checkpoint(store: &dyn CheckpointStore, pipeline: &str) -> Result<PipelineStatus> {
    Ok(describe(pipeline, window::read_checkpoint(store, pipeline).await?, BTreeMap::new()))
}

fn describe(pipeline: &str, saved: Saved, mut lake: BTreeMap<String, TableSummary>) -> PipelineStatus {
    let now = Utc::now();
    let health = Health::of(&saved, now);
    let describe = |record: &TableRecord| {
        TableStatus::of(record, &saved, lake.remove(&record.schema.name.to_string()), !health.is_down(), now)
    };
    let tables = saved.tables.iter().map(describe).collect();
    let Saved { mut checkpoint, requests, leased_until, .. } = saved;
    let activity = checkpoint.activity;
    if let Some(last) = &mut checkpoint.last_window {
        last.report.skipped_tables.extend(activity.more_skipped_tables());
    }
    PipelineStatus {
        pipeline: pipeline.to_owned(),
        read_at: now,
        health,
        tables,
        source: checkpoint.source,
        target: checkpoint.target,
        paused: requests.paused,
        position: checkpoint.scanned_to.map(|position| position.to_string()),
        committed: checkpoint.committed.map(|progress| progress.position.to_string()),
        leased_until: leased_until.filter(|until| *until > now),
        lag: CurrentLag { bytes: activity.log.lag_bytes, seconds: activity.lag_seconds(now) },
        retained_wal_bytes: activity.log.retained_wal_bytes,
        oplog_seconds_left: activity.log.oplog_seconds_left,
        measured_at: activity.measured_at,
        reported_at: activity.reported_at,
        stale_tables: activity.stale_tables,
        held_tables: activity.held_tables,
        differing_rows: activity.differing_rows,
        differing_rows_found: activity.differing_rows_found,
        skipped_tables: activity.skipped_tables,
        last_window: checkpoint.last_window,
        last_error: checkpoint.last_error,
        recent_errors: activity.errors,
        recent_windows: activity.periods.iter().map(recent_windows).collect(),
        totals: activity.totals,
        slot: None,
        warnings: Vec::new(),
    }
}

fn recent_windows(period: &Period) -> RecentWindows {
    let Period { start, end, counts: Counts { windows, failures, changes, snapshot_rows }, lag_seconds } = *period;
    let (started_at, ended_at) = (moment(start), moment(end));
    RecentWindows { started_at, ended_at, windows, failures, changes, snapshot_rows, lag_seconds }
}

fn moment(seconds: i64) -> DateTime<Utc> {
    DateTime::from_timestamp(seconds, 0).unwrap_or_default()
}

async fn add_live_figures(status: &mut PipelineStatus, config: &Config, resume: Option<&Position>) -> Result<()> {
    let config = reveal(config, SOURCE, None).await?;
    if config.source().is_err() {
        return Ok(());
    }
    let LogFigures { lag_bytes, retained_wal_bytes, oplog_seconds_left } =
        wiring::source(&config)?.gauge(resume).await?.figures;
    (status.lag.bytes, status.measured_at) = (lag_bytes, Some(Utc::now()));
    (status.retained_wal_bytes, status.oplog_seconds_left) = (retained_wal_bytes, oplog_seconds_left);
    let Some(postgres) = config.source_as::<Postgres>() else { return Ok(()) };
    status.slot = postgres.source(config.context()).slot_status().await?;
    let gap = match &status.slot {
        None => "the source has no slot for this pipeline; run `tidegate resync`, for a lake with --repair",
        Some(slot) if slot.invalidated => {
            "the slot has been invalidated; run `tidegate resync`, for a lake with --repair"
        }
        Some(_) => return Ok(()),
    };
    if resume.is_some() {
        status.health = Health::failing(gap);
        status.warnings.push(gap.to_owned());
    }
    Ok(())
}

async fn lake(config: &Config) -> Result<(BTreeMap<String, TableSummary>, Vec<String>)> {
    match config.lake() {
        Some(address) => {
            tidegate_lake::summarize(stores::lake(address).await?, Plugs::default().iceberg(config).await?).await
        }
        None => Ok(Default::default()),
    }
}
