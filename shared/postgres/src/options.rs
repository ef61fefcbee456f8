//! What a pipeline asks of its Postgres source.

use tidegate_core::{Lsn, Selection};

#[derive(Clone, Debug)]
pub struct SourceOptions {
    pub pipeline: String,
    pub selection: Selection,
    /// Whether a partition's changes come under the name of its partitioned table.
    pub via_partition_root: bool,
    /// Whether changes logged under a name that no window has seen come under the table's present name.
    pub follows_renames: bool,
    /// Whether the target keeps rows by key, so that a load can repair them.
    pub keeps_rows: bool,
    /// Whether readers cannot be told that a TOASTed value was not sent, so that it must be read from the table.
    pub fills_unchanged: bool,
    /// How far another tool has read the slot that a new pipeline adopts, if the slot may not show that.
    pub start: Option<Lsn>,
}

impl SourceOptions {
    /// Neither a lake nor another tool's format.
    pub(crate) fn writes_debezium_events(&self) -> bool {
        !self.follows_renames && !self.fills_unchanged
    }
}
