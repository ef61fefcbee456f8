//! In place of the traces, for a build without them.

use std::time::Duration;

use tracing_subscriber::{Layer, Registry};

pub fn layer() -> Result<Option<Box<dyn Layer<Registry> + Send + Sync>>, String> {
    match std::env::vars_os().any(|(name, _)| name.to_string_lossy().starts_with("OTEL_EXPORTER_OTLP_")) {
        true => Err("this tidegate was built without the feature `traces`".to_owned()),
        false => Ok(None),
    }
}

pub async fn flush_traces(_: Duration) {}
