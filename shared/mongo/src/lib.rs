//! The MongoDB source: a change stream, read as raw BSON.

mod collections;
mod deployment;
mod doctor;
mod error;
mod event;
mod fields;
mod oplog;
mod reader;
mod sampler;
mod source;
mod stream;
mod url;

pub use doctor::MongoDoctor;
pub use fields::DeclaredField;
pub use source::{MongoOptions, MongoSource};
pub use url::MongoUrl;
