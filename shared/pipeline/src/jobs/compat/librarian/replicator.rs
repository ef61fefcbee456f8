//! `archiver replicate`: `run`, with Librarian's routes.

use std::sync::Arc;

use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::routing::{get, post};
use axum::{Json, Router};
use serde_json::{Value, json};
use tidegate_core::{Patterns, Report, window};
use tokio::sync::Notify;

use super::stats::Stats;
use crate::config::secrets::{SOURCE_AND_TARGET, reveal};
use crate::config::{Config, wiring};
use crate::error::Error;
use crate::jobs::compat::routes::{Watch, serving};
use crate::jobs::health::is_set_up;
use crate::pipeline::Pipeline;

struct Replicator {
    pipeline: Pipeline,
    /// With its secrets read.
    config: Config,
    stats: Stats,
    watch: Watch,
    restart: Notify,
}

type Shared = State<Arc<Replicator>>;
type Answer = Result<Json<Value>, (StatusCode, String)>;

/// `archiver start`, which does nothing else.
pub async fn serve_health(pipeline: &Pipeline) -> Result<(), Error> {
    let until_stopped = async {
        pipeline.stop.cancelled().await;
        Ok(())
    };
    serving(pipeline, Router::new().route("/health", get(|| async {})), until_stopped).await
}

pub async fn replicate(pipeline: &Pipeline) -> Result<Report, Error> {
    let (mut pipeline, stats) = (pipeline.clone(), Stats::new());
    let (witness, listener) = (stats.clone(), stats.clone());
    pipeline.plugs.witness = Some(Arc::new(move || Box::new(witness.clone())));
    pipeline.plugs.after_window = Some(Arc::new(move |outcome| listener.note_window(outcome)));
    let config = reveal(&pipeline.config, SOURCE_AND_TARGET, None).await?;
    let watch = Watch::of(&pipeline);
    let replicator = Arc::new(Replicator { pipeline, config, stats, watch, restart: Notify::new() });
    let routes = Router::new()
        .route("/health", get(health))
        .route("/api/v1/replicators", get(list))
        .route("/api/v1/replicators/", get(list))
        .route("/api/v1/replicators/{id}", get(show))
        .route("/api/v1/replicators/{id}/{signal}", post(obey))
        .with_state(replicator.clone());
    serving(&replicator.pipeline, routes, replicator.run()).await
}

impl Replicator {
    async fn run(&self) -> Result<Report, Error> {
        loop {
            let mut turn = self.pipeline.clone();
            turn.stop = self.pipeline.stop.child_token();
            let await_restart = async {
                self.restart.notified().await;
                turn.stop();
                std::future::pending().await
            };
            let outcome = tokio::select! {
                outcome = turn.run() => outcome,
                never = await_restart => never,
            };
            if self.pipeline.stop.is_cancelled() || !turn.stop.is_cancelled() {
                return outcome;
            }
        }
    }

    fn check(&self, id: &str) -> Result<(), (StatusCode, String)> {
        if id == self.config.id { Ok(()) } else { Err((StatusCode::NOT_FOUND, "replicator not found\n".to_owned())) }
    }

    async fn describe(&self) -> Value {
        // There is no checkpoint until set-up has begun.
        let saved =
            async { window::read_checkpoint(&*wiring::checkpoints(&self.config).await?, &self.config.id).await };
        let saved = saved.await.ok();
        let is_paused = saved.as_ref().is_some_and(|saved| saved.requests.paused);
        let forced = self.pipeline.stop.is_cancelled().then_some("stopped").or(is_paused.then_some("paused"));
        let forced = forced.or((!saved.as_ref().is_some_and(is_set_up)).then_some("connecting"));
        self.stats.describe(
            &self.config,
            forced,
            saved.and_then(|saved| saved.checkpoint.scanned_to).map_or(0, |at| at.log),
        )
    }

    async fn set_paused(&self, paused: bool) -> tidegate_core::Result<()> {
        window::set_paused(&*wiring::checkpoints(&self.config).await?, &self.config.id, &Patterns::default(), paused)
            .await?;
        // A new window heeds it at once.
        self.restart.notify_one();
        Ok(())
    }
}

async fn health(State(replicator): Shared) -> StatusCode {
    if replicator.watch.has_begun().await { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE }
}

async fn list(State(replicator): Shared) -> Json<Value> {
    Json(json!({ "count": 1, "replicators": [replicator.describe().await] }))
}

async fn show(State(replicator): Shared, Path(id): Path<String>) -> Answer {
    replicator.check(&id)?;
    Ok(Json(replicator.describe().await))
}

async fn obey(State(replicator): Shared, Path((id, signal)): Path<(String, String)>) -> Answer {
    replicator.check(&id)?;
    match signal.as_str() {
        "pause" | "resume" => {
            let failed = |error: tidegate_core::Error| (StatusCode::INTERNAL_SERVER_ERROR, format!("{error}\n"));
            replicator.set_paused(signal == "pause").await.map_err(failed)?;
        }
        "restart" => replicator.restart.notify_one(),
        "stop" => replicator.pipeline.stop(),
        _ => return Err((StatusCode::NOT_FOUND, "the signals are pause, resume, restart and stop\n".to_owned())),
    }
    replicator.stats.note_signal();
    Ok(Json(json!({ "status": format!("{signal} signal sent"), "replicator_id": id })))
}
