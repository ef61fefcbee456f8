//! The one entry point that the CLI, the Lambda and embedding programs share.

use std::sync::{Arc, Once};
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use futures_util::future::join_all;
use tidegate_core::window::{self, AfterTeardown, Ranges, Resync, Settings, SnapshotSettings, WindowError};
use tidegate_core::{Class, Meter, Part, Patterns, Report, Status};
use tidegate_lake::TimeLimit;
use tokio_util::sync::CancellationToken;

use crate::config::governed::{self, governed};
use crate::config::secrets::{SOURCE, SOURCE_AND_TARGET, with_revealed};
use crate::config::wiring::{self, Plugs};
use crate::config::{self, Config};
use crate::error::{ConfigError, Error};
use crate::options::Options;

pub(crate) const DEFAULT_WINDOW: Duration = Duration::from_secs(60);

/// A configured pipeline. It holds no connection between calls.
#[derive(Clone)]
pub struct Pipeline {
    pub(crate) config: Config,
    /// The further pipelines of a file that describes several.
    pub(crate) others: Vec<Config>,
    pub(crate) warnings: Arc<(Once, Vec<String>)>,
    pub(crate) plugs: Plugs,
    pub(crate) stop: CancellationToken,
    pub(crate) meter: Meter,
    /// In a function, where even `init` is one bounded window.
    pub(crate) deadline: Option<Instant>,
}

impl Pipeline {
    /// Reads the configuration file, if there is one, and checks the options.
    pub async fn new(options: Options) -> Result<Self, Error> {
        choose_tls_provider();
        let (mut others, warnings) = config::load(options).await?;
        Ok(Self::of(others.remove(0), others, warnings))
    }

    pub(crate) fn of(config: Config, others: Vec<Config>, warnings: Vec<String>) -> Self {
        let (warnings, stop) = (Arc::new((Once::new(), warnings)), CancellationToken::new());
        Self { config, others, warnings, plugs: Plugs::default(), stop, meter: Meter::default(), deadline: None }
    }

    /// Runs one window. The first also sets up and starts the backfill.
    pub async fn drain(&self) -> Result<Report, Error> {
        self.drain_within(self.config.window.unwrap_or(DEFAULT_WINDOW)).await
    }

    /// Runs one window that ends within `limit`, or within the `window` option if that is shorter.
    pub async fn drain_within(&self, limit: Duration) -> Result<Report, Error> {
        let window = self.config.window.map_or(limit, |window| window.min(limit));
        self.window(Some(window), Some(self.config.linger), Ranges::Read).await
    }

