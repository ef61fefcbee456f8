//! Publishing so that the stream has no hole, no repeat and no second writer's tail, on every replica.
//!
//! Messages go in atomic batches, or alone where the stream takes none. Each batch expects the stream's last sequence,
//! and is sent only once the one before is confirmed: a refused one would otherwise let the next one's number fit.
//! The sequence is the only expectation that is safe. Each replica would check an expected message id on its own,
//! and one that has restarted has forgotten that id.
//!
//! After a refusal or a lost confirmation, the stream's last message says what got in, and the rest is sent again. If
//! the first attempt still arrives, only one of the two finds the sequence that it expects.

use std::collections::VecDeque;
use std::error::Error as _;
use std::sync::Arc;
use std::time::{Duration, Instant};

use async_nats::jetstream::context::{PublishAckFuture, PublishError, PublishErrorKind};
use async_nats::jetstream::publish::PublishAck;
use async_nats::jetstream::{self, ErrorCode};
use async_nats::{HeaderMap, HeaderName, Subject, header};
use bytes::Bytes;
use tidegate_core::retry::{Backoff, Policy};
use tidegate_core::{Result, with_causes};

use super::ids::Ids;
use super::options::Published;
use super::stream::Tail;
use super::{Link, POSITION_HEADER};
use crate::error::EventError;

/// The server's default limit.
const LARGEST_BATCH: usize = 1000;
const MOST_REFUSALS: u32 = 1000;
/// For longer than an election takes.
const UNANSWERED: Policy = Policy::every(100).within(Duration::from_secs(20));
const KEY_HEADER: HeaderName = HeaderName::from_static("Tidegate-Key");

pub struct Message {
    pub subject: Subject,
    /// Set where an event has an id of its own.
    pub id: Option<Arc<str>>,
    pub made_at: Instant,
    pub stamp: String,
    pub key: Option<Bytes>,
    pub headers: Vec<(String, Bytes)>,
    pub body: Bytes,
    /// Its share of the buffer that it keeps alive.
    pub weight: usize,
}

/// The messages that the stream is not known to hold.
pub struct Outbox {
    ids: Ids,
    waiting: VecDeque<Message>,
    /// How many messages went before the first that is waiting.
    stored: u64,
    /// The first of those that are waiting.
    in_flight: Option<Sent>,
    /// After a setback it starts again from one, which gets between other publishers and tells a refusal's real cause.
    batch_size: usize,
    largest_batch: usize,
    refusals: u32,
    /// Runs from the first request that got no answer.
    unanswered: Option<Backoff>,
}

struct Sent {
    count: usize,
    at: Instant,
    confirmation: PublishAckFuture,
}

impl Outbox {
    pub fn new(epoch: u64) -> Self {
        Self {
            ids: Ids::new(epoch),
            waiting: VecDeque::new(),
            stored: 0,
            in_flight: None,
            batch_size: LARGEST_BATCH,
            largest_batch: LARGEST_BATCH,
            refusals: 0,
            unanswered: None,
        }
    }

    pub fn bytes(&self) -> usize {
        self.waiting.iter().map(|message| message.weight).sum()
    }

    /// True until the server refuses batches of any size.
    pub fn may_batch(&self) -> bool {
        self.largest_batch > 1
    }

    /// Which of the waiting messages has this id, from any attempt.
    fn index_of(&self, id: &str) -> Option<usize> {
        match self.ids.number_in(id) {
            Some(number) => usize::try_from(number.checked_sub(self.stored)?).ok(),
            None => self.waiting.iter().position(|message| message.id.as_deref() == Some(id)),
        }
        .filter(|&index| index < self.waiting.len())
    }

    fn headers(&self, index: usize) -> HeaderMap {
        let message = &self.waiting[index];
        let id = message.id.as_deref().map_or_else(|| self.ids.of(self.stored + index as u64), str::to_owned);
        let text = |json: &Bytes| String::from_utf8_lossy(json).into_owned();
        let mut headers = HeaderMap::new();
        headers.insert(header::NATS_MESSAGE_ID, id);
        headers.insert(POSITION_HEADER, message.stamp.as_str());
        message.key.iter().for_each(|key| headers.insert(KEY_HEADER, text(key)));
        message.headers.iter().for_each(|(name, value)| headers.append(name.as_str(), text(value)));
        headers
    }
}

