//! Commands that look at a pipeline, or describe it to a catalog, without running a window.

use std::time::Duration;

use chrono::{DateTime, Utc};
use futures_util::FutureExt;
use serde::Serialize;
use tidegate_core::{Discovered, LastError, LastWindow, window};
use tidegate_lake::TableSummary;
use tidegate_postgres::SlotStatus;
use tokio_util::sync::CancellationToken;

use crate::config::{BrokerAddress, Config, SourceAddress, TargetAddress};
use crate::doctor::{self, Diagnosis};
use crate::error::{ConfigError, Error};
use crate::pipeline::Pipeline;
use crate::secrets::{SOURCE, reveal};
use crate::wiring;

#[derive(Debug, Serialize)]
pub struct PipelineStatus {
    pub pipeline: String,
    pub source: String,
    pub target: String,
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
    /// `streaming`, `loading`, `waiting` or `left_out`.
    pub state: &'static str,
    /// Present when a lake is configured.
    #[serde(flatten)]
    pub lake: Option<TableSummary>,
}

pub struct Inspect<'a>(&'a Config, &'a CancellationToken);

impl<'a> Inspect<'a> {
    pub fn new(pipeline: &'a Pipeline) -> Self {
        Self(&pipeline.config, &pipeline.stop)
    }

    pub fn prints_json(&self) -> bool {
        self.0.json
    }

    /// Whether events go to standard output, so that a report must not.
    pub fn prints_events(&self) -> bool {
        matches!(self.0.target(), Ok(TargetAddress::Broker(BrokerAddress::Stdout)))
    }

    /// Passes readable lines to `show` until it returns false or the pipeline is stopped.
    pub async fn tail(&self, mut show: impl FnMut(&str) -> bool) -> Result<(), Error> {
        let show = |batch: &_| show(&tidegate_events::render_readable(batch, self.0.json));
        let config = reveal(self.0, SOURCE, None).await?;
        Ok(window::tail(wiring::source(&config.without_target())?, self.1, show).await?)
    }

    pub async fn status(&self) -> Result<PipelineStatus, Error> {
        let store = wiring::checkpoints(self.0).await?;
        let (stored, checkpoint, records) = window::read_checkpoint(&*store, &self.0.id).await?;
        let mut warnings = Vec::new();
        let slot = match self.0.source().ok().and_then(SourceAddress::postgres) {
            Some(url) => match wiring::postgres(self.0, url).slot_status().await {
                Ok(None) => Err("the source has no slot for this pipeline; run `tidegate resync`".to_owned()),
                outcome => outcome.map_err(|error| error.to_string()),
            },
            None => Ok(None),
        };
        let slot = slot.map_err(|warning| warnings.push(warning)).ok().flatten();
        let mut lake = match self.0.target().ok().and_then(TargetAddress::lake) {
            Some(address) => {
                let summary = async { tidegate_lake::summarize(wiring::blob_store(address).await?).await };
                summary.await.map_err(|error| warnings.push(error.to_string())).unwrap_or_default()
            }
            None => Default::default(),
        };
        let cursor = checkpoint.committed.clone().unwrap_or_default().backfill;
        let tables = records.iter().map(|record| {
            let table = record.schema.name.to_string();
            let state = match record.load {
                _ if record.membership.is_none() => "left_out",
                Some(load) if load == cursor.load && cursor.after.is_some() => "loading",
                _ if record.is_pending(&cursor) => "waiting",
                _ => "streaming",
            };
            TableStatus { lake: lake.remove(&table), table, state }
        });
        Ok(PipelineStatus {
            pipeline: self.0.id.clone(),
            tables: tables.collect(),
            source: checkpoint.source,
            target: checkpoint.target,
            position: checkpoint.scanned_to.map(|position| position.to_string()),
            committed: checkpoint.committed.map(|progress| progress.position.to_string()),
            leased_until: stored.leased_until.filter(|until| *until > Utc::now()),
            last_window: checkpoint.last_window,
            last_error: checkpoint.last_error,
            slot,
            warnings,
        })
    }

    /// Answers within `limit`, whatever hangs.
    pub async fn doctor(&self, limit: Duration) -> Result<Diagnosis, Error> {
        Ok(doctor::diagnose(self.0, limit).boxed_local().await?)
    }

    pub async fn discover(&self) -> Result<Vec<Discovered>, Error> {
        Ok(wiring::source(&reveal(self.0, SOURCE, None).await?)?.discover().await?)
    }

    pub async fn current_rows_sql(&self, table: &str) -> Result<String, Error> {
        let address =
            self.0.target()?.lake().ok_or_else(|| {
                ConfigError::Unsupported("only a lake has rows to query. Give one as --target".into())
            })?;
        Ok(tidegate_lake::current_rows_sql(wiring::blob_store(address).await?, table).await?)
    }

    /// What on the source a teardown or a full resync would drop. Fails if there is no such pipeline.
    pub async fn footprint(&self) -> Result<String, Error> {
        let source = wiring::source(&reveal(self.0, SOURCE, None).await?)?;
        window::read_checkpoint(&*wiring::checkpoints(self.0).await?, &self.0.id).await?;
        Ok(source.footprint())
    }

    /// Returns how many tables the lake has in the catalog, and how many of them were written.
    pub async fn register_catalog(&self) -> Result<(usize, usize), Error> {
        let (Some(address), Some(catalog)) = (self.0.target()?.lake(), wiring::catalog(self.0).await?) else {
            return Err(ConfigError::Missing("catalog").into());
        };
        let update = tidegate_lake::catalog_update(wiring::blob_store(address).await?).await?;
        Ok((update.tables.len(), catalog.register(&update).await?))
    }
}
