//! What is remembered of the moment at which a window read the catalog.

use serde::{Deserialize, Serialize};
use tidegate_core::Selection;
use tidegate_core::stored::digest;

use crate::transactions::Snapshot;

/// An older one is always safe to use in its place: it only proves less.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Look {
    /// Every transaction below this had ended before the reading began.
    pub horizon: u64,
    /// Taken when it was over.
    pub snapshot: Snapshot,
    /// Of the selection under which the log was read from then on.
    pub selection: String,
}

impl Look {
    pub fn new(before: &Snapshot, after: Snapshot, selection: &Selection) -> Self {
        let Selection { tables, append_only, exclusions, .. } = selection;
        let selection = digest(serde_json::json!([tables, append_only, exclusions]).to_string().as_bytes());
        Self { horizon: before.oldest, snapshot: after, selection }
    }
}
