//! `--offsets`: Debezium's position, wherever Kafka Connect or Debezium Server keeps it.

mod entries;
mod java_map;
mod rest;

use std::collections::BTreeSet;
use std::fmt;
use std::path::PathBuf;

use serde_json::Value;
use tidegate_core::url::split_scheme;
use tidegate_core::{Result, fault, faults};
use tidegate_events::Properties;

use self::entries::Entry;
use self::rest::Rest;
use crate::error::ConfigError;
use crate::options::Options;
use crate::options::values::identifier;

const MOST_LISTED: usize = 50;

faults! {
    pub enum OffsetsError {
        Unavailable { place: String, cause: String } => fault!("offsets.unavailable", Transient,
            "cannot read Debezium's offsets from {place}: {cause}",
            "Check --offsets. If Kafka Connect is down, name its offsets topic as kafka://brokers/topic"),

        Unreadable { place: String, cause: String } => fault!("offsets.unreadable", Stop,
            "{place} did not give Debezium's offsets: {cause}",
            "Give --offsets Kafka Connect's REST address (3.5 or later), its offsets topic as kafka://brokers/topic, \
             or an offsets file"),

        NoneFor { place: String, wanted: String, others: String } => fault!("offsets.none_for_connector", Stop,
            "{place} has no single offset for {wanted}; it has offsets for {others}",
            "Correct the connector's name or topic.prefix. If it has never run, use --offsets off"),
    }
}

#[derive(Clone)]
enum OffsetsAt {
    Rest(Rest),
    #[cfg(feature = "kafka")]
    Topic(Box<tidegate_events::KafkaUrl>),
    File(PathBuf),
}

impl OffsetsAt {
    fn of(options: &Options) -> Result<Option<Self>, ConfigError> {
        let place = options.parse("offsets", |text| (text != "off").then(|| Self::parse(text)).transpose())?;
        Ok(place.flatten())
    }

    fn parse(text: &str) -> Result<Self, String> {
        match split_scheme(text) {
            Some(("http" | "https", _)) => Rest::parse(text).map(Self::Rest),
            #[cfg(feature = "kafka")]
            Some(("kafka", _)) => match tidegate_events::KafkaUrl::parse(text)? {
                url if url.topic().is_some() => Ok(Self::Topic(Box::new(url))),
                _ => Err("it names no topic. Add the worker's offset.storage.topic: kafka://brokers/topic".into()),
            },
            Some(("file", path)) => Ok(Self::File(path.into())),
            // As a path it would be shown, password and all.
            None if text.rsplit_once('@').is_some_and(|(login, _)| login.contains(':')) => {
                Err("it has a login but no scheme. Put http:// before it, or file:// if it is a path".into())
            }
            None => Ok(Self::File(text.into())),
            Some(_) => Err("it must be Kafka Connect's http(s):// address, kafka://brokers/topic, or a file".into()),
        }
    }
}

/// Without a login.
impl fmt::Display for OffsetsAt {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Rest(rest) => f.write_str(&rest.address()),
            #[cfg(feature = "kafka")]
            Self::Topic(url) => f.write_str(&url.address()),
            Self::File(path) => write!(f, "{}", path.display()),
        }
    }
}

pub struct ConnectorOffsets {
    place: OffsetsAt,
    name: Option<String>,
    pipeline: String,
    /// Its `topic.prefix`.
    server: String,
}

impl fmt::Debug for ConnectorOffsets {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.place)
    }
}

impl ConnectorOffsets {
    /// It reads nothing yet. `None` without `--offsets`.
    pub fn of(options: &Options, properties: &Properties) -> Result<Option<Self>, ConfigError> {
        let Some(place) = OffsetsAt::of(options)? else { return Ok(None) };
        let pipeline = options.parse("id", identifier)?.or_else(|| properties.topic_prefix.clone());
        let pipeline = pipeline.ok_or_else(|| {
            ConfigError::Unsupported("--offsets needs Debezium's topic.prefix. Give it as --id".to_owned())
        })?;
        let server = properties.topic_prefix.clone().unwrap_or_else(|| pipeline.clone());
        Ok(Some(Self { place, name: properties.replication.connector_name.clone(), pipeline, server }))
    }

    /// At least one. There are more only for the shards of MongoDB, in older versions.
    pub async fn fetch(&self) -> Result<Vec<Value>> {
        let all = self.entries().await?;
        let is_named = |entry: &Entry| self.name.as_ref().zip(entry.connector.as_ref()).is_none_or(|(a, b)| a == b);
        let mut own: Vec<_> = all.iter().filter(|it| it.server() == Some(&self.server) && is_named(it)).collect();
        // An upgrade leaves the shards' offsets behind.
        if own.iter().any(|entry| !entry.is_of_shard()) {
            own.retain(|entry| !entry.is_of_shard());
        }
        if own.iter().map(|entry| &entry.connector).collect::<BTreeSet<_>>().len() != 1 {
            return Err(self.none_among(all).await.into());
        }
        if own.iter().any(|entry| entry.is_in_incremental_snapshot()) {
            tracing::warn!("Debezium had not finished an incremental snapshot. It is not resumed; ask for it again");
        }
        Ok(own.into_iter().map(|entry| entry.offset.clone()).collect())
    }

    pub fn unreadable(&self, cause: impl fmt::Display) -> tidegate_core::Error {
        OffsetsError::Unreadable { place: self.place.to_string(), cause: cause.to_string() }.into()
    }

    async fn entries(&self) -> Result<Vec<Entry>> {
        match &self.place {
            OffsetsAt::Rest(rest) => Ok(rest.offsets_of(self.name.as_ref().unwrap_or(&self.pipeline)).await?),
            #[cfg(feature = "kafka")]
            OffsetsAt::Topic(url) => {
                let values = url.latest_values().await?.ok_or_else(|| self.unreadable("there is no such topic"))?;
                Ok(values.iter().filter_map(|(key, value)| Entry::stored(key, value)).collect())
            }
            OffsetsAt::File(path) => {
                let bytes = crate::options::bounds::read(path).map_err(|cause| self.unreadable(cause))?;
                let stored = java_map::read(&bytes)
                    .map(|pairs| pairs.into_iter().filter_map(|(key, value)| Entry::stored(key, value?)).collect());
                let cause = "it holds neither the JSON of the REST API nor a whole offsets file";
                stored.or_else(|| Entry::listed(&bytes, None)).ok_or_else(|| self.unreadable(cause))
            }
        }
    }

    async fn none_among(&self, mut entries: Vec<Entry>) -> OffsetsError {
        if let OffsetsAt::Rest(rest) = &self.place {
            entries.extend(rest.offsets_of_all(MOST_LISTED).await);
        }
        let others = entries.iter().filter_map(|entry| Some(describe(entry.connector.as_ref(), entry.server()?)));
        let others: Vec<_> = others.collect::<BTreeSet<_>>().into_iter().take(MOST_LISTED).collect();
        let asked = matches!(self.place, OffsetsAt::Rest(_)).then_some(&self.pipeline);
        OffsetsError::NoneFor {
            place: self.place.to_string(),
            wanted: describe(self.name.as_ref().or(asked), &self.server),
            others: if others.is_empty() { "no Debezium connector".to_owned() } else { others.join(", ") },
        }
    }
}

fn describe(connector: Option<&String>, server: &str) -> String {
    match connector {
        Some(name) => format!("connector \"{name}\" with topic.prefix \"{server}\""),
        None => format!("topic.prefix \"{server}\""),
    }
}
