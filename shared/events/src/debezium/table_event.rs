//! One event of a table or a collection, before it has a layout.

use tidegate_core::Row;

use super::origin::Origin;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Op {
    Create,
    Read,
    Update,
    Delete,
    /// What follows a delete, so that a compacted topic forgets the key.
    Tombstone,
    Truncate,
}

impl Op {
    pub fn letter(self) -> &'static str {
        match self {
            Self::Create => "c",
            Self::Read => "r",
            Self::Update => "u",
            Self::Delete | Self::Tombstone => "d",
            Self::Truncate => "t",
        }
    }
}

#[derive(Clone, Copy)]
pub struct TableEvent<'a> {
    pub op: Op,
    /// A change of the key is a delete and a create, and each has both rows.
    pub is_key_change: bool,
    pub before: Option<&'a Row>,
    pub after: Option<&'a Row>,
    pub origin: &'a Origin,
    /// MongoDB's own event.
    pub source_event: Option<&'a [u8]>,
}
