//! `--format nats-connector`: MongoDB's own events to NATS, with the connector's tokens kept up to date.

use std::sync::Arc;

use async_trait::async_trait;
use tidegate_compat::messages::nats_connector;
use tidegate_core::{
    Batch, Findings, Held, Operation, Patterns, Result, Selection, SnapshotMode, TableName, TableRecord, Target,
};
use tidegate_events::{Broker, Nats, NatsUrl, PublishWatcher, StreamOptions};
use tidegate_mongo::{Start, TokenCollection, TokenWriter};

use super::metrics::SERVED;
use crate::compat::format::{Format, Tool, expect};
use crate::connectors::sources::mongo::Mongo;
use crate::connectors::targets::nats::NatsAt;
use crate::connectors::witness::{Witness, Witnessed};
use crate::connectors::{Context, Database, Needs, TargetConnector, downcast, events, parse_source, parse_target};
use crate::error::ConfigError;
use crate::options::Options;
use crate::options::values::{count, switch};

pub const KEYS: &[&str] = &[
    "database",
    "collection",
    "images",
    "stream",
    "shares_stream",
    "tokens.database",
    "tokens.collection",
    "tokens.capped_bytes",
    "address",
];
const PURPOSE: &str = "the format nats-connector is for MongoDB to NATS";

#[derive(Clone)]
pub struct Connector {
    tokens: TokenCollection,
    stream: String,
    shares_stream: bool,
}

impl Connector {
    pub fn check(options: &Options) -> Result<Self, ConfigError> {
        let invalid = |reason| ConfigError::Invalid { origin: "--compat".to_owned(), reason };
        let text = |key| options.entry("compat", key);
        let required = |key| text(key).ok_or_else(|| invalid(format!("nats-connector needs {key}=NAME")));
        let is_on = |key| options.parse_entry("compat", key, switch).map(|given| given.unwrap_or(false));
        let watched = TableName::new(required("database")?, required("collection")?);
        let stream = match options.parse_entry("compat", "stream", NatsUrl::stream_name)? {
            Some(stream) => stream,
            None => NatsUrl::stream_name(&watched.name.to_uppercase()).map_err(invalid)?,
        };
        let name = TableName::new(
            text("tokens.database").unwrap_or_else(|| "resume-tokens".to_owned()),
            text("tokens.collection").unwrap_or_else(|| watched.name.clone()),
        );
        if name.to_string().to_lowercase() == watched.to_string().to_lowercase() {
            let (origin, reason) =
                ("the collection for tokens".to_owned(), format!("{watched} is the one that is watched"));
            return Err(ConfigError::Invalid {
                origin,
                reason: format!("{reason}. Change tokensDbName or tokensCollName"),
            });
        }
        let bytes = |text: &str| i64::try_from(count(text)?).map_err(|_| "it is too large".to_owned());
        let capped_bytes = options.parse_entry("compat", "tokens.capped_bytes", bytes)?;
        let tokens = TokenCollection { name, capped_bytes, watched, enables_images: is_on("images")? };
        Ok(Self { tokens, stream, shares_stream: is_on("shares_stream")? })
    }
}

impl Format for Connector {
    fn source(&self, url: &str) -> Result<Box<dyn Database>, String> {
        let (mut mongo, watched) = (expect::<Mongo>(parse_source(url)?, PURPOSE)?, &self.tokens.watched);
        mongo.url =
            mongo.url.of_collection(&watched.schema, &watched.name).watched_by(Arc::new(|database, command, stage| {
                SERVED.get().into_iter().for_each(|metrics| metrics.note_command(database, command, stage));
            }));
        mongo.delivers_events = true;
        mongo.start = Start::AfterStored(self.tokens.clone());
        Ok(mongo)
    }

    fn target(&self, url: &str) -> Result<Box<dyn TargetConnector>, String> {
        Ok(Box::new(ConnectorTarget { nats: *expect(parse_target(url)?, PURPOSE)?, connector: self.clone() }))
    }

    fn tool(&self) -> Option<Tool> {
        Some(Tool {
            snapshot: SnapshotMode::Never,
            address: Some("127.0.0.1:8080"),
            leaves_a_slot: false,
            can_load: false,
        })
    }

    /// It has no message for a row that is merely there.
    fn check_selection(&self, selection: &mut Selection) -> Result<(), ConfigError> {
        selection.table_snapshots.push((Patterns::new(["*"]), SnapshotMode::Never));
        Ok(())
    }
}

pub struct ConnectorTarget {
    pub nats: NatsAt,
    connector: Connector,
}

impl ConnectorTarget {
    fn broker(&self) -> Nats {
        let Connector { tokens, stream, shares_stream } = self.connector.clone();
        let watcher = SERVED.get().map(|metrics| -> PublishWatcher {
            Arc::new(move |message| metrics.note_message(&tokens.watched.name, &message))
        });
        let options = StreamOptions { is_shared: shares_stream, watcher, ..nats_connector::stream(&stream) };
        Nats::with_stream(self.nats.0.clone(), options)
    }
}

#[async_trait]
impl TargetConnector for ConnectorTarget {
    fn needs(&self) -> Needs {
        self.nats.needs()
    }

    async fn open(&self, source: &dyn Database, context: Context<'_>) -> Result<Box<dyn Target>> {
        let mongo = downcast::<Mongo>(source).ok_or_else(|| ConfigError::Unsupported(PURPOSE.into()))?;
        let writer = TokenWriter::new(mongo.url.clone(), self.connector.tokens.clone());
        let events = events::with_overflow(self.broker(), context).await?;
        let target = nats_connector::target(events, &self.connector.stream);
        Ok(Box::new(Witnessed { target, witness: Box::new(TokenKeeper { writer, last: None }) }))
    }

    async fn examine(
        &self,
        _: &[TableRecord],
        _: Context<'_>,
        findings: &mut Findings,
    ) -> Result<Option<(String, Held)>> {
        let nats = self.broker();
        Ok(Some((nats.address(), nats.examine(findings).await?)))
    }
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
