//! Changes as messages: the formats, and the Kafka, NATS and stdout targets.

mod brokers;
mod debezium;
mod destinations;
mod encode;
mod error;
mod event;
mod json;
mod librarian;
#[cfg(feature = "nats")]
mod nats_connector;
mod properties;
mod readable;
mod target;

pub use brokers::files::Files;
#[cfg(feature = "kafka")]
pub use brokers::kafka::{Kafka, KafkaUrl};
#[cfg(feature = "nats")]
pub use brokers::nats::{ConnectorStream, Nats, NatsUrl, PublishWatcher, Published};
pub use brokers::stdout::Stdout;
pub use properties::Properties;
pub use readable::render_readable;
pub use target::{Broker, EventTarget};
