//! `run`, with mongodb-nats-connector's `/healthz` and `/metrics`.

use std::sync::Arc;
use std::time::Duration;

use axum::http::{StatusCode, header};
use axum::routing::get;
use axum::{Json, Router};
use serde_json::{Value, json};
use tidegate_core::Report;
use tokio::time::timeout;

use super::routes::{Watch, serving};
use crate::compat::nats_connector::{ConnectorTarget, SERVED};
use crate::config::Config;
use crate::config::secrets::{SOURCE_AND_TARGET, reveal};
use crate::connectors::sources::mongo::Mongo;
use crate::error::Error;
use crate::pipeline::Pipeline;

const HEALTH_PATIENCE: Duration = Duration::from_secs(2);

pub async fn run(pipeline: &Pipeline) -> Result<Report, Error> {
    let metrics = SERVED.get_or_init(Default::default);
    let config = pipeline.config.clone();
    let watch = Arc::new(Watch::of(pipeline));
    let show_metrics = move || async move { ([(header::CONTENT_TYPE, "text/plain; version=0.0.4")], metrics.render()) };
    let routes =
        Router::new().route("/healthz", get(move || health(config, watch))).route("/metrics", get(show_metrics));
    serving(pipeline, routes, pipeline.run()).await
}

async fn health(config: Config, watch: Arc<Watch>) -> (StatusCode, Json<Value>) {
    let config = reveal(&config, SOURCE_AND_TARGET, None).await.unwrap_or(config);
    // The probe's commands do not count in /metrics.
    let unwatched = config.source_as::<Mongo>().map(|mongo| mongo.url.clone().watched_by(Arc::new(|_, _, _| {})));
    let mongo = async { watch.has_begun().await && matches!(&unwatched, Some(url) if url.answers().await) };
    let nats = async { matches!(config.target_as::<ConnectorTarget>(), Some(target) if target.nats.0.answers().await) };
    let (mongo, nats, failures) = tokio::join!(
        timeout(HEALTH_PATIENCE, mongo),
        timeout(HEALTH_PATIENCE, nats),
        timeout(HEALTH_PATIENCE, watch.failures())
    );
    let [mongo, nats] = [mongo, nats].map(|answer| answer == Ok(true));
    let word = |is_up| if is_up { "UP" } else { "DOWN" };
    let components = json!({ "mongo": { "status": word(mongo) }, "nats": { "status": word(nats) } });
    let code = if mongo && nats { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE };
    let mut answer = json!({ "status": word(mongo && nats), "components": components });
    // It stays up, because a restart would mend nothing and stop the other collections.
    if let Some(failures) = failures.ok().filter(|failures| !failures.is_empty()) {
        answer["failing"] = json!(failures);
    }
    (code, Json(answer))
}
