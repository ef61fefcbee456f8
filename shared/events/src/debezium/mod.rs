//! Debezium's events, in no particular encoding.

mod columns;
mod documents;
mod encoder;
mod heartbeats;
mod messages;
mod moment;
mod origin;
mod rows;
mod table_event;
#[cfg(test)]
mod tests;
mod transactions;

pub use encoder::Encoder;
pub use origin::Names;
