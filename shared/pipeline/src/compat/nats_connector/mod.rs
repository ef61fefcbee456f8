//! mongodb-nats-connector: its messages, its tokens, its metrics and its file.

mod file;
#[cfg(all(feature = "mongo", feature = "nats"))]
mod format;
#[cfg(all(feature = "mongo", feature = "nats"))]
mod metrics;

pub use self::file::translate;
#[cfg(all(feature = "mongo", feature = "nats"))]
pub use self::{
    format::{Connector, ConnectorTarget, KEYS},
    metrics::SERVED,
};
