//! Finding, creating and describing topics.

use std::collections::{BTreeMap, HashMap};
use std::ffi::CString;
use std::time::Duration;

use rdkafka::ClientContext;
use rdkafka::admin::{
    AdminClient, AdminOptions, NewTopic, OwnedResourceSpecifier, ResourceSpecifier, TopicReplication,
};
use rdkafka::bindings::rd_kafka_oauthbearer_set_token;
use rdkafka::error::RDKafkaErrorCode as Code;
use rdkafka::producer::Producer;
use tidegate_core::retry::Policy;

use super::client::{Client, PATIENCE, Replication, Result, bad_setting};
use super::context::{Context, Trouble};
use crate::error::EventError;
use crate::properties::TopicLayout;

/// Kafka's own default is one replica, which a single broker takes with it.
const SAFE_REPLICAS: i32 = 3;
const LEAST_IN_SYNC: &str = "min.insync.replicas";

pub struct Cluster {
    pub brokers: usize,
    /// For each topic, the fewest that any of its partitions has.
    pub replicas: HashMap<String, usize>,
}

impl Client {
    pub(super) fn exists(&mut self, topic: &str) -> Result<bool> {
        Ok(self.topics.contains_key(topic) || self.look_up(topic)?)
    }

    /// Asks the brokers whether it exists, and notes its partitions.
    pub(super) fn look_up(&mut self, topic: &str) -> Result<bool> {
        let doing = format!("looking for topic {topic}");
        let metadata = self.persevere(&doing, |wait| self.producer.client().fetch_metadata(Some(topic), wait))?;
        match metadata.topics().first().and_then(|found| found.error()).map(Code::from) {
            None => {
                let partitions = metadata.topics().iter().flat_map(|found| found.partitions());
                let replicas = partitions.clone().map(|partition| partition.replicas().len() as i32);
                self.most_replicas = replicas.fold(self.most_replicas, i32::max);
                self.topics.entry(topic.to_owned()).or_default().partitions = partitions.count();
                Ok(true)
            }
            Some(Code::UnknownTopicOrPartition | Code::UnknownTopic) => Ok(false),
            Some(code) => Err(self.context.explain(&doing, Trouble { code: Some(code), cause: code.to_string() })),
        }
    }

    fn admin(&mut self) -> Result<&AdminClient<Context>> {
        let admin = match self.admin.take() {
            Some(admin) => admin,
            None => self.url.config(&[], false).create_with_context(self.context.clone()).map_err(bad_setting)?,
        };
        if self.url.uses_iam {
            self.give_token(&admin)?;
        }
        Ok(self.admin.insert(admin))
    }

    /// The library's admin client never polls for its token, and has no safe way to be given one.
    #[allow(unsafe_code)]
    fn give_token(&self, admin: &AdminClient<Context>) -> Result<()> {
        let refused =
            |cause: String| self.context.explain("logging in", Trouble { code: Some(Code::Authentication), cause });
        let token = self.context.generate_oauth_token(None).map_err(|error| refused(error.to_string()))?;
        let value = CString::new(token.token).map_err(|error| refused(error.to_string()))?;
        let client = admin.inner().native_ptr();
        let mut reason = [0; 256];
        // SAFETY: the client and both strings outlive the call, which copies them; `reason` is as long as it is told.
        let code = unsafe {
            let name = c"tidegate".as_ptr();
            let extensions = std::ptr::null_mut();
            rd_kafka_oauthbearer_set_token(
                client,
                value.as_ptr(),
                token.lifetime_ms,
                name,
                extensions,
                0,
                reason.as_mut_ptr(),
                reason.len(),
            )
        };
        if Code::from(code) == Code::NoError { Ok(()) } else { Err(refused(Code::from(code).to_string())) }
    }

    pub fn create_if_missing(&mut self, topic: &str, is_position: bool) -> Result<()> {
        if self.exists(topic)? {
            return Ok(());
        }
        let doing = format!("creating topic {topic}");
        let layout = if is_position { self.url.layout_of_position() } else { self.url.layout_of(topic) };
        let mut replication = match layout.replicas {
            Some(-1) => Replication::BrokersDefault,
            Some(replicas) => Replication::Given(replicas),
            None => self.own_choice_of_replication(topic)?,
        };
        while let Some(code) = self.create(topic, &layout, replication, &doing)? {
            replication = match (replication, code) {
                (_, Code::InvalidReplicationFactor) if self.has_had_brokers_for(replication) => {
                    let cause = "too few brokers are up for its replicas".to_owned();
                    return Err(self.context.explain(&doing, Trouble { code: None, cause }));
                }
                (Replication::Chosen(SAFE_REPLICAS), Code::InvalidReplicationFactor) => Replication::Chosen(2),
                // A hosted cluster may refuse any choice but its own.
                (
                    Replication::Chosen(_),
                    Code::InvalidReplicationFactor | Code::PolicyViolation | Code::InvalidConfig | Code::InvalidRequest,
                ) => Replication::BrokersDefault,
                (_, Code::InvalidConfig) => {
                    let settings: Vec<_> = layout.settings.iter().map(|(name, it)| format!("{name}={it}")).collect();
                    let cause = format!("it does not take one of the settings {}", settings.join(", "));
                    let advice = "Correct that topic.creation property, or create the topic yourself";
                    return Err(EventError::Refused { broker: self.context.broker.clone(), doing, cause, advice });
                }
                _ => return Err(self.context.explain(&doing, Trouble { code: Some(code), cause: code.to_string() })),
            };
        }
        if layout.replicas.is_none() {
            self.replication = Some(replication);
        }
        tracing::info!("created topic {topic}");
        // The producer would otherwise go on for a while believing that it is missing, or have its first batch refused.
        let mut backoff = Policy::every(20).within(PATIENCE).start();
        while !(self.exists(topic).unwrap_or(false) && self.is_served(topic) || backoff.is_spent()) {
            self.context.check(&doing)?;
            std::thread::sleep(backoff.next_pause());
        }
        Ok(())
    }

