//! Results, for people or as JSON.

mod access;
mod discovery;
mod lake;
mod status;

use std::io::Write;
use std::time::Duration;

use comfy_table::{Table, presets};
use serde::Serialize;
use tidegate_pipeline::internal::{Diagnosis, Finding, Severity};
use tidegate_pipeline::{Report, SkippedTable, Status};

use crate::text::printable;

pub struct Output {
    pub json: bool,
    pub events_own_stdout: bool,
}

impl Output {
    /// A reader that has gone away is no failure: the work is done.
    pub fn print(&self, value: &impl Serialize, text: &str) {
        crate::bars::clear();
        drop(writeln!(std::io::stdout(), "{}", self.line(value, text)));
    }

    fn line(&self, value: &impl Serialize, text: &str) -> String {
        if self.json { serde_json::to_string(value).unwrap_or_default() } else { text.to_owned() }
    }

    pub fn report(&self, report: &Report) {
        let mut text = format!("{}: {}{}", report.pipeline, summary(report), skipped_lines(&report.skipped_tables));
        report.warnings.iter().for_each(|warning| text += &format!("\nwarning: {}", printable(warning)));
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

    pub fn pause(&self, paused: bool, tables: &[String]) {
        let text = match (paused, printable(&tables.join(", "))) {
            (true, none) if none.is_empty() => {
                "Paused. A running window stops within seconds. The source keeps its log until `tidegate resume`."
                    .to_owned()
            }
            (false, none) if none.is_empty() => "Resumed. The next window goes on where the last one ended.".to_owned(),
            (true, tables) => {
                format!("Paused {tables}. Changes are dropped until `tidegate resume` loads the table again.")
            }
            (false, tables) => {
                format!("Resumed {tables}. If any window has passed over a table, the next ones load it again.")
            }
        };
        self.print(&serde_json::json!({ "paused": paused, "tables": tables }), &text);
    }
}

fn skipped_lines(tables: &[SkippedTable]) -> String {
    tables
        .iter()
        .map(|skipped| format!("\n{}", printable(&format!("skipped {}: {}", skipped.table, skipped.reason))))
        .collect()
}

fn summary(report: &Report) -> String {
    if report.status == Status::Busy {
        return "busy, because another window holds the lease".to_owned();
    }
    if report.status == Status::Paused {
        return "paused, until `tidegate resume`".to_owned();
    }
    let elapsed = Duration::from_millis(report.elapsed_ms);
    let mut text = format!(
        "{}; {} changes and {} snapshot rows in {elapsed:?}",
        report.status, report.changes, report.snapshot_rows
    );
    let comparison = [
        (report.compared_rows, "compared"),
        (report.differing_rows, "found to differ"),
        (report.repaired_rows, "repaired"),
    ];
    for (rows, what) in comparison.into_iter().filter(|(rows, _)| *rows > 0) {
        text += &format!("; {rows} rows {what}");
    }
    if report.exact_values > 0 {
        text += &format!("; {} values are in __exact", report.exact_values);
    }
    match report.killed_windows {
        0 => {}
        1 => text += "; a window before it was killed",
        count => text += &format!("; {count} windows before it were killed"),
    }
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

pub fn table<const N: usize>(header: [&str; N], rows: impl Iterator<Item = [String; N]>) -> String {
    let mut table = Table::new();
    table.load_preset(presets::NOTHING).set_header(header).add_rows(rows.map(|row| row.map(|cell| printable(&cell))));
    table.column_iter_mut().for_each(|column| _ = column.set_padding((0, 2)));
    table.trim_fmt()
}
