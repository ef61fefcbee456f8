//! NATS JetStream. Each message carries its own position, so the stream's last message says where to resume.

mod batching;
mod connector;
mod delivery;
mod doctor;
#[cfg(test)]
mod fuzz;
mod ids;
mod replicas;
mod stamp;
mod url;
mod versions;

use std::sync::Arc;
use std::time::{Duration, Instant};

use async_nats::jetstream::context::{CreateStreamErrorKind, GetStreamErrorKind};
use async_nats::jetstream::stream::{Config, LastRawMessageErrorKind, RetentionPolicy, Stream};
use async_nats::jetstream::{self, ErrorCode};
use async_nats::{Client, HeaderName, Subject, header};
use async_trait::async_trait;
use bytes::Bytes;
use tidegate_core::{BackfillCursor, Claim, Delivery, Held, Receipt, Result, Stamp, with_causes};

use self::batching::Batching;
use self::connector::Inherited;
pub use self::connector::{ConnectorStream, PublishWatcher, Published};
use self::delivery::Outbox;
pub use self::url::NatsUrl;
use crate::debezium::Wants;
use crate::error::EventError;
use crate::event::{Events, Topic};
use crate::target::{Broker, Limit};

/// Room for the names and values of our own headers, but for the key.
const HEADER_BYTES: usize = 320;
const DEFAULT_RETENTION: Duration = Duration::from_secs(7 * 86_400);
/// Ids are never repeated, and the server would keep each in memory for two minutes.
const DUPLICATE_WINDOW: Duration = Duration::from_secs(1);
/// A request to a leader that is gone gets no answer at all.
const LONGEST_REQUEST: Duration = Duration::from_secs(5);
/// How many events to take at a time while each costs a round trip.
const PORTION: usize = 16;
const POSITION_HEADER: HeaderName = HeaderName::from_static(stamp::HEADER);

pub struct Nats {
    url: NatsUrl,
    stream_name: String,
    /// `<prefix>.>`
    subjects: String,
    connector: Option<ConnectorStream>,
    link: Option<Link>,
}

struct Link {
    broker: String,
    claim: Claim,
    client: Client,
    context: jetstream::Context,
    servers: String,
    stream_name: String,
    subjects: String,
    stream: Option<Stream>,
    limit: usize,
    cursor: BackfillCursor,
    /// The stream's last sequence, and that of our last message in it, as far as we know.
    last_sequence: u64,
    own_sequence: u64,
    outbox: Outbox,
    batching: Batching,
    has_created_stream: bool,
    is_shared: bool,
    inherited: Option<Inherited>,
    watcher: Option<PublishWatcher>,
}

/// The last message under our subjects.
struct Tail {
    sequence: u64,
    id: Option<String>,
    stamp: Option<String>,
}

struct Message {
    subject: Subject,
    /// Set where an event has an id of its own.
    id: Option<Arc<str>>,
    made_at: Instant,
    stamp: String,
    key: Option<Bytes>,
    header: Option<(&'static str, Bytes)>,
    body: Bytes,
    /// Its share of the buffer that it keeps alive.
    weight: usize,
}

impl Nats {
    pub fn new(url: NatsUrl, prefix: &str) -> Self {
        let stream_name = url.url.name.clone().unwrap_or_else(|| prefix.replace('.', "_"));
        Self { url, stream_name, subjects: format!("{prefix}.>"), connector: None, link: None }
    }

    fn link(&mut self) -> &mut Link {
        self.link.as_mut().expect("the window recovers first")
    }

