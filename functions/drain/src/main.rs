//! The Lambda function that runs one window, or `doctor`. `TIDEGATE_*` variables configure it.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use lambda_runtime::{Diagnostic, LambdaEvent, service_fn};
use serde_json::{Value, json};
use tidegate_pipeline::internal::{Inspect, LogFormat, start_logging, tune_allocator};
use tidegate_pipeline::{Error, Options, Pipeline};

/// Kept back for closing sockets and posting the report.
const RETURN_MARGIN: Duration = Duration::from_millis(500);
/// No invocation is this long, so a deadline below it counts from now, as `cargo lambda watch` sends it.
const LONGEST_INVOCATION: Duration = Duration::from_secs(24 * 3600);

#[tokio::main(worker_threads = 2)]
async fn main() -> Result<(), lambda_runtime::Error> {
    tune_allocator();
    lambda_runtime::run(service_fn(async |event: LambdaEvent<Value>| {
        let command = match read(&event.payload, "command").map(Value::as_str) {
            None | Some(Some("drain")) => Command::Drain,
            Some(Some("doctor")) => Command::Doctor,
            Some(_) => return Err(failure("ConfigurationError", "the event's command must be drain or doctor".into())),
        };
        execute(command, event).await.map_err(|error| {
            failure(if error.is_configuration() { "ConfigurationError" } else { "WindowFailed" }, error.to_string())
        })
    }))
    .await
}

enum Command {
    Drain,
    Doctor,
}

fn failure(error_type: &str, error_message: String) -> Diagnostic {
    eprintln!("{}", json!({ "level": "ERROR", "message": error_message }));
    Diagnostic { error_type: error_type.to_owned(), error_message }
}

/// A key at the event's top level, or under EventBridge's `detail`.
fn read<'a>(event: &'a Value, key: &str) -> Option<&'a Value> {
    [&event[key], &event["detail"][key]].into_iter().find(|value| !value.is_null())
}

async fn execute(command: Command, LambdaEvent { payload, context }: LambdaEvent<Value>) -> Result<Value, Error> {
    let mut options = Options::from_environment()?;
    // A scheduled event has an `id` and a `source` of its own, so only these two keys set options.
    for (key, option) in [("pipeline", "id"), ("window", "window")] {
        match read(&payload, key) {
            Some(Value::String(text)) => options = options.with(option, text)?,
            Some(other) => options = options.with(option, &other.to_string())?,
            None => {}
        }
    }
    let pipeline = Pipeline::new(options).await?;
    start_logging(&pipeline, LogFormat::Json);
    let left = time_left(Duration::from_millis(context.deadline));
    let limit = left - RETURN_MARGIN.min(left / 10);
    let (message, report) = match command {
        Command::Drain => ("window ended", json!(pipeline.drain_within(limit).await?)),
        Command::Doctor => ("doctor ended", json!(Inspect::new(&pipeline).doctor(limit).await?)),
    };
    eprintln!("{}", json!({ "level": "INFO", "message": message, "report": report }));
    Ok(report)
}

fn time_left(deadline: Duration) -> Duration {
    let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
    if deadline < LONGEST_INVOCATION { deadline } else { deadline.saturating_sub(now) }
}
