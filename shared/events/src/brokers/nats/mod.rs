//! NATS JetStream. Each message carries its own position, so the stream's last message says where to resume.

mod batching;
mod delivery;
mod doctor;
#[cfg(test)]
mod fuzz;
mod ids;
mod names;
mod options;
mod replicas;
mod stamp;
mod stream;
mod url;
mod versions;

use std::sync::Arc;
use std::time::{Duration, Instant};

use async_nats::jetstream::stream::{Config, Stream};
use async_nats::{Client, HeaderName, jetstream};
use async_trait::async_trait;
use bytes::Bytes;
use tidegate_core::{BackfillCursor, Claim, Held, Receipt, Result, Stamp};

use self::batching::Batching;
use self::delivery::{Message, Outbox};
pub use self::options::{EventFilter, Predecessor, PublishWatcher, Published, StreamOptions};
use self::stream::Tail;
pub use self::url::NatsUrl;
use crate::broker::{Broker, Limit, Wants};
use crate::event::{Events, Topic};

/// Room for the names and values of our own headers, but for the key.
const HEADER_BYTES: usize = 320;
/// A request to a leader that is gone gets no answer at all.
const LONGEST_REQUEST: Duration = Duration::from_secs(5);
/// How many events to take at a time while each costs a round trip.
const PORTION: usize = 16;
const POSITION_HEADER: HeaderName = HeaderName::from_static(stamp::HEADER);

pub struct Nats {
    url: NatsUrl,
    options: StreamOptions,
    /// What every subject starts with, where transforms may have chosen any topic.
    root: Option<String>,
    link: Option<Link>,
}

struct Link {
    broker: String,
    claim: Claim,
    client: Client,
    context: jetstream::Context,
    servers: String,
    options: StreamOptions,
    stream: Option<Stream>,
    limit: usize,
    cursor: BackfillCursor,
    /// The stream's last sequence, and that of our last message in it, as far as we know.
    last_sequence: u64,
    own_sequence: u64,
    outbox: Outbox,
    batching: Batching,
    has_created_stream: bool,
    /// By the predecessor, if the stream's last message is its own.
    already_published: Option<EventFilter>,
}

impl Nats {
    pub fn new(url: NatsUrl, prefix: &str) -> Self {
        let name = url.url.name.clone().unwrap_or_else(|| prefix.replace('.', "_"));
        let root = format!("{prefix}.");
        let options = StreamOptions::new(name, format!("{root}>"));
        Self { url, options, root: Some(root), link: None }
    }

    pub fn with_stream(url: NatsUrl, options: StreamOptions) -> Self {
        Self { url, options, root: None, link: None }
    }

    fn link(&mut self) -> &mut Link {
        self.link.as_mut().expect("the window recovers first")
    }

    /// Waits until there is something to store, so that a mistaken command creates nothing.
    async fn create_stream_if_missing(&mut self) -> Result<&mut Link> {
        let config = Config {
            name: self.options.name.clone(),
            subjects: vec![self.options.subjects.clone()],
            num_replicas: self.url.creation.replicas.unwrap_or(1) as usize,
            max_age: self.url.creation.retention.unwrap_or(self.options.retention),
            duplicate_window: self.options.duplicate_window,
            ..Config::default()
        };
        let link = self.link();
        if link.stream.is_none() {
            link.create_stream(config).await?;
        }
        Ok(link)
    }
}

#[async_trait]
impl Broker for Nats {
    fn address(&self) -> String {
        format!("nats://{}/{}", self.url.url.servers, self.options.name)
    }

    fn wants(&self) -> Wants {
        Wants { tombstones: false, row_cursors: true, json_keys: true }
    }