    /// Waits until there is something to store, so that a mistaken command creates nothing.
    async fn create_stream_if_missing(&mut self) -> Result<&mut Link> {
        let config = Config {
            name: self.stream_name.clone(),
            subjects: vec![self.subjects.clone()],
            num_replicas: self.url.creation.replicas.unwrap_or(1) as usize,
            max_age: self.url.creation.retention.unwrap_or(DEFAULT_RETENTION),
            duplicate_window: DUPLICATE_WINDOW,
            ..Config::default()
        };
        let config = if self.connector.is_some() { connector::stream_config(config, &self.url) } else { config };
        let link = self.link();
        if link.stream.is_none() {
            link.create_stream(config).await?;
        }
        Ok(link)
    }
}

impl Link {
    async fn create_stream(&mut self, config: Config) -> Result<()> {
        const DOING: &str = "creating the stream";
        let mut answer = self.context.create_stream(config.clone()).await;
        // A cluster drops the request while it chooses a leader. The same one may be made again.
        for _ in 0..2 {
            if answer.as_ref().is_err_and(|error| matches!(error.kind(), CreateStreamErrorKind::TimedOut)) {
                answer = self.context.create_stream(config.clone()).await;
            }
        }
        let error = match answer {
            Ok(created) => {
                self.stream = Some(created);
                self.has_created_stream = true;
                self.switch_on_in_new_stream().await;
                return Ok(());
            }
            Err(error) => error,
        };
        match error.kind() {
            // Another window has just created it, and has allowed batches.
            CreateStreamErrorKind::JetStream(refusal) if refusal.error_code() == ErrorCode::STREAM_NAME_EXIST => {
                let stream = self.context.get_stream(&self.stream_name).await;
                self.take_stream(stream.map_err(|error| self.unavailable(DOING, &error))?)
            }
            CreateStreamErrorKind::TimedOut | CreateStreamErrorKind::JetStreamUnavailable => {
                Err(self.unavailable(DOING, &error).into())
            }
            CreateStreamErrorKind::JetStream(refusal) if refusal.error_code() == ErrorCode::CLUSTER_NOT_AVAILABLE => {
                Err(self.unavailable(DOING, &error).into())
            }
            _ => Err(EventError::Refused {
                broker: self.broker.clone(),
                doing: DOING.into(),
                cause: with_causes(&error),
                advice: "If another stream has these subjects, name it in --target",
            }
            .into()),
        }
    }

    fn take_stream(&mut self, stream: Stream) -> Result<()> {
        let config = &stream.cached_info().config;
        if !config.subjects.iter().any(|filter| covers(filter, &self.subjects)) {
            let cause = format!("its subjects do not include {}", self.subjects);
            return Err(self.refuse_stream(cause, "Add them to it, or name another stream in --target"));
        }
        if let Some(size) = usize::try_from(config.max_message_size).ok().filter(|&size| size > 0) {
            self.limit = self.limit.min(size);
        }
        self.stream = Some(stream);
        Ok(())
    }

    fn unavailable(&self, doing: &str, error: &dyn std::error::Error) -> EventError {
        EventError::Unavailable { broker: self.broker.clone(), doing: doing.to_owned(), cause: with_causes(error) }
    }

    fn held(&self, stamp: Option<Stamp>) -> Held {
        Held { delivery: Delivery::Resumable, stamp, sequence: Some(self.last_sequence) }
    }

    fn keeps_messages(&self) -> bool {
        self.stream.as_ref().is_some_and(|stream| stream.cached_info().config.retention == RetentionPolicy::Limits)
    }

    /// Also notes the stream's last sequence, from before that read.
    async fn read_tail(&mut self) -> Result<Option<Tail>> {
        const DOING: &str = "reading the stream's last message";
        let Some(stream) = &self.stream else { return Ok(None) };
        let info = stream.get_info().await.map_err(|error| self.unavailable(DOING, &error))?;
        let last = stream.get_last_raw_message_by_subject(&self.subjects).await;
        self.last_sequence = info.state.last_sequence;
        match last {
            Ok(message) => {
                let stamp = message.headers.get(POSITION_HEADER).map(ToString::to_string);
                self.inherited = stamp.is_none().then(|| Inherited::read(&message.payload)).flatten();
                let id = message.headers.get(header::NATS_MESSAGE_ID).map(ToString::to_string);
                Ok(Some(Tail { sequence: message.sequence, id, stamp }))
            }
            Err(error) if error.kind() == LastRawMessageErrorKind::NoMessageFound => Ok(None),
            Err(error) => Err(self.unavailable(DOING, &error).into()),
        }
    }

