//! Standing in for mongodb-nats-connector: its tokens, `/healthz` and `/metrics`.

mod metrics;

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use axum::http::{StatusCode, header};
use axum::routing::get;
use axum::{Json, Router};
use serde_json::{Value, json};
use tidegate_core::{Batch, Operation, Report, Result};
use tidegate_events::{ConnectorStream, PublishWatcher};
use tidegate_mongo::TokenWriter;

pub use self::metrics::Metrics;
use super::Watch;
use crate::config::{BrokerAddress, Config, Connector, SourceAddress, TargetAddress};
use crate::error::ConfigError;
use crate::plugs::Plugs;
use crate::secrets::{SOURCE_AND_TARGET, reveal};
use crate::witness::Witness;
use crate::{Error, Pipeline};

const HEALTH_PATIENCE: Duration = Duration::from_secs(2);

pub async fn run(pipeline: &Pipeline) -> Result<Report, Error> {
    let (metrics, mut pipeline) = (Arc::new(Metrics::default()), pipeline.clone());
    let config = pipeline.config.clone();
    let watch = Arc::new(Watch::of(&pipeline));
    pipeline.plugs.connector_metrics = Some(metrics.clone());
    let show_metrics = move || async move { ([(header::CONTENT_TYPE, "text/plain; version=0.0.4")], metrics.render()) };
    let routes =
        Router::new().route("/healthz", get(move || health(config, watch))).route("/metrics", get(show_metrics));
    super::serving(&pipeline, routes, pipeline.run()).await
}

async fn health(config: Config, watch: Arc<Watch>) -> (StatusCode, Json<Value>) {
    let config = reveal(&config, SOURCE_AND_TARGET, None).await.unwrap_or(config);
    let mongo = async {
        watch.has_begun().await && matches!(config.source(), Ok(SourceAddress::Mongo(url)) if url.answers().await)
    };
    let nats =
        async { matches!(config.target(), Ok(TargetAddress::Broker(BrokerAddress::Nats(url))) if url.answers().await) };
    let (mongo, nats) =
        tokio::join!(tokio::time::timeout(HEALTH_PATIENCE, mongo), tokio::time::timeout(HEALTH_PATIENCE, nats));
    let (mongo, nats, word) = (mongo == Ok(true), nats == Ok(true), |is_up| if is_up { "UP" } else { "DOWN" });
    let components = json!({ "mongo": { "status": word(mongo) }, "nats": { "status": word(nats) } });
    let code = if mongo && nats { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE };
    (code, Json(json!({ "status": word(mongo && nats), "components": components })))
}

pub fn stream(connector: &Connector, plugs: &Plugs) -> ConnectorStream {
    let collection = connector.tokens.watched.name.clone();
    let watcher = |metrics: Arc<Metrics>| -> PublishWatcher {
        Arc::new(move |message| metrics.note_message(&collection, &message))
    };
    let watcher = plugs.connector_metrics.clone().map(watcher);
    ConnectorStream { name: connector.stream.clone(), is_shared: connector.shares_stream, watcher }
}

pub fn token_keeper(config: &Config, connector: &Connector, plugs: &Plugs) -> Result<Box<dyn Witness>> {
    let SourceAddress::Mongo(url) = config.source()? else { return Err(ConfigError::Missing("source").into()) };
    let writer = TokenWriter::new(plugs.watching((**url).clone()), connector.tokens.clone());
    Ok(Box::new(TokenKeeper { writer, last: None }))
}

/// Stores the last event's token once NATS has acknowledged that event, so that the connector could go on from there.
struct TokenKeeper {
    writer: TokenWriter,
    last: Option<Arc<str>>,
}

#[async_trait]
impl Witness for TokenKeeper {
    fn started_afresh(&mut self) {
        self.last = None;
    }

    fn wrote(&mut self, batch: &Batch) {
        if let Some(change) = batch.changes().rfind(|change| !matches!(change.operation, Operation::Truncate)) {
            self.last = change.position.token.clone();
        }
    }

    async fn committed(&mut self) -> Result<()> {
        match self.last.take() {
            Some(token) => self.writer.write(&token).await,
            None => Ok(()),
        }
    }
}
