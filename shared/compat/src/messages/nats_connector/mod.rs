//! Standing in for mongodb-nats-connector.

mod encoder;
mod stream;

pub use encoder::target;
pub use stream::stream;