    fn refuse_stream(&self, cause: String, advice: &'static str) -> tidegate_core::Error {
        EventError::Refused { broker: self.broker.clone(), doing: "opening the stream".into(), cause, advice }.into()
    }
}

/// Whether all of `subjects`, which ends in a wildcard, fall under `filter`.
fn covers(filter: &str, subjects: &str) -> bool {
    let mut tokens = subjects.split('.');
    for wanted in filter.split('.') {
        match (wanted, tokens.next()) {
            (">", Some(_)) => return true,
            (_, Some(token)) if token != ">" && (wanted == "*" || wanted == token) => {}
            _ => return false,
        }
    }
    tokens.next().is_none()
}

#[async_trait]
impl Broker for Nats {
    fn address(&self) -> String {
        format!("nats://{}/{}", self.url.url.servers, self.stream_name)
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
            stream_name: self.stream_name.clone(),
            subjects: self.subjects.clone(),
            stream: None,
            cursor: BackfillCursor::default(),
            last_sequence: 0,
            own_sequence: 0,
            outbox: Outbox::new(claim.epoch),
            batching: Batching::Unknown,
            has_created_stream: false,
            is_shared: self.connector.as_ref().is_some_and(|stream| stream.is_shared),
            inherited: None,
            watcher: self.connector.as_ref().and_then(|stream| stream.watcher.clone()),
        };
        match link.context.get_stream(&self.stream_name).await {
            Ok(stream) => link.take_stream(stream)?,
            Err(error) => match error.kind() {
                GetStreamErrorKind::JetStream(refusal) if refusal.error_code() == ErrorCode::STREAM_NOT_FOUND => {}
                _ => return Err(link.unavailable("asking for the stream (is JetStream enabled?)", &error).into()),
            },
        }
        let tail = link.read_tail().await?;
        let link = self.link.insert(link);
        let Some(Tail { sequence, stamp: header, .. }) = tail else { return Ok((link.held(None), 0)) };
        link.own_sequence = sequence;
        // Another tool's message, such as Debezium's before a switch-over, or one published by hand.
        let Some(header) = header.filter(|_| !link.is_shared) else { return Ok((link.held(None), 0)) };
        let unreadable = || {
            link.refuse_stream(
                format!("message {sequence} has a position that this release cannot read"),
                "Upgrade tidegate",
            )
        };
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
        let has_own_ids = self.connector.is_some();
        let made_at = Instant::now();
        let link = self.create_stream_if_missing().await?;
        let weight = lot.bytes.len() / lot.events.len().max(1);
        let slice = |range| lot.bytes.slice(range);
        let inherited = link.inherited.as_ref().filter(|_| has_own_ids);
        let new = lot.events.into_iter().filter(|event| inherited.is_none_or(|last| !last.covers(event)));
        let messages = new.map(|event| {
            link.cursor = event.mark.backfill.unwrap_or_else(|| std::mem::take(&mut link.cursor));
            Message {
                subject: event.topic.name.as_str().into(),
                id: event.mark.position.token.clone().filter(|_| has_own_ids),
                made_at,
                stamp: stamp::write(&link.claim, &event.mark.position, event.mark.parts, &link.cursor),
                key: event.key.map(slice),
                header: event.header.map(|(name, value)| (name, slice(value))),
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

#[cfg(test)]
mod tests {
    #[test]
    fn a_stream_must_take_all_of_our_subjects() {
        assert!(["a.b.>", "a.>", "*.b.>", ">"].iter().all(|filter| super::covers(filter, "a.b.>")));
        assert!(!["a.b.*", "a.b.c.>", "a.c.>", "a.b.*.>", "a.b"].iter().any(|filter| super::covers(filter, "a.b.>")));
        assert!(super::covers("A.*", "A.*") && super::covers("A.>", "A.*") && !super::covers("A.insert", "A.*"));
    }
}
