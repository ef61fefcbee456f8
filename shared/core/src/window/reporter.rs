//! The window's report, and the checkpoint's account of lag, log and recent windows. That account rides on the saves
//! that are made anyway.

use std::collections::{HashMap, VecDeque};
use std::time::Duration;

use chrono::{DateTime, Utc};
use tokio::time::{Instant, timeout};

use super::clock::Clock;
use super::lane::{Lane, Uncommitted};
use super::session::Session;
use super::settings::Settings;
use super::step::Step;
use super::warnings::Warnings;
use crate::{
    Activity, Checkpoint, Class, Counts, Differences, Error, ErrorKind, LastError, LastWindow, Position, Report,
    Result, SourceConnector, Status, TableName, TableRecord, TableState, fault,
};

/// How often a window with no deadline reports, and how often any window measures the log.
const BEAT: Duration = Duration::from_secs(10);
/// A scheduled window is shorter than this, so an idle one still saves only once.
const BEAT_WITH_A_DEADLINE: Duration = Duration::from_secs(60);
const LONGEST_MEASURING: Duration = Duration::from_secs(3);
const MOST_MARKS: usize = 64;
/// What the checkpoint keeps of texts that have no bound of their own.
const SKIPPED_TABLES: usize = 20;
const WARNINGS: usize = 20;

pub struct Reporter {
    pub report: Report,
    pub warnings: Warnings,
    pub step: Step,
    /// A failure that must not keep the log from draining; it is returned when the window ends.
    pub deferred: Option<Error>,
    /// The server starts it anew for each window, so ever less of a window is left for the rest.
    pub is_held_up_by_a_transaction: bool,
    /// It has got on with something that no position shows, such as a repair.
    pub has_worked: bool,
    pub started_at: DateTime<Utc>,
    pub newest_commit_time: Option<i64>,
    /// As of the start of the last drain.
    pub log_end: u64,
    clock: Clock,
    is_endless: bool,
    is_worker: bool,
    counts_bytes: bool,
    /// Where the log ended and when, for each such end that the target has yet to reach.
    marks: VecDeque<(u64, DateTime<Utc>)>,
    has_reached_a_mark: bool,
    has_reported_a_mark: bool,
    measured_at: Instant,
    reported_at: DateTime<Utc>,
    reported: Counts,
    /// Committed since the last report.
    changes: HashMap<TableName, u64>,
}

impl Reporter {
    pub fn new(settings: &Settings, clock: Clock, counts_bytes: bool) -> Self {
        Self {
            report: Report::new(&settings.pipeline, Status::More),
            warnings: Warnings::default(),
            step: Step::new("saving the checkpoint"),
            deferred: None,
            is_held_up_by_a_transaction: false,
            has_worked: false,
            started_at: Utc::now(),
            newest_commit_time: None,
            log_end: 0,
            clock,
            is_endless: settings.is_endless(),
            is_worker: settings.is_worker,
            counts_bytes,
            marks: VecDeque::new(),
            has_reached_a_mark: false,
            has_reported_a_mark: false,
            measured_at: Instant::now(),
            reported_at: Utc::now(),
            reported: Counts::default(),
            changes: HashMap::new(),
        }
    }

    pub fn delivered(&self) -> u64 {
        self.report.changes + self.report.snapshot_rows
    }

    pub fn mark(&mut self, log_end: u64, at: DateTime<Utc>) {
        self.marks.truncate(MOST_MARKS - 1);
        self.marks.push_back((log_end, at));
    }

    pub fn note_committed(&mut self, done: Uncommitted, activity: &mut Activity) {
        self.report.changes += done.changes;
        self.report.snapshot_rows += done.snapshot_rows;
        self.report.repaired_rows += done.repaired_rows;
        for (table, changes) in done.changes_by_table {
            *self.changes.entry(table).or_default() += changes;
        }
        if let Some(moment) = done.newest_commit_time.and_then(DateTime::from_timestamp_micros) {
            note_current_as_of(activity, moment);
        }
    }

    /// It saves at once, because whatever killed the last window may kill this one.
    pub async fn note_killed_predecessor(&mut self, session: &mut Session) -> Result<()> {
        let activity = &mut session.checkpoint.activity;
        self.report.killed_windows = activity.killed_windows.saturating_add(session.follows_a_kill.into());
        if !session.follows_a_kill {
            return Ok(());
        }
        let killed = fault!(
            "window.killed",
            Transient,
            "a window was killed, or lost its checkpoint, before it ended",
            "Nothing is lost. On Lambda the usual cause is too little memory"
        );
        tracing::warn!("{killed}");
        activity.killed_windows = self.report.killed_windows;
        activity.needs_worker = true;
        activity.record_error(&LastError::of(&killed));
        if session.exists() { session.save().await } else { Ok(()) }
    }

