//! Reading another program's compacted topic, such as Kafka Connect's offsets. It needs only the right to read that.

use std::collections::{BTreeMap, HashSet};
use std::time::{Duration, Instant};

use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::{Message, Offset, TopicPartitionList};

use super::client::{PATIENCE, Result, bad_setting};
use super::context::Context;
use super::url::KafkaUrl;

/// The last committed value of each key that no tombstone has removed.
type Values = BTreeMap<Vec<u8>, Vec<u8>>;

impl KafkaUrl {
    /// Of the topic that it names. `None` if there is no such topic.
    pub async fn latest_values(&self) -> tidegate_core::Result<Option<Values>> {
        let (url, context) = (self.clone(), Context::new(self));
        let broker = context.broker.clone();
        let read = tokio::task::spawn_blocking(move || read(&url, context)).await;
        Ok(read.map_err(|cause| super::interrupted_work(broker, &cause))??)
    }
}

fn read(url: &KafkaUrl, context: Context) -> Result<Option<Values>> {
    let topic = url.topic().unwrap_or_default();
    let doing = format!("reading topic {topic}");
    let failed = |error: KafkaError| context.failed(&doing, &error);
    let own = [
        ("isolation.level", "read_committed"),
        ("enable.partition.eof", "true"),
        ("fetch.wait.max.ms", "10"),
        ("group.id", "tidegate"),
        ("enable.auto.commit", "false"),
        ("auto.offset.reset", "earliest"),
    ];
    let consumer: BaseConsumer<_> =
        url.config(&own, false).create_with_context(context.clone()).map_err(bad_setting)?;
    let give_up_at = Instant::now() + PATIENCE;
    let metadata = loop {
        // Only a poll fetches a token, or notices a refused login.
        consumer.poll(Duration::from_millis(20));
        context.check(&doing)?;
        match consumer.fetch_metadata(Some(topic), Duration::from_secs(2)) {
            Err(_) if Instant::now() < give_up_at => {}
            outcome => break outcome.map_err(failed)?,
        }
    };
    let Some(found) = metadata.topics().first() else { return Ok(None) };
    match found.error().map(Code::from) {
        None => {}
        Some(Code::UnknownTopicOrPartition | Code::UnknownTopic) => return Ok(None),
        Some(code) => return Err(failed(KafkaError::MetadataFetch(code))),
    }
    let mut unread: HashSet<_> = found.partitions().iter().map(|partition| partition.id()).collect();
    let mut starts = TopicPartitionList::new();
    unread.iter().try_for_each(|id| starts.add_partition_offset(topic, *id, Offset::Beginning)).map_err(failed)?;
    consumer.assign(&starts).map_err(failed)?;

    let mut values = Values::new();
    while !unread.is_empty() {
        match consumer.poll(PATIENCE).unwrap_or(Err(KafkaError::MessageConsumption(Code::OperationTimedOut))) {
            Ok(message) => {
                let key = message.key().unwrap_or_default();
                match message.payload() {
                    Some(value) => values.insert(key.to_vec(), value.to_vec()),
                    None => values.remove(key),
                };
            }
            Err(KafkaError::PartitionEOF(id)) => drop(unread.remove(&id)),
            Err(error) if error.rdkafka_error_code() == Some(Code::GroupAuthorizationFailed) => {}
            Err(error) => return Err(failed(error)),
        }
    }
    Ok(Some(values))
}
