//! The figures of one process, in the shape of Librarian's `/api/v1/replicators`.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use async_trait::async_trait;
use chrono::{DateTime, Utc};
use serde_json::{Value, json};
use tidegate_core::{Batch, Chunk, Lsn, Operation, Report, Result};

use crate::compat::librarian::LibrarianTarget;
use crate::config::Config;
use crate::connectors::sources::postgres::Postgres;
use crate::connectors::witness::Witness;

/// Go's zero time.
const NEVER: &str = "0001-01-01T00:00:00Z";

#[derive(Default)]
struct Side {
    events: u64,
    last_event_at: Option<DateTime<Utc>>,
    errors: u64,
    last_error: Option<String>,
    is_failing: bool,
}

#[derive(Default)]
struct Figures {
    source: Side,
    target: Side,
    bytes: u64,
    uncommitted: u64,
    last_operation: Option<&'static str>,
    connected_at: Option<DateTime<Utc>>,
    /// Whether a window has its target.
    is_attached: bool,
    commits: u64,
    committed_at: Option<DateTime<Utc>>,
    signals: u64,
}

#[derive(Clone)]
pub struct Stats {
    started_at: DateTime<Utc>,
    figures: Arc<Mutex<Figures>>,
}

impl Side {
    fn add(&mut self, events: u64) {
        self.events += events;
        self.last_event_at = (events > 0).then(Utc::now).or(self.last_event_at);
    }

    fn fail(&mut self, message: String) {
        (self.errors, self.last_error, self.is_failing) = (self.errors + 1, Some(message), true);
    }

    fn describe(&self, is_attached: bool, mut own: Value) -> Value {
        (own["total_events"], own["connection_healthy"]) =
            (self.events.into(), (is_attached && !self.is_failing).into());
        (own["connection_retries"], own["event_error_count"]) = (self.errors.into(), self.errors.into());
        self.last_error.iter().for_each(|error| own["last_error"] = error.as_str().into());
        own
    }
}

impl Stats {
    pub fn new() -> Self {
        Self { started_at: Utc::now(), figures: Arc::default() }
    }

    fn figures(&self) -> MutexGuard<'_, Figures> {
        self.figures.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn note_signal(&self) {
        self.figures().signals += 1;
    }

    pub fn note_window(&self, outcome: &Result<Report, crate::error::Error>) {
        let mut figures = self.figures();
        figures.is_attached = false;
        let message = outcome.as_ref().err().map(ToString::to_string);
        if let Some(message) = message.filter(|message| figures.target.last_error.as_ref() != Some(message)) {
            figures.source.fail(message);
        }
    }

    /// `forced` is a state that the windows do not show, and `log` is how far the checkpoint has come.
    pub fn describe(&self, config: &Config, forced: Option<&str>, log: u64) -> Value {
        let (figures, time) = (self.figures(), |at: Option<DateTime<Utc>>| at.map_or(json!(NEVER), |at| json!(at)));
        let Figures { source, target, is_attached, .. } = &*figures;
        let state = forced.unwrap_or(match (is_attached, source.is_failing || target.is_failing) {
            (true, _) => "streaming",
            (false, true) => "reconnecting",
            (false, false) => "connecting",
        });
        let source_own = json!({
            "total_bytes": figures.bytes,
            "last_event_at": time(source.last_event_at),
            "last_connect_at": time(figures.connected_at),
            "source_specific": source_specific(config, log, figures.last_operation),
        });
        let target_own = json!({
            "last_write_at": time(target.last_event_at),
            "write_error_count": target.errors,
            "target_specific": target_specific(config),
        });
        let replicator = json!({
            "started_at": self.started_at,
            "uptime_seconds": (Utc::now() - self.started_at).num_seconds(),
            "state": state,
            "checkpoint_count": figures.commits,
            "last_checkpoint_at": time(figures.committed_at),
            "signals_received": figures.signals,
        });
        let (source, target) = (source.describe(*is_attached, source_own), target.describe(*is_attached, target_own));
        json!({ "id": config.id, "state": state, "stats": { "source": source, "target": target, "replicator": replicator } })
    }
}

fn source_specific(config: &Config, log: u64, operation: Option<&str>) -> Value {
    let mut specific = json!({});
    if let Some(Postgres { url, .. }) = config.source_as() {
        let (database, (slot, publication), lsn) = (url.database(), url.names(), Lsn(log).to_string());
        specific =
            json!({ "database": database, "slot_name": slot, "publication_name": publication, "current_lsn": lsn });
        operation.into_iter().for_each(|operation| specific["last_operation"] = operation.to_uppercase().into());
    }
    #[cfg(feature = "mongo")]
    if let Some(mongo) = config.source_as::<crate::connectors::sources::mongo::Mongo>() {
        let (database, collection) = mongo.url.names();
        specific = json!({ "database": database, "collection": collection });
        operation.into_iter().for_each(|operation| specific["last_operation_type"] = operation.into());
    }
    specific
}

fn target_specific(config: &Config) -> Value {
    match config.target_as::<LibrarianTarget>() {
        #[cfg(feature = "kafka")]
        Some(LibrarianTarget::Kafka(kafka)) => json!({ "topic": kafka.0.topic(), "brokers": kafka.0.servers() }),
        Some(LibrarianTarget::Files(_) | LibrarianTarget::Stdout) | None => json!({}),
    }
}

#[async_trait]
impl Witness for Stats {
    fn started_afresh(&mut self) {
        let mut figures = self.figures();
        (figures.uncommitted, figures.is_attached, figures.connected_at) = (0, true, Some(Utc::now()));
        (figures.source.is_failing, figures.target.is_failing) = (false, false);
    }

    fn wrote(&mut self, batch: &Batch) {
        let (mut figures, events) = (self.figures(), batch.changes().count() as u64);
        figures.source.add(events);
        (figures.uncommitted, figures.bytes) = (figures.uncommitted + events, figures.bytes + batch.bytes as u64);
        let last = batch.changes().next_back().map(|change| match change.operation {
            Operation::Insert(_) => "insert",
            Operation::Update { .. } => "update",
            Operation::Delete(_) => "delete",
            Operation::Truncate => "truncate",
        });
        figures.last_operation = last.or(figures.last_operation);
    }

    fn loaded(&mut self, chunk: &Chunk) {
        let mut figures = self.figures();
        figures.source.add(chunk.rows.len() as u64);
        figures.uncommitted += chunk.rows.len() as u64;
        figures.bytes += chunk.rows.iter().map(|row| row.size() as u64).sum::<u64>();
    }

    async fn committed(&mut self) -> Result<()> {
        let mut figures = self.figures();
        let events = std::mem::take(&mut figures.uncommitted);
        figures.target.add(events);
        (figures.commits, figures.committed_at) = (figures.commits + 1, Some(Utc::now()));
        Ok(())
    }

    fn failed(&mut self, error: &tidegate_core::Error) {
        self.figures().target.fail(error.to_string());
    }
}
