pub mod files;
#[cfg(feature = "kafka")]
pub mod kafka;
#[cfg(feature = "nats")]
pub mod nats;
pub mod stdout;
#[cfg(any(feature = "kafka", feature = "nats"))]
pub mod url;
