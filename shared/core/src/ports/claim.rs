//! How a source and a target tell one pipeline, and one of its windows, from another.

use serde::{Deserialize, Serialize};

use crate::Progress;
use crate::stored::Stored;

/// What a new pipeline may take over, although its checkpoint does not know it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Adoption {
    Nothing,
    /// Another tool's slot, and nothing of another tidegate pipeline's.
    Foreign,
    /// Any slot or target.
    Anything,
}

/// Who is asking: the pipeline, its checkpoint, and the lease under which it acts.
#[derive(Clone, Debug)]
pub struct Claim {
    pub pipeline: String,
    pub owner: String,
    pub epoch: u64,
    /// It is taking the place of another pipeline, whose writers must be fenced too.
    pub adopts: bool,
}

impl Claim {
    pub fn stamp(&self, progress: Progress) -> Stamp {
        Stamp { owner: self.owner.clone(), epoch: self.epoch, progress }
    }

    /// Whether a later window of this same pipeline wrote `stamp`.
    pub fn is_superseded_by(&self, stamp: &Stamp) -> bool {
        stamp.owner == self.owner && stamp.epoch > self.epoch
    }
}

/// What a target stores in the same commit as its data. Only the window judges it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stamp {
    pub owner: String,
    #[serde(rename = "lease_epoch")]
    pub epoch: u64,
    pub progress: Progress,
}

impl Stored for Stamp {
    const VERSION: u32 = 1;
}
