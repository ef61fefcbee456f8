//! What the windows have done lately, kept in the checkpoint for whoever watches.
//!
//! DynamoDB bills each write by the size of the whole item, so all of it is bounded, windows that are alike share one
//! entry, and history expires.

use std::collections::BTreeMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use chrono::serde::ts_milliseconds_option as millis;
use chrono::{DateTime, TimeDelta, Utc};
use serde::{Deserialize, Serialize};

use crate::{LastError, SkippedTable};

const KEPT_FOR: TimeDelta = TimeDelta::hours(3);
const PERIODS: usize = 60;
const ERRORS: usize = 3;
const ERROR_CHARACTERS: usize = 400;
const TABLES: usize = 40;
const PERIODS_OF_A_TABLE: usize = 5;
/// A window that lasts longer gets several entries.
const PERIOD_SECONDS: i64 = 60;
/// Enough for several thousand tables.
const PACKED_TABLES_BYTES: usize = 32 << 10;
const WORKER_REST: TimeDelta = TimeDelta::hours(3);
const LEAST_SILENCE: TimeDelta = TimeDelta::minutes(3);

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Activity {
    #[serde(with = "millis")]
    pub reported_at: Option<DateTime<Utc>>,
    /// Seconds between the last two reports.
    interval: i64,
    /// The target holds every change that was committed before this.
    #[serde(with = "millis")]
    pub current_as_of: Option<DateTime<Utc>>,
    #[serde(with = "millis")]
    pub measured_at: Option<DateTime<Utc>>,
    pub log: LogFigures,
    #[serde(skip_serializing_if = "is_default")]
    pub stale_tables: u64,
    #[serde(skip_serializing_if = "is_default")]
    pub skipped_tables: u64,
    /// Those that the last report has no room for, compressed.
    #[serde(skip_serializing_if = "is_default")]
    more_skipped_tables: String,
    #[serde(skip_serializing_if = "is_default")]
    pub held_tables: u64,
    /// Those that the audit has found and nothing has repaired.
    #[serde(skip_serializing_if = "is_default")]
    pub differing_rows: u64,
    /// The tables that have them.
    #[serde(skip_serializing_if = "is_default")]
    pub differing_tables: u64,
    /// Since set-up, repaired or not.
    #[serde(skip_serializing_if = "is_default")]
    pub differing_rows_found: u64,
    #[serde(skip_serializing_if = "is_default")]
    pub is_loading: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub is_repairing: bool,
    /// The last window ended, or did nothing, because the pipeline was paused.
    #[serde(skip_serializing_if = "is_default")]
    pub is_paused: bool,
    /// Since the last window that succeeded.
    #[serde(skip_serializing_if = "is_default")]
    pub killed_windows: u64,
    /// The last window was killed, or too short for its work.
    #[serde(skip_serializing_if = "is_default")]
    pub needs_worker: bool,
    /// When the worker's own window was too short, unless all has gone well since.
    #[serde(with = "millis", skip_serializing_if = "Option::is_none")]
    pub worker_failed_at: Option<DateTime<Utc>>,
    /// Since set-up.
    pub totals: Counts,
    pub periods: Vec<Period>,
    /// For the tables that changed last: when, in seconds since 1970, and how many changes.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub tables: BTreeMap<String, Vec<(i64, u64)>>,
    /// Unlike the checkpoint's last error, these outlast a window that succeeds.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub errors: Vec<LastError>,
}

/// What the source's log holds for a pipeline.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct LogFigures {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lag_bytes: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub retained_wal_bytes: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub oplog_seconds_left: Option<u64>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(from = "[u64; 4]", into = "[u64; 4]")]
pub struct Counts {
    pub windows: u64,
    pub failures: u64,
    pub changes: u64,
    pub snapshot_rows: u64,
}

impl From<[u64; 4]> for Counts {
    fn from([windows, failures, changes, snapshot_rows]: [u64; 4]) -> Self {
        Self { windows, failures, changes, snapshot_rows }
    }
}

impl From<Counts> for [u64; 4] {
    fn from(counts: Counts) -> Self {
        [counts.windows, counts.failures, counts.changes, counts.snapshot_rows]
    }
}

