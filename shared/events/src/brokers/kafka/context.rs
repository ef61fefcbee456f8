//! librdkafka's callbacks, and what its errors mean.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use rdkafka::client::OAuthToken;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::consumer::ConsumerContext;
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode as Code};
use rdkafka::producer::{DeliveryResult, ProducerContext};
use rdkafka::{ClientContext, Message};
use tokio::runtime::Handle;

use super::url::KafkaUrl;
use crate::error::EventError;

#[derive(Clone)]
pub struct Context {
    pub broker: String,
    /// The servers, if the login is by IAM.
    pub iam: Option<String>,
    pub runtime: Handle,
    /// A call that fails often says only that it timed out; the cause arrives here.
    pub trouble: Arc<Mutex<Option<Trouble>>>,
    pub has_logged_in: Arc<AtomicBool>,
    /// The library has called a message delivered that no broker has given an offset.
    pub has_unconfirmed: Arc<AtomicBool>,
    /// Tells a call that nobody waits for any more to give up.
    pub is_closing: Arc<AtomicBool>,
}

#[derive(Clone)]
pub struct Trouble {
    pub code: Option<Code>,
    pub cause: String,
}

impl Trouble {
    /// What to do, if it will not pass by itself.
    fn advice(&self) -> Option<&'static str> {
        Some(match self.code? {
            Code::Authentication | Code::SaslAuthenticationFailed => {
                "Check the login, sasl.mechanism and security.protocol in --target"
            }
            Code::SSL => "Check security.protocol and ssl.ca.location in --target",
            Code::TopicAuthorizationFailed
            | Code::TransactionalIdAuthorizationFailed
            | Code::ClusterAuthorizationFailed => {
                "Allow this login to create, describe, read and write tidegate's topics, and to use its transactional id"
            }
            Code::MessageSizeTooLarge => {
                "Raise the topic's max.message.bytes, or put its limit in --target as message.max.bytes and give --overflow"
            }
            Code::InvalidTransactionTimeout => "Put a lower transaction.timeout.ms in --target",
            Code::InvalidReplicationFactor => {
                "Start any broker that is down. If the cluster is smaller than that, lower replicas= in --target, \
                 which overrides topic.creation's replication.factor"
            }
            Code::InvalidPartitions | Code::PolicyViolation | Code::InvalidTopic => {
                "Correct partitions= and replicas= in --target, or create the topic yourself"
            }
            Code::InvalidTimestamp => {
                "Widen the topic's message.timestamp.before.max.ms or message.timestamp.after.max.ms"
            }
            Code::InvalidRecord => "A compacted topic takes no truncate, and no event of a table without a key",
            _ => return None,
        })
    }
}

impl Context {
    pub fn new(url: &KafkaUrl) -> Self {
        Self {
            broker: url.address(),
            iam: url.uses_iam.then(|| url.servers.clone()),
            runtime: Handle::current(),
            trouble: Default::default(),
            has_logged_in: Default::default(),
            has_unconfirmed: Default::default(),
            is_closing: Default::default(),
        }
    }

    fn note(&self, mut trouble: Trouble) {
        // Once a login has worked, its failure is most likely a broker's restart; the next window will tell.
        let is_login = matches!(trouble.code, Some(Code::Authentication | Code::SSL));
        trouble.code.take_if(|_| is_login && self.has_logged_in.load(Ordering::Relaxed));
        let mut noted = self.trouble.lock().unwrap_or_else(PoisonError::into_inner);
        if noted.as_ref().is_none_or(|noted| noted.advice().is_none()) {
            *noted = Some(trouble);
        }
    }

