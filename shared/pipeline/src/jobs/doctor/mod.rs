//! `tidegate doctor`: what would stop a window, or may later. It takes no lease and fences nobody.
//!
//! A window commits the target, saves the checkpoint and then moves the slot. This reads them in the opposite order, so
//! a window that runs meanwhile cannot look like a gap.

mod catalog;
mod checkpoint;
mod target;

use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};
use tidegate_core::{Finding, Findings, Result, Severity, fault};

use crate::config::governed::{self, governed};
use crate::config::{Config, secrets, wiring};
use crate::stores;

const LONGEST_STEP: Duration = Duration::from_secs(40);

#[derive(Debug, Serialize, Deserialize)]
pub struct Diagnosis {
    pub pipeline: String,
    pub blockers: usize,
    pub warnings: usize,
    /// The gravest first.
    pub findings: Vec<Finding>,
}

pub async fn diagnose(config: &Config, limit: Duration) -> Result<Diagnosis> {
    let (clock, mut findings) = (Clock(Instant::now() + limit), Findings::default());
    stores::secrets::forget();
    let mut config = config.clone();
    for (option, check) in [(&["source"], "source.secret"), (&["target"], "target.secret")] {
        let revealed = clock.step(secrets::reveal(&config, option, None)).await;
        config = findings.require(check, revealed).unwrap_or(config);
    }
    let governed = clock.step(governed(config.clone())).await;
    let governed = findings.require("governance.access", governed);
    let has_rules = governed.as_ref().is_some_and(|config| !config.columns.is_empty());
    let mut config = governed.unwrap_or(config);
    config.selection = wiring::with_signal_table(&config);
    let source = match config.reference("source") {
        Some(_) => None,
        None => findings.require("source.connection", clock.step(config.source()?.examiner(config.context())).await),
    };
    let recorded = clock.step(checkpoint::examine(&config, &mut findings)).await;
    let recorded = findings.require("checkpoint.access", recorded);
    let mut held = None;
    if config.reference("target").is_none() && config.target().is_ok() {
        let outcome = clock.step(target::examine(&config, recorded.as_ref(), &mut findings)).await;
        held = findings.require("target.connection", outcome).flatten();
    } else if config.reference("target").is_none() {
        findings.warn("target.connection", "no target is set, so none was checked", "Give --target");
    }
    if let Some(source) = source {
        let schemas = recorded.iter().flat_map(|recorded| &recorded.tables).map(|record| &record.schema);
        if has_rules || config.columns.is_empty() && schemas.clone().any(|schema| schema.ruled.is_some()) {
            let outcome = clock.step(governed::discover(&config)).await;
            if findings.require("governance.columns", outcome).is_some() {
                findings.pass("governance.columns", "every column rule matches, and none has been lost");
            }
        }
        // A pipeline that has ended with its load needs no log.
        let ends_after_load = config.properties.requests.snapshots.ends_after_load;
        let reads_on = recorded.as_ref().filter(|it| !(ends_after_load && it.checkpoint.ending.is_some()));
        let past = reads_on.map(|recorded| recorded.past(held, config.adopt));
        let outcome = clock.step(source.examine(past, &mut findings)).await;
        findings.require("source.connection", outcome);
    }
    let outcome = clock.step(catalog::examine(&config, &mut findings)).await;
    findings.require("catalog.access", outcome);

    let Findings(mut findings) = findings;
    findings.sort_by_key(|finding| std::cmp::Reverse(finding.severity));
    let count = |severity| findings.iter().filter(|finding| finding.severity == severity).count();
    Ok(Diagnosis {
        pipeline: config.id,
        blockers: count(Severity::Blocker),
        warnings: count(Severity::Warning),
        findings,
    })
}

struct Clock(Instant);

impl Clock {
    /// A service that hangs gets half the time left, so that the others are still looked at.
    async fn step<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let limit = (self.0.saturating_duration_since(Instant::now()) / 2).min(LONGEST_STEP);
        tokio::time::timeout(limit, work).await.map_err(|_| {
            fault!(
                "doctor.no_answer",
                Transient,
                "no answer came within {limit:.0?}",
                "Check the address, and the network on the way to it"
            )
        })?
    }
}
