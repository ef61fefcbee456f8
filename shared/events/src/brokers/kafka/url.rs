//! `kafka://[user:password@]host:port[,…][/topic][?parameters]`. A parameter that is not ours is librdkafka's.

use rdkafka::ClientConfig;
use rdkafka::error::KafkaError;

use crate::brokers::url::{BrokerUrl, Creation};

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

#[derive(Clone)]
pub struct KafkaUrl {
    pub(super) servers: String,
    pub(super) topic: Option<String>,
    pub(super) partitions: Option<i32>,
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
        let is_legal = |topic: &String| {
            topic.len() <= 249
                && !topic.trim_matches('.').is_empty()
                && topic.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c))
        };
        if !url.name.iter().all(is_legal) {
            return Err("a topic's name has up to 249 letters, digits, `.`, `_` and `-`".into());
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
            servers: url.servers,
            topic: url.name,
            partitions,
            creation,
            uses_iam,
            settings: given.into_iter().collect(),
        })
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
