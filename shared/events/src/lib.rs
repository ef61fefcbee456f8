//! Changes as messages: the formats, and the Kafka, NATS and stdout targets.

mod brokers;
mod debezium;
mod destinations;
mod error;
mod event;
mod holding;
mod json;
mod properties;
mod readable;
mod target;

#[cfg(feature = "kafka")]
pub use brokers::kafka::{Kafka, KafkaUrl};
#[cfg(feature = "nats")]
pub use brokers::nats::{Nats, NatsUrl};
pub use brokers::stdout::Stdout;
pub use holding::{Holding, LastCommit};
pub use properties::Properties;
pub use readable::render_readable;
pub use target::{Broker, EventTarget};
