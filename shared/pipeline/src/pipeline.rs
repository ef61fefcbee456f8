//! The one entry point that the CLI, the Lambda and embedding programs share.

use std::time::{Duration, Instant};

use tidegate_core::window::{self, Ranges, Resync, Settings};
use tidegate_core::{Meter, Patterns, Report, Status};
use tokio_util::sync::CancellationToken;

use crate::config::{Config, Options};
use crate::error::Error;
use crate::secrets::{SOURCE, SOURCE_AND_TARGET, with_revealed};
use crate::wiring;

pub(crate) const DEFAULT_WINDOW: Duration = Duration::from_secs(60);
const FIRST_PAUSE: Duration = Duration::from_millis(200);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);

/// A configured pipeline. It holds no connection between calls.
#[derive(Clone)]
pub struct Pipeline {
    pub(crate) config: Config,
    pub(crate) stop: CancellationToken,
    pub(crate) meter: Meter,
}

impl Pipeline {
    /// Reads the configuration file, if there is one, and checks the options.
    pub async fn new(options: Options) -> Result<Self, Error> {
        // With two providers compiled in, rustls panics unless one has been chosen. An earlier choice stands.
        drop(rustls::crypto::aws_lc_rs::default_provider().install_default());
        Ok(Self { config: Config::load(options).await?, stop: CancellationToken::new(), meter: Meter::default() })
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
        self.window(None, Some(Duration::ZERO), Ranges::Read).await
    }

    /// Delivers changes as they arrive until [`stop`](Self::stop), outlasting failures that pass by themselves.
    pub async fn run(&self) -> Result<Report, Error> {
        let (mut pause, mut is_starting) = (FIRST_PAUSE, true);
        loop {
            let started = Instant::now();
            let outcome = self.window(None, None, Ranges::Read).await;
            if started.elapsed() > LONGEST_PAUSE {
                (pause, is_starting) = (FIRST_PAUSE, false);
            }
            // A rotation changes the password before the secret. At the start, a refusal is more likely a mistake.
            let awaits_rotation = !std::mem::take(&mut is_starting) && self.config.has_secrets();
            match &outcome {
                _ if self.stop.is_cancelled() => return outcome,
                Ok(report) if report.status == Status::Busy => {
                    pause = pause.min(Duration::from_secs(2));
                    tracing::info!("another window holds the lease; waiting for it");
                }
                Ok(report) if report.status == Status::Paused => pause = Duration::from_secs(2),
                Ok(_) => {}
                Err(error) if error.is_transient() || awaits_rotation && error.is_refused_login() => {
                    tracing::warn!("trying again in {pause:.1?}: {error}")
                }
                Err(_) => return outcome,
            }
            if self.stop.run_until_cancelled(tokio::time::sleep(pause)).await.is_none() {
                return outcome;
            }
            pause = (pause * 2).min(LONGEST_PAUSE);
        }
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
        match self.init().await {
            Err(error) if !error.is_gap() => Err(error),
            Ok(report) if report.status == Status::More => Ok(report),
            _ => self.resync_as(&Resync::WithoutLoad).await,
        }
    }

    async fn resync_as(&self, what: &Resync) -> Result<Report, Error> {
        let resync = |config: Config| async move {
            let (source, checkpoints) = (wiring::source(&config)?, wiring::checkpoints(&config).await?);
            // A wrong target must be found before the slot is dropped.
            wiring::ports(&config).await?;
            window::resync(source, checkpoints, &self.settings(None, None), what).await
        };
        with_revealed(&self.config, SOURCE_AND_TARGET, None, resync).await?;
        self.init().await
    }

    /// Drops the slot, the publications that tidegate made and the checkpoint, and lists them. The target is kept.
    pub async fn tear_down(&self) -> Result<Vec<String>, Error> {
        let tear_down = |config: Config| async move {
            let (source, checkpoints) = (wiring::source(&config)?, wiring::checkpoints(&config).await?);
            window::tear_down(source, checkpoints, &self.settings(None, None)).await
        };
        Ok(with_revealed(&self.config, SOURCE, None, tear_down).await?)
    }

    #[doc(hidden)]
    pub fn with_meter(self, meter: Meter) -> Self {
        Self { meter, ..self }
    }

    pub(crate) async fn window(
        &self,
        window: Option<Duration>,
        linger: Option<Duration>,
        ranges: Ranges,
    ) -> Result<Report, Error> {
        let deadline = window.and_then(|window| Instant::now().checked_add(window));
        let run = |config: Config| async move {
            let ports = wiring::ports(&config).await?;
            let window = deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()));
            window::run(ports, &Settings { ranges, ..self.settings(window, linger) }).await
        };
        Ok(with_revealed(&self.config, SOURCE_AND_TARGET, deadline, run).await?)
    }

    pub(crate) fn settings(&self, window: Option<Duration>, linger: Option<Duration>) -> Settings {
        let Config { id, lease, flush, selection, adopt, .. } = &self.config;
        let (pipeline, selection, stop) = (id.clone(), selection.clone(), self.stop.clone());
        Settings {
            pipeline,
            window,
            linger,
            lease: *lease,
            flush: *flush,
            selection,
            loads: self.config.loads,
            ranges: Ranges::Read,
            adopt: *adopt,
            stop,
            meter: self.meter.clone(),
        }
    }
}
