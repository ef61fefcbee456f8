//! What a client remembers of each topic that exists.

#[derive(Default)]
pub struct KnownTopic {
    /// Once they have been asked for.
    pub rules: Option<Rules>,
    /// How many it had when last asked.
    pub partitions: usize,
    /// The most that may be waiting to form one batch.
    pub queued_bytes: usize,
}

#[derive(Clone, Copy)]
pub struct Rules {
    /// Its `max.message.bytes`, which limits batches as well.
    pub limit: usize,
    pub takes_full_batches: bool,
    pub is_compacted: bool,
}