impl Counts {
    fn add(&mut self, more: Self) {
        self.windows += more.windows;
        self.failures += more.failures;
        self.changes += more.changes;
        self.snapshot_rows += more.snapshot_rows;
    }
}

/// A window, a minute of a long one, or a run of windows that delivered nothing. Times are seconds since 1970.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(from = "PackedPeriod", into = "PackedPeriod")]
pub struct Period {
    pub start: i64,
    pub end: i64,
    pub counts: Counts,
    /// At its end.
    pub lag_seconds: u64,
}

type PackedPeriod = (i64, i64, Counts, u64);

impl From<PackedPeriod> for Period {
    fn from((start, seconds, counts, lag_seconds): PackedPeriod) -> Self {
        Self { start, end: start.saturating_add(seconds), counts, lag_seconds }
    }
}

impl From<Period> for PackedPeriod {
    fn from(period: Period) -> Self {
        (period.start, period.end - period.start, period.counts, period.lag_seconds)
    }
}

impl Period {
    /// If it delivered nothing: whether it failed, and whether it lagged.
    fn quiet_kind(&self) -> Option<(bool, bool)> {
        let Counts { failures, changes, snapshot_rows, .. } = self.counts;
        (changes + snapshot_rows == 0).then_some((failures > 0, self.lag_seconds >= PERIOD_SECONDS as u64))
    }
}

impl Activity {
    /// The sizes of those that it adds to and subtracts.
    pub(crate) fn numbers(&self) -> impl Iterator<Item = u64> {
        let counts = self.periods.iter().map(|period| period.counts).chain([self.totals]).flat_map(<[u64; 4]>::from);
        let times = self.periods.iter().flat_map(|period| [period.start, period.end]).map(i64::unsigned_abs);
        counts
            .chain(times)
            .chain(self.tables.values().flatten().flat_map(|(at, changes)| [at.unsigned_abs(), *changes]))
    }

    /// It grows by itself when windows stop or fail.
    pub fn lag_seconds(&self, now: DateTime<Utc>) -> Option<f64> {
        self.current_as_of.map(|moment| (now - moment).num_milliseconds().max(0) as f64 / 1e3)
    }

    /// A worker that has failed rests, or it would hold the lease nearly all the time.
    pub fn calls_worker(&self, now: DateTime<Utc>) -> bool {
        let is_resting = self.worker_failed_at.is_some_and(|at| now - at < WORKER_REST);
        self.needs_worker && (self.killed_windows > 0 || !is_resting)
    }

    /// Windows do not know their schedule, so this goes by how far apart the last two were.
    pub fn longest_silence(&self) -> TimeDelta {
        TimeDelta::try_seconds(self.interval.saturating_mul(5) / 2).unwrap_or(TimeDelta::MAX).max(LEAST_SILENCE)
    }

    /// Only its changes and rows are its own: it may share an entry with windows that had none.
    pub fn of_the_last_window(&self) -> Counts {
        let first = self.periods.iter().rposition(|period| period.counts.windows > 0).unwrap_or(0);
        let mut counts = Counts::default();
        self.periods.iter().skip(first).for_each(|period| counts.add(period.counts));
        counts
    }

    /// Adds what has been done since `since`. It continues the last report's window if it counts no new one.
    pub(crate) fn record(&mut self, since: DateTime<Utc>, now: DateTime<Utc>, counts: Counts, lag_seconds: u64) {
        let new = Period { start: since.timestamp(), end: now.timestamp(), counts, lag_seconds };
        let longest_gap = self.longest_silence().num_seconds();
        let takes_it = |last: &&mut Period| {
            let is_same_minute = counts.windows == 0 && new.end - last.start <= PERIOD_SECONDS;
            let is_alike = new.quiet_kind().is_some() && new.quiet_kind() == last.quiet_kind();
            is_same_minute || is_alike && new.start - last.end <= longest_gap
        };
        match self.periods.last_mut().filter(takes_it) {
            Some(last) => {
                last.counts.add(counts);
                (last.end, last.lag_seconds) = (new.end, lag_seconds);
            }
            None => self.periods.push(new),
        }
        self.totals.add(counts);
        self.interval = self.reported_at.replace(now).map_or(0, |earlier| (now - earlier).num_seconds());
        self.expire(now);
    }

