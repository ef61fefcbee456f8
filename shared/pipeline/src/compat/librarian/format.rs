//! `--format librarian`: its messages, to Kafka, files or stdout.

use std::any::Any;
use std::time::Duration;

use async_trait::async_trait;
use tidegate_compat::messages::librarian;
use tidegate_core::{Findings, Held, Lsn, Result, SnapshotMode, TableRecord, Target};
use tidegate_events::{Broker, Files, Stdout};

use crate::compat::format::{Format, Tool};
use crate::connectors::sources::postgres::Postgres;
#[cfg(feature = "kafka")]
use crate::connectors::targets::kafka::KafkaAt;
use crate::connectors::targets::stdout::StandardOutput;
use crate::connectors::{Context, Database, Needs, TargetConnector, downcast, events, parse_source, parse_target};
use crate::error::ConfigError;
use crate::options::{BlobAddress, Options};
use crate::stores;

pub const KEYS: &[&str] = &["start", "address"];

pub struct Librarian {
    /// An LSN or a resume token.
    start: Option<String>,
}

impl Librarian {
    pub fn check(options: &Options) -> Result<Self, ConfigError> {
        Ok(Self { start: options.entry("compat", "start") })
    }
}

impl Format for Librarian {
    fn source(&self, url: &str) -> Result<Box<dyn Database>, String> {
        let mut source = parse_source(url)?;
        let (kind, lsn) =
            (&mut *source as &mut dyn Any, self.start.as_ref().and_then(|start| start.parse::<Lsn>().ok()));
        if self.start.is_some() && lsn.is_some() != kind.is::<Postgres>() {
            return Err("the position to start from belongs to another kind of database. Correct --id".into());
        }
        if let Some(postgres) = kind.downcast_mut::<Postgres>() {
            let database = postgres.url.database();
            let url = postgres
                .url
                .clone()
                .or_names(&format!("librarian_{database}"), &format!("librarian_pub_{database}"))?;
            *postgres = Postgres { url, fills_unchanged: true, start: lsn, ..postgres.clone() };
        }
        #[cfg(feature = "mongo")]
        if let Some(mongo) = kind.downcast_mut::<crate::connectors::sources::mongo::Mongo>() {
            mongo.delivers_events = true;
            mongo.start = tidegate_mongo::Start::After(self.start.clone());
        }
        Ok(source)
    }

    fn target(&self, url: &str) -> Result<Box<dyn TargetConnector>, String> {
        #[cfg(feature = "kafka")]
        if url.starts_with("kafka://") {
            return Ok(Box::new(LibrarianTarget::Kafka(KafkaAt(librarian::kafka_url(url)?))));
        }
        let target = parse_target(url)?;
        match target.lake() {
            Some(folder) => Ok(Box::new(LibrarianTarget::Files(folder.clone()))),
            None if downcast::<StandardOutput>(&*target).is_some() => Ok(Box::new(LibrarianTarget::Stdout)),
            None => Err("the format librarian is for Kafka, a folder, a bucket or stdout".into()),
        }
    }

    fn tool(&self) -> Option<Tool> {
        Some(Tool {
            snapshot: SnapshotMode::Never,
            address: Some("0.0.0.0:8080"),
            leaves_a_slot: false,
            can_load: true,
        })
    }
}

pub enum LibrarianTarget {
    #[cfg(feature = "kafka")]
    Kafka(KafkaAt),
    Files(BlobAddress),
    Stdout,
}

#[async_trait]
impl TargetConnector for LibrarianTarget {
    fn needs(&self) -> Needs {
        match self {
            #[cfg(feature = "kafka")]
            Self::Kafka(kafka) => kafka.needs(),
            Self::Files(_) => Needs::events(Duration::from_secs(10)),
            Self::Stdout => StandardOutput.needs(),
        }
    }

    async fn open(&self, source: &dyn Database, context: Context<'_>) -> Result<Box<dyn Target>> {
        let events = match self {
            #[cfg(feature = "kafka")]
            Self::Kafka(KafkaAt(url)) => {
                events::with_overflow(tidegate_events::Kafka::new(url.clone(), context.pipeline), context).await?
            }
            Self::Files(folder) => events::with_overflow(Files::new(stores::blobs(folder).await?), context).await?,
            Self::Stdout => events::with_overflow(Stdout::default(), context).await?,
        };
        Ok(librarian::target(events, context.pipeline, source.name().unwrap_or_default()))
    }

    async fn examine(
        &self,
        tables: &[TableRecord],
        context: Context<'_>,
        findings: &mut Findings,
    ) -> Result<Option<(String, Held)>> {
        match self {
            #[cfg(feature = "kafka")]
            Self::Kafka(kafka) => kafka.examine(tables, context, findings).await,
            Self::Files(folder) => {
                stores::check_writing(folder, "target.access", findings).await;
                let mut files = Files::new(stores::blobs(folder).await?);
                Ok(Some((files.address(), files.read().await?)))
            }
            Self::Stdout => StandardOutput.examine(tables, context, findings).await,
        }
    }
}
