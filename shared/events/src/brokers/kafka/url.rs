//! `kafka://[user:password@]host:port[,…][/topic][?parameters]`. A parameter that is not ours is librdkafka's.

use std::sync::Arc;

use rdkafka::ClientConfig;
use rdkafka::error::KafkaError;

use crate::brokers::url::{BrokerUrl, Creation};
use crate::connect::{LONGEST_TOPIC, is_topic_character};
use crate::error::EventError;
use crate::properties::{TopicLayout, TopicSettings};

/// Of the producer's queue.
pub const QUEUE_BYTES: usize = 16 << 20;

/// The guarantee rests on these.
const FIXED: [&str; 8] = [
    "acks",
    "request.required.acks",
    "enable.idempotence",
    "isolation.level",
    "bootstrap.servers",
    "metadata.broker.list",
    "group.id",
    "delivery.report.only.error",
];

/// Pairs of librdkafka's names for one setting.
const ALIASES: [(&str, &str); 2] = [("compression.type", "compression.codec"), ("linger.ms", "queue.buffering.max.ms")];

#[derive(Clone)]
pub struct KafkaUrl {
    given: Arc<BrokerUrl>,
    properties: Arc<TopicSettings>,
    pub(super) servers: String,
    pub(super) topic: Option<String>,
    partitions: Option<i32>,
    pub(super) creation: Creation,
    pub(super) uses_iam: bool,
    settings: Vec<(String, String)>,
}

impl KafkaUrl {
    /// The error says what is wrong with it.
    pub fn parse(text: &str) -> Result<Self, String> {
        Self::new(BrokerUrl::parse(text)?)
    }

    /// Whether tidegate sets this parameter itself, and refuses any weaker value.
    pub fn is_fixed(name: &str) -> bool {
        FIXED.contains(&name)
    }

    pub fn servers(&self) -> &str {
        &self.servers
    }

    pub fn topic(&self) -> Option<&str> {
        self.topic.as_deref()
    }

    /// The error says what is wrong with it.
    pub fn new(mut url: BrokerUrl) -> Result<Self, String> {
        let as_given = Arc::new(url.clone());
        let is_legal = |topic: &String| {
            topic.len() <= LONGEST_TOPIC && !topic.trim_matches('.').is_empty() && topic.chars().all(is_topic_character)
        };
        if !url.name.iter().all(is_legal) {
            return Err(format!("a topic's name has up to {LONGEST_TOPIC} letters, digits, `.`, `_` and `-`"));
        }
        let partitions = url.take_count("partitions")?;
        let creation = url.take_creation()?;
        if let Some(name) = FIXED.iter().find(|name| {
            url.parameters.get(**name).is_some_and(|value| !["all", "-1", "true"].contains(&value.as_str()))
        }) {
            return Err(format!("tidegate sets {name} itself, to deliver exactly once; leave it out"));
        }
        let mut given = url.parameters;
        given.retain(|name, _| !Self::is_fixed(name));
        if let Some((user, password)) = url.login {
            given.extend([
                ("sasl.username".to_owned(), user),
                ("sasl.password".to_owned(), password.unwrap_or_default()),
            ]);
        }
        let mechanism = given.remove("sasl.mechanisms").or(given.remove("sasl.mechanism"));
        let uses_iam = mechanism.as_deref() == Some("AWS_MSK_IAM");
        if mechanism.is_some() || given.contains_key("sasl.username") {
            let mechanism =
                if uses_iam { "OAUTHBEARER".to_owned() } else { mechanism.unwrap_or_else(|| "PLAIN".to_owned()) };
            given.insert("sasl.mechanism".to_owned(), mechanism);
            given.entry("security.protocol".to_owned()).or_insert_with(|| "SASL_SSL".to_owned());
        }
        for (name, value) in &given {
            if let Err(KafkaError::ClientConfig(_, reason, ..)) =
                ClientConfig::new().set(name, value).create_native_config()
            {
                let may_be_secret = value.contains('@') || given.keys().any(|name| name.contains("password"));
                return Err(if may_be_secret {
                    "librdkafka does not take one of its parameters".to_owned()
                } else {
                    reason
                });
            }
        }
        Ok(Self {
            given: as_given,
            properties: Arc::default(),
            servers: url.servers,
            topic: url.name,
            partitions,
            creation,
            uses_iam,
            settings: given.into_iter().collect(),
        })
    }

