//! Keeping the checkpoint's account of lag, log and recent windows current. It rides on the saves that are made anyway.

use std::collections::{HashMap, VecDeque};
use std::time::Duration;

use chrono::{DateTime, Utc};
use tokio::time::{Instant, timeout};

use super::clock::Clock;
use super::session::Session;
use super::{Settings, Window};
use crate::{Counts, Error, ErrorKind, LastError, LastWindow, Report, Result, Source, Status, TableName, TableRecord};

/// How often a window with no deadline reports, and how often any window measures the log.
const BEAT: Duration = Duration::from_secs(10);
/// A scheduled window is shorter than this, so an idle one still saves only once.
const BEAT_WITH_A_DEADLINE: Duration = Duration::from_secs(60);
const LONGEST_MEASURING: Duration = Duration::from_secs(3);
const MOST_MARKS: usize = 64;
/// What the checkpoint keeps of texts that have no bound of their own.
const SKIPPED_TABLES: usize = 20;
const WARNINGS: usize = 20;
const ERROR_CHARACTERS: usize = 4000;

pub struct Pulse {
    /// Where the log ended and when, for each such end that the target has yet to reach.
    marks: VecDeque<(u64, DateTime<Utc>)>,
    has_reached_a_mark: bool,
    has_reported_a_mark: bool,
    measured_at: Instant,
    reported_at: DateTime<Utc>,
    reported: Counts,
    /// Committed since the last report.
    pub changes: HashMap<TableName, u64>,
}

impl Pulse {
    pub fn start() -> Self {
        Self {
            marks: VecDeque::new(),
            has_reached_a_mark: false,
            has_reported_a_mark: false,
            measured_at: Instant::now(),
            reported_at: Utc::now(),
            reported: Counts::default(),
            changes: HashMap::new(),
        }
    }

    pub fn mark(&mut self, log_end: u64, at: DateTime<Utc>) {
        self.marks.truncate(MOST_MARKS - 1);
        self.marks.push_back((log_end, at));
    }
}

/// Returns where the log ends. A source that does not answer leaves the older figures, with their time.
async fn measure(source: &dyn Source, session: &mut Session, clock: &Clock) -> Option<u64> {
    let (at, checkpoint) = (Utc::now(), &mut session.checkpoint);
    let gauge = timeout(LONGEST_MEASURING, source.gauge(Some(checkpoint.scanned_to.as_ref()?)));
    let gauge = clock.before_cutoff(gauge).await?.ok()?;
    let gauge = gauge.inspect_err(|error| tracing::debug!("the log was not measured: {error}")).ok()?;
    (checkpoint.activity.log, checkpoint.activity.measured_at) = (gauge.figures, Some(at));
    Some(gauge.end)
}

/// A paused pipeline is when the log piles up.
pub async fn report_pause(source: &dyn Source, session: &mut Session, clock: &Clock) {
    let (started, measured_at) = (Utc::now(), session.checkpoint.activity.measured_at);
    let is_recent = measured_at.is_some_and(|at| (started - at).to_std().is_ok_and(|age| age < BEAT));
    if clock.has_deadline() || !is_recent {
        measure(source, session, clock).await;
    }
    let (activity, now) = (&mut session.checkpoint.activity, Utc::now());
    let lag = activity.lag_seconds(now).unwrap_or(0.0);
    activity.record(started, now, Counts { windows: 1, ..Counts::default() }, lag as u64);
}

impl Settings {
    pub(super) fn is_endless(&self) -> bool {
        self.window.is_none() && self.linger.is_none()
    }
}

