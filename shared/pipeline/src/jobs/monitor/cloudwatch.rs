//! A window's metrics as one line in CloudWatch's embedded format, which Lambda's logs carry with no request of ours.

use std::io::Write;
use std::time::Duration;

use chrono::{DateTime, Utc};
use futures_util::FutureExt;
use serde_json::json;
use tidegate_core::window::read_without_tables;
use tidegate_core::{Checkpoint, Counts, LogFigures, Report, Result, Status};
use tokio::time::timeout;

use crate::config::secrets::{SOURCE, reveal};
use crate::config::{Config, wiring};

/// For each of the checkpoint and the source. What does not answer is left out.
const PATIENCE: Duration = Duration::from_secs(3);

pub async fn write_metrics(
    config: &Config,
    started_at: DateTime<Utc>,
    report: Option<&Report>,
    has_failed: bool,
    limit: Duration,
) {
    if !config.monitoring.writes_metrics {
        return;
    }
    let patience = PATIENCE.min(limit / 2);
    let checkpoint = timeout(patience, read(config).boxed_local()).await.ok().and_then(Result::ok);
    let activity = checkpoint.as_ref().map(|checkpoint| &checkpoint.activity);
    let is_ours = |at: DateTime<Utc>| at.timestamp_millis() >= started_at.timestamp_millis();
    let log = match activity.filter(|activity| activity.measured_at.is_some_and(is_ours)) {
        Some(activity) => activity.log,
        None => {
            let measured = timeout(patience, measure(config, checkpoint.as_ref()).boxed_local()).await;
            measured.ok().and_then(Result::ok).unwrap_or_default()
        }
    };
    let saved = checkpoint.as_ref().and_then(|checkpoint| checkpoint.last_window.as_ref());
    let report = report.or(saved.filter(|last| is_ours(last.ended_at)).map(|last| &last.report));
    let (changes, rows) = match (report, activity) {
        (Some(report), _) => (report.changes, report.snapshot_rows),
        // A window that fails may have committed on the way.
        (None, Some(activity)) if activity.reported_at.is_some_and(is_ours) => {
            let Counts { changes, snapshot_rows, .. } = activity.of_the_last_window();
            (changes, snapshot_rows)
        }
        _ => (0, 0),
    };
    let lag = match report {
        Some(report) if report.status == Status::CaughtUp => Some(0.0),
        _ => activity.and_then(|activity| activity.lag_seconds(Utc::now())),
    };
    // One that was repaired at once counts in its own window, and any other until it is repaired.
    let differences = report.map_or(0, |it| it.differing_rows).max(activity.map_or(0, |it| it.differing_rows));
    let metrics = [
        ("Failures", "Count", json!(u8::from(has_failed))),
        ("Changes", "Count", json!(changes)),
        ("SnapshotRows", "Count", json!(rows)),
        ("LagSeconds", "Seconds", json!(lag)),
        // Some only when there were any, because CloudWatch bills a metric for the hours in which it is written.
        ("KilledWindows", "Count", json!(report.map(|report| report.killed_windows).filter(|count| *count > 0))),
        ("StaleTables", "Count", json!(activity.map(|activity| activity.stale_tables))),
        ("HeldTables", "Count", json!(activity.map(|activity| activity.held_tables).filter(|count| *count > 0))),
        ("AuditDifferences", "Count", json!(Some(differences).filter(|count| *count > 0))),
        ("RetainedWalBytes", "Bytes", json!(log.retained_wal_bytes)),
        ("OplogSecondsLeft", "Seconds", json!(log.oplog_seconds_left)),
    ];
    let (mut line, mut declared) = (json!({ "Pipeline": config.id }), Vec::new());
    for (name, unit, value) in metrics.into_iter().filter(|(.., value)| !value.is_null()) {
        declared.push(json!({ "Name": name, "Unit": unit }));
        line[name] = value;
    }
    line["_aws"] = json!({
        "Timestamp": Utc::now().timestamp_millis(),
        "CloudWatchMetrics": [{ "Namespace": "tidegate", "Dimensions": [["Pipeline"]], "Metrics": declared }],
    });
    drop(writeln!(std::io::stdout(), "{line}"));
}

async fn read(config: &Config) -> Result<Checkpoint> {
    Ok(read_without_tables(&*wiring::checkpoints(config).await?, &config.id).await?.checkpoint)
}

/// For a window that was busy, or failed before it could look.
async fn measure(config: &Config, checkpoint: Option<&Checkpoint>) -> Result<LogFigures> {
    let source = wiring::source(&reveal(config, SOURCE, None).await?)?;
    Ok(source.gauge(checkpoint.and_then(|checkpoint| checkpoint.scanned_to.as_ref())).await?.figures)
}
