//! The [`Target`] port for every broker: encodes, deals with bodies that are too large, and publishes in order.

use std::sync::Arc;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use chrono::Utc;
use tidegate_core::{Batch, BlobStore, Chunk, Claim, Held, Pending, Receipt, Result, Stamp, Target, Topics};

use crate::broker::Broker;
use crate::codecs::registry::OpenGlue;
use crate::debezium::{Encoder, Names};
use crate::encode::Encode;
use crate::event::{Events, Mark};
use crate::overflow::{Overflow, make_all_fit};
use crate::properties::Properties;

/// Events go out in lots of about this size, however much larger than their rows they are.
const LOT_BYTES: usize = 512 << 10;

pub struct EventTarget {
    pub broker: Box<dyn Broker>,
    pub overflow: Option<Arc<dyn BlobStore>>,
    /// For the converter that has its schemas there.
    pub open_glue: Option<OpenGlue>,
}

impl EventTarget {
    pub fn debezium(self, prefix: &str, database: &str, properties: Properties) -> Result<Box<dyn Target>> {
        let names = Names { prefix: prefix.to_owned(), database: database.to_owned() };
        let codecs = properties.converters.codecs(self.open_glue)?;
        let encoder = Encoder::new(names, properties, codecs, self.broker.wants());
        Ok(self.encoded_by(encoder))
    }

    /// For any other format.
    pub fn encoded_by(self, encoder: impl Encode + 'static) -> Box<dyn Target> {
        let Self { broker, overflow, .. } = self;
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

    async fn take_fitting(&mut self, is_trial: bool) -> Result<Events> {
        let completed = self.complete(is_trial).await;
        // Also after a failure, or the events of a trial would go out with the next lot.
        let events = self.encoder.out().take();
        completed.map(|()| events)
    }

    async fn complete(&mut self, is_trial: bool) -> Result<()> {
        self.encoder.settle().await?;
        if self.broker.wants().json_keys {
            self.encoder.out().turn_keys_and_headers_into_json();
        }
        let overflow = Overflow { store: self.overflow.as_deref(), is_trial };
        make_all_fit(self.encoder.out(), &mut *self.broker, overflow).await
    }

    async fn publish(&mut self) -> Result<()> {
        let events = self.take_fitting(false).await?;
        if events.events.is_empty() {
            return Ok(());
        }
        self.has_writes = true;
        self.sent.events += events.events.len();
        self.sent.bytes += events.bytes.len();
        self.broker.publish(events).await
    }
}

#[async_trait]
impl<E: Encode> Target for Publisher<E> {
    fn address(&self) -> String {
        self.broker.address()
    }

    fn topics(&mut self) -> Option<&mut dyn Topics> {
        self.encoder.topics()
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

    async fn check(&mut self, chunk: &Chunk) -> Result<()> {
        for index in 0..chunk.rows.len() {
            let encoded = self.encoder.row(chunk, index);
            if encoded.is_err() || index + 1 == chunk.rows.len() || self.encoder.out().bytes.len() >= LOT_BYTES {
                self.take_fitting(true).await.and(encoded)?;
            }
        }
        Ok(())
    }

    fn pending(&self) -> Pending {
        let Sent { events, bytes, time } = self.sent;
        let portion = self.broker.portion();
        // What is in flight, and one more batch or portion, at the pace so far.
        let next = portion.saturating_mul(bytes / events.max(1)).min(4 * LOT_BYTES);
        let share = (self.broker.bytes_in_flight() + next).min(bytes) as f64 / LOT_BYTES.max(bytes) as f64;
        Pending {
            has_writes: self.has_writes,
            time_to_commit: time.mul_f64(share),
            is_overdue: self.broker.is_overdue(),
            portion,
        }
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
