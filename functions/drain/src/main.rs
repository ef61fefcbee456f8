//! The Lambda function that runs one window. `TIDEGATE_*` variables configure it.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use lambda_runtime::{Diagnostic, LambdaEvent, service_fn};
use serde_json::Value;
use tidegate_pipeline::internal::{LogFormat, start_logging, tune_allocator};
use tidegate_pipeline::{Error, Options, Pipeline, Report};

/// Kept back for closing sockets and posting the report.
const RETURN_MARGIN: Duration = Duration::from_millis(500);
/// No invocation is this long, so a deadline below it counts from now, as `cargo lambda watch` sends it.
const LONGEST_INVOCATION: Duration = Duration::from_secs(24 * 3600);

#[tokio::main(worker_threads = 2)]
async fn main() -> Result<(), lambda_runtime::Error> {
    tune_allocator();
    lambda_runtime::run(service_fn(async |event| {
        drain(event).await.map_err(|error| {
            eprintln!("{}", serde_json::json!({ "level": "ERROR", "message": error.to_string() }));
            let error_type = if error.is_configuration() { "ConfigurationError" } else { "WindowFailed" };
            Diagnostic { error_type: error_type.to_owned(), error_message: error.to_string() }
        })
    }))
    .await
}

async fn drain(LambdaEvent { payload, context }: LambdaEvent<Value>) -> Result<Report, Error> {
    let mut options = Options::from_environment()?;
    // A scheduled event has an `id` and a `source` of its own, so only these two keys are read.
    for (key, option) in [("pipeline", "id"), ("window", "window")] {
        match [&payload[key], &payload["detail"][key]].into_iter().find(|value| !value.is_null()) {
            Some(Value::String(text)) => options = options.with(option, text)?,
            Some(other) => options = options.with(option, &other.to_string())?,
            None => {}
        }
    }
    let pipeline = Pipeline::new(options).await?;
    start_logging(&pipeline, LogFormat::Json);
    let left = time_left(Duration::from_millis(context.deadline));
    let report = pipeline.drain_within(left - RETURN_MARGIN.min(left / 10)).await?;
    eprintln!("{}", serde_json::json!({ "level": "INFO", "message": "window ended", "report": report }));
    Ok(report)
}

fn time_left(deadline: Duration) -> Duration {
    let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
    if deadline < LONGEST_INVOCATION { deadline } else { deadline.saturating_sub(now) }
}
