//! Typed events, in Kafka Connect's data model and in no particular encoding.
//!
//! No event is ever built in memory. What the events of one kind share is stated once, as a [`Template`]: schemas and
//! constants, with slots for what varies. A transform rewrites the template, and a codec prepares it. For each event the
//! codec then asks [`Values`] for every slot, and the answer goes from the source's bytes straight to its [`Writer`].

mod constant;
mod names;
mod schema;
mod template;
mod writer;

pub use constant::Constant;
pub use names::{Adjustment, LONGEST_TOPIC, is_topic_character};
pub use schema::{Schema, Type};
pub use template::{Content, Layout, Template, Values};
pub use writer::{Group, Writer};
