//! A message's id: `<epoch>-<writer>-<attempt>-<number>`.
//!
//! No id is sent twice, because the server confirms a known one unchecked, and some versions know even those that
//! they refused. The number stays the same in every attempt.

use tidegate_core::stored::unique_id;

pub struct Ids {
    writer: String,
    attempt: u64,
}

impl Ids {
    pub fn new(epoch: u64) -> Self {
        Self { writer: format!("{epoch}-{:.16}-", unique_id()), attempt: 0 }
    }

    pub fn start_attempt(&mut self) {
        self.attempt += 1;
    }

    pub fn of(&self, number: u64) -> String {
        format!("{}{}-{number}", self.writer, self.attempt)
    }

    /// `None` for another writer's.
    pub fn number_in(&self, id: &str) -> Option<u64> {
        id.strip_prefix(&self.writer)?.split_once('-')?.1.parse().ok()
    }
}
