//! The [`Target`] port for every broker: encodes, deals with bodies that are too large, and publishes in order.

use std::sync::Arc;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use chrono::Utc;
use tidegate_core::stored::digest;
use tidegate_core::{Batch, BlobStore, Chunk, Claim, Held, Pending, Receipt, Result, Stamp, Target, Topics};

use crate::debezium::{Encoder, Names, Wants};
use crate::encode::Encode;
use crate::error::EventError;
use crate::event::{Events, Mark, Topic};
use crate::json::{JsonBuffer, quoted};
use crate::librarian::LibrarianEncoder;
use crate::properties::Properties;

/// Events go out in lots of about this size, however much larger than their rows they are.
const LOT_BYTES: usize = 512 << 10;

/// The most that a message's key, headers and body may hold together.
pub struct Limit {
    pub bytes: usize,
    /// The broker's setting that raises it.
    pub setting: &'static str,
}

#[async_trait]
pub trait Broker: Send {
    fn address(&self) -> String;

    fn wants(&self) -> Wants;

    /// Also returns how many events of the entry at its position it holds.
    async fn recover(&mut self, claim: &Claim) -> Result<(Held, u32)>;

    /// The limit, if a message of `size` bytes would exceed it.
    async fn exceeded_limit(&mut self, _topic: &Topic, _size: usize) -> Result<Option<Limit>> {
        Ok(None)
    }

    /// No message up to this size exceeds any limit.
    fn safe_size(&self) -> usize {
        usize::MAX
    }

    async fn publish(&mut self, events: Events) -> Result<()>;

    async fn commit(&mut self, stamp: &Stamp) -> Result<Receipt>;

    async fn discard(&mut self) -> Result<()> {
        Ok(())
    }

    async fn close(&mut self) {}

    /// Sent, and not yet confirmed.
    fn bytes_in_flight(&self) -> usize {
        0
    }

    fn is_overdue(&self) -> bool {
        false
    }

    fn portion(&self) -> usize {
        usize::MAX
    }
}

pub struct EventTarget {
    pub broker: Box<dyn Broker>,
    pub overflow: Option<Arc<dyn BlobStore>>,
}

impl EventTarget {
    pub fn debezium(self, prefix: &str, database: &str, properties: Properties) -> Box<dyn Target> {
        let names = Names { prefix: prefix.to_owned(), database: database.to_owned() };
        let encoder = Encoder::new(names, properties, self.broker.wants());
        self.with(encoder)
    }

    /// `database` is Postgres's; a collection's name holds its own.
    pub fn librarian(self, topic: &str, database: &str) -> Box<dyn Target> {
        let encoder = LibrarianEncoder::new(topic, database, self.broker.wants());
        self.with(encoder)
    }

    #[cfg(feature = "nats")]
    pub fn nats_connector(self, stream: &str) -> Box<dyn Target> {
        self.with(crate::nats_connector::ConnectorEncoder::new(stream))
    }

    fn with(self, encoder: impl Encode + 'static) -> Box<dyn Target> {
        let Self { broker, overflow } = self;
        Box::new(Publisher { broker, encoder, overflow, has_writes: false, sent: Sent::default() })
    }
}

struct Publisher<E> {
    broker: Box<dyn Broker>,
    encoder: E,
    overflow: Option<Arc<dyn BlobStore>>,
    has_writes: bool,
    sent: Sent,
}

#[derive(Default)]
struct Sent {
    events: usize,
    bytes: usize,
    /// Spent encoding and publishing.
    time: Duration,
}

impl<E: Encode> Publisher<E> {
    async fn encode_each<T>(
        &mut self,
        items: impl Iterator<Item = T>,
        encode: impl Fn(&mut E, T) -> Result<()>,
    ) -> Result<()> {
        let started = Instant::now();
        self.encoder.set_time(Utc::now().timestamp_micros());
        for item in items {
            encode(&mut self.encoder, item)?;
            if self.encoder.out().bytes.len() >= LOT_BYTES {
                self.publish().await?;
            }
        }
        self.publish().await?;
        self.sent.time += started.elapsed();
        Ok(())
    }

