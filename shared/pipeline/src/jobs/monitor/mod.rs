//! Watching a pipeline from outside. All of it reads the checkpoint, so a Lambda and `run` tell the same story.

mod cloudwatch;
mod page;
mod prometheus;
mod server;
#[cfg_attr(not(feature = "traces"), path = "no_traces.rs")]
pub(crate) mod traces;

use tidegate_core::Report;

pub(crate) use self::cloudwatch::write_metrics;
pub use self::page::{Reply, read_only_reply};
pub use self::traces::flush_traces;
use crate::error::Error;
use crate::pipeline::Pipeline;

/// Runs the pipeline until it is stopped, and serves its status meanwhile.
pub async fn run_monitored(pipeline: &Pipeline) -> Result<Report, Error> {
    let serving = server::start(&pipeline.config).await?;
    let outcome = pipeline.run().await;
    if let (Some(serving), Err(error)) = (&serving, &outcome) {
        pipeline.stop.run_until_cancelled(serving.show_last(error)).await;
    }
    outcome
}

/// Serves the status page from the checkpoint until the pipeline is stopped. `announce` is given its URL.
pub async fn serve_status(pipeline: &Pipeline, announce: impl FnOnce(&str)) -> Result<(), Error> {
    let (address, _server) = server::start_alone(&pipeline.config).await?;
    announce(&format!("http://{address}/"));
    pipeline.stop.cancelled().await;
    Ok(())
}
