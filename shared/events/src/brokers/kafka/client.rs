//! The blocking calls to Kafka.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use rdkafka::admin::AdminClient;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode as Code};
use rdkafka::message::{Header, OwnedHeaders};
use rdkafka::producer::{BaseProducer, BaseRecord, Producer, PurgeConfig};
use rdkafka::{Message, Offset, TopicPartitionList};
use tidegate_core::retry::Policy;

use super::context::{Context, Trouble};
use super::known_topic::KnownTopic;
use super::url::{KafkaUrl, QUEUE_BYTES};
use crate::error::EventError;
use crate::event::Events;

pub const PATIENCE: Duration = Duration::from_secs(15);
pub const BATCH_BYTES: &str = "262144";
pub const TRANSACTION_TIMEOUT_MS: &str = "600000";
/// Each pause is a poll of the producer, which serves its callbacks.
const POLLING: Policy = Policy::every(1).within(PATIENCE);
const FULL_QUEUE: Policy = Policy::every(2).within(PATIENCE);

pub type Result<T> = std::result::Result<T, EventError>;

pub struct Client {
    pub(super) url: KafkaUrl,
    pub(super) context: Context,
    pub(super) producer: Arc<BaseProducer<Context>>,
    pub(super) admin: Option<AdminClient<Context>>,
    /// The topics known to exist.
    pub(super) topics: HashMap<String, KnownTopic>,
    /// That of the last topic for which it was left to us.
    pub(super) replication: Option<Replication>,
    /// Of any topic seen so far, which the position's is from the start. The cluster has had so many brokers.
    pub(super) most_replicas: i32,
    transaction: Transaction,
}

#[derive(Clone, Copy)]
pub enum Replication {
    /// By the URL or a property.
    Given(i32),
    /// By us, and lowered until the cluster has enough brokers.
    Chosen(i32),
    BrokersDefault,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Transaction {
    None,
    Open,
    /// It can be aborted only once the commit has failed for good.
    Committing,
}

impl Client {
    /// Fences every earlier producer with this transactional id, and settles its last transaction.
    pub fn start(url: KafkaUrl, context: Context, transactional_id: &str) -> Result<Self> {
        let queue = (QUEUE_BYTES >> 10).to_string();
        let own = [
            ("transactional.id", transactional_id),
            ("transaction.timeout.ms", TRANSACTION_TIMEOUT_MS),
            ("partitioner", "murmur2_random"),
            ("batch.size", BATCH_BYTES),
            ("queue.buffering.max.kbytes", &queue),
            // Each topic's own limit is what counts.
            ("message.max.bytes", "16000000"),
            // Each report of success is checked for an offset.
            ("delivery.report.only.error", "false"),
            // Makes its watermarks count open transactions.
            ("isolation.level", "read_uncommitted"),
        ];
        let producer: BaseProducer<_> =
            url.config(&own, true).create_with_context(context.clone()).map_err(bad_setting)?;
        let producer = Arc::new(producer);
        if url.uses_iam {
            // Only a poll renews the token, which must not lapse while there is nothing to publish.
            let producer = Arc::downgrade(&producer);
            std::thread::spawn(move || {
                while producer.upgrade().map(|producer| producer.poll(Duration::ZERO)).is_some() {
                    std::thread::sleep(Duration::from_secs(1));
                }
            });
        }
        let client = Self {
            url,
            context,
            producer,
            admin: None,
            topics: HashMap::new(),
            replication: None,
            most_replicas: 0,
            transaction: Transaction::None,
        };
        client.persevere("starting transactions", |wait| client.producer.init_transactions(wait))?;
        client.context.has_logged_in.store(true, Ordering::Relaxed);
        Ok(client)
    }

    /// Repeats a call in short waits, between which a refused login or a token's refresh is noticed.
    pub(super) fn persevere<T>(&self, doing: &str, call: impl Fn(Duration) -> KafkaResult<T>) -> Result<T> {
        self.repeat(doing, || self.context.check(doing), call)
    }