    /// How long after a save the next is due, even if the position has not moved.
    pub fn interval(&self, settled: &Position) -> Duration {
        let is_at_a_mark = self.marks.front().is_some_and(|(end, _)| *end <= settled.log);
        match self.clock.has_deadline() {
            true => BEAT_WITH_A_DEADLINE,
            // Whoever waits for `run` to start, or to recover, hears of it at once.
            false if self.is_endless && is_at_a_mark && !self.has_reported_a_mark => Duration::ZERO,
            false => BEAT,
        }
    }

    /// A paused pipeline is when the log piles up.
    pub async fn report_pause(&mut self, source: &dyn SourceConnector, checkpoint: &mut Checkpoint) -> Report {
        let (started, measured_at) = (Utc::now(), checkpoint.activity.measured_at);
        let is_recent = measured_at.is_some_and(|at| (started - at).to_std().is_ok_and(|age| age < BEAT));
        if self.clock.has_deadline() || !is_recent {
            self.measure(source, checkpoint).await;
        }
        let (activity, now) = (&mut checkpoint.activity, Utc::now());
        activity.is_paused = true;
        let lag = activity.lag_seconds(now).unwrap_or(0.0);
        activity.record(started, now, Counts { windows: 1, ..Counts::default() }, lag as u64);
        let position = checkpoint.scanned_to.as_ref().map(ToString::to_string);
        Report { position, status: Status::Paused, ..self.report.clone() }
    }

    /// Before a save in mid-window.
    pub async fn report_progress(
        &mut self,
        source: &dyn SourceConnector,
        checkpoint: &mut Checkpoint,
        lane: &mut Lane,
    ) {
        let is_first = self.is_endless && self.reported.windows == 0;
        if is_first || self.measured_at.elapsed() >= BEAT {
            self.measure_and_mark(source, checkpoint).await;
        }
        self.complete_report(lane);
        self.record(checkpoint, lane, false);
        self.has_reported_a_mark = self.has_reached_a_mark;
        // Having connected again does not yet show that what failed now works.
        if self.deferred.is_none() && (self.has_reached_a_mark || self.delivered() > 0) {
            checkpoint.last_error = None;
        }
        if !self.clock.has_deadline() {
            let is_caught_up = self.has_reached_a_mark && !lane.tables.has_work_left(&lane.settled.backfill);
            self.keep_report(checkpoint, if is_caught_up { Status::CaughtUp } else { Status::More });
        }
    }

    /// Before the last save.
    pub async fn report_outcome(
        &mut self,
        outcome: &Result<()>,
        source: &dyn SourceConnector,
        checkpoint: &mut Checkpoint,
        lane: &mut Lane,
    ) {
        let is_futile = |error: &Error| error.kind() == ErrorKind::Fenced || error.is(Class::RefusedLogin);
        match outcome {
            Ok(()) if lane.is_attached => self.measure_and_mark(source, checkpoint).await,
            Err(error) if !is_futile(error) => _ = self.measure(source, checkpoint).await,
            _ => {}
        }
        self.complete_report(lane);
        let error = outcome.as_ref().err().map(LastError::of);
        error.iter().for_each(|error| checkpoint.activity.record_error(error));
        self.record(checkpoint, lane, error.is_some());
        // A window that was stopped before it attached has fixed nothing.
        if error.is_some() || lane.is_attached {
            checkpoint.last_error = error;
        }
        if outcome.is_ok() {
            self.keep_report(checkpoint, self.report.status);
        }
        self.note_overload(outcome, &mut checkpoint.activity);
    }

    /// Being superseded is no failure: the successor has the work.
    pub fn into_report(self, outcome: Result<()>) -> Result<Report> {
        match outcome {
            Err(error) if error.kind() == ErrorKind::Fenced => {
                tracing::warn!("{error}");
                Ok(Report { status: Status::Busy, ..self.report })
            }
            outcome => outcome.map(|()| self.report),
        }
    }

    /// Leaves word that the window's time was too little, for a larger worker.
    fn note_overload(&self, outcome: &Result<()>, activity: &mut Activity) {
        activity.needs_worker = match outcome {
            Ok(()) => self.is_held_up_by_a_transaction,
            Err(error) => error.is(Class::NeedsMoreTime),
        };
        let has_worker_failed = self.is_worker && outcome.is_err() && activity.needs_worker;
        if outcome.is_ok() || has_worker_failed {
            activity.killed_windows = 0;
            activity.worker_failed_at = has_worker_failed.then(Utc::now);
        }
    }

