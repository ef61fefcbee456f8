//! The messages of Librarian and of mongodb-nats-connector.

pub mod librarian;
#[cfg(feature = "nats")]
pub mod nats_connector;