    fn repeat<T>(
        &self,
        doing: &str,
        check: impl Fn() -> Result<()>,
        call: impl Fn(Duration) -> KafkaResult<T>,
    ) -> Result<T> {
        let mut backoff = POLLING.start();
        let mut wait = Duration::from_millis(250);
        loop {
            self.producer.poll(backoff.next_pause());
            check()?;
            let error = match call(wait) {
                Ok(done) => return Ok(done),
                Err(error) => error,
            };
            if !is_transient(&error) || backoff.is_spent() {
                self.producer.poll(backoff.next_pause());
                return Err(self.producer_failed(doing, &error));
            }
            wait = (wait * 2).min(Duration::from_secs(4));
        }
    }

    /// The last committed value in a topic of one partition.
    pub fn last_value(&mut self, topic: &str) -> Result<Option<Vec<u8>>> {
        const DOING: &str = "reading the position";
        if !self.exists(topic)? {
            return Ok(None);
        }
        let own = [
            ("isolation.level", "read_committed"),
            ("enable.partition.eof", "true"),
            ("fetch.wait.max.ms", "10"),
            ("group.id", topic),
            ("enable.auto.commit", "false"),
            ("auto.offset.reset", "earliest"),
        ];
        let consumer: BaseConsumer<_> =
            self.url.config(&own, false).create_with_context(self.context.clone()).map_err(bad_setting)?;
        let (first, end) = self.persevere(DOING, |wait| self.producer.client().fetch_watermarks(topic, 0, wait))?;
        // A committed reader stops at the first open transaction, and would miss whatever follows that.
        self.persevere(DOING, |wait| {
            consumer.poll(Duration::from_millis(1));
            let (_, settled) = consumer.fetch_watermarks(topic, 0, wait)?;
            if settled < end {
                std::thread::sleep(Duration::from_millis(50));
                return Err(KafkaError::MetadataFetch(Code::OperationTimedOut));
            }
            Ok(())
        })?;
        // Compaction lags, so look only at the end, and further back if all there was aborted.
        let mut from = end;
        let mut span = 16;
        while from > first {
            from = (end - span).max(first);
            span *= 16;
            if let Some(value) = self.read_to_end(&consumer, topic, from)? {
                // Closing a consumer takes a tenth of a second, for which no window need wait.
                std::thread::spawn(move || drop(consumer));
                return Ok(Some(value));
            }
        }
        Ok(None)
    }

    fn read_to_end(&self, consumer: &BaseConsumer<Context>, topic: &str, from: i64) -> Result<Option<Vec<u8>>> {
        let failed = |error| self.context.failed("reading the position", &error);
        let mut start = TopicPartitionList::new();
        start
            .add_partition_offset(topic, 0, Offset::Offset(from))
            .and_then(|()| consumer.assign(&start))
            .map_err(failed)?;
        let mut last = None;
        loop {
            match consumer.poll(PATIENCE).unwrap_or(Err(KafkaError::MessageConsumption(Code::OperationTimedOut))) {
                Ok(message) => last = message.payload().map(<[u8]>::to_vec),
                Err(KafkaError::PartitionEOF(_)) => return Ok(last),
                // It joins no group, and needs the name only because the library insists on one.
                Err(error) if error.rdkafka_error_code() == Some(Code::GroupAuthorizationFailed) => {}
                Err(error) => return Err(failed(error)),
            }
        }
    }

    /// Once the producer has been fenced, its calls say only that something fatal has happened.
    fn producer_failed(&self, doing: &str, error: &KafkaError) -> EventError {
        match self.producer.client().fatal_error() {
            Some((code, cause)) => self.context.explain(doing, Trouble { code: Some(code), cause }),
            None => self.context.failed(doing, error),
        }
    }

