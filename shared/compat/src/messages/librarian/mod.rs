//! Standing in for Librarian.

mod encoder;
#[cfg(test)]
mod fuzz;
#[cfg(feature = "kafka")]
mod kafka;
mod plain_json;

pub use encoder::target;
#[cfg(feature = "kafka")]
pub use kafka::kafka_url;
