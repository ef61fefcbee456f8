//! The answer to "is it healthy?", from the checkpoint alone.

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use tidegate_core::window::Saved;
use tidegate_core::{Activity, Ending};

/// The defaults of the templates' alarms.
const MOST_LAG_SECONDS: f64 = 900.0;
const MOST_RETAINED_WAL_BYTES: u64 = 5_000_000_000;
const LEAST_OPLOG_SECONDS: u64 = 3600;

#[derive(Debug, Serialize, Deserialize)]
pub struct Health {
    /// `healthy`, `starting`, `loading`, `repairing`, `degraded`, `pausing`, `paused`, `resuming`, `failing` or `stopped`.
    pub state: String,
    pub message: String,
}

impl Health {
    fn new(state: &str, message: impl Into<String>) -> Self {
        Self { state: state.to_owned(), message: message.into() }
    }

    pub(crate) fn failing(message: impl Into<String>) -> Self {
        Self::new("failing", message)
    }

    pub(crate) fn is_down(&self) -> bool {
        matches!(&*self.state, "failing" | "stopped")
    }

    /// Whether `/healthz` answers 200. Whoever waits for that before they write must not lose the write.
    pub(crate) fn is_ready(&self, saved: &Saved) -> bool {
        !self.is_down() && (is_set_up(saved) || saved.requests.paused)
    }

    pub(crate) fn of(saved: &Saved, now: DateTime<Utc>) -> Self {
        let (checkpoint, activity) = (&saved.checkpoint, &saved.checkpoint.activity);
        let is_leased = saved.leased_until.is_some_and(|until| until > now);
        let silence = activity.reported_at.map(|at| now - at).filter(|silence| *silence > activity.longest_silence());
        if saved.requests.paused && checkpoint.source_state.is_none() {
            return Self::new("paused", "it has been torn down, and `tidegate resume` would set it up anew");
        }
        if saved.requests.paused && is_leased && !activity.is_paused {
            return Self::new("pausing", "the running window is committing what it has read");
        }
        if saved.requests.paused {
            return Self::new("paused", "the source keeps its log until `tidegate resume`");
        }
        if saved.leased_until.is_some() && !is_leased {
            return Self::new("stopped", "the last window was killed or lost its checkpoint, and none has followed it");
        }
        if let Some(error) = &checkpoint.last_error {
            let age = span_of((now - error.at).as_seconds_f64());
            return Self::failing(format!("the last window failed, {age} ago: {}", error.message));
        }
        if checkpoint.ending == Some(Ending::Done) {
            return Self::new("healthy", "the tables are loaded, and snapshot.mode=initial_only delivers no changes");
        }
        // A table with no key is loaded in one piece, with no report on the way.
        if let Some(silence) = silence.filter(|_| !(is_leased && (activity.is_loading || has_open_load(saved)))) {
            let remedy = if is_leased { "one holds the lease, and may hang" } else { "check the schedule, or `run`" };
            let silence = span_of(silence.as_seconds_f64());
            return Self::new("stopped", format!("no window has reported for {silence}; {remedy}"));
        }
        if !is_set_up(saved) {
            return Self::new("starting", "set-up has not ended, so changes are not captured yet");
        }
        if activity.is_paused {
            return Self::new("resuming", "it was paused, and the next window goes on from there");
        }
        let Some(lag) = activity.lag_seconds(now) else {
            return Self::new("starting", "no window has reported yet");
        };
        Self::while_running(activity, lag)
    }

    fn while_running(activity: &Activity, lag: f64) -> Self {
        let Activity { log, stale_tables, held_tables, differing_rows, skipped_tables, .. } = *activity;
        let (wal, oplog) = (log.retained_wal_bytes.unwrap_or(0), log.oplog_seconds_left.unwrap_or(u64::MAX));
        let troubles = [
            (lag > MOST_LAG_SECONDS).then(|| format!("the target is up to {} behind", span_of(lag))),
            (wal > MOST_RETAINED_WAL_BYTES).then(|| format!("the slot keeps {:.1} GB of WAL", wal as f64 / 1e9)),
            (oplog < LEAST_OPLOG_SECONDS)
                .then(|| format!("the oplog would outlast a stop of only {}", span_of(oplog as f64))),
            tables_that_are(stale_tables, "not kept up to date"),
            tables_that_are(held_tables, "held"),
            (differing_rows > 0).then(|| format!("the audit has found {differing_rows} rows that differ")),
        ];
        let mut parts: Vec<_> = troubles.into_iter().flatten().collect();
        let state = match (parts.is_empty(), activity.is_loading, activity.is_repairing) {
            (false, ..) => "degraded",
            (_, true, _) => "loading",
            (_, _, true) => "repairing",
            _ => "healthy",
        };
        parts.extend(activity.is_loading.then(|| "existing rows are being loaded".to_owned()));
        parts.extend(activity.is_repairing.then(|| "older rows are being compared with the source".to_owned()));
        let troubled = stale_tables.saturating_add(held_tables).saturating_add(activity.differing_tables);
        parts.extend(tables_that_are(skipped_tables.saturating_sub(troubled), "skipped"));
        if state == "healthy" {
            let which = if parts.is_empty() { "the target has" } else { "the others have" };
            parts.push(format!("{which} every change up to {} ago", span_of(lag)));
        }
        Self::new(state, parts.join("; "))
    }

    /// For `run`, where a window should hold the lease at all times. Some failures never reach the checkpoint.
    pub(crate) fn expecting_a_window(self, is_leased: bool) -> Self {
        match is_leased || self.is_down() || matches!(&*self.state, "paused" | "resuming") {
            true => self,
            false => Self::new("stopped", "no window is running; the log says why"),
        }
    }
}

/// Whether every change from now on will be delivered, even if this process is killed.
pub(crate) fn is_set_up(saved: &Saved) -> bool {
    saved.checkpoint.scanned_to.is_some() && saved.checkpoint.tables_recorded
}

fn tables_that_are(count: u64, what: &str) -> Option<String> {
    match count {
        0 => None,
        1 => Some(format!("a table is {what}")),
        _ => Some(format!("{count} tables are {what}")),
    }
}

fn has_open_load(saved: &Saved) -> bool {
    saved.checkpoint.load_progress.as_ref().is_some_and(|progress| progress.load >= saved.checkpoint.backfill().load)
}

/// A length of time, to the precision that a person wants.
pub fn span_of(seconds: f64) -> String {
    match seconds.max(0.0) {
        seconds @ ..120.0 => format!("{seconds:.0} s"),
        seconds @ ..7200.0 => format!("{:.0} min", seconds / 60.0),
        seconds @ ..172_800.0 => format!("{:.1} h", seconds / 3600.0),
        seconds => format!("{:.0} days", seconds / 86_400.0),
    }
}