impl Link {
    /// Returns with the last batch in flight, so that the next is encoded meanwhile.
    pub(super) async fn send(&mut self, messages: Vec<Message>) -> Result<()> {
        self.outbox.waiting.extend(messages);
        while self.outbox.waiting.len() > self.outbox.in_flight.as_ref().map_or(0, |sent| sent.count) {
            self.advance().await?;
        }
        Ok(())
    }

    pub(super) async fn confirm_all(&mut self) -> Result<()> {
        while !self.outbox.waiting.is_empty() {
            self.advance().await?;
        }
        Ok(())
    }

    async fn advance(&mut self) -> Result<()> {
        let started = self.outbox.in_flight.as_ref().map_or_else(Instant::now, |sent| sent.at);
        let outcome = match self.outbox.in_flight.take() {
            Some(sent) => self.confirm(sent).await,
            None => self.send_batch().await,
        };
        if let (Err(_), Some(message)) = (&outcome, self.outbox.waiting.front()) {
            self.tell_watcher(message, started, false);
        }
        outcome
    }

    async fn send_batch(&mut self) -> Result<()> {
        let waiting = self.outbox.waiting.len();
        let count = if self.may_batch(waiting).await { waiting.min(self.outbox.batch_size) } else { 1 };
        let batch_id = self.outbox.ids.of(self.outbox.stored);
        let at = Instant::now();
        for index in 0..count {
            let mut headers = self.outbox.headers(index);
            if index == 0 && !self.options.is_shared {
                headers.insert(header::NATS_EXPECTED_LAST_SEQUENCE, self.last_sequence.to_string());
            }
            if count > 1 {
                headers.insert(header::NATS_BATCH_ID, batch_id.as_str());
                headers.insert(header::NATS_BATCH_SEQUENCE, (index + 1).to_string());
            }
            let subject = self.outbox.waiting[index].subject.clone();
            let body = self.outbox.waiting[index].body.clone();
            if index + 1 < count {
                let sent = self.client.publish_with_headers(subject, headers, body).await;
                sent.map_err(|error| self.unavailable("publishing", &error))?;
                continue;
            }
            if count > 1 {
                headers.insert(header::NATS_BATCH_COMMIT, header::NATS_BATCH_COMMIT_FINAL);
            }
            let sent = self.context.publish_with_headers(subject, headers, body).await;
            let confirmation = sent.map_err(|error| self.refusal(&error))?;
            self.outbox.in_flight = Some(Sent { count, at, confirmation });
        }
        Ok(())
    }

    async fn confirm(&mut self, Sent { count, at, confirmation }: Sent) -> Result<()> {
        match confirmation.await {
            // Of a message with that id that is still being replicated, and may yet be refused.
            Ok(PublishAck { duplicate: true, sequence: 0, .. }) => self.note_refusal()?,
            Ok(PublishAck { duplicate, sequence, .. }) => {
                if !duplicate && !self.options.is_shared && sequence != self.last_sequence + count as u64 {
                    return Err(self.misplaced(count, sequence).into());
                }
                self.note_stored(count, sequence, at);
                self.outbox.batch_size = (self.outbox.batch_size * 2).min(self.outbox.largest_batch);
                return Ok(());
            }
            Err(error) => self.note_failure(&error, count)?,
        }
        self.outbox.batch_size = 1;
        self.outbox.ids.start_attempt();
        self.find_place(at).await
    }

    fn note_stored(&mut self, count: usize, sequence: u64, sent_at: Instant) {
        self.outbox.waiting.range(..count).for_each(|message| self.tell_watcher(message, sent_at, true));
        self.outbox.waiting.drain(..count);
        self.outbox.stored += count as u64;
        self.outbox.refusals = 0;
        self.outbox.unanswered = None;
        self.last_sequence = self.last_sequence.max(sequence);
        self.own_sequence = self.own_sequence.max(sequence);
    }

    fn tell_watcher(&self, message: &Message, sent_at: Instant, is_stored: bool) {
        if let Some(watcher) = &self.options.watcher {
            let since_encoding = message.made_at.elapsed();
            watcher(Published {
                subject: &message.subject,
                is_stored,
                since_encoding,
                since_sending: sent_at.elapsed(),
            });
        }
    }

