//! Notes of what a commit has made redundant. They are files of their own, so that the record stays small however long
//! things are kept, and each is committed with the change that it tells of.

use serde::{Deserialize, Serialize};
use tidegate_core::stored::Stored;

/// Notes of files that nothing lists any more.
pub const REPLACED_FOLDER: &str = "_tidegate/replaced";
/// Notes of deltas that a base has taken in.
pub const FOLDED_FOLDER: &str = "_tidegate/folded";

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Note {
    pub paths: Vec<String>,
    /// A folder of deltas, and the last epoch in it that is redundant.
    pub deltas: Vec<(String, u64)>,
}

impl Stored for Note {
    const VERSION: u32 = 1;
}

/// The number that the name of a note or a staged file starts with.
pub fn time_in_name(path: &str) -> Option<i64> {
    path.rsplit('/').next()?.split_once('-')?.0.parse().ok()
}
