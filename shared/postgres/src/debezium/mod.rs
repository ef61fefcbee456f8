//! What a Debezium connector's properties ask of the source, and going on from where that connector stopped.

mod crossing;
mod identities;
mod names;
mod offset;
mod publishing;

use std::sync::Arc;

use tidegate_core::Expression;

pub use self::identities::ReplicaIdentity;
pub use self::offset::{Offset, Offsets, PartlySent};
pub use self::publishing::Publishing;

/// The default asks for nothing.
#[derive(Clone, Default)]
pub struct DebeziumOptions {
    /// If the slot is another plugin's, a slot of our own is made beside it.
    pub replaces_other_plugin: bool,
    pub publishing: Option<Publishing>,
    pub refuses_failover: bool,
    /// The first that matches a table's `schema.name` counts.
    pub identities: Vec<(Expression, ReplicaIdentity)>,
    pub offsets: Option<Arc<dyn Offsets>>,
}
