//! What is done to a lake beside its windows: compacting it, querying it and verifying it.

use std::time::{Duration, Instant};

use futures_util::FutureExt;
use serde::{Deserialize, Serialize};
use tidegate_core::{Patterns, Report, Result, Scope, Status, window};
use tidegate_lake::{
    Agreement, CompactSettings, Compacted, Dialect, LakeStore, TimeLimit, Verdict, Verification, VerifySettings,
};

use super::health::is_set_up;
use crate::config::secrets::{SOURCE, with_hash_key, with_revealed};
use crate::config::{Config, governed, wiring};
use crate::error::{ConfigError, Error};
use crate::pipeline::Pipeline;
use crate::stores;

/// Enough to keep two cores busy, within 256 MB.
const COMPACTION_WORKERS: usize = 2;

#[derive(Debug, Serialize)]
pub struct CompactReport {
    pub pipeline: String,
    pub status: Status,
    #[serde(flatten)]
    pub done: Compacted,
    pub elapsed_ms: u64,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct VerifyReport {
    pub pipeline: String,
    /// `equal` if every table is, else `different` if any is, else `not_compared`.
    pub status: Agreement,
    pub tables: Vec<Verdict>,
    /// Where to go on, if time ran out. It holds the verdicts so far, and `tables` is empty.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub next: Option<Verification>,
    /// With `--repair`, the tables whose repair has been asked for.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub repairing: Vec<String>,
    /// Of the window that then ran. It is busy if another has the work, and absent in a function.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub repair: Option<Report>,
    pub elapsed_ms: u64,
}

impl VerifyReport {
    /// Whether each table was equal, or has been made so.
    pub fn is_success(&self) -> bool {
        let done = self.repair.as_ref().filter(|report| report.status == Status::CaughtUp);
        let is_repaired = |table: &String| {
            self.repairing.contains(table)
                && done.is_some_and(|report| report.skipped_tables.iter().all(|skipped| skipped.table != *table))
        };
        self.next.is_none() && self.tables.iter().all(|it| it.status == Agreement::Equal || is_repaired(&it.table))
    }
}

pub struct LakeJobs<'a>(pub &'a Pipeline);

