//! What a verification is asked to do.

use std::collections::BTreeMap;
use std::time::Instant;

use tidegate_core::{Meter, Part, Position, TableName};

pub struct VerifySettings {
    /// None named means all.
    pub tables: Vec<String>,
    /// The pipeline, and the point up to which its log holds nothing that the lake lacks.
    pub owner: String,
    pub scanned_to: Position,
    /// Partitions that have left the source, and whose rows the lake keeps.
    pub kept_parts: BTreeMap<TableName, Vec<Part>>,
    pub rows_per_second: Option<u64>,
    pub deadline: Option<Instant>,
    pub meter: Meter,
}