    /// Creates what is missing, loads the tables and catches up, with no deadline.
    pub async fn init(&self) -> Result<Report, Error> {
        let longest = self.config.window.unwrap_or(DEFAULT_WINDOW);
        let window = self.deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()).min(longest));
        let report = self.window(window, Some(Duration::ZERO), Ranges::Read).await?;
        if let (Status::CaughtUp, Ok(target)) = (report.status, self.config.target()) {
            self.config.format.after_init(target).await?;
        }
        Ok(report)
    }

    /// Asks the running window, of this pipeline or a clone of it, to commit and return.
    pub fn stop(&self) {
        self.stop.cancel();
    }

    /// Loads the tables that match `tables` again. With none, replaces the slot and loads them all.
    pub async fn resync(&self, tables: &[String]) -> Result<Report, Error> {
        self.resync_as(&if tables.is_empty() { Resync::Everything } else { Resync::Tables(Patterns::new(tables)) })
            .await
    }

    /// Replaces the slot and loads nothing. Call it only if nothing has been written since the old slot was lost.
    pub async fn resync_without_load(&self) -> Result<Report, Error> {
        // The word covers the gap, not what the old slot can still deliver.
        let refused = |error: WindowError| Err(tidegate_core::Error::from(error).into());
        let plugs = Plugs { stops_at_gaps: true, ..self.plugs.clone() };
        match (Self { plugs, ..self.clone() }).init().await {
            Err(error) if !error.is(Class::Gap) && !error.is(Class::OtherSource) => Err(error),
            Ok(report) if report.status == Status::Busy => refused(WindowError::Busy(report.pipeline)),
            Ok(report) if report.status == Status::More && self.stop.is_cancelled() => Ok(report),
            Ok(report) if report.status == Status::More => refused(WindowError::NotDrained(report.pipeline)),
            _ => self.resync_as(&Resync::WithoutLoad).await,
        }
    }

    /// The running window, or the next, compares those parts of tables with the source, and repairs them.
    pub(crate) async fn request_repairs(&self, parts: &[(Patterns, Part)]) -> Result<(), Error> {
        self.check_alone()?;
        Ok(window::request_repairs(&*wiring::checkpoints(&self.config).await?, &self.config.id, parts).await?)
    }

    pub(crate) async fn resync_as(&self, what: &Resync) -> Result<Report, Error> {
        self.check_alone()?;
        let resync = |config: Config| async move {
            let (source, checkpoints) = (wiring::source(&config)?, wiring::checkpoints(&config).await?);
            // A wrong target or rule must be found before the slot is dropped.
            governed::discover(&governed(config.clone()).await?).await?;
            let mut ports = wiring::ports(&config, &self.plugs, false, None).await?;
            if let (Resync::Tables(tables), Some(_)) = (what, ports.target.mirror()) {
                window::check_archives_can_merge(&*checkpoints, &self.settings(None, None), tables).await?;
            }
            window::resync(&*source, checkpoints, &self.settings(None, None), what).await
        };
        with_revealed(&self.config, SOURCE_AND_TARGET, None, resync).await?;
        Self { plugs: Plugs { starts_afresh: true, ..self.plugs.clone() }, ..self.clone() }.init().await
    }

    /// Drops the slot, the publications that tidegate made and the checkpoint, and lists them. The target is kept.
    pub async fn tear_down(&self) -> Result<Vec<String>, Error> {
        self.tear_down_and(AfterTeardown::Forget).await
    }

    pub(crate) async fn tear_down_and(&self, after: AfterTeardown) -> Result<Vec<String>, Error> {
        self.check_alone()?;
        let tear_down = |config: Config| async move {
            let (source, checkpoints) = (wiring::source(&config)?, wiring::checkpoints(&config).await?);
            let is_unknown = checkpoints.read(&config.id).await?.is_none_or(|stored| stored.document.is_none());
            let mut removed = Vec::new();
            if !(is_unknown && config.format.tool().is_some_and(|tool| tool.leaves_a_slot)) {
                removed = window::tear_down(&*source, checkpoints, &self.settings(None, None), after).await?;
            }
            removed.extend(config.format.tear_down(config.source()?, config.context()).await?);
            Ok(removed)
        };
        Ok(with_revealed(&self.config, SOURCE, None, tear_down).await?)
    }

    #[doc(hidden)]
    pub fn with_meter(self, meter: Meter) -> Self {
        Self { meter, ..self }
    }

    /// Each of the pipelines that its file describes.
    pub(crate) fn parts(&self) -> Vec<Self> {
        let alone = Self { others: Vec::new(), ..self.clone() };
        [&self.config]
            .into_iter()
            .chain(&self.others)
            .map(|config| Self { config: config.clone(), ..alone.clone() })
            .collect()
    }

    pub(crate) fn check_alone(&self) -> Result<(), ConfigError> {
        let advice = || format!("the file describes several pipelines. Name one, as in --id {}", self.config.id);
        if self.others.is_empty() { Ok(()) } else { Err(ConfigError::Unsupported(advice())) }
    }

    /// It keeps one position, so it can serve only one pipeline.
    pub(crate) fn check_own_target(&self) -> Result<(), ConfigError> {
        if self.plugs.target.is_some() { self.check_alone() } else { Ok(()) }
    }

    /// The file is read before logging starts.
    pub(crate) fn warn_of_file(&self) {
        self.warnings.0.call_once(|| self.warnings.1.iter().for_each(|warning| tracing::warn!("{warning}")));
    }

    pub(crate) async fn window(
        &self,
        window: Option<Duration>,
        linger: Option<Duration>,
        ranges: Ranges,
    ) -> Result<Report, Error> {
        self.check_own_target()?;
        let run = |part: Self| async move { part.window_alone(window, linger, ranges).await };
        combine(join_all(self.parts().into_iter().map(run)).await)
    }

    pub(crate) async fn window_alone(
        &self,
        window: Option<Duration>,
        linger: Option<Duration>,
        ranges: Ranges,
    ) -> Result<Report, Error> {
        self.warn_of_file();
        let deadline = window.and_then(|window| Instant::now().checked_add(window));
        let linger =
            if self.config.properties.requests.snapshots.ends_after_load { Some(Duration::ZERO) } else { linger };
        let run = |config: Config| async move {
            let config = governed(config).await?;
            let limit = TimeLimit { deadline, stop: self.stop.clone() };
            let (ports, following) = wiring::followed_ports(&config, &self.plugs, limit).await?;
            let window = deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()));
            let (selection, stop) = (config.selection.clone(), self.stop.child_token());
            let settings = Settings { ranges, selection, stop, ..self.settings(window, linger) };
            // `run` then starts another, with the tables that the registry allows now.
            let is_endless = window.is_none() && linger.is_none();
            let end_for_new_tags = async {
                governed::until_tags_change(&config).await;
                settings.stop.cancel();
                std::future::pending().await
            };
            let outcome = tokio::select! {
                outcome = window::run(ports, &settings) => outcome,
                never = end_for_new_tags, if is_endless => never,
            };
            match following {
                Some(following) => following.finish(outcome).await,
                None => outcome,
            }
        };
        // Boxed, which proves once that programs can spawn it, and keeps their futures small.
        Ok(with_revealed(&self.config, SOURCE_AND_TARGET, deadline, run).boxed().await?)
    }

    pub(crate) fn settings(&self, window: Option<Duration>, linger: Option<Duration>) -> Settings {
        let Config { id, lease, flush, selection, adopt, .. } = &self.config;
        let (pipeline, selection, stop) = (id.clone(), selection.clone(), self.stop.clone());
        let requests = &self.config.properties.requests;
        let snapshots = SnapshotSettings {
            skips_on_takeover: requests.snapshots.skips_on_takeover,
            ends_after_load: requests.snapshots.ends_after_load,
            resyncs_after_gap: requests.snapshots.resyncs_after_gap && !self.plugs.stops_at_gaps,
            is_reload_due: self.plugs.is_reload_due.clone(),
        };
        Settings {
            pipeline,
            window,
            linger,
            lease: *lease,
            flush: *flush,
            selection,
            snapshots,
            signal_table: requests.signal_table.clone().filter(|_| requests.reads_signals),
            heartbeat: requests.heartbeats.interval,
            loads: self.config.loads,
            on_table_error: self.config.on_table_error,
            audit: self.config.audit,
            ranges: Ranges::Read,
            adopt: *adopt,
            is_worker: self.plugs.is_worker,
            stop,
            meter: self.meter.clone(),
        }
    }
}