impl LakeJobs<'_> {
    /// Ends within `limit`, or the `window` option, if there is either.
    pub async fn compact(
        &self,
        tables: &[String],
        if_worthwhile: bool,
        limit: Option<Duration>,
    ) -> Result<CompactReport, Error> {
        let limit = [limit, self.0.config.window].into_iter().flatten().min();
        self.report_on(CompactSettings { tables: tables.to_vec(), if_worthwhile, ..self.compact_settings(limit) }).await
    }

    /// Compacts, and keeps nothing but the current rows.
    pub async fn purge(&self, tables: &[String]) -> Result<CompactReport, Error> {
        let (config, settings) = (&self.0.config, self.compact_settings(self.0.config.window));
        let remembered = if config.columns.is_empty() { Vec::new() } else { governed::remembered(config).await };
        if let Some(table) = config.columns.first_unapplied(&remembered, &Patterns::new(tables)) {
            let reason = format!("no window has applied the new rules of {table} yet. Run `tidegate init`, then purge");
            return Err(ConfigError::Unsupported(reason).into());
        }
        self.report_on(CompactSettings { tables: tables.to_vec(), if_worthwhile: false, purges: true, ..settings })
            .await
    }

    async fn report_on(&self, settings: CompactSettings) -> Result<CompactReport, Error> {
        let started = Instant::now();
        let done = self.compact_with(&settings).await?;
        let (pipeline, status) = (self.0.config.id.clone(), if done.more { Status::More } else { Status::CaughtUp });
        Ok(CompactReport { pipeline, status, done, elapsed_ms: started.elapsed().as_millis() as u64 })
    }

    pub async fn current_rows_sql(&self, table: &str, dialect: Dialect) -> Result<String, Error> {
        let database = self.0.config.glue().map(|(database, _)| database);
        Ok(tidegate_lake::current_rows_sql(self.store().await?, table, dialect, database).await?)
    }

    /// With `published_only`, leaves out the rows and columns that the publication does.
    pub async fn verify(
        &self,
        tables: &[String],
        published_only: bool,
        limit: Option<Duration>,
        from: Verification,
    ) -> Result<VerifyReport, Error> {
        let (started, store) = (Instant::now(), self.store().await?);
        let verify = async |config: Config| {
            let source = wiring::source(&with_hash_key(config.clone()).await?)?;
            let saved = window::read_checkpoint(&*wiring::checkpoints(&config).await?, &config.id).await?;
            if !is_set_up(&saved) {
                return Err(window::WindowError::NotSetUp(config.id).into());
            }
            let scope = if published_only { Scope::Captured } else { Scope::Whole };
            let source = source
                .observe(&saved.checkpoint.source_state.clone().unwrap_or_default(), &saved.schemas(), scope)
                .await?;
            let settings = VerifySettings {
                tables: tables.to_vec(),
                kept_parts: saved.tables.iter().map(|it| (it.schema.name.clone(), it.parts_with_own_rows())).collect(),
                owner: saved.checkpoint.owner,
                scanned_to: saved.checkpoint.scanned_to.unwrap_or_default(),
                rows_per_second: config.loads.rows_per_second,
                deadline: limit.map(|limit| started + limit),
                meter: self.0.meter.clone(),
            };
            tidegate_lake::verify(store.clone(), source, &settings, from.clone()).await
        };
        let done = with_revealed(&self.0.config, SOURCE, None, verify).await?;
        let rest = (!done.is_finished).then_some(Agreement::NotCompared);
        let status = done.verdicts.iter().map(|table| table.status).chain(rest).max().unwrap_or_default();
        let (tables, next) = if done.is_finished { (done.verdicts, None) } else { (Vec::new(), Some(done)) };
        let (pipeline, elapsed_ms) = (self.0.config.id.clone(), started.elapsed().as_millis() as u64);
        Ok(VerifyReport { pipeline, status, tables, next, repairing: Vec::new(), repair: None, elapsed_ms })
    }

    /// Has a window read again the rows that a verification found to differ.
    pub async fn request_repairs(&self, report: &mut VerifyReport) -> Result<(), Error> {
        let differing: Vec<_> = report.tables.iter().filter(|verdict| verdict.has_differences()).collect();
        if !differing.is_empty() {
            let parts: Vec<_> = differing.iter().map(|it| (Patterns::new([&it.table]), it.part.clone())).collect();
            self.0.request_repairs(&parts).await?;
        }
        report.repairing = differing.iter().map(|verdict| verdict.table.clone()).collect();
        Ok(())
    }

    /// Returns how many tables the lake has in the catalog, and how many of them were written.
    pub async fn register_catalog(&self) -> Result<(usize, usize), Error> {
        let store = self.store().await?;
        let Pipeline { config, plugs, stop, .. } = self.0;
        let (catalog, iceberg) = (plugs.catalog(config).await?, plugs.iceberg(config).await?);
        if catalog.is_none() && config.catalog.is_none() {
            return Err(ConfigError::Missing("catalog").into());
        }
        let limit = TimeLimit { deadline: None, stop: stop.clone() };
        Ok(tidegate_lake::register(store, catalog.as_deref(), iceberg, &limit).await?)
    }

    pub(crate) async fn compact_with(&self, settings: &CompactSettings) -> Result<Compacted> {
        let (Pipeline { config, plugs, .. }, store) = (self.0, self.store().await?);
        tidegate_lake::compact(store, plugs.catalog(config).await?, plugs.iceberg(config).await?, settings)
            .boxed()
            .await
    }

    pub(crate) fn compact_settings(&self, limit: Option<Duration>) -> CompactSettings {
        let config = &self.0.config;
        CompactSettings {
            tables: Vec::new(),
            if_worthwhile: true,
            hands_out_steps: false,
            memory: config.compact_memory,
            workers: config.workers.unwrap_or(COMPACTION_WORKERS),
            deadline: limit.and_then(|limit| Instant::now().checked_add(limit)),
            retention: config.retention,
            purges: false,
            stop: self.0.stop.clone(),
            meter: self.0.meter.clone(),
        }
    }

    pub(crate) async fn store(&self) -> Result<LakeStore> {
        let not_a_lake =
            || ConfigError::Unsupported("only a lake can do this. Give a folder, s3:// or gs:// as --target".into());
        let config =
            Some(&self.0.config).filter(|config| config.reference("target").is_none()).ok_or_else(not_a_lake)?;
        stores::lake(config.target()?.lake().ok_or_else(not_a_lake)?).await
    }
}
