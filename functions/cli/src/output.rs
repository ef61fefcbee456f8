//! Results, for people or as JSON.

use std::io::Write;
use std::time::Duration;

use comfy_table::{Table, presets};
use serde::Serialize;
use tidegate_pipeline::internal::{Diagnosis, Finding, PipelineStatus, Severity, TableStatus};
use tidegate_pipeline::{Report, Status};

pub struct Output {
    pub json: bool,
    pub events_own_stdout: bool,
}

impl Output {
    /// A reader that has gone away is no failure: the work is done.
    pub fn print(&self, value: &impl Serialize, text: &str) {
        drop(writeln!(std::io::stdout(), "{}", self.line(value, text)));
    }

    fn line(&self, value: &impl Serialize, text: &str) -> String {
        if self.json { serde_json::to_string(value).unwrap_or_default() } else { text.to_owned() }
    }

    pub fn report(&self, report: &Report) {
        let skipped =
            report.skipped_tables.iter().map(|skipped| format!("\nskipped {}: {}", skipped.table, skipped.reason));
        let text = format!("{}: {}{}", report.pipeline, summary(report), skipped.collect::<String>());
        match self.events_own_stdout {
            true => drop(writeln!(std::io::stderr(), "{}", self.line(report, &text))),
            false => self.print(report, &text),
        }
    }

    pub fn diagnosis(&self, diagnosis: &Diagnosis) {
        let lines = |Finding { severity, check, message, fix }: &Finding| {
            let severity = match severity {
                Severity::Blocker => "BLOCKER",
                Severity::Warning => "warning",
                Severity::Ok => "ok",
            };
            let fix = fix.as_ref().map(|fix| format!("    fix  {}\n", printable(fix))).unwrap_or_default();
            format!("{severity:<9}{check}: {}\n{fix}", printable(message))
        };
        let Diagnosis { pipeline, blockers, warnings, findings } = diagnosis;
        let findings: String = findings.iter().map(lines).collect();
        self.print(diagnosis, &format!("{findings}\n{pipeline}: blockers {blockers}, warnings {warnings}"));
    }

    pub fn status(&self, status: &PipelineStatus) {
        let mut lines = vec![
            ("pipeline", status.pipeline.clone()),
            ("source", status.source.clone()),
            ("target", status.target.clone()),
        ];
        lines.push(("position", status.position.clone().unwrap_or_else(|| "not set up yet".to_owned())));
        lines.extend(status.leased_until.map(|until| ("lease", format!("held until {}", until.format("%F %T UTC")))));
        if let Some(last) = &status.last_window {
            lines.push(("last window", format!("{}: {}", last.ended_at.format("%F %T UTC"), summary(&last.report))));
            lines.extend(
                last.report
                    .skipped_tables
                    .iter()
                    .map(|skipped| ("skipped", format!("{}: {}", skipped.table, skipped.reason))),
            );
        }
        lines.extend(
            status
                .last_error
                .iter()
                .map(|error| ("last error", format!("{}: {}", error.at.format("%F %T UTC"), error.message))),
        );
        if let Some(slot) = &status.slot {
            let (lag, retained) = (size(slot.lag_bytes.unwrap_or(0)), size(slot.retained_wal_bytes.unwrap_or(0)));
            let state = if slot.invalidated {
                "invalidated".to_owned()
            } else {
                format!("{lag} behind, keeps {retained} of WAL")
            };
            lines.push(("slot", format!("{}: {state}", slot.slot)));
        }
        lines.extend(status.warnings.iter().map(|warning| ("warning", warning.clone())));
        let lines: String = lines.iter().map(|(name, value)| format!("{name:<12}{value}\n")).collect();
        let tables = table(["TABLE", "STATE", "BASE ROWS", "LAST EPOCH"], status.tables.iter().map(table_row));
        self.print(status, &format!("{lines}\n{tables}"));
    }
}

fn table_row(table: &TableStatus) -> [String; 4] {
    let figures = table.lake.as_ref().map(|lake| (lake.base_rows.to_string(), lake.latest_delta_epoch.to_string()));
    let (rows, epoch) = figures.unwrap_or_else(|| ("-".to_owned(), "-".to_owned()));
    [table.table.clone(), table.state.to_owned(), rows, epoch]
}

fn summary(report: &Report) -> String {
    if report.status == Status::Busy {
        return "busy, because another window holds the lease".to_owned();
    }
    let elapsed = Duration::from_millis(report.elapsed_ms);
    let mut text = format!(
        "{}; {} changes and {} snapshot rows in {elapsed:?}",
        report.status, report.changes, report.snapshot_rows
    );
    if let Some(bytes) = report.lag.bytes.filter(|&bytes| bytes > 0) {
        text += &format!("; {} behind", size(bytes));
    }
    text
}

fn size(bytes: u64) -> String {
    match [(1 << 30, "GiB"), (1 << 20, "MiB"), (1 << 10, "KiB")].iter().find(|(unit, _)| bytes >= *unit) {
        Some((unit, name)) => format!("{:.1} {name}", bytes as f64 / *unit as f64),
        None => format!("{bytes} B"),
    }
}

/// Control characters in names are shown as escapes, so that they cannot drive the terminal.
fn printable(text: &str) -> String {
    text.chars().map(|c| if c.is_control() { c.escape_default().to_string() } else { c.to_string() }).collect()
}

pub fn table<const N: usize>(header: [&str; N], rows: impl Iterator<Item = [String; N]>) -> String {
    let mut table = Table::new();
    table.load_preset(presets::NOTHING).set_header(header).add_rows(rows.map(|row| row.map(|cell| printable(&cell))));
    table.column_iter_mut().for_each(|column| _ = column.set_padding((0, 2)));
    table.trim_fmt()
}
