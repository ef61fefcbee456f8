//! `tidegate doctor` for Kafka. It writes no record and creates no topic.
//!
//! It starts transactions under an id of its own. That proves the login, the time-out and the broker's transaction log,
//! where the pipeline's id would fence a running window.

use std::collections::HashMap;

use tidegate_core::{Findings, Held, Result, Severity};

use super::{Kafka, Link};
use crate::broker::Broker;

const CHECK: &str = "target.topics";

impl Kafka {
    /// `topics` are those that the pipeline has chosen so far, each with whether its events have a key. Returns `None`
    /// if the position could not be read.
    pub async fn examine(
        mut self,
        pipeline: &str,
        topics: Vec<(String, bool)>,
        sends_truncates: bool,
        findings: &mut Findings,
    ) -> Result<Option<Held>> {
        if self.url.remove_setting("transactional.id") {
            let message = "--target sets transactional.id, so any pipeline with the same URL fences this one";
            findings.warn("target.transactions", message, "Leave transactional.id out of --target");
        }
        self.link = Some(Link::new(self.start_client(pipeline, "doctor").await?));
        findings.pass("target.connection", format!("{} takes transactions", self.address()));
        findings.warn(
            "target.consumers",
            "a consumer that reads uncommitted, as Java's do by default, misses nothing but also sees the events of \
             killed windows. The broker does not show which do",
            "isolation.level=read_committed, in every consumer",
        );
        let cluster = self.call(|client| client.cluster()).await?;
        if let Some(replicas) = self.url.creation.replicas.filter(|&replicas| replicas as usize > cluster.brokers) {
            let is_created = cluster.replicas.contains_key(&self.position_topic);
            findings.add(
                if is_created { Severity::Warning } else { Severity::Blocker },
                CHECK,
                format!("no topic can be created with {replicas} replicas on {} brokers", cluster.brokers),
                format!("replicas={} in --target", cluster.brokers),
            );
        }
        let mut topics: HashMap<_, _> = match &self.url.topic {
            Some(topic) => [(topic.clone(), topics.iter().all(|(_, has_keys)| *has_keys))].into(),
            None => topics.into_iter().collect(),
        };
        topics.insert(self.position_topic.clone(), true);
        topics.retain(|topic, _| cluster.replicas.contains_key(topic));
        let names: Vec<_> = topics.keys().cloned().collect();
        for (topic, settings) in self.call(move |client| client.topic_settings(&names)).await? {
            let (Some(&has_keys), Some(&replicas)) = (topics.get(&topic), cluster.replicas.get(&topic)) else {
                continue;
            };
            let is_position = topic == self.position_topic;
            Described { topic, settings, replicas, has_keys, is_position, sends_truncates }
                .check(cluster.brokers, findings);
        }
        match self.read_position().await {
            Ok(stamp) => Ok(Some(Held::atomic(stamp))),
            // A killed window's open transaction hides it until the next window settles that.
            Err(error) if error.kind() == tidegate_core::ErrorKind::Transient => {
                findings.explain(Severity::Warning, "target.position", error);
                Ok(None)
            }
            Err(error) => Err(error),
        }
    }
}

struct Described {
    topic: String,
    settings: HashMap<String, String>,
    replicas: usize,
    has_keys: bool,
    is_position: bool,
    sends_truncates: bool,
}

impl Described {
    fn check(&self, brokers: usize, findings: &mut Findings) {
        let topic = &self.topic;
        let replicas = self.replicas;
        let setting = |name: &str| self.settings.get(name).map_or("", String::as_str);
        let alter = |to: &str| format!("kafka-configs.sh --alter --topic {topic} --add-config {to}");
        if self.is_position && setting("cleanup.policy").contains("delete") && setting("retention.ms") != "-1" {
            let message =
                format!("topic {topic} holds the position and lets it expire, which would stop an idle pipeline");
            findings.warn(CHECK, message, alter("cleanup.policy=compact"));
        }
        if !self.has_keys && setting("cleanup.policy").contains("compact") {
            let message = format!("topic {topic} is compacted, so it refuses the events of a table with no key");
            findings.block(CHECK, message, alter("cleanup.policy=delete"));
        } else if self.sends_truncates && !self.is_position && setting("cleanup.policy").contains("compact") {
            let message =
                format!("topic {topic} is compacted, so a truncate, which has no key, would stop the pipeline");
            findings.warn(CHECK, message, format!("--set skipped.operations=t, or {}", alter("cleanup.policy=delete")));
        }
        if setting("unclean.leader.election.enable") == "true" {
            let message = format!("topic {topic} may elect a leader that lacks committed events");
            findings.warn(CHECK, message, alter("unclean.leader.election.enable=false"));
        }
        match setting("min.insync.replicas").parse::<usize>() {
            _ if replicas == 1 && brokers > 1 => {
                let message = format!("topic {topic} has one replica, so it is lost with one broker's disk");
                findings.warn(
                    CHECK,
                    message,
                    "Add replicas with kafka-reassign-partitions.sh, and replicas= to --target",
                );
            }
            Ok(1) if replicas > 2 => {
                let message = format!("topic {topic} confirms a write that only one broker holds");
                findings.warn(CHECK, message, alter("min.insync.replicas=2"));
            }
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_topic_that_one_broker_can_lose_is_named() {
        let fixes = |replicas, brokers, least: &str| {
            let settings = [("min.insync.replicas".to_owned(), least.to_owned())].into();
            let mut findings = Findings::default();
            Described {
                topic: "t".into(),
                settings,
                replicas,
                has_keys: true,
                is_position: false,
                sends_truncates: false,
            }
            .check(brokers, &mut findings);
            findings.0.into_iter().filter_map(|finding| finding.fix).collect::<String>()
        };
        assert!(fixes(1, 3, "1").contains("Add replicas"));
        assert!(fixes(3, 3, "1").contains("min.insync.replicas=2"));
        assert_eq!(fixes(3, 3, "2") + &fixes(1, 1, "1"), "");
    }
}