    /// Returns where the log ends. A source that does not answer leaves the older figures, with their time.
    async fn measure(&self, source: &dyn SourceConnector, checkpoint: &mut Checkpoint) -> Option<u64> {
        let at = Utc::now();
        let gauge = timeout(LONGEST_MEASURING, source.gauge(Some(checkpoint.scanned_to.as_ref()?)));
        let gauge = self.clock.before_cutoff(gauge).await?.ok()?;
        let gauge = gauge.inspect_err(|error| tracing::debug!("the log was not measured: {error}")).ok()?;
        checkpoint.activity.log = gauge.figures;
        checkpoint.activity.measured_at = Some(at);
        *self.clock.heard_at() = Instant::now();
        Some(gauge.end)
    }

    async fn measure_and_mark(&mut self, source: &dyn SourceConnector, checkpoint: &mut Checkpoint) {
        let at = Utc::now();
        self.measured_at = Instant::now();
        if let Some(end) = self.measure(source, checkpoint).await {
            self.mark(end, at);
        }
    }

    fn complete_report(&mut self, lane: &Lane) {
        let age = |micros: i64| (Utc::now().timestamp_micros() - micros).max(0) as f64 / 1e6;
        let report = &mut self.report;
        report.skipped_tables = lane.tables.not_kept_current();
        report.warnings = self.warnings.all();
        report.position = lane.is_attached.then(|| lane.settled.position.to_string());
        report.lag.bytes = self.counts_bytes.then(|| self.log_end.saturating_sub(lane.settled.position.log));
        report.lag.seconds =
            if report.status == Status::CaughtUp { Some(0.0) } else { self.newest_commit_time.map(age) };
        report.elapsed_ms = self.clock.elapsed_ms();
    }

    fn record(&mut self, checkpoint: &mut Checkpoint, lane: &Lane, has_failed: bool) {
        let (now, activity) = (Utc::now(), &mut checkpoint.activity);
        while let Some((_, at)) = self.marks.pop_front_if(|(end, _)| *end <= lane.settled.position.log) {
            self.has_reached_a_mark = true;
            note_current_as_of(activity, at);
        }
        if lane.is_attached {
            activity.stale_tables = lane.tables.stale_count();
            let (tables, cursor) = (&lane.tables, &lane.settled.backfill);
            let is_held = |it: &&TableRecord| it.membership.is_some() && (it.hold.is_some() || it.is_undeliverable());
            activity.held_tables = tables.records().filter(is_held).count() as u64;
            let differences: Vec<_> = tables.records().filter_map(|record| record.audit.differences()).collect();
            activity.differing_tables = differences.len() as u64;
            activity.differing_rows = differences.into_iter().map(Differences::rows).fold(0, u64::saturating_add);
            activity.is_loading = tables.pending_loads(cursor).iter().any(|record| record.hold.is_none());
            activity.is_repairing = tables.records().any(|it| matches!(it.state(cursor), TableState::Repairing(_)));
        }
        activity.is_paused = self.report.status == Status::Paused;
        if activity.current_as_of.is_none() && checkpoint.scanned_to.is_some() {
            activity.current_as_of = Some(checkpoint.last_window.as_ref().map_or(self.reported_at, |w| w.ended_at));
        }
        self.changes.drain().for_each(|(table, changes)| activity.record_changes(table.to_string(), now, changes));
        let Report { changes, snapshot_rows, status, .. } = self.report;
        let earlier = std::mem::replace(&mut self.reported, Counts { windows: 1, failures: 0, changes, snapshot_rows });
        let counts = Counts {
            windows: 1 - earlier.windows,
            failures: has_failed.into(),
            changes: changes - earlier.changes,
            snapshot_rows: snapshot_rows - earlier.snapshot_rows,
        };
        let lag = activity.lag_seconds(now).filter(|_| has_failed || status != Status::CaughtUp).unwrap_or(0.0);
        activity.record(std::mem::replace(&mut self.reported_at, now), now, counts, lag as u64);
    }

    fn keep_report(&self, checkpoint: &mut Checkpoint, status: Status) {
        let mut report = Report { status, ..self.report.clone() };
        checkpoint.activity.skipped_tables = report.skipped_tables.len() as u64;
        let more = report.skipped_tables.split_off(SKIPPED_TABLES.min(report.skipped_tables.len()));
        checkpoint.activity.keep_more_skipped_tables(&more);
        report.warnings.truncate(WARNINGS);
        checkpoint.last_window = Some(LastWindow { ended_at: Utc::now(), report });
    }
}

fn note_current_as_of(activity: &mut Activity, moment: DateTime<Utc>) {
    // The source's clock may be ahead of ours.
    activity.current_as_of = activity.current_as_of.max(Some(moment.min(Utc::now())));
}
