//! Logs on standard error. Only tidegate's own are shown: a driver's may hold values or credentials.

use std::io::{IsTerminal, Write};

use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use crate::Pipeline;

#[derive(Clone, Copy)]
pub enum LogFormat {
    /// Each line goes to a writer of this function's making.
    Text(fn() -> Box<dyn Write>),
    Json,
}

/// Only the first call has an effect.
pub fn start_logging(pipeline: &Pipeline, format: LogFormat) {
    let layer =
        tracing_subscriber::fmt::layer().with_writer(std::io::stderr).with_target(false).log_internal_errors(false);
    let layer = match format {
        LogFormat::Text(writer) => layer.with_writer(writer).with_ansi(std::io::stderr().is_terminal()).boxed(),
        LogFormat::Json => layer.json().flatten_event(true).boxed(),
    };
    let filter = Targets::new().with_target("tidegate", pipeline.config.log_level);
    drop(tracing_subscriber::registry().with(layer).with(filter).try_init());
}
