//! Commands that look at a pipeline, or leave word for it, without running a window.

use std::time::Duration;

use futures_util::FutureExt;
use tidegate_core::{Discovered, Patterns, window};
use tokio_util::sync::CancellationToken;

use super::doctor::{self, Diagnosis};
use super::roles::{self, Roles};
use super::status::{self, PipelineStatus};
use crate::compat::librarian::LibrarianTarget;
use crate::compat::pg_cdc::PgCdc;
use crate::config::governed::{self, governed, with_registry};
use crate::config::secrets::{SOURCE, reveal};
use crate::config::{Config, wiring};
use crate::connectors::downcast;
use crate::connectors::targets::stdout::StandardOutput;
use crate::error::Error;
use crate::pipeline::Pipeline;

pub struct Inspect<'a>(&'a Config, &'a CancellationToken);

impl<'a> Inspect<'a> {
    pub fn new(pipeline: &'a Pipeline) -> Self {
        Self(&pipeline.config, &pipeline.stop)
    }

    /// Each of the pipelines that its file describes, after a warning of what is odd in that file.
    pub fn parts(pipeline: &Pipeline) -> Vec<Pipeline> {
        pipeline.warn_of_file();
        pipeline.parts()
    }

    pub fn check_alone(pipeline: &Pipeline) -> Result<(), Error> {
        Ok(pipeline.check_alone()?)
    }

    /// As `tidegate.yml` would have them, with secrets hidden.
    pub fn settings(&self) -> serde_norway::Value {
        self.0.in_force()
    }

    pub fn settings_as_yaml(&self) -> String {
        serde_norway::to_string(&self.settings()).unwrap_or_default()
    }

    pub fn is_pg_cdc(&self) -> bool {
        downcast::<PgCdc>(&*self.0.format).is_some()
    }

    /// For each role, the columns of each captured table that it has been granted.
    pub async fn roles(&self) -> Result<Roles, Error> {
        let config = with_registry(reveal(self.0, SOURCE, None).await?).await?;
        Ok(roles::read(&config, &wiring::source(&config)?.discover().await?).await?)
    }

    /// An option's text, if it has been set.
    pub fn given(&self, option: &str) -> Option<String> {
        self.0.given(option)
    }

    /// The options that were given on the command line.
    pub fn flags(&self) -> Vec<&'static str> {
        self.0.flags()
    }

    pub fn teardown_plan(footprint: &str) -> String {
        format!(
            "This drops {footprint}, with any changes not yet read from it, any publications that tidegate made, and the \
             pipeline's checkpoint. The target is kept."
        )
    }

    pub fn repairs(&self) -> bool {
        self.0.audit.repairs
    }

    /// In a file or a variable, `repair` is meant for the audit, and must not keep a resync from loading.
    pub fn has_repair_flag(&self) -> bool {
        self.flags().contains(&"repair")
    }

    pub fn prints_json(&self) -> bool {
        self.0.json
    }

    /// Whether events go to standard output, so that a report must not.
    pub fn prints_events(&self) -> bool {
        self.0.target_as::<StandardOutput>().is_some() || matches!(self.0.target_as(), Some(LibrarianTarget::Stdout))
    }

    /// Passes readable lines to `show` until it returns false or the pipeline is stopped.
    pub async fn tail(&self, mut show: impl FnMut(&str) -> bool) -> Result<(), Error> {
        let show = |batch: &_| show(&tidegate_events::render_readable(batch, self.0.json));
        let config = governed(reveal(self.0, SOURCE, None).await?).await?;
        Ok(window::tail(&*wiring::source(&config.without_target())?, self.1, show).await?)
    }

    pub async fn status(&self) -> Result<PipelineStatus, Error> {
        Ok(status::read(self.0).await?)
    }

    /// Returns the tables that `tables` names. With none, it is the whole pipeline that is paused or resumed.
    pub async fn set_paused(&self, tables: &[String], paused: bool) -> Result<Vec<String>, Error> {
        let named =
            window::set_paused(&*wiring::checkpoints(self.0).await?, &self.0.id, &Patterns::new(tables), paused)
                .await?;
        Ok(named.iter().map(ToString::to_string).collect())
    }

    /// Answers within `limit`, whatever hangs.
    pub async fn doctor(&self, limit: Duration) -> Result<Diagnosis, Error> {
        Ok(doctor::diagnose(self.0, limit).boxed_local().await?)
    }

    pub async fn discover(&self) -> Result<Vec<Discovered>, Error> {
        Ok(governed::discover(&governed(reveal(self.0, SOURCE, None).await?).await?).await?)
    }

    /// What on the source a teardown or a full resync would drop. Fails if there is no such pipeline.
    pub async fn footprint(&self) -> Result<String, Error> {
        let source = wiring::source(&reveal(self.0, SOURCE, None).await?)?;
        let saved = window::read_checkpoint(&*wiring::checkpoints(self.0).await?, &self.0.id).await?;
        Ok(source.footprint(saved.checkpoint.source_state.as_ref()))
    }
}
