//! Debezium's offset, and where a new pipeline starts by it.

use std::fmt::Debug;

use async_trait::async_trait;
use tidegate_core::{Position, Result};

use crate::deployment::to_log;
use crate::event::position_after;

/// Asked only while a pipeline is set up.
#[async_trait]
pub trait Offsets: Debug + Send + Sync {
    /// Older versions keep one for each shard.
    async fn read(&self) -> Result<Vec<Offset>>;
}

pub struct Offset {
    /// The `_data` of its resume token. A token is the same in every stream that has its event.
    pub token: Option<String>,
    /// Seconds, and the count within them.
    pub time: Option<(u32, u32)>,
    pub is_in_snapshot: bool,
}

impl Offset {
    /// With only a time, the events of that time come again. `None` if it has neither.
    pub(crate) fn position(&self, generation: u32) -> Result<Option<Position>> {
        Ok(match (&self.token, self.time) {
            (Some(token), _) => Some(position_after(token, generation)?),
            (None, Some((time, increment))) => {
                Some(Position::between_transactions(generation, to_log(bson::Timestamp { time, increment })))
            }
            (None, None) => None,
        })
    }
}
