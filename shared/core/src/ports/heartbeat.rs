//! What the user wants done at each heartbeat.

use async_trait::async_trait;

use crate::Result;

/// It runs beside the window, which only warns of its failure. It must end by itself.
#[async_trait]
pub trait HeartbeatAction: Send + Sync {
    async fn run(&self) -> Result<()>;
}
