//! A pipeline's status in Prometheus's text format.

use crate::jobs::status::PipelineStatus;

pub fn render(status: &PipelineStatus) -> String {
    let number = |value: u64| Some(value as f64);
    let (totals, reported_at) = (status.totals, status.reported_at.map(|at| at.timestamp() as f64));
    let figures = [
        ("healthy", "1 unless the pipeline is failing or stopped", number((!status.health.is_down()).into())),
        ("paused", "1 while the pipeline is paused", number(status.paused.into())),
        ("lag_seconds", "Since the target last held everything", status.lag.seconds),
        ("lag_bytes", "WAL that the target has yet to get", status.lag.bytes.and_then(number)),
        ("retained_wal_bytes", "WAL that the slot keeps", status.retained_wal_bytes.and_then(number)),
        ("oplog_seconds_left", "Until the oplog rolls over the position", status.oplog_seconds_left.and_then(number)),
        ("stale_tables", "Tables that are no longer kept up to date", number(status.stale_tables)),
        ("held_tables", "Tables that wait for a lock, a grant or a corrected value", number(status.held_tables)),
        (
            "audit_differences",
            "Rows that the audit found to differ, and are not repaired",
            number(status.differing_rows),
        ),
        ("audit_differences_total", "Rows that the audit has found to differ", number(status.differing_rows_found)),
        ("last_report_timestamp_seconds", "When a window last reported", reported_at),
        ("changes_total", "Changes committed to the target", number(totals.changes)),
        ("snapshot_rows_total", "Existing rows loaded", number(totals.snapshot_rows)),
        ("failures_total", "Windows that failed", number(totals.failures)),
    ];
    let (pipeline, mut text) = (label("pipeline", &status.pipeline), String::new());
    for (name, help, value) in figures {
        text += &family(name, help, value.map(|value| (pipeline.clone(), value)));
    }
    // Tables that are streaming are left out, so that thousands of them make no series.
    let unusual = status.tables.iter().filter(|table| table.state != "streaming");
    // Nor do those that are paused only with their pipeline.
    let unusual = unusual.filter(|table| !(status.paused && table.state == "paused" && table.reason.is_none()));
    let unusual = unusual.map(|table| (table, format!("{pipeline},{}", label("table", &table.table))));
    let states =
        unusual.clone().map(|(table, labels)| (format!("{labels},{}", label("state", table.state.as_str())), 1.0));
    let loads = unusual.filter_map(|(table, labels)| Some((labels, table.progress.as_ref()?.percent / 100.0)));
    text += &family("table_state", "1 for each table that is not streaming", states);
    text + &family("table_load_ratio", "How much of a table has been loaded", loads)
}

fn family(name: &str, help: &str, samples: impl IntoIterator<Item = (String, f64)>) -> String {
    let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
    let samples: String =
        samples.into_iter().map(|(labels, value)| format!("tidegate_{name}{{{labels}}} {value}\n")).collect();
    format!("# HELP tidegate_{name} {help}\n# TYPE tidegate_{name} {kind}\n{samples}")
}

fn label(name: &str, value: &str) -> String {
    format!("{name}=\"{}\"", value.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n"))
}