    pub fn publish(&mut self, lot: &Events) -> Result<()> {
        let one_topic = self.url.topic.clone();
        for event in &lot.events {
            let topic = one_topic.as_ref().unwrap_or(&event.topic.name);
            self.make_way_for(event, topic)?;
            self.check_placement(event, topic)?;
            let headers = (!event.headers.is_empty()).then(|| {
                lot.nullable_headers(event)
                    .fold(OwnedHeaders::new(), |all, (key, value)| all.insert(Header { key, value }))
            });
            let key = lot.part(&event.key);
            let payload = lot.part(&event.value);
            // Events with no key keep their order only by sharing a partition.
            self.send(BaseRecord {
                partition: event.placement.partition.or(key.is_none().then_some(0)),
                timestamp: event.placement.timestamp,
                key,
                payload,
                headers,
                ..BaseRecord::to(topic)
            })?;
        }
        self.producer.poll(Duration::ZERO);
        self.context.check("publishing")
    }

    pub fn send(&mut self, mut record: BaseRecord<'_, [u8], [u8]>) -> Result<()> {
        if self.transaction == Transaction::None {
            self.producer.begin_transaction().map_err(|error| self.producer_failed("publishing", &error))?;
            self.transaction = Transaction::Open;
        }
        let mut backoff = None;
        while let Err((error, returned)) = self.producer.send(record) {
            let backoff = backoff.get_or_insert_with(|| FULL_QUEUE.start());
            self.producer.poll(backoff.next_pause());
            self.context.check("publishing")?;
            if error.rdkafka_error_code() != Some(Code::QueueFull) || backoff.is_spent() {
                return Err(self.producer_failed("publishing", &error));
            }
            record = returned;
        }
        Ok(())
    }

    /// The library's own flush waits in steps of 100 ms.
    pub(super) fn flush(&self) -> Result<()> {
        let mut backoff = POLLING.start();
        while self.producer.flush(Duration::ZERO).is_err() && !backoff.is_spent() {
            self.producer.poll(backoff.next_pause());
            self.context.check("publishing")?;
        }
        self.producer.flush(Duration::ZERO).map_err(|error| self.producer_failed("publishing", &error))?;
        self.context.check("publishing")
    }

    pub fn commit(&mut self) -> Result<()> {
        self.flush()?;
        self.transaction = Transaction::Committing;
        self.persevere("committing", |wait| self.producer.commit_transaction(wait))?;
        self.transaction = Transaction::None;
        Ok(())
    }

    /// Goes ahead whatever has failed before, which is most often the reason for it.
    pub fn abort(&mut self) -> Result<()> {
        if self.transaction == Transaction::None {
            return Ok(());
        }
        self.producer.purge(PurgeConfig::default().queue());
        let abort = |wait| self.producer.flush(wait).and_then(|()| self.producer.abort_transaction(wait));
        self.repeat("aborting", || Ok(()), abort)?;
        self.transaction = Transaction::None;
        Ok(())
    }

    /// A commit that has been asked for holds its position too, so it may as well succeed.
    pub fn end_transaction(&mut self) -> Result<()> {
        let commit = |wait| self.producer.commit_transaction(wait);
        if self.transaction == Transaction::Committing && self.repeat("committing", || Ok(()), commit).is_ok() {
            return Ok(());
        }
        match self.abort() {
            // The producer that fenced us has aborted it.
            Err(EventError::Interrupted(_)) => Ok(()),
            outcome => outcome,
        }
    }
}

fn is_transient(error: &KafkaError) -> bool {
    match error {
        KafkaError::Transaction(error) => error.is_retriable(),
        other => matches!(
            other.rdkafka_error_code(),
            Some(
                Code::OperationTimedOut
                    | Code::BrokerTransportFailure
                    | Code::AllBrokersDown
                    | Code::NotLeaderForPartition
                    | Code::LeaderNotAvailable
                    | Code::OffsetNotAvailable
            )
        ),
    }
}

/// The text is librdkafka's own, which names a setting and never repeats a password.
pub fn bad_setting(error: KafkaError) -> EventError {
    EventError::BadSetting(match error {
        KafkaError::ClientConfig(_, reason, ..) | KafkaError::ClientCreation(reason) => reason,
        other => other.to_string(),
    })
}
