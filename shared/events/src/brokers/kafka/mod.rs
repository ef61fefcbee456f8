//! Kafka. One transaction holds the events and the position, which has a compacted topic of its own.
//!
//! Starting transactions is the fence: it settles whatever an earlier window left open, and makes that window's next
//! write fail. The position is read only after that. A consumer group's offset would be a simpler place for it, but
//! those expire.

mod client;
mod compacted;
mod context;
mod doctor;
mod fit;
mod known_topic;
mod topics;
mod url;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use async_trait::async_trait;
use rdkafka::producer::BaseRecord;
use tidegate_core::stored::Stored;
use tidegate_core::{Claim, Held, Receipt, Result, Stamp};
use tokio::sync::{Mutex, oneshot};

use self::client::{Client, TRANSACTION_TIMEOUT_MS};
use self::context::Context;
use self::fit::{FRAMING_BYTES, USUALLY_FITS};
pub use self::url::KafkaUrl;
use self::url::QUEUE_BYTES;
use crate::broker::{Broker, Limit, Wants};
use crate::error::EventError;
use crate::event::{Events, Topic};

const LONGEST_CLOSE: Duration = Duration::from_secs(10);

pub struct Kafka {
    url: KafkaUrl,
    position_topic: String,
    pipeline: String,
    link: Option<Link>,
    /// When the open transaction began, and its bytes.
    open: Option<(Instant, usize)>,
}

/// A call that is cancelled goes on in its thread, so the client is shared with that.
struct Link {
    client: Arc<Mutex<Client>>,
    is_closing: Arc<AtomicBool>,
    /// Stays set if the call is cancelled.
    is_in_call: bool,
}

impl Link {
    fn new(client: Client) -> Self {
        Self { is_closing: client.context.is_closing.clone(), client: Arc::new(Mutex::new(client)), is_in_call: false }
    }

    /// Ends the open transaction, which would hold up committed readers. The thread is its own, because closing the
    /// client waits, and a runtime that shuts down would wait with it.
    fn close(self) -> oneshot::Receiver<Result<(), EventError>> {
        self.is_closing.store(true, Ordering::Relaxed);
        let (ended, end) = oneshot::channel();
        std::thread::spawn(move || {
            let outcome = self.client.blocking_lock().end_transaction();
            drop(ended.send(outcome));
        });
        end
    }
}

impl Kafka {
    pub fn new(url: KafkaUrl, pipeline: &str) -> Self {
        Self {
            url,
            position_topic: format!("_tidegate.{pipeline}"),
            pipeline: pipeline.to_owned(),
            link: None,
            open: None,
        }
    }

    async fn call<T: Send + 'static>(
        &mut self,
        call: impl FnOnce(&mut Client) -> Result<T, EventError> + Send + 'static,
    ) -> Result<T> {
        let interrupted = EventError::Interrupted(self.address());
        let link = self.link.as_mut().filter(|link| !link.is_in_call).ok_or(interrupted)?;
        link.is_in_call = true;
        let mut client = link.client.clone().lock_owned().await;
        let outcome = self.blocking(move || Ok(call(&mut client))).await?;
        self.link.iter_mut().for_each(|link| link.is_in_call = false);
        Ok(outcome?)
    }

    async fn blocking<T: Send + 'static>(
        &mut self,
        work: impl FnOnce() -> Result<T, EventError> + Send + 'static,
    ) -> Result<T> {
        Ok(tokio::task::spawn_blocking(work).await.map_err(|cause| interrupted_work(self.address(), &cause))??)
    }

    /// With the owner in the transactional id, a trial that shares production's name cannot fence production.
    async fn start_client(&mut self, pipeline: &str, owner: &str) -> Result<Client> {
        let url = self.url.clone();
        let transactional_id = format!("tidegate.{pipeline}.{owner}");
        let context = Context::new(&url);
        self.blocking(move || Client::start(url, context, &transactional_id)).await
    }

    async fn read_position(&mut self) -> Result<Option<Stamp>> {
        let topic = self.position_topic.clone();
        let object = format!("the last record of topic {}", self.position_topic);
        let value = self.call(move |client| client.last_value(&topic)).await?;
        value.map(|value| Stamp::decode(&value, &object)).transpose()
    }

    fn configured_limit(&self) -> Option<usize> {
        self.url.setting("message.max.bytes")?.parse().ok()
    }
}

