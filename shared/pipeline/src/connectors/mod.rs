//! One file for each kind of source and target, chosen by its URL's scheme.

#[cfg(test)]
mod conformance;
pub mod events;
mod offsets;
mod ports;
mod schemes;
pub mod sources;
pub mod targets;
pub mod witness;

pub use self::ports::{Context, Database, Needs, Past, TargetConnector, downcast};
pub use self::schemes::{check_may_be_secret, parse_source, parse_target};
