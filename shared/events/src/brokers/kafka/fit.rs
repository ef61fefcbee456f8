//! What a topic will take. A broker refuses a whole batch for its size or for one record, and does not say which.

use super::client::{BATCH_BYTES, Client, Result};
use super::known_topic::{KnownTopic, Rules};
use crate::error::EventError;
use crate::event::Event;

/// What a batch adds around one message.
pub const FRAMING_BYTES: usize = 128;
/// The most that a batch adds for each further message, and for each header.
const RECORD_BYTES: usize = 32;
/// So much is sent without asking for the topic's limit.
pub const USUALLY_FITS: usize = 16 << 10;
/// Kafka's default, for a topic whose settings we may not see.
const USUAL_LIMIT: usize = 1_000_000;

impl Client {
    pub fn rules_of(&mut self, topic: &str) -> Result<Rules> {
        self.create_if_missing(topic, false)?;
        if let Some(rules) = self.topics.get(topic).and_then(|known| known.rules) {
            return Ok(rules);
        }
        let settings = self.topic_settings(&[topic.to_owned()])?.remove(topic).unwrap_or_default();
        let limit = settings.get("max.message.bytes").and_then(|limit| limit.parse().ok()).unwrap_or(USUAL_LIMIT);
        let batch = self.url.setting("batch.size").unwrap_or(BATCH_BYTES).parse().unwrap_or(usize::MAX);
        let is_compacted = settings.get("cleanup.policy").is_some_and(|policy| policy.contains("compact"));
        let rules = Rules { limit, takes_full_batches: batch <= limit.saturating_sub(FRAMING_BYTES), is_compacted };
        self.topics.entry(topic.to_owned()).or_default().rules = Some(rules);
        Ok(rules)
    }

    /// librdkafka would hold a record for a partition that is missing until it timed out.
    pub(super) fn check_placement(&mut self, event: &Event, topic: &str) -> Result<()> {
        let Some(partition) = event.placement.partition else { return Ok(()) };
        let count = |client: &Self| client.topics.get(topic).map_or(0, |known| known.partitions);
        let is_there = |client: &Self| usize::try_from(partition).is_ok_and(|index| index < count(client));
        if is_there(self) || self.look_up(topic)? && is_there(self) {
            return Ok(());
        }
        let (topic, subject, partitions) = (topic.to_owned(), event.topic.about.to_string(), count(self));
        Err(EventError::NoSuchPartition { topic, subject, partition, partitions })
    }

    /// A producer has one batch size for all topics, so it is flushed before a batch could outgrow a smaller limit.
    pub(super) fn make_way_for(&mut self, event: &Event, topic: &str) -> Result<()> {
        let size = event.size() + RECORD_BYTES * (1 + event.headers.len());
        if let Some(known) = self.topics.get_mut(topic) {
            known.queued_bytes = known.queued_bytes.saturating_add(size);
            let has_room = known.rules.map_or(known.queued_bytes <= USUALLY_FITS, |rules| rules.takes_full_batches);
            if has_room && event.key.is_some() {
                return Ok(());
            }
        } else {
            self.create_if_missing(topic, false)?;
            self.topics.entry(topic.to_owned()).or_default();
            return self.make_way_for(event, topic);
        }
        let rules = self.rules_of(topic)?;
        if rules.is_compacted && event.key.is_none() {
            return Err(EventError::NeedsAKey { topic: topic.to_owned(), subject: event.topic.about.to_string() });
        }
        let is_full = |known: &&mut KnownTopic| known.queued_bytes > rules.limit.saturating_sub(FRAMING_BYTES);
        match self.topics.get_mut(topic).filter(is_full).filter(|_| !rules.takes_full_batches) {
            Some(known) => known.queued_bytes = size,
            None => return Ok(()),
        }
        self.flush()
    }
}