fn interrupted_work(broker: String, cause: &tokio::task::JoinError) -> EventError {
    EventError::Unavailable { broker, doing: "working".into(), cause: cause.to_string() }
}

/// For a window that is dropped before its end.
impl Drop for Kafka {
    fn drop(&mut self) {
        drop(self.link.take().map(Link::close));
    }
}

#[async_trait]
impl Broker for Kafka {
    fn address(&self) -> String {
        self.url.address()
    }

    fn wants(&self) -> Wants {
        Wants { tombstones: true, row_cursors: false, json_keys: false }
    }

    async fn recover(&mut self, claim: &Claim) -> Result<(Held, u32)> {
        self.close().await;
        self.link = Some(Link::new(self.start_client(&claim.pipeline, &claim.owner).await?));
        let mut stamp = self.read_position().await?;
        if let Some(other) = stamp.as_ref().filter(|stamp| claim.adopts && stamp.owner != claim.owner) {
            let fence = self.start_client(&claim.pipeline, &other.owner).await?;
            std::thread::spawn(move || drop(fence));
            stamp = self.read_position().await?.or(stamp);
        }
        Ok((Held::atomic(stamp), 0))
    }

    fn safe_size(&self) -> usize {
        self.configured_limit().map_or(USUALLY_FITS, |limit| USUALLY_FITS.min(limit.saturating_sub(FRAMING_BYTES)))
    }

    async fn exceeded_limit(&mut self, topic: &Topic, size: usize) -> Result<Option<Limit>> {
        let topic = self.url.topic.clone().unwrap_or_else(|| topic.name.clone());
        let limit = match self.configured_limit() {
            Some(limit) => limit,
            None => self.call(move |client| client.rules_of(&topic)).await?.limit.min(QUEUE_BYTES / 2),
        };
        let bytes = limit.saturating_sub(FRAMING_BYTES);
        Ok((size > bytes)
            .then_some(Limit { bytes, setting: "the topic's max.message.bytes, and message.max.bytes in --target" }))
    }

    async fn publish(&mut self, lot: Events) -> Result<()> {
        self.open.get_or_insert_with(|| (Instant::now(), 0)).1 += lot.bytes.len();
        self.call(move |client| client.publish(&lot)).await
    }

    async fn commit(&mut self, stamp: &Stamp) -> Result<Receipt> {
        let pipeline = self.pipeline.clone();
        let topic = self.position_topic.clone();
        let record = stamp.encode();
        self.open = None;
        self.call(move |client| {
            client.create_if_missing(&topic, true)?;
            client.send(BaseRecord::to(&topic).partition(0).key(pipeline.as_bytes()).payload(record.as_bytes()))?;
            client.commit().map(|()| Receipt::default())
        })
        .await
    }

    async fn discard(&mut self) -> Result<()> {
        self.open = None;
        self.call(Client::abort).await
    }

    async fn close(&mut self) {
        self.open = None;
        let Some(link) = self.link.take() else { return };
        let cause = match tokio::time::timeout(LONGEST_CLOSE, link.close()).await {
            Ok(Ok(Ok(()))) => return,
            Ok(Ok(Err(error))) => error.to_string(),
            _ => format!("{} does not answer", self.address()),
        };
        tracing::warn!("a transaction may stay open, and hold up committed readers until the next window: {cause}");
    }

    fn bytes_in_flight(&self) -> usize {
        self.open.map_or(0, |(_, bytes)| bytes.min(QUEUE_BYTES))
    }

    fn is_overdue(&self) -> bool {
        let timeout = self.url.setting("transaction.timeout.ms").unwrap_or(TRANSACTION_TIMEOUT_MS).parse().unwrap_or(0);
        self.open.is_some_and(|(began, _)| began.elapsed() > Duration::from_millis(timeout) / 2)
    }
}