/// With two providers compiled in, rustls panics unless one has been chosen. An earlier choice stands.
pub(crate) fn choose_tls_provider() {
    drop(rustls::crypto::aws_lc_rs::default_provider().install_default());
}

/// One report for the pipelines of one file, with the status of the one that has most left to do.
pub(crate) fn combine(outcomes: Vec<Result<Report, Error>>) -> Result<Report, Error> {
    let urgency =
        |status| [Status::CaughtUp, Status::Paused, Status::Busy, Status::More].iter().position(|it| *it == status);
    let both = |earlier: Result<Report, Error>, next: Result<Report, Error>| {
        if let (Err(_), Err(second)) = (&earlier, &next) {
            tracing::error!("{second}");
        }
        let (mut all, next) = (earlier?, next?);
        all.pipeline = format!("{}, {}", all.pipeline, next.pipeline);
        all.status = std::cmp::max_by_key(all.status, next.status, |status| urgency(*status));
        (all.changes, all.snapshot_rows) = (all.changes + next.changes, all.snapshot_rows + next.snapshot_rows);
        all.lag.seconds = all.lag.seconds.into_iter().chain(next.lag.seconds).reduce(f64::max);
        (all.position, all.elapsed_ms) = (None, all.elapsed_ms.max(next.elapsed_ms));
        all.skipped_tables.extend(next.skipped_tables);
        all.warnings.extend(next.warnings);
        all.compared_rows += next.compared_rows;
        all.differing_rows += next.differing_rows;
        all.repaired_rows += next.repaired_rows;
        all.exact_values += next.exact_values;
        all.killed_windows = all.killed_windows.max(next.killed_windows);
        Ok(all)
    };
    outcomes.into_iter().reduce(both).expect("there is at least one pipeline")
}
