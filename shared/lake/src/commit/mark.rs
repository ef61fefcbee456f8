//! How far a table's deltas, or its base, have come.

use serde::{Deserialize, Serialize};

/// A point in a table's deltas: the last one up to it, and totals over all that the table has ever had.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Mark {
    pub epoch: u64,
    pub seq: i64,
    pub files: u64,
    pub rows: u64,
}
