//! How keys, values and headers become bytes: what Kafka Connect calls converters.

pub mod converters;
pub mod json;

use tidegate_core::Result;

use crate::connect::{Layout, Values};

/// The same layout and values must always give the same bytes.
pub trait Codec: Send + 'static {
    /// All that can be worked out before the first event.
    type Plan<S: Copy + Send>: Send;

    /// Whether readers are given the schema, and so expect every value to fit it.
    fn has_schemas(&self) -> bool;

    fn prepare<S: Copy + Send>(&mut self, destination: &str, layout: &Layout<S>) -> Result<Self::Plan<S>>;

    fn write<S: Copy + Send>(plan: &Self::Plan<S>, values: &mut impl Values<S>, out: &mut Vec<u8>) -> Result<()>;
}

/// To mix encodings, let `C` be an enum of them. It is then matched once for a key or a value, and not for each field.
pub struct Codecs<C> {
    pub key: C,
    pub value: C,
    pub header: C,
}
