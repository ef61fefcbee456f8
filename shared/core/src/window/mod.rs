//! A window: take the lease, recover, drain, commit, save, acknowledge.
//!
//! It may be killed at any point, because each step relies only on those before it being durable. The target stores
//! data and position in one commit, so a repeat starts where the data ends. The checkpoint is saved after that, and
//! the source is acknowledged last, so the source keeps whatever either of them may still ask for.
//!
//! It may also be frozen and woken. The lease only keeps windows from wasting each other's work: safety rests on the
//! conditions that the target and the checkpoint store put on each write, never on the lease's clock.

mod admin;
mod attach;
mod audit;
mod backfill;
mod clock;
mod commit;
mod compare;
mod describe;
mod drain;
mod error;
mod heartbeats;
mod holds;
mod lane;
mod lifecycle;
mod pairing;
mod pulse;
mod queue;
mod ranges;
mod records;
mod refresh;
mod repairs;
mod reporter;
mod requests;
mod session;
mod settings;
mod signals;
mod snapshots;
mod step;
mod tables;
mod turns;
mod undeliverable;
mod unexplained;
mod warnings;
mod watchdog;
mod work;

use std::sync::Arc;
use std::time::Duration;

use tracing::field::Empty;
use tracing::{Instrument, Span, info_span};

pub use self::admin::{
    AfterTeardown, Resync, check_archives_can_merge, request_repairs, resync, set_paused, tail, tear_down,
};
use self::clock::Clock;
pub use self::clock::before;
pub use self::error::WindowError;
use self::lane::Lane;
pub use self::pairing::Pairing;
use self::pulse::Pulse;
pub use self::ranges::load_range;
use self::reporter::Reporter;
use self::session::Session;
pub use self::session::{Saved, read_checkpoint, read_without_tables};
pub use self::settings::{AuditSettings, FlushLimits, LoadLimits, OnTableError, Ranges, Settings, SnapshotSettings};
use self::step::Step;
use self::watchdog::until_source_is_silent;
use self::work::{Feed, Work};
use crate::{
    Adoption, Catalog, CheckpointStore, Class, ErrorKind, HeartbeatAction, Report, Result, SourceConnector, Status,
    Target,
};

/// How often a window starts again after a conflict.
const MOST_CONFLICTS: usize = 3;
/// The next window acknowledges the source too, so a failed one waits no longer for that.
const LONGEST_ACKNOWLEDGEMENT: Duration = Duration::from_secs(10);

pub struct Ports {
    pub source: Box<dyn SourceConnector>,
    pub target: Box<dyn Target>,
    pub checkpoints: Arc<dyn CheckpointStore>,
    pub catalog: Option<Arc<dyn Catalog>>,
    pub heartbeat_action: Option<Arc<dyn HeartbeatAction>>,
}

/// Runs one window.
pub async fn run(ports: Ports, settings: &Settings) -> Result<Report> {
    let pipeline = &settings.pipeline;
    // A span is sent when it ends, so the steps of an endless window are traces of their own.
    let span = match settings.is_endless() {
        true => Span::none(),
        false => info_span!("window", pipeline, changes = Empty, snapshot_rows = Empty, otel.status_code = Empty),
    };
    let clock = Clock::start(settings.window, settings.stop.clone());
    let outcome = Box::pin(five_steps(ports, settings, &clock)).instrument(span.clone()).await;
    match &outcome {
        Ok(report) => {
            span.record("changes", report.changes as i64).record("snapshot_rows", report.snapshot_rows as i64)
        }
        // Without its text, which may name a row's key.
        Err(_) => span.record("otel.status_code", "ERROR"),
    };
    outcome.map(|report| Report { elapsed_ms: clock.elapsed_ms(), ..report })
}

async fn five_steps(ports: Ports, settings: &Settings, clock: &Clock) -> Result<Report> {
    // 1. Take the lease.
    let acquire = Session::acquire(ports.checkpoints.clone(), &settings.pipeline, settings.lease);
    let Some(session) = clock.before_cutoff(acquire).await.ok_or_else(|| out_of_time("taking the lease"))?? else {
        return Ok(Report::new(&settings.pipeline, Status::Busy));
    };
    let mut window = Window::new(ports, settings, clock, session);
    if window.session.requests.paused {
        return window.report_pause().await;
    }

    // 2 and 3. Recover and drain, committing on the way, for as long as the lease and the time last.
    let renewal = window.session.renew_until_lost();
    let silence = until_source_is_silent(window.connector.clone(), clock);
    let outcome = tokio::select! {
        biased;
        lost = renewal => Some(Err(lost)),
        outcome = clock.before_cutoff(window.work_through_conflicts()) => outcome,
        silent = silence => Some(Err(silent)),
    };
    let outcome = outcome.unwrap_or_else(|| Err(WindowError::OutOfTime { step: window.reporter.step.clone() }.into()));

    // 4. Save the checkpoint, which releases the lease, and only then acknowledge the source.
    let outcome = window.save_and_acknowledge(outcome).await;

    // 5. Report. The connections close with the window.
    window.reporter.into_report(outcome)
}