    async fn publish(&mut self) -> Result<()> {
        let safe_size = self.broker.safe_size();
        for index in 0..self.encoder.out().events.len() {
            if self.encoder.out().events[index].size() > safe_size {
                self.make_fit(index).await?;
            }
        }
        let events = self.encoder.out().take();
        if events.events.is_empty() {
            return Ok(());
        }
        self.has_writes = true;
        self.sent.events += events.events.len();
        self.sent.bytes += events.bytes.len();
        self.broker.publish(events).await
    }

    /// Moves a body that is too large to the overflow store, and leaves a pointer in its place.
    async fn make_fit(&mut self, index: usize) -> Result<()> {
        let out = self.encoder.out();
        let (topic, size) = (out.events[index].topic.clone(), out.events[index].size());
        let Some(Limit { bytes: limit, setting }) = self.broker.exceeded_limit(&topic, size).await? else {
            return Ok(());
        };
        if let (Some(store), Some(value)) = (&self.overflow, out.events[index].value.clone()) {
            let (body, length) = (bytes::Bytes::copy_from_slice(&out.bytes[value.clone()]), value.len());
            let path = format!("{}/{}.json", topic.name, digest(&body));
            store.put(&path, body).await?;
            let url = quoted(&format!("{}/{path}", store.address()));
            out.events[index].value = Some(
                out.span(|out| out.formatted(format_args!("{{\"overflow\":{{\"url\":{url},\"bytes\":{length}}}}}"))),
            );
            if out.events[index].size() <= limit {
                return Ok(());
            }
        }
        let key = out.events[index].key.clone().map(|key| String::from_utf8_lossy(&out.bytes[key]));
        let key = key
            .as_deref()
            .map_or("null", |key| key.split_once("\"payload\":").map_or(key, |(_, rest)| &rest[..rest.len() - 1]));
        let subject = format!("{}, key {key:.500},", topic.subject);
        Err(EventError::TooLarge { subject, size, limit, broker: self.broker.address(), setting }.into())
    }
}

impl Topics for crate::destinations::Destinations {
    fn choose(&mut self, table: &tidegate_core::TableName) -> String {
        self.of(table)
    }

    fn keep(&mut self, table: &tidegate_core::TableName, topic: &str) {
        Self::keep(self, table, topic);
    }
}

#[async_trait]
impl<E: Encode> Target for Publisher<E> {
    fn address(&self) -> String {
        self.broker.address()
    }

    fn topics(&mut self) -> Option<&mut dyn Topics> {
        Some(self.encoder.destinations()?)
    }

    async fn recover(&mut self, claim: &Claim) -> Result<Held> {
        let (held, parts) = self.broker.recover(claim).await?;
        self.has_writes = false;
        self.encoder.resume(match &held.stamp {
            Some(Stamp { progress, .. }) => {
                Mark { position: progress.position.clone(), parts, backfill: Some(progress.backfill.clone()) }
            }
            None => Mark::default(),
        });
        Ok(held)
    }

    async fn write(&mut self, batch: &Batch) -> Result<()> {
        self.encode_each(batch.entries.iter(), E::entry).await
    }

    async fn load(&mut self, chunk: &Chunk) -> Result<()> {
        if chunk.starts_table {
            self.encoder.set_time(Utc::now().timestamp_micros());
            self.encoder.start_load(chunk)?;
        }
        self.encode_each(0..chunk.rows.len(), |encoder, index| encoder.row(chunk, index)).await
    }

    fn pending(&self) -> Pending {
        let (Sent { events, bytes, time }, portion) = (&self.sent, self.broker.portion());
        // What is in flight, and one more batch or portion, at the pace so far.
        let next = portion.saturating_mul(bytes / events.max(&1)).min(4 * LOT_BYTES);
        let share = (self.broker.bytes_in_flight() + next).min(*bytes) as f64 / LOT_BYTES.max(*bytes) as f64;
        let (has_writes, is_overdue) = (self.has_writes, self.broker.is_overdue());
        Pending { has_writes, time_to_commit: time.mul_f64(share), is_overdue, portion }
    }

    async fn commit(&mut self, stamp: &Stamp) -> Result<Receipt> {
        let receipt = self.broker.commit(stamp).await?;
        self.has_writes = false;
        Ok(receipt)
    }

    async fn discard(&mut self) -> Result<()> {
        self.has_writes = false;
        self.broker.discard().await
    }

    async fn close(&mut self) {
        self.broker.close().await;
    }
}
