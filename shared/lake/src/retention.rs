//! How long things are kept once they are redundant.

use std::time::Duration;

use chrono::{DateTime, TimeDelta, Utc};

/// `None` is for ever.
#[derive(Clone, Copy, Debug)]
pub struct Retention {
    /// Replaced files, their snapshots, and abandoned staging files.
    pub replaced: Option<Duration>,
    /// Folded deltas.
    pub changes: Option<Duration>,
    /// Deleted rows.
    pub deleted: Option<Duration>,
}

pub fn cutoff(kept_for: Option<Duration>) -> DateTime<Utc> {
    let kept_for = kept_for.and_then(|duration| TimeDelta::from_std(duration).ok());
    kept_for.and_then(|delta| Utc::now().checked_sub_signed(delta)).unwrap_or(DateTime::<Utc>::MIN_UTC)
}
