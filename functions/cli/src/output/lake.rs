//! What `compact` and `verify` print.

use std::time::Duration;

use tidegate_pipeline::Status;
use tidegate_pipeline::internal::{Agreement, CompactReport, Verdict, VerifyReport};

use super::{Output, printable, size, skipped_lines, summary};

impl Output {
    pub fn compaction(&self, report: &CompactReport) {
        let CompactReport { pipeline, status, done, elapsed_ms } = report;
        let text = format!(
            "{pipeline}: {status}; folded {} changes of {} tables, wrote {} and removed {} files in {:?}{}",
            done.changes,
            done.tables,
            size(done.bytes_written),
            done.files_removed,
            Duration::from_millis(*elapsed_ms),
            skipped_lines(&done.skipped_tables),
        );
        self.print(report, &text);
    }

    pub fn verification(&self, report: &VerifyReport) {
        let equal = report.tables.iter().filter(|table| table.status == Agreement::Equal).count();
        let mut lines: Vec<_> = report.tables.iter().flat_map(verdict_lines).map(|line| printable(&line)).collect();
        lines.push(format!("\n{equal} of {} tables equal the source.", report.tables.len()));
        match &report.repair {
            Some(repair) if repair.status != Status::Busy => {
                lines.push(format!("Repair: {}{}", summary(repair), skipped_lines(&repair.skipped_tables)))
            }
            _ if !report.repairing.is_empty() => {
                lines.push("The next windows repair those rows. `tidegate status` shows how far they are.".to_owned())
            }
            _ if report.status == Agreement::Different => lines.push(
                "Mend the cause, which `tidegate doctor` may find. Then, with all the pipeline's options, \
                 `tidegate verify --repair` reads the rows that differ again, and `tidegate resync TABLE` a whole table."
                    .to_owned(),
            ),
            _ => {}
        }
        self.print(report, &lines.join("\n"));
    }
}

fn verdict_lines(verdict: &Verdict) -> Vec<String> {
    let Verdict { table, source_rows, lake_rows, missing, extra, altered, changing, differences, notes, .. } = verdict;
    let mut lines = vec![match verdict.status {
        Agreement::Equal => format!("{table}: equal, {source_rows} rows"),
        Agreement::Different => format!(
            "{table}: different; {missing} missing, {extra} extra and {altered} altered, of {source_rows} rows in the source \
             and {lake_rows} in the lake"
        ),
        Agreement::NotCompared => format!("{table}: not compared"),
    }];
    lines.extend(differences.iter().map(|found| {
        let separator = if found.columns.is_empty() { "" } else { ": " };
        format!("  {:<9}{}{separator}{}", found.kind, found.key, found.columns.join(", "))
    }));
    lines.extend((missing + extra + altered > differences.len() as u64).then(|| "  …".to_owned()));
    lines.extend(
        (*changing > 0)
            .then(|| format!("  {changing} rows were written since the lake's last commit, and not compared")),
    );
    lines.extend(notes.iter().map(|note| format!("  {note}")));
    lines
}
