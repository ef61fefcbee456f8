//! The PostgreSQL source: a logical replication slot, read through pgoutput.

mod catalog;
mod connection;
mod copy_text;
mod doctor;
mod error;
mod publication;
mod reader;
mod slot;
mod source;
mod state;
mod stream;

pub use connection::{Cloud, PostgresUrl};
pub use doctor::{History, PostgresDoctor};
pub use source::{PostgresSource, SlotStatus, SourceOptions};
