//! A stream as mongodb-nats-connector keeps it, where a message's id is its event's resume token.
//!
//! Such ids are sent again after a failure, which is safe: the server acknowledges a known one unchecked, but then it has that very event.

use std::sync::Arc;
use std::time::{Duration, Instant};

use async_nats::jetstream::stream::Config;
use serde::Deserialize;
use tidegate_core::TableName;

use super::{Link, Message, Nats, NatsUrl};
use crate::event::Event;

pub struct Published<'a> {
    pub subject: &'a str,
    pub is_stored: bool,
    pub since_encoding: Duration,
    pub since_sending: Duration,
}

pub type PublishWatcher = Arc<dyn Fn(Published<'_>) + Send + Sync>;

#[derive(Clone)]
pub struct ConnectorStream {
    pub name: String,
    /// Other pipelines publish on the same subjects, so the last message says nothing of this one. Each message is
    /// then awaited, and only the stream's duplicate window keeps it from being stored twice.
    pub is_shared: bool,
    pub watcher: Option<PublishWatcher>,
}

impl Nats {
    pub fn of_connector(url: NatsUrl, stream: ConnectorStream) -> Self {
        let (stream_name, subjects) = (stream.name.clone(), format!("{}.*", stream.name));
        Self { url, stream_name, subjects, connector: Some(stream), link: None }
    }
}

/// The server's own defaults, which the connector leaves as they are.
pub fn stream_config(ours: Config, url: &NatsUrl) -> Config {
    Config { max_age: url.creation.retention.unwrap_or_default(), duplicate_window: Duration::ZERO, ..ours }
}

/// The stream's last message, if the connector published it. It stores a token only afterwards, and may not have.
pub struct Inherited {
    collection: String,
    token: String,
}

impl Inherited {
    pub fn read(body: &[u8]) -> Option<Self> {
        #[derive(Deserialize)]
        struct Body {
            _id: Id,
            ns: Namespace,
        }
        #[derive(Deserialize)]
        struct Id {
            _data: String,
        }
        #[derive(Deserialize)]
        struct Namespace {
            db: String,
            coll: String,
        }
        let Body { _id: Id { _data: token }, ns } = serde_json::from_slice(body).ok()?;
        Some(Self { collection: TableName::new(ns.db, ns.coll).to_string(), token })
    }

    pub fn covers(&self, event: &Event) -> bool {
        event.topic.subject == self.collection && event.mark.position.token.as_deref() <= Some(&self.token)
    }
}

impl Link {
    pub(super) fn tell_watcher(&self, message: &Message, sent_at: Instant, is_stored: bool) {
        if let Some(watcher) = &self.watcher {
            let (since_encoding, since_sending) = (message.made_at.elapsed(), sent_at.elapsed());
            watcher(Published { subject: &message.subject, is_stored, since_encoding, since_sending });
        }
    }
}
