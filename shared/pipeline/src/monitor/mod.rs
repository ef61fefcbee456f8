//! Watching a pipeline from outside.

use tidegate_core::Report;

use crate::{Error, Pipeline};

/// Runs the pipeline until it is stopped.
pub async fn run_monitored(pipeline: &Pipeline) -> Result<Report, Error> {
    pipeline.run().await
}