    /// With a connector's settings for topics and for the producer, wherever it has none of its own.
    pub fn with_properties(&self, properties: &TopicSettings) -> tidegate_core::Result<Self> {
        let mut url = (*self.given).clone();
        for (name, value) in &properties.producer.0 {
            let has_alias = ALIASES.iter().any(|(one, other)| one == name && url.parameters.contains_key(*other));
            if !has_alias {
                url.parameters.entry(name.clone()).or_insert_with(|| value.clone());
            }
        }
        // A message that the queue cannot hold would wait for ever.
        let largest = url.parameters.get("message.max.bytes").and_then(|bytes| bytes.parse::<usize>().ok());
        if let Some(bytes) = largest.filter(|bytes| *bytes > QUEUE_BYTES / 2) {
            url.parameters.entry("queue.buffering.max.kbytes".to_owned()).or_insert_with(|| (bytes >> 9).to_string());
        }
        let wrong = |reason| EventError::BadSetting(format!("with producer.override.*, {reason}"));
        Ok(Self { properties: Arc::new(properties.clone()), ..Self::new(url).map_err(wrong)? })
    }

    /// Without its login and parameters.
    pub fn address(&self) -> String {
        format!("kafka://{}{}", self.servers, self.topic.as_ref().map(|topic| format!("/{topic}")).unwrap_or_default())
    }

    /// For a new topic of events.
    pub(super) fn layout_of(&self, topic: &str) -> TopicLayout {
        let TopicLayout { partitions, replicas, mut settings } = self.properties.creation.layout_of(topic).clone();
        if let Some(time) = self.creation.retention {
            let milliseconds = if time.is_zero() { "-1".to_owned() } else { time.as_millis().to_string() };
            settings.insert("retention.ms".to_owned(), milliseconds);
        }
        TopicLayout {
            partitions: self.partitions.or(partitions),
            replicas: self.creation.replicas.or(replicas),
            settings,
        }
    }

    /// No property applies to it, so that none can let the position expire.
    pub(super) fn layout_of_position(&self) -> TopicLayout {
        let settings = [("cleanup.policy".to_owned(), "compact".to_owned())].into();
        TopicLayout { partitions: Some(1), replicas: self.creation.replicas, settings }
    }

    pub(super) fn setting(&self, name: &str) -> Option<&str> {
        self.settings.iter().find(|(given, _)| given == name).map(|(_, value)| value.as_str())
    }

    /// Returns whether it was set.
    pub(super) fn remove_setting(&mut self, name: &str) -> bool {
        self.settings.extract_if(.., |(given, _)| given == name).count() > 0
    }

    /// `own`, under the user's settings. Only the producer gets those that are not about connecting.
    pub(super) fn config(&self, own: &[(&str, &str)], is_producer: bool) -> ClientConfig {
        let about_connecting = |name: &str| {
            ["security.", "ssl.", "sasl.", "enable.ssl.", "socket.", "client.", "broker."]
                .iter()
                .any(|start| name.starts_with(start))
        };
        let mut config = ClientConfig::new();
        config
            .set("bootstrap.servers", &self.servers)
            .set("client.id", "tidegate")
            .set("allow.auto.create.topics", "false");
        config
            .set("socket.nagle.disable", "true")
            .set("socket.keepalive.enable", "true")
            .set("enable.metrics.push", "false");
        config.extend(own.iter().map(|(name, value)| (name.to_string(), value.to_string())));
        config.extend(self.settings.iter().filter(|(name, _)| is_producer || about_connecting(name)).cloned());
        config
    }
}