fn out_of_time(step: &str) -> WindowError {
    WindowError::OutOfTime { step: Step::new(step) }
}

struct Window<'a> {
    settings: &'a Settings,
    clock: &'a Clock,
    session: Session,
    connector: Arc<dyn SourceConnector>,
    /// Absent until the source has been opened.
    feed: Option<Feed>,
    lane: Lane,
    reporter: Reporter,
}

impl<'a> Window<'a> {
    fn new(ports: Ports, settings: &'a Settings, clock: &'a Clock, session: Session) -> Self {
        let reporter = Reporter::new(settings, clock.clone(), ports.source.counts_bytes());
        let mut lane = Lane::new(ports.target, ports.catalog);
        lane.pulse = Pulse::new(settings.heartbeat, ports.heartbeat_action);
        Self { settings, clock, session, connector: ports.source.into(), feed: None, lane, reporter }
    }

    async fn report_pause(mut self) -> Result<Report> {
        let report = self.reporter.report_pause(&*self.connector, &mut self.session.checkpoint).await;
        release_in_time(&mut self.session, self.clock).await.map(|()| report)
    }

    /// A frozen predecessor can land one last commit under us. It is a valid one, so we start again from there.
    async fn work_through_conflicts(&mut self) -> Result<()> {
        self.reporter.note_killed_predecessor(&mut self.session).await?;
        if self.settings.snapshots.ends_after_load && self.session.checkpoint.ending.is_some() {
            return self.stay_ended().await;
        }
        let mut conflicts = 0..MOST_CONFLICTS;
        let mut may_resync = self.settings.snapshots.resyncs_after_gap;
        let pauses_tables = self.settings.on_table_error == OnTableError::Pause;
        loop {
            match self.work().await {
                Err(error) if error.kind() == ErrorKind::Conflict && conflicts.next().is_some() => {
                    tracing::info!("{error}")
                }
                // The target may have been given part of that table's rows, so this starts again too.
                Err(error) if pauses_tables && error.is(Class::Undeliverable) => self.lane.blame(error)?,
                Err(error) if self.is_own_gap(&error) && std::mem::take(&mut may_resync) => {
                    self.resync_after(&error).await?
                }
                outcome => return outcome,
            }
        }
    }

    async fn work(&mut self) -> Result<()> {
        let Self { settings, clock, session, connector, feed, lane, reporter } = self;
        let recover = async {
            let claim = session.claim(settings.adopt == Adoption::Anything);
            *feed = None;
            reporter.step = Step::new(format!("connecting to {} and {}", connector.address(), lane.target.address()));
            let (held, source, records) =
                tokio::try_join!(lane.recover(&claim), connector.open(&claim), session.tables())?;
            let mut work = Work::new(settings, clock, session, feed.insert(Feed::new(source)), lane, reporter);
            work.attach(held, records).await.map(|start| (work, start))
        };
        let recover = recover.instrument(info_span!("attach"));
        let Some(recovered) = settings.stop.run_until_cancelled(recover).await else { return Ok(()) };
        let (mut work, start) = recovered?;
        work.deliver(start).await
    }

    /// Whether or not the work succeeded.
    async fn save_and_acknowledge(&mut self, outcome: Result<()>) -> Result<()> {
        let source = self.feed.as_ref().map_or(&*self.connector, |feed| &*feed.source);
        self.reporter.report_outcome(&outcome, source, &mut self.session.checkpoint, &mut self.lane).await;
        let closing = self.clock.before_deadline(self.lane.target.close());
        let (released, _) = tokio::join!(release_in_time(&mut self.session, self.clock), closing);
        match released {
            // Whatever else a superseded window ran into, it judged by a stale checkpoint.
            Err(error) if error.kind() == ErrorKind::Fenced => return Err(error),
            Err(error) => return outcome.and(Err(error)),
            // The lease was ours all along, so the later epoch that the target saw was not a successor's.
            Ok(()) if outcome.as_ref().is_err_and(|error| error.kind() == ErrorKind::Fenced) => {
                let (target, checkpoint) = (self.lane.target.address(), self.session.address());
                return Err(WindowError::CheckpointBehindTarget { target, checkpoint }.into());
            }
            Ok(()) => {}
        }
        let has_log = self.lane.is_attached && self.session.checkpoint.ending.is_none();
        if let Some(feed) = self.feed.as_mut().filter(|_| has_log) {
            let limit = outcome.is_err().then(|| tokio::time::Instant::now() + LONGEST_ACKNOWLEDGEMENT);
            let acknowledge = before(limit, feed.acknowledge_and_close(self.lane.durable()));
            match self.clock.before_deadline(acknowledge).await.flatten() {
                Some(Ok(())) => {}
                Some(Err(error)) => tracing::warn!("the next window will acknowledge the source: {error}"),
                None => tracing::debug!("no time was left to acknowledge the source; the next window will"),
            }
        }
        outcome
    }
}

async fn release_in_time(session: &mut Session, clock: &Clock) -> Result<()> {
    clock.before_deadline(session.release()).await.ok_or_else(|| out_of_time("saving the checkpoint"))?
}
