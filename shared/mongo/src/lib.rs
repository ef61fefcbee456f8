//! The MongoDB source: a change stream, read as raw BSON.

mod collections;
mod deployment;
mod error;
mod event;
mod fields;
mod reader;
mod sampler;
mod source;
mod stream;
mod url;

pub use fields::DeclaredField;
pub use source::{MongoOptions, MongoSource};
pub use url::MongoUrl;