    /// Brokers list a new partition before its leader has opened it.
    fn is_served(&self, topic: &str) -> bool {
        let client = self.producer.client();
        let wait = Duration::from_secs(1);
        client.fetch_metadata(Some(topic), wait).is_ok_and(|metadata| {
            let mut partitions = metadata.topics().iter().flat_map(|found| found.partitions()).peekable();
            partitions.peek().is_some()
                && partitions.all(|partition| client.fetch_watermarks(topic, partition.id(), wait).is_ok())
        })
    }

    fn has_had_brokers_for(&self, replication: Replication) -> bool {
        match replication {
            Replication::Given(replicas) | Replication::Chosen(replicas) => replicas <= self.most_replicas,
            Replication::BrokersDefault => self.most_replicas > 1,
        }
    }

    fn own_choice_of_replication(&mut self, topic: &str) -> Result<Replication> {
        if let Some(known) = self.replication {
            return Ok(known);
        }
        let metadata =
            self.persevere("listing the brokers", |wait| self.producer.client().fetch_metadata(Some(topic), wait))?;
        let Some(broker) = metadata.brokers().first() else { return Ok(Replication::Chosen(SAFE_REPLICAS)) };
        let broker = ResourceSpecifier::Broker(broker.id());
        let is_default_safe = self.setting(&broker, "default.replication.factor")?.is_some_and(|replicas| replicas > 1);
        Ok(if is_default_safe { Replication::BrokersDefault } else { Replication::Chosen(SAFE_REPLICAS) })
    }

    /// Returns the broker's reason if it refuses.
    fn create(
        &mut self,
        topic: &str,
        layout: &TopicLayout,
        replication: Replication,
        doing: &str,
    ) -> Result<Option<Code>> {
        let replicas = match replication {
            Replication::Given(replicas) | Replication::Chosen(replicas) => replicas,
            Replication::BrokersDefault => -1,
        };
        let mut new = NewTopic::new(topic, layout.partitions.unwrap_or(-1), TopicReplication::Fixed(replicas));
        new = layout.settings.iter().fold(new, |new, (name, value)| new.set(name, value));
        if matches!(replication, Replication::Chosen(SAFE_REPLICAS)) && !layout.settings.contains_key(LEAST_IN_SYNC) {
            new = new.set(LEAST_IN_SYNC, "2");
        }
        let options = AdminOptions::new().request_timeout(Some(PATIENCE)).operation_timeout(Some(PATIENCE / 2));
        let context = self.context.clone();
        let created = context.wait_for(self.admin()?.create_topics([&new], &options));
        let refusal = created.map_err(|error| self.context.failed(doing, &error))?.pop().and_then(|it| it.err());
        Ok(refusal.map(|(_, code)| code).filter(|&code| code != Code::TopicAlreadyExists))
    }

    /// `None` if we may not see it.
    fn setting(&mut self, of: &ResourceSpecifier<'_>, name: &str) -> Result<Option<usize>> {
        let context = self.context.clone();
        let options = AdminOptions::new().request_timeout(Some(PATIENCE));
        let described = context.wait_for(self.admin()?.describe_configs([of], &options));
        Ok(described.ok().and_then(|mut all| all.pop()?.ok()?.get(name)?.value.as_ref()?.parse().ok()))
    }

    pub fn cluster(&self) -> Result<Cluster> {
        let metadata =
            self.persevere("listing the topics", |wait| self.producer.client().fetch_metadata(None, wait))?;
        let replicas = metadata.topics().iter().filter_map(|topic| {
            Some((topic.name().to_owned(), topic.partitions().iter().map(|part| part.replicas().len()).min()?))
        });
        Ok(Cluster { brokers: metadata.brokers().len(), replicas: replicas.collect() })
    }

    /// Leaves out the topics whose settings we may not see.
    pub fn topic_settings(&mut self, topics: &[String]) -> Result<BTreeMap<String, HashMap<String, String>>> {
        if topics.is_empty() {
            return Ok(BTreeMap::new());
        }
        let context = self.context.clone();
        let options = AdminOptions::new().request_timeout(Some(PATIENCE));
        let topics: Vec<_> = topics.iter().map(|topic| ResourceSpecifier::Topic(topic)).collect();
        let described = context.wait_for(self.admin()?.describe_configs(&topics, &options)).unwrap_or_default();
        let settings = described.into_iter().flatten().filter_map(|resource| {
            let OwnedResourceSpecifier::Topic(topic) = resource.specifier else { return None };
            Some((topic, resource.entries.into_iter().filter_map(|entry| Some((entry.name, entry.value?))).collect()))
        });
        Ok(settings.collect())
    }
}
