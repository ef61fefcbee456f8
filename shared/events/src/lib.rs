//! Changes as messages: the formats, and the Kafka, NATS and stdout targets.
//!
//! `debezium` says what each event holds, in the terms of `connect`. Then `transforms` reshape it, one of the `codecs`
//! writes it, and one of the `brokers` takes it.

mod broker;
mod brokers;
mod codecs;
mod connect;
mod debezium;
mod destinations;
mod encode;
mod error;
mod event;
pub mod json;
mod output;
mod overflow;
mod properties;
mod property_reader;
mod readable;
mod target;
mod transforms;

pub use broker::{Broker, Limit, Wants};
pub use brokers::files::Files;
#[cfg(feature = "kafka")]
pub use brokers::kafka::{Kafka, KafkaUrl};
#[cfg(feature = "nats")]
pub use brokers::nats::{EventFilter, Nats, NatsUrl, Predecessor, PublishWatcher, Published, StreamOptions};
pub use brokers::stdout::Stdout;
#[cfg(any(feature = "kafka", feature = "nats"))]
pub use brokers::url::BrokerUrl;
pub use codecs::registry::{Answer, GlueSettings, OpenGlue, SchemaRegistry};
pub use encode::Encode;
pub use event::{About, Event, EventBuffer, Events, Mark, Placement, Topic};
pub use properties::{
    Autocreate, Heartbeats, Properties, ReplicaIdentity, Replication, Requests, Snapshots, TopicSettings,
};
pub use property_reader::Review;
pub use readable::render_readable;
pub use target::EventTarget;
pub use transforms::Shortcuts;
