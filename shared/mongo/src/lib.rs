//! The MongoDB source: a change stream, read as raw BSON.

mod arrivals;
mod collections;
mod commands;
mod continuity;
mod debezium;
mod deployment;
mod doctor;
mod error;
mod event;
mod fields;
#[cfg(test)]
mod fuzz;
mod images;
mod oplog;
mod options;
mod reader;
mod reply;
mod sampler;
mod search;
mod source;
mod stream;
mod token_collection;
mod url;

pub use commands::{CommandStage, CommandWatcher};
pub use debezium::{Offset, Offsets};
pub use doctor::MongoDoctor;
pub use event::token_in;
pub use fields::DeclaredField;
pub use options::{MongoOptions, Start, UpdateDocument};
pub use source::MongoSource;
pub use token_collection::{TokenCollection, TokenWriter};
pub use url::MongoUrl;
