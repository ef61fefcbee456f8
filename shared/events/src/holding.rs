//! What a target holds, as seen without fencing its writer.

use tidegate_core::Progress;

#[derive(Default)]
pub struct Holding {
    pub last: Option<LastCommit>,
    /// How many messages it has ever stored, for a target whose last message may be gone without any loss.
    pub sequence: Option<u64>,
}

pub struct LastCommit {
    pub owner: String,
    pub lease_epoch: u64,
    pub progress: Progress,
}
