//! The two pipelines that recordings are played to. No other file here builds a source, a window or a target.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use async_trait::async_trait;
use serde::Deserialize;
use tempfile::TempDir;
use tidegate_core::window::{self, FlushLimits, LoadLimits, Ports, Ranges, Settings};
use tidegate_core::{Adoption, Claim, Held, Meter, Patterns, Receipt, Report, Result, Selection, SnapshotMode, Stamp};
use tidegate_events::{Broker, EventTarget, Events, Properties, Wants};
use tidegate_pipeline::internal::LakeJobs;
use tidegate_pipeline::{Error, Options, Pipeline};
use tidegate_postgres::{PostgresSource, PostgresUrl, SourceOptions};
use tidegate_store::Sqlite;
use tokio_util::sync::CancellationToken;

/// Ends a window that waits for log which its recording lacks.
const WINDOW: Duration = Duration::from_secs(55);

/// A lake and its checkpoint in a temporary folder.
pub struct LakePipeline {
    pipeline: Pipeline,
    folder: TempDir,
}

impl LakePipeline {
    pub async fn new(source: &str, given: &BTreeMap<String, String>) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let mut options = Options::new().with("source", source).unwrap();
        for (name, path) in [("target", "lake"), ("checkpoint", "state.db")] {
            options = options.with(name, folder.path().join(path).to_str().unwrap()).unwrap();
        }
        for (name, value) in given {
            options = options.with(name, value).unwrap();
        }
        Self { pipeline: Pipeline::new(options).await.unwrap(), folder }
    }

    pub fn root(&self) -> PathBuf {
        self.folder.path().join("lake")
    }

    pub async fn drain(&self) -> Result<Report, Error> {
        self.pipeline.drain_within(WINDOW).await
    }

    pub async fn compact(&self) {
        LakeJobs(&self.pipeline).compact(&[], false, None).await.unwrap();
    }
}

/// As the command was given them.
#[derive(Deserialize)]
pub struct EventOptions {
    id: String,
    set: Vec<String>,
    snapshot: String,
    tables: Option<String>,
}

/// Debezium's format, into memory. No option names such a broker, so this puts the ports together itself.
pub struct EventPipeline {
    source: String,
    properties: Properties,
    settings: Settings,
    broker: Memory,
    folder: TempDir,
}

impl EventPipeline {
    pub fn new(source: String, EventOptions { id, set, snapshot, tables }: EventOptions) -> Self {
        let given = set.iter().map(|line| line.split_once('=').unwrap());
        let given: Vec<_> = given.map(|(name, value)| (name.to_owned(), value.to_owned())).collect();
        let snapshot = if snapshot == "never" { SnapshotMode::Never } else { SnapshotMode::Initial };
        let settings = Settings {
            pipeline: id,
            window: Some(WINDOW),
            linger: Some(Duration::ZERO),
            lease: WINDOW,
            flush: FlushLimits { rows: u64::MAX, bytes: u64::MAX, interval: WINDOW },
            loads: LoadLimits { workers: 1, rows_per_second: None, reload_limit: u64::MAX },
            ranges: Ranges::Read,
            selection: Selection { tables: Patterns::new(tables), snapshot, ..Selection::default() },
            snapshots: Default::default(),
            signal_table: None,
            heartbeat: None,
            on_table_error: Default::default(),
            audit: Default::default(),
            adopt: Adoption::Nothing,
            is_worker: false,
            stop: CancellationToken::new(),
            meter: Meter::default(),
        };
        let properties = Properties::parse(&given).unwrap();
        Self { source, properties, settings, broker: Memory::default(), folder: tempfile::tempdir().unwrap() }
    }

    pub async fn drain(&self) -> Result<Report> {
        let url = PostgresUrl::parse(&self.source).unwrap();
        let events = EventTarget { broker: Box::new(self.broker.clone()), overflow: None, open_glue: None };
        let target = events.debezium(&self.settings.pipeline, url.database(), self.properties.clone()).unwrap();
        let options = SourceOptions {
            pipeline: self.settings.pipeline.clone(),
            selection: self.settings.selection.clone(),
            via_partition_root: self.properties.via_partition_root,
            follows_renames: false,
            keeps_rows: false,
            fills_unchanged: false,
            start: None,
        };
        let source = Box::new(PostgresSource::new(url, options));
        let checkpoints = Arc::new(Sqlite::new(&self.folder.path().join("state.db")));
        window::run(Ports { source, target, checkpoints, catalog: None, heartbeat_action: None }, &self.settings).await
    }

    /// The committed records, each as a line of the corpus.
    pub fn delivered(&self) -> Vec<String> {
        self.broker.committed.lock().unwrap().clone()
    }
}

#[derive(Clone, Default)]
struct Memory {
    published: Vec<String>,
    committed: Arc<Mutex<Vec<String>>>,
}

#[async_trait]
impl Broker for Memory {
    fn address(&self) -> String {
        "memory".to_owned()
    }

    fn wants(&self) -> Wants {
        Wants { tombstones: true, row_cursors: false, json_keys: true }
    }

    async fn recover(&mut self, _: &Claim) -> Result<(Held, u32)> {
        Ok((Held::AT_LEAST_ONCE, 0))
    }

    async fn publish(&mut self, lot: Events) -> Result<()> {
        let json = |part: Option<&[u8]>| str::from_utf8(part.unwrap_or(b"null")).unwrap().to_owned();
        for event in &lot.events {
            let topic = serde_json::json!(event.topic.name);
            let key = json(lot.part(&event.key));
            let value = json(lot.part(&event.value));
            let headers: Vec<_> = lot.headers(event).map(|(name, it)| format!("{name:?}:{}", json(Some(it)))).collect();
            let headers =
                if headers.is_empty() { String::new() } else { format!(r#","headers":{{{}}}"#, headers.join(",")) };
            self.published.push(format!(r#"{{"topic":{topic},"key":{key},"value":{value}{headers}}}"#));
        }
        Ok(())
    }

    async fn commit(&mut self, _: &Stamp) -> Result<Receipt> {
        self.committed.lock().unwrap().append(&mut self.published);
        Ok(Receipt::default())
    }
}