    fn noted(&self) -> Option<Trouble> {
        self.trouble.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    /// Fails if something has happened that waiting will not mend.
    pub fn check(&self, doing: &str) -> Result<(), EventError> {
        if self.is_closing.load(Ordering::Relaxed) {
            return Err(EventError::Interrupted(self.broker.clone()));
        }
        if self.has_unconfirmed.load(Ordering::Relaxed) {
            let cause = "the broker took a later batch without confirming the one before it".to_owned();
            return Err(self.explain(doing, Trouble { code: None, cause }));
        }
        self.noted()
            .filter(|trouble| trouble.advice().is_some())
            .map_or(Ok(()), |trouble| Err(self.explain(doing, trouble)))
    }

    /// Gives up on an admin request when the window closes, because the abort waits behind it.
    pub fn wait_for<T>(&self, request: impl Future<Output = KafkaResult<T>>) -> KafkaResult<T> {
        let closing = async {
            while !self.is_closing.load(Ordering::Relaxed) {
                tokio::time::sleep(Duration::from_millis(20)).await;
            }
        };
        self.runtime.block_on(async {
            tokio::select! {
                answer = request => answer,
                () = closing => Err(KafkaError::Canceled),
            }
        })
    }

    pub fn failed(&self, doing: &str, error: &KafkaError) -> EventError {
        let code = match error {
            KafkaError::Transaction(error) => Some(error.code()),
            other => other.rdkafka_error_code(),
        };
        self.explain(doing, Trouble { code, cause: error.to_string() })
    }

    pub fn explain(&self, doing: &str, failure: Trouble) -> EventError {
        let broker = self.broker.clone();
        let doing = doing.to_owned();
        let noted = self.noted();
        let troubles = || [&failure].into_iter().chain(&noted);
        if let Some((advice, Trouble { code, cause })) = troubles().find_map(|it| Some((it.advice()?, it.clone()))) {
            return match code {
                Some(Code::Authentication | Code::SaslAuthenticationFailed) => {
                    EventError::LoginRefused { broker, doing, cause, advice }
                }
                _ => EventError::Refused { broker, doing, cause, advice },
            };
        }
        // The last is the answer to an abort that overtook its transaction's first write. It also ends the producer.
        let endings = [Code::Fenced, Code::ProducerFenced, Code::InvalidProducerEpoch, Code::InvalidTransactionalState];
        if troubles().filter_map(|trouble| trouble.code).any(|code| endings.contains(&code)) {
            return EventError::Interrupted(broker);
        }
        EventError::Unavailable {
            broker,
            doing,
            cause: troubles().map(|trouble| trouble.cause.as_str()).collect::<Vec<_>>().join("; "),
        }
    }
}

impl ClientContext for Context {
    const ENABLE_REFRESH_OAUTH_TOKEN: bool = true;

    fn log(&self, _: RDKafkaLogLevel, facility: &str, message: &str) {
        tracing::trace!("librdkafka {facility}: {message}");
    }

    fn error(&self, error: KafkaError, reason: &str) {
        let code = error.rdkafka_error_code();
        // The position's reader joins no group, so it does not matter that it may not.
        if !matches!(code, Some(Code::AllBrokersDown | Code::PartitionEOF | Code::GroupAuthorizationFailed)) {
            self.note(Trouble { code, cause: reason.to_owned() });
        }
    }

    /// Called only from a poll, and all polls run on blocking threads.
    fn generate_oauth_token(&self, _: Option<&str>) -> Result<OAuthToken, Box<dyn std::error::Error>> {
        let token = match &self.iam {
            Some(servers) => self
                .runtime
                .block_on(tidegate_aws::msk_token(servers))
                .map_err(|error| tidegate_core::with_causes(&*error)),
            None => Err("the only OAUTHBEARER login that tidegate has is sasl.mechanism=AWS_MSK_IAM".to_owned()),
        };
        let (token, lifetime_ms) =
            token.inspect_err(|cause| self.note(Trouble { code: Some(Code::Authentication), cause: cause.clone() }))?;
        Ok(OAuthToken { token, principal_name: "tidegate".to_owned(), lifetime_ms })
    }
}

impl ProducerContext for Context {
    type DeliveryOpaque = ();

    /// A failed delivery also fails its transaction's commit. What is purged after it has no fault of its own.
    fn delivery(&self, outcome: &DeliveryResult<'_>, (): ()) {
        // The library takes a batch's success as proof of those before it. But a partition that has yet to see this
        // producer accepts any sequence number, so an earlier batch that it refused would be lost (KAFKA-14312).
        if outcome.as_ref().is_ok_and(|message| message.offset() < 0) {
            self.has_unconfirmed.store(true, Ordering::Relaxed);
        }
        if let Err((error, message)) = outcome
            && !matches!(error.rdkafka_error_code(), Some(Code::PurgeQueue | Code::PurgeInflight))
        {
            let key = String::from_utf8_lossy(message.key().unwrap_or(b"null"));
            let cause =
                format!("{error}, for topic {}, key {key:.500}, {} bytes", message.topic(), message.payload_len());
            self.note(Trouble { code: error.rdkafka_error_code(), cause });
        }
    }
}

impl ConsumerContext for Context {}
