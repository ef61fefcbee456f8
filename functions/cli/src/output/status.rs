//! What `status` prints.

use std::time::Duration;

use indicatif::HumanDuration;
use tidegate_pipeline::internal::{PipelineStatus, RecentWindows, TableStatus, span_of};

use super::{Output, printable, size, summary, table};

/// The rest are in the JSON, and on the status page.
const WINDOWS_SHOWN: usize = 10;

impl Output {
    pub fn status(&self, status: &PipelineStatus) {
        let mut lines = vec![
            ("pipeline", status.pipeline.clone()),
            ("health", format!("{}: {}", status.health.state, status.health.message)),
            ("source", status.source.clone()),
            ("target", status.target.clone()),
        ];
        lines.push(("position", status.position.clone().unwrap_or_else(|| "not set up yet".to_owned())));
        lines.extend(figures(status));
        lines.extend(status.leased_until.map(|until| ("lease", format!("held until {}", until.format("%F %T UTC")))));
        if let Some(last) = &status.last_window {
            lines.push(("last window", format!("{}: {}", last.ended_at.format("%F %T UTC"), summary(&last.report))));
            lines.extend(
                last.report
                    .skipped_tables
                    .iter()
                    .map(|skipped| ("skipped", format!("{}: {}", skipped.table, skipped.reason))),
            );
            let unlisted = status.skipped_tables.saturating_sub(last.report.skipped_tables.len() as u64);
            lines.extend((unlisted > 0).then(|| ("skipped", format!("{unlisted} more; see `tidegate discover`"))));
            lines.extend(last.report.warnings.iter().map(|warning| ("warning", warning.clone())));
        }
        if let Some(error) = status.last_error.as_ref().or(status.recent_errors.last()) {
            let name = if status.last_error.is_some() { "last error" } else { "past error" };
            lines.push((name, format!("{}: {}", error.at.format("%F %T UTC"), error.message)));
            lines.extend(error.code.clone().map(|code| ("error code", code)));
        }
        if let Some(slot) = &status.slot {
            let state = if slot.invalidated {
                "invalidated"
            } else if slot.active {
                "being read"
            } else {
                "free"
            };
            lines.push(("slot", format!("{}: {state}", slot.slot)));
        }
        lines.extend(status.warnings.iter().map(|warning| ("warning", warning.clone())));
        let lines: String = lines.iter().map(|(name, value)| format!("{name:<12}{}\n", printable(value))).collect();
        let windows = table(
            ["UNTIL (UTC)", "FOR", "WINDOWS", "FAILED", "CHANGES", "ROWS LOADED", "LAG"],
            status.recent_windows.iter().rev().take(WINDOWS_SHOWN).map(windows_row),
        );
        let tables = table(
            [
                "TABLE",
                "STATE",
                "LAG",
                "LAST CHANGES",
                "BASE ROWS",
                "UNFOLDED",
                "LAST EPOCH",
                "ICEBERG",
                "PROVEN EQUAL",
                "",
            ],
            status.tables.iter().map(table_row),
        );
        self.print(status, &format!("{lines}\n{windows}\n\n{tables}"));
    }
}

fn figures(status: &PipelineStatus) -> impl Iterator<Item = (&'static str, String)> {
    let age = status.measured_at.map(|at| (status.read_at - at).as_seconds_f64()).filter(|age| *age >= 1.0);
    let when = age.map(|age| format!(" (measured {} ago)", span_of(age))).unwrap_or_default();
    let bytes = status.lag.bytes.map(|bytes| format!(", and {}{when}", size(bytes))).unwrap_or_default();
    let lines = [
        status.lag.seconds.map(|seconds| ("lag", format!("up to {}{bytes}", span_of(seconds)))),
        status.retained_wal_bytes.map(|bytes| ("WAL kept", format!("{}{when}", size(bytes)))),
        status.oplog_seconds_left.map(|seconds| ("oplog left", format!("{}{when}", span_of(seconds as f64)))),
    ];
    lines.into_iter().flatten()
}

fn windows_row(recent: &RecentWindows) -> [String; 7] {
    [
        recent.ended_at.format("%F %T").to_string(),
        span_of((recent.ended_at - recent.started_at).as_seconds_f64()),
        recent.windows.to_string(),
        recent.failures.to_string(),
        recent.changes.to_string(),
        recent.snapshot_rows.to_string(),
        span_of(recent.lag_seconds as f64),
    ]
}

fn table_row(table: &TableStatus) -> [String; 10] {
    let figures = table.lake.as_ref().map(|lake| [lake.base_rows, lake.unfolded_changes, lake.latest_delta_epoch]);
    let [rows, unfolded, epoch] =
        figures.map_or(["-"; 3].map(str::to_owned), |figures| figures.map(|figure| figure.to_string()));
    let progress = table.progress.as_ref().map(|progress| {
        let left =
            progress.seconds_left.map(|seconds| format!(", {} left", HumanDuration(Duration::from_secs(seconds))));
        format!(
            "{} of about {} rows, {}%{}",
            progress.rows,
            progress.estimated_rows,
            progress.percent,
            left.unwrap_or_default()
        )
    });
    let lag = table.lag_seconds.map_or("-".to_owned(), span_of);
    let last = table.recent_changes.last();
    let last = last.map_or("-".to_owned(), |last| format!("{} at {}", last.changes, last.at.format("%T")));
    let error = table.last_error.as_ref().map(|_| "named in the last error".to_owned());
    let iceberg = table.lake.as_ref().and_then(|lake| lake.iceberg.as_ref());
    let trails = iceberg.map_or("-".to_owned(), |iceberg| match iceberg.is_current {
        true => "current".to_owned(),
        false => format!("{} changes, {} behind", iceberg.trailing_changes, span_of(iceberg.trailing_seconds)),
    });
    let of_iceberg = iceberg.and_then(|iceberg| iceberg.last_error.clone());
    let note = error.or(progress).or(table.reason.clone()).or(of_iceberg).unwrap_or_default();
    let proven = table.proven_at.map_or("-".to_owned(), |at| at.format("%F %T").to_string());
    [table.table.clone(), table.state.clone(), lag, last, rows, unfolded, epoch, trails, proven, note]
}