    async fn recover(&mut self, claim: &Claim) -> Result<(Held, u32)> {
        self.link = None;
        let client = self.url.connect(self.address()).await?;
        let mut link = Link {
            broker: self.address(),
            claim: claim.clone(),
            limit: client.server_info().max_payload,
            client: client.clone(),
            context: jetstream::ContextBuilder::new().timeout(LONGEST_REQUEST).build(client),
            servers: self.url.url.servers.clone(),
            options: self.options.clone(),
            stream: None,
            cursor: BackfillCursor::default(),
            last_sequence: 0,
            own_sequence: 0,
            outbox: Outbox::new(claim.epoch),
            batching: Batching::Unknown,
            has_created_stream: false,
            already_published: None,
        };
        link.find_stream().await?;
        let tail = link.read_tail().await?;
        let link = self.link.insert(link);
        let Some(Tail { sequence, stamp: header, .. }) = tail else { return Ok((link.held(None), 0)) };
        link.own_sequence = sequence;
        // Another tool's message, such as Debezium's before a switch-over, or one published by hand.
        let Some(header) = header.filter(|_| !link.options.is_shared) else { return Ok((link.held(None), 0)) };
        let unreadable =
            || stamp::why_unreadable(&header, format!("the position in message {sequence} of {}", link.broker));
        let (stamp, parts) = stamp::read(&header).ok_or_else(unreadable)?;
        link.cursor = stamp.progress.backfill.clone();
        Ok((link.held(Some(stamp)), parts))
    }

    /// A load's cursor repeats the key, so a key of up to 2 kB is allowed for twice.
    fn safe_size(&self) -> usize {
        self.link.as_ref().map_or(0, |link| link.limit.saturating_sub(HEADER_BYTES + (link.limit / 16).min(2048)))
    }

    async fn exceeded_limit(&mut self, _: &Topic, _: usize) -> Result<Option<Limit>> {
        Ok(Some(Limit { bytes: self.safe_size(), setting: "max_payload, and the stream's max_msg_size" }))
    }

    async fn publish(&mut self, lot: Events) -> Result<()> {
        let made_at = Instant::now();
        let root = self.root.clone();
        let link = self.create_stream_if_missing().await?;
        let weight = lot.bytes.len() / lot.events.len().max(1);
        let slice = |range| lot.bytes.slice(range);
        let published = link.already_published.as_ref();
        let new = lot.events.into_iter().filter(|event| published.is_none_or(|has| !has(event)));
        let messages = new.map(|event| {
            let id = link.options.predecessor.as_ref().and_then(|predecessor| predecessor.message_id(&event));
            link.cursor = event.mark.backfill.unwrap_or_else(|| std::mem::take(&mut link.cursor));
            let topic = event.topic.name.as_str();
            let header = |(name, value): (Arc<str>, Option<_>)| {
                (names::header(&name), value.map_or(Bytes::from_static(b"null"), slice))
            };
            Message {
                subject: root.as_ref().map_or(topic.into(), |root| names::subject(root, topic)).as_ref().into(),
                id,
                made_at,
                stamp: stamp::write(&link.claim, &event.mark.position, event.mark.parts, &link.cursor),
                key: event.key.map(slice),
                headers: event.headers.into_iter().map(header).collect(),
                body: event.value.map(slice).unwrap_or_default(),
                weight,
            }
        });
        let messages = messages.collect();
        link.send(messages).await
    }

    async fn commit(&mut self, stamp: &Stamp) -> Result<Receipt> {
        let link = self.create_stream_if_missing().await?;
        link.cursor = stamp.progress.backfill.clone();
        link.confirm_all().await?;
        Ok(Receipt { sequence: Some(link.last_sequence), exact_values: 0 })
    }

    fn bytes_in_flight(&self) -> usize {
        self.link.as_ref().map_or(0, |link| link.outbox.bytes())
    }

    fn portion(&self) -> usize {
        let is_batching = |link: &Link| link.batching == Batching::On && link.outbox.may_batch();
        if self.link.as_ref().is_some_and(is_batching) { usize::MAX } else { PORTION }
    }
}
