//! The steps of the state machine that shares loads and compactions out: plan, work on each item, finish.
//!
//! An item only names work whose state is in the lake, so any step may be repeated, doubled or killed.

use std::sync::Arc;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};
use tidegate_core::window::{self, Ranges};
use tidegate_core::{RangeId, RangeTarget, Result, Status, TableRecord};
use tidegate_lake::{CompactSettings, StepId};

use super::lake::LakeJobs;
use crate::config::secrets::{SOURCE, with_hash_key, with_revealed};
use crate::config::{Config, wiring};
use crate::error::Error;
use crate::pipeline::{DEFAULT_WINDOW, Pipeline};

/// A state's input and output may be 256 KiB.
const PLAN_BYTES: usize = 200_000;
const PLAN_ITEMS: usize = 500;

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum WorkItem {
    Load(RangeId),
    Compact(StepId),
}

#[derive(Debug, Serialize)]
pub struct Plan {
    pub pipeline: String,
    pub items: Vec<WorkItem>,
    /// Whether there is work left, in these items or after them.
    #[serde(skip)]
    pub more: bool,
}

pub struct ScaleOut<'a>(pub &'a Pipeline);

impl ScaleOut<'_> {
    /// Finishes what the workers have done, starts what comes next, and lists its items.
    pub async fn advance(&self, limit: Duration) -> Result<Plan, Error> {
        let (started, config) = (Instant::now(), &self.0.config);
        let window = config.window.unwrap_or(DEFAULT_WINDOW).min(limit / 2);
        // If it is busy, the window that holds the lease does the same.
        let report = self.0.window(Some(window), Some(Duration::ZERO), Ranges::HandOut).await?;
        let mut plan = Plan { pipeline: config.id.clone(), items: Vec::new(), more: false };
        let store = wiring::checkpoints(config).await?;
        if report.status == Status::Paused
            || store.read(&config.id).await?.is_none_or(|stored| stored.document.is_none())
        {
            return Ok(Plan { more: report.status == Status::Busy, ..plan });
        }
        let saved = window::read_checkpoint(&*store, &config.id).await?;
        let cursor = saved.checkpoint.backfill();
        let is_ready =
            |table: &&TableRecord| table.membership.is_some() && table.hold.is_none() && table.is_pending(&cursor);
        let loading = saved.tables.iter().filter(is_ready).min_by_key(|table| table.load);
        plan.more = !saved.checkpoint.tables_recorded || loading.is_some();
        if !saved.checkpoint.tables_recorded || config.lake().is_none() {
            return Ok(plan);
        }
        if let Some(table) = loading {
            let ranges = self.ranges().await?.open(&saved.checkpoint.owner, &table.schema.name).await?.ranges;
            // From the far end, because the scheduled windows work from the near one.
            plan.items.extend(ranges.into_iter().rev().map(WorkItem::Load));
        }
        if plan.items.is_empty() {
            let jobs = LakeJobs(self.0);
            let settings = jobs.compact_settings(Some(limit.saturating_sub(started.elapsed())));
            let compacted = jobs.compact_with(&CompactSettings { hands_out_steps: true, ..settings }).await?;
            plan.more |= compacted.more || !compacted.open_steps.is_empty();
            plan.items.extend(compacted.open_steps.into_iter().map(WorkItem::Compact));
        }
        let mut bytes = 0;
        let fitting = plan.items.iter().take(PLAN_ITEMS).take_while(|item| {
            bytes += serde_json::json!(item).to_string().len() + 1;
            bytes <= PLAN_BYTES
        });
        plan.items.truncate(fitting.count());
        Ok(plan)
    }

    /// Returns false if `limit` came first. What was done is kept; call it again.
    pub async fn work(&self, item: &WorkItem, limit: Duration) -> Result<bool, Error> {
        let (jobs, deadline) = (LakeJobs(self.0), Instant::now() + limit);
        let id = match item {
            WorkItem::Load(id) => id,
            WorkItem::Compact(id) => {
                return Ok(
                    tidegate_lake::compact_step(jobs.store().await?, &jobs.compact_settings(Some(limit)), id).await?
                );
            }
        };
        let load = |config: Config| async move {
            let config = with_hash_key(config).await?;
            let (source, store) = (wiring::source(&config)?, wiring::checkpoints(&config).await?);
            let settings = self.0.settings(Some(deadline.saturating_duration_since(Instant::now())), None);
            window::load_range(&*source, &*store, self.ranges().await?, &settings, id).await
        };
        Ok(with_revealed(&self.0.config, SOURCE, Some(deadline), load).await?)
    }

    async fn ranges(&self) -> Result<Arc<dyn RangeTarget>> {
        Ok(Arc::new(tidegate_lake::Ranges::new(LakeJobs(self.0).store().await?)))
    }
}