    pub(crate) fn record_changes(&mut self, table: String, now: DateTime<Utc>, changes: u64) {
        let periods = self.tables.entry(table).or_default();
        match periods.last_mut().filter(|(at, _)| at / PERIOD_SECONDS == now.timestamp() / PERIOD_SECONDS) {
            Some(last) => *last = (now.timestamp(), last.1 + changes),
            None => periods.push((now.timestamp(), changes)),
        }
        keep_last(periods, PERIODS_OF_A_TABLE);
    }

    pub(crate) fn keep_more_skipped_tables(&mut self, mut tables: &[SkippedTable]) {
        self.more_skipped_tables = loop {
            if tables.is_empty() {
                break String::new();
            }
            let packed = zstd::encode_all(serde_json::json!(tables).to_string().as_bytes(), 0).unwrap_or_default();
            if packed.len() <= PACKED_TABLES_BYTES {
                break BASE64_STANDARD.encode(packed);
            }
            tables = &tables[..tables.len() / 2];
        };
    }

    pub fn more_skipped_tables(&self) -> Vec<SkippedTable> {
        let unpack = || {
            let packed = BASE64_STANDARD.decode(&self.more_skipped_tables).ok()?;
            serde_json::from_reader(zstd::Decoder::new(&packed[..]).ok()?).ok()
        };
        unpack().unwrap_or_default()
    }

    pub(crate) fn record_error(&mut self, error: &LastError) {
        let error = error.clone().cut_to(ERROR_CHARACTERS);
        self.errors.retain(|earlier| earlier.message != error.message);
        self.errors.push(error);
        keep_last(&mut self.errors, ERRORS);
    }

    fn expire(&mut self, now: DateTime<Utc>) {
        let oldest = now - KEPT_FOR;
        self.errors.retain(|error| error.at >= oldest);
        self.periods.retain(|period| period.end >= oldest.timestamp());
        keep_last(&mut self.periods, PERIODS);
        let mut tables: Vec<_> = std::mem::take(&mut self.tables).into_iter().collect();
        tables.iter_mut().for_each(|(_, periods)| periods.retain(|(at, _)| *at >= oldest.timestamp()));
        tables.retain(|(_, periods)| !periods.is_empty());
        tables.sort_by_key(|(_, periods)| periods.last().copied());
        keep_last(&mut tables, TABLES);
        self.tables.extend(tables);
    }
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

fn keep_last<T>(items: &mut Vec<T>, most: usize) {
    items.drain(..items.len().saturating_sub(most));
}

#[cfg(test)]
mod tests {
    use super::*;

    fn minute(number: i64) -> DateTime<Utc> {
        DateTime::UNIX_EPOCH + TimeDelta::days(20_000) + TimeDelta::minutes(number)
    }

    fn window(activity: &mut Activity, at: i64, changes: u64) {
        activity.record(minute(at), minute(at), Counts { windows: 1, changes, ..Counts::default() }, 0);
    }

    fn size(activity: &Activity) -> usize {
        serde_json::json!(activity).to_string().len()
    }

    #[test]
    fn a_busy_history_is_bounded_and_an_idle_one_shrinks_to_one_entry() {
        let mut activity = Activity::default();
        for at in 0..100 {
            (0..5000).for_each(|table| activity.record_changes(format!("public.table_{table}"), minute(at), 1000));
            let message = format!("{at}{}", "é".repeat(5000));
            let code = Some("postgres.server_error".to_owned());
            activity.record_error(&LastError { at: minute(at), message, code, table: Some("public.t".to_owned()) });
            window(&mut activity, at, 5_000_000);
        }
        assert!(size(&activity) < 10_000, "{}", size(&activity));
        (100..300).for_each(|at| window(&mut activity, at, 0));
        assert_eq!(activity.periods.iter().map(|period| period.counts.windows).collect::<Vec<_>>(), [200]);
        assert!(size(&activity) < 400, "{}", size(&activity));
    }

    #[test]
    fn a_silence_is_not_hidden_among_idle_windows() {
        let mut activity = Activity::default();
        [0, 1, 2, 30, 31].into_iter().for_each(|at| window(&mut activity, at, 0));
        assert_eq!(activity.periods.iter().map(|period| period.counts.windows).collect::<Vec<_>>(), [3, 2]);
    }
}