impl Window<'_> {
    /// When to save even if the position has not moved.
    pub(super) fn beat_due_at(&self) -> Instant {
        let is_at_a_mark = self.pulse.marks.front().is_some_and(|(end, _)| *end <= self.settled.position.log);
        match self.clock.has_deadline() {
            true => self.saved_at + BEAT_WITH_A_DEADLINE,
            // Whoever waits for `run` to start, or to recover, hears of it at once.
            false if self.settings.is_endless() && is_at_a_mark && !self.pulse.has_reported_a_mark => self.saved_at,
            false => self.saved_at + BEAT,
        }
    }

    pub(super) fn note_current_as_of(&mut self, moment: DateTime<Utc>) {
        let known = &mut self.session.checkpoint.activity.current_as_of;
        // The source's clock may be ahead of ours.
        *known = (*known).max(Some(moment.min(Utc::now())));
    }

    /// Before a save in mid-window.
    pub(super) async fn report_progress(&mut self) {
        let is_first = self.settings.is_endless() && self.pulse.reported.windows == 0;
        if is_first || self.pulse.measured_at.elapsed() >= BEAT {
            self.measure_and_mark().await;
        }
        self.complete_report();
        self.record(false);
        self.pulse.has_reported_a_mark = self.pulse.has_reached_a_mark;
        // Having connected again does not yet show that what failed now works.
        if self.deferred.is_none() && (self.pulse.has_reached_a_mark || self.delivered() > 0) {
            self.session.checkpoint.last_error = None;
        }
        if !self.clock.has_deadline() {
            let is_caught_up = self.pulse.has_reached_a_mark && !self.is_loading();
            self.keep_report(if is_caught_up { Status::CaughtUp } else { Status::More });
        }
    }

    /// Before the last save.
    pub(super) async fn report_outcome(&mut self, outcome: &Result<()>) {
        let is_futile = |error: &Error| error.kind() == ErrorKind::Fenced || error.is_refused_login();
        match outcome {
            Ok(()) if self.attached => self.measure_and_mark().await,
            Err(error) if !is_futile(error) => _ = measure(&*self.ports.source, &mut self.session, &self.clock).await,
            _ => {}
        }
        self.complete_report();
        let error =
            outcome.as_ref().err().map(|error| LastError::new(Utc::now(), &error.to_string(), ERROR_CHARACTERS));
        error.iter().for_each(|error| self.session.checkpoint.activity.record_error(error));
        self.record(error.is_some());
        // A window that was stopped before it attached has mended nothing.
        if error.is_some() || self.attached {
            self.session.checkpoint.last_error = error;
        }
        if outcome.is_ok() {
            self.keep_report(self.report.status);
        }
    }

    async fn measure_and_mark(&mut self) {
        let at = Utc::now();
        self.pulse.measured_at = Instant::now();
        if let Some(end) = measure(&*self.ports.source, &mut self.session, &self.clock).await {
            self.pulse.mark(end, at);
        }
    }

    fn record(&mut self, has_failed: bool) {
        let (now, reached) = (Utc::now(), self.settled.position.log);
        while let Some((_, at)) = self.pulse.marks.pop_front_if(|(end, _)| *end <= reached) {
            self.pulse.has_reached_a_mark = true;
            self.note_current_as_of(at);
        }
        if self.attached {
            let (stale_tables, is_loading) = (self.stale_tables(), self.is_loading());
            let activity = &mut self.session.checkpoint.activity;
            (activity.stale_tables, activity.is_loading) = (stale_tables, is_loading);
        }
        let (checkpoint, pulse) = (&mut self.session.checkpoint, &mut self.pulse);
        let activity = &mut checkpoint.activity;
        if activity.current_as_of.is_none() && checkpoint.scanned_to.is_some() {
            activity.current_as_of = Some(checkpoint.last_window.as_ref().map_or(pulse.reported_at, |w| w.ended_at));
        }
        pulse.changes.drain().for_each(|(table, changes)| activity.record_changes(table.to_string(), now, changes));
        let Report { changes, snapshot_rows, status, .. } = self.report;
        let earlier =
            std::mem::replace(&mut pulse.reported, Counts { windows: 1, failures: 0, changes, snapshot_rows });
        let counts = Counts {
            windows: 1 - earlier.windows,
            failures: has_failed.into(),
            changes: changes - earlier.changes,
            snapshot_rows: snapshot_rows - earlier.snapshot_rows,
        };
        let lag = activity.lag_seconds(now).filter(|_| has_failed || status != Status::CaughtUp).unwrap_or(0.0);
        activity.record(std::mem::replace(&mut pulse.reported_at, now), now, counts, lag as u64);
    }

    /// Those that the target holds and no longer follows. One that was never captured is only skipped.
    fn stale_tables(&self) -> u64 {
        let is_skipped = |name: String| self.tables.skipped.iter().any(|skipped| skipped.table == name);
        let is_stale = |record: &&TableRecord| match record.membership {
            Some(_) => record.stale.is_some(),
            None => is_skipped(record.schema.name.to_string()),
        };
        self.tables.records().filter(is_stale).count() as u64
    }

    fn keep_report(&mut self, status: Status) {
        let mut report = Report { status, ..self.report.clone() };
        self.session.checkpoint.activity.skipped_tables = report.skipped_tables.len() as u64;
        report.skipped_tables.truncate(SKIPPED_TABLES);
        report.warnings.truncate(WARNINGS);
        self.session.checkpoint.last_window = Some(LastWindow { ended_at: Utc::now(), report });
    }
}
