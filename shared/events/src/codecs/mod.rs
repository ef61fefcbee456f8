//! How keys, values and headers become bytes: what Kafka Connect calls converters.

pub mod any;
mod avro;
mod classes;
mod cloud_events;
pub mod converters;
mod error;
mod java;
pub mod json;
mod json_writer;
mod numeric;
pub mod registry;
mod text;

use std::sync::Arc;

use tidegate_core::Result;

pub use self::error::blame;
use self::registry::Registration;
use crate::connect::{Layout, Values};
use crate::event::Form;

/// The same layout and values must always give the same bytes.
pub trait Codec: Send + 'static {
    /// All that can be worked out before the first event.
    type Plan<S: Copy + Send>: Send;

    /// Whether readers are given the schema, and so expect every value to fit it.
    fn has_schemas(&self) -> bool;

    fn form(&self) -> Form;

    /// A transform that looks at values has this called for every event.
    fn prepare<S: Copy + Send>(&mut self, destination: &str, layout: &Layout<S>) -> Result<Self::Plan<S>>;

    fn write<S: Copy + Send>(plan: &Self::Plan<S>, values: &mut impl Values<S>, out: &mut Vec<u8>) -> Result<Written>;

    /// The schema for whose id [`Codec::write`] leaves room at the start.
    fn registration<S: Copy + Send>(_plan: &Self::Plan<S>) -> Option<&Arc<Registration>> {
        None
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Written {
    Bytes,
    /// The message has no such part, which differs from an empty one.
    Null,
}

pub struct Codecs<C> {
    pub key: C,
    pub value: C,
    pub header: C,
}
