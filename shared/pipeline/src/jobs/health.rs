//! The answer to "is it healthy?", from the checkpoint alone.

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use tidegate_core::window::Saved;

/// The defaults of the templates' alarms.
const MOST_LAG_SECONDS: f64 = 900.0;
const MOST_RETAINED_WAL_BYTES: u64 = 5_000_000_000;
const LEAST_OPLOG_SECONDS: u64 = 3600;

#[derive(Debug, Serialize, Deserialize)]
pub struct Health {
    /// `healthy`, `starting`, `loading`, `degraded`, `paused`, `failing` or `stopped`.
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
        if saved.requests.paused {
            return Self::new("paused", "the source keeps its log until `tidegate resume`");
        }
        if saved.leased_until.is_some() && !is_leased {
            return Self::new("stopped", "the last window was killed or lost its checkpoint, and none has followed it");
        }
        if let Some(error) = &checkpoint.last_error {
            let age = span_of((now - error.at).as_seconds_f64());
            return Self::failing(format!("the last window failed, {age} ago"));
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
        let Some(lag) = activity.lag_seconds(now) else {
            return Self::new("starting", "no window has reported yet");
        };
        match (activity.log.retained_wal_bytes, activity.log.oplog_seconds_left) {
            _ if lag > MOST_LAG_SECONDS => {
                Self::new("degraded", format!("the target is up to {} behind", span_of(lag)))
            }
            (Some(bytes), _) if bytes > MOST_RETAINED_WAL_BYTES => {
                Self::new("degraded", format!("the slot keeps {:.1} GB of WAL", bytes as f64 / 1e9))
            }
            (_, Some(left)) if left < LEAST_OPLOG_SECONDS => {
                Self::new("degraded", format!("the oplog would outlast a stop of only {}", span_of(left as f64)))
            }
            _ if activity.stale_tables == 1 => Self::new("degraded", "a table is not kept up to date"),
            _ if activity.stale_tables > 1 => {
                Self::new("degraded", format!("{} tables are not kept up to date", activity.stale_tables))
            }
            _ if activity.is_loading => Self::new("loading", "existing rows are being loaded"),
            _ => Self::new("healthy", format!("the target has every change up to {} ago", span_of(lag))),
        }
    }

    /// For `run`, where a window should hold the lease at all times. Some failures never reach the checkpoint.
    pub(crate) fn expecting_a_window(self, is_leased: bool) -> Self {
        match is_leased || self.is_down() || self.state == "paused" {
            true => self,
            false => Self::new("stopped", "no window is running; the log says why"),
        }
    }
}

/// Whether every change from now on will be delivered, even if this process is killed.
pub(crate) fn is_set_up(saved: &Saved) -> bool {
    saved.checkpoint.scanned_to.is_some() && saved.checkpoint.tables_recorded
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
