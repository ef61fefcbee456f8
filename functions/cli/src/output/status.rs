//! What `status` prints.

use std::time::Duration;

use indicatif::HumanDuration;
use tidegate_pipeline::internal::{PipelineStatus, TableStatus};

use super::{Output, size, summary, table};

impl Output {
    pub fn status(&self, status: &PipelineStatus) {
        let mut lines = vec![
            ("pipeline", status.pipeline.clone()),
            ("source", status.source.clone()),
            ("target", status.target.clone()),
        ];
        lines.push(("position", status.position.clone().unwrap_or_else(|| "not set up yet".to_owned())));
        lines.extend(status.paused.then(|| ("paused", "until `tidegate resume`".to_owned())));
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
        let tables =
            table(["TABLE", "STATE", "BASE ROWS", "UNFOLDED", "LAST EPOCH", ""], status.tables.iter().map(table_row));
        self.print(status, &format!("{lines}\n{tables}"));
    }
}

fn table_row(table: &TableStatus) -> [String; 6] {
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
    [table.table.clone(), table.state.to_owned(), rows, unfolded, epoch, progress.unwrap_or_default()]
}