    /// Fails unless another attempt can help.
    fn note_failure(&mut self, error: &PublishError, count: usize) -> Result<()> {
        let answer = error.source().and_then(|source| source.downcast_ref::<jetstream::Error>());
        match answer.map(jetstream::Error::error_code) {
            // No answer, or that of a leader that has just lost its place.
            None | Some(ErrorCode(0)) if !self.backoff().is_spent() => {}
            Some(
                ErrorCode::STREAM_WRONG_LAST_SEQUENCE
                | ErrorCode::STREAM_WRONG_LAST_SEQUENCE_CONSTANT
                | ErrorCode::STREAM_DUPLICATE_MESSAGE_CONFLICT,
            ) => self.note_refusal()?,
            Some(ErrorCode::ATOMIC_PUBLISH_TOO_LARGE_BATCH) if count > 1 => self.outbox.largest_batch = count / 2,
            Some(ErrorCode::ATOMIC_PUBLISH_DISABLED | ErrorCode::ATOMIC_PUBLISH_UNSUPPORTED_HEADER) if count > 1 => {
                self.outbox.largest_batch = 1;
            }
            Some(_) if count > 1 => {}
            _ => return Err(self.refusal(error).into()),
        }
        tracing::debug!("looking for what {} has stored, after: {}", self.broker, with_causes(error));
        Ok(())
    }

    fn note_refusal(&mut self) -> Result<()> {
        self.outbox.refusals += 1;
        if self.outbox.refusals > MOST_REFUSALS {
            let cause = "others publish to it so often that no message of ours gets in between".to_owned();
            return Err(self.refuse_stream(cause, "Give the pipeline a stream of its own"));
        }
        Ok(())
    }

    fn backoff(&mut self) -> &mut Backoff {
        self.outbox.unanswered.get_or_insert_with(|| UNANSWERED.start())
    }

    /// Learns the stream's last sequence, and which of the waiting messages it holds after all.
    async fn find_place(&mut self, sent_at: Instant) -> Result<()> {
        let known = self.last_sequence;
        let tail = self.read_current_tail(known).await?;
        let stored = tail.as_ref().and_then(|tail| Some((self.outbox.index_of(tail.id.as_ref()?)?, tail.sequence)));
        if let Some((index, sequence)) = stored {
            self.note_stored(index + 1, sequence, sent_at);
        }
        let is_our_turn = match tail {
            _ if self.options.is_shared => true,
            Some(tail) if self.keeps_messages() => tail.sequence == self.own_sequence,
            Some(_) if stored.is_some() => true,
            // Where messages go once they are consumed, nothing shows that what came since was not a successor's.
            Some(tail) => tail.sequence <= self.own_sequence && self.last_sequence == known,
            None => self.last_sequence == known,
        };
        if is_our_turn { Ok(()) } else { Err(EventError::Interrupted(self.broker.clone()).into()) }
    }

    /// Waits for a leader that has all that was confirmed. To go on from a lower sequence would hide a loss.
    async fn read_current_tail(&mut self, confirmed: u64) -> Result<Option<Tail>> {
        if let Some(backoff) = &mut self.outbox.unanswered {
            backoff.pause().await;
        }
        loop {
            let error = match self.read_tail().await {
                Ok(tail) if self.last_sequence >= confirmed => return Ok(tail),
                Ok(_) => EventError::Interrupted(self.broker.clone()).into(),
                Err(error) => error,
            };
            if self.backoff().is_spent() {
                return Err(error);
            }
            self.backoff().pause().await;
        }
    }

    fn misplaced(&self, count: usize, sequence: u64) -> EventError {
        EventError::Refused {
            broker: self.broker.clone(),
            doing: "publishing".into(),
            cause: format!("{count} messages after sequence {} ended at {sequence}", self.last_sequence),
            advice: "A server from before 2.12 may have taken part of a batch. Upgrade it, then run `tidegate resync`",
        }
    }

    fn refusal(&self, error: &PublishError) -> EventError {
        let advice = match error.kind() {
            PublishErrorKind::MaxPayloadExceeded => "Raise the server's max_payload, or give --overflow",
            _ => return self.unavailable("publishing", error),
        };
        EventError::Refused {
            broker: self.broker.clone(),
            doing: "publishing".into(),
            cause: with_causes(error),
            advice,
        }
    }
}
