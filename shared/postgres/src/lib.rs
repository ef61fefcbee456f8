//! The PostgreSQL source: a logical replication slot, read through pgoutput.

mod catalog;
mod connection;
mod copy_text;
mod debezium;
mod doctor;
mod encoding;
mod error;
#[cfg(test)]
mod fuzz;
mod grants;
mod locks;
mod look;
mod options;
mod publication;
mod query_rows;
mod reader;
mod slot;
mod source;
mod state;
mod statements;
mod stream;
mod take_over;
mod trail;
mod transactions;
mod wal;

pub use connection::{Cloud, PostgresUrl};
pub use debezium::{DebeziumOptions, Offset, Offsets, Publishing, ReplicaIdentity};
pub use doctor::{History, PostgresDoctor};
pub use grants::Grant;
pub use options::SourceOptions;
pub use query_rows::QueryRows;
pub use source::{PostgresSource, SlotStatus};
