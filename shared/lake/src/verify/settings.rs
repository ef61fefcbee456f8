//! What a verification is asked to do.

use std::time::Instant;

use tidegate_core::{Meter, Position};

pub struct VerifySettings {
    /// None named means all.
    pub tables: Vec<String>,
    /// The pipeline, and the point up to which its log holds nothing that the lake lacks.
    pub owner: String,
    pub scanned_to: Position,
    pub rows_per_second: Option<u64>,
    pub deadline: Option<Instant>,
    pub meter: Meter,
}
