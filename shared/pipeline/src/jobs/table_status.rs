//! Where one table stands.

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use tidegate_core::window::Saved;
use tidegate_core::{LastError, LoadProgress, TableRecord, TableState};
use tidegate_lake::TableSummary;

#[derive(Debug, Serialize, Deserialize)]
pub struct RecentChanges {
    pub at: DateTime<Utc>,
    pub changes: u64,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct TableStatus {
    pub table: String,
    /// `streaming`, `loading`, `waiting`, `repairing`, `held`, `different`, `paused`, `stale` or `left_out`.
    pub state: String,
    /// Why it may differ from the source, and what to do.
    pub reason: Option<String>,
    /// Present while its changes are delivered. All tables share one log, and so its lag.
    pub lag_seconds: Option<f64>,
    pub recent_changes: Vec<RecentChanges>,
    /// The pipeline's, if it names this table.
    pub last_error: Option<LastError>,
    /// Present while it is loading.
    pub progress: Option<TableProgress>,
    /// The audit has seen each of its rows equal the source's at some moment since then.
    #[serde(default)]
    pub proven_at: Option<DateTime<Utc>>,
    /// Present when a lake is configured.
    #[serde(flatten)]
    pub lake: Option<TableSummary>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct TableProgress {
    pub rows: u64,
    pub estimated_rows: u64,
    pub percent: f64,
    pub seconds_left: Option<u64>,
}

impl TableStatus {
    /// Unless the pipeline `is_working`, no load has an end in sight.
    pub(super) fn of(
        record: &TableRecord,
        saved: &Saved,
        lake: Option<TableSummary>,
        is_working: bool,
        now: DateTime<Utc>,
    ) -> Self {
        let (table, activity) = (record.schema.name.to_string(), &saved.checkpoint.activity);
        let running = saved.checkpoint.load_progress.as_ref().filter(|progress| record.load == Some(progress.load));
        let state = state(record, saved, running.is_some());
        let progress = running.filter(|_| state == "loading").map(|saved| {
            // Workers commit to the lake between windows.
            let progress = match lake.as_ref().and_then(|lake| lake.loaded_rows).filter(|rows| *rows > saved.rows) {
                Some(rows) => LoadProgress { rows, updated_at: now, ..saved.clone() },
                None => saved.clone(),
            };
            let (percent, seconds_left) = (progress.percent(), progress.seconds_left().filter(|_| is_working));
            TableProgress { rows: progress.rows, estimated_rows: progress.estimated_rows, percent, seconds_left }
        });
        let recent = activity.tables.get(&table).into_iter().flatten();
        let moment = |seconds| DateTime::from_timestamp(seconds, 0).unwrap_or_default();
        Self {
            state: state.to_owned(),
            reason: reason(record).filter(|_| state != "waiting"),
            lag_seconds: activity.lag_seconds(now).filter(|_| matches!(state, "streaming" | "repairing" | "different")),
            recent_changes: recent.map(|&(at, changes)| RecentChanges { at: moment(at), changes }).collect(),
            last_error: saved.checkpoint.last_error.clone().filter(|error| error.table.as_ref() == Some(&table)),
            progress,
            proven_at: record.audit.proven_at,
            lake,
            table,
        }
    }
}

fn state(record: &TableRecord, saved: &Saved, has_progress: bool) -> &'static str {
    match record.state(&saved.checkpoint.backfill()) {
        _ if saved.requests.paused_tables.contains(&record.schema.name) => "paused",
        // It has been resumed, and the next window will queue its load.
        TableState::Paused if record.membership.is_some() => "waiting",
        TableState::Paused | TableState::LeftOut => "left_out",
        TableState::Stale(_) if !record.is_undeliverable() => "stale",
        TableState::Stale(_) => "held",
        _ if record.hold.is_some() => "held",
        _ if saved.requests.paused => "paused",
        TableState::Loading(_) if has_progress => "loading",
        TableState::Loading(_) => "waiting",
        TableState::Repairing(_) => "repairing",
        TableState::Live if record.audit.differences().is_some() => "different",
        TableState::Live => "streaming",
    }
}

fn reason(record: &TableRecord) -> Option<String> {
    let repair = record.repair.as_ref().map(|repair| {
        format!("being compared with the source, because {}; {} rows so far", repair.cause, repair.compared_rows)
    });
    let obstacle = record.audit.obstacle.as_ref().map(|obstacle| format!("not audited: {obstacle}"));
    record.trouble().or(repair).or(obstacle)
}
