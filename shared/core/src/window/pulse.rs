//! When a lane's next heartbeat is due, and the action of its last.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;

use crate::{HeartbeatAction, Result};

#[derive(Default)]
pub struct Pulse {
    /// Absent if no more heartbeats are to come.
    pub due_at: Option<Instant>,
    pub action: Option<Arc<dyn HeartbeatAction>>,
    pub running: Option<AbortOnDropHandle<Result<()>>>,
}

impl Pulse {
    pub fn new(interval: Option<Duration>, action: Option<Arc<dyn HeartbeatAction>>) -> Self {
        Self { due_at: interval.map(|_| Instant::now()), action, running: None }
    }
}
