//! Logs on standard error. Only tidegate's own are shown: a driver's may hold values or credentials.

use std::fmt::Display;
use std::io::{IsTerminal, Write};
use std::sync::OnceLock;

use chrono::Utc;
use serde_json::json;
use tracing_subscriber::filter::{FilterExt, Targets, filter_fn};
use tracing_subscriber::prelude::*;

use super::monitor::traces;
use crate::pipeline::Pipeline;

/// Set when logging starts.
static IS_JSON: OnceLock<bool> = OnceLock::new();

/// What an entry point prefers, where `log-format` does not say.
#[derive(Clone, Copy)]
pub enum LogFormat {
    /// Each line goes to a writer of this function's making.
    Text(fn() -> Box<dyn Write>),
    Json,
}

/// Starts the traces too. Only the first call has an effect.
pub fn start_logging(pipeline: &Pipeline, format: LogFormat) {
    let is_json = pipeline.config.monitoring.logs_json.unwrap_or(matches!(format, LogFormat::Json));
    if IS_JSON.set(is_json).is_err() {
        return;
    }
    let writer: fn() -> Box<dyn Write> = match format {
        LogFormat::Text(writer) => writer,
        LogFormat::Json => || Box::new(std::io::stderr()),
    };
    let logs = tracing_subscriber::fmt::layer().with_writer(writer).with_target(false).log_internal_errors(false);
    let logs = match is_json {
        true => logs.json().flatten_event(true).boxed(),
        false => logs.with_ansi(std::io::stderr().is_terminal()).boxed(),
    };
    let ours = Targets::new().with_target("tidegate", pipeline.config.log_level);
    let mut layers = vec![logs.with_filter(ours.and(filter_fn(|metadata| metadata.is_event()))).boxed()];
    let refusal = traces::layer().map(|traces| layers.extend(traces)).err();
    drop(tracing_subscriber::registry().with(layers).try_init());
    if let Some(reason) = refusal {
        tracing::warn!("no traces will be sent: {reason}");
    }
}

/// A command's last words, in the format of its logs.
pub fn error_line(error: &dyn Display, code: Option<&str>) -> String {
    if IS_JSON.get() != Some(&true) {
        return format!("error: {error}{}", code.map(|code| format!("\ncode: {code}")).unwrap_or_default());
    }
    let mut line = json!({ "timestamp": Utc::now(), "level": "ERROR", "message": error.to_string() });
    if let Some(code) = code {
        line["code"] = code.into();
    }
    line.to_string()
}
