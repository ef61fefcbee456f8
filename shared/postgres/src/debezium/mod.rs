//! What a Debezium connector's properties ask of the source, and going on from where that connector stopped.

mod crossing;
mod identities;
mod names;
mod offset;
mod ownership;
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
    /// `snapshot.mode=initial_only`.
    pub only_loads: bool,
    /// The first that matches a table's `schema.name` counts.
    pub identities: Vec<(Expression, ReplicaIdentity)>,
    pub offsets: Option<Arc<dyn Offsets>>,
}

impl DebeziumOptions {
    /// Whether the slot's and the publication's names are a connector's. Its file always sets `publishing`.
    pub(crate) fn names_a_connector(&self) -> bool {
        self.publishing.is_some() || self.replaces_other_plugin || self.offsets.is_some()
    }
}
