//! The Lambda function that needs the source: it runs a window, `doctor`, or a step of the state machine.

use lambda_runtime::{Diagnostic, LambdaEvent, service_fn};
use serde::Deserialize;
use serde_json::{Value, json};
use tidegate_pipeline::Error;
use tidegate_pipeline::internal::{Inspect, Invocation, ScaleOut, tune_allocator};

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Command {
    Drain,
    Doctor,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Step {
    Plan,
    Work,
    Finish,
}

#[tokio::main(worker_threads = 2)]
async fn main() -> Result<(), lambda_runtime::Error> {
    tune_allocator();
    lambda_runtime::run(service_fn(async |event: LambdaEvent<Value>| {
        execute(Invocation::new(event.payload, event.context.deadline)).await.map_err(|error| {
            let (error_type, error_message) = Invocation::failure(&error);
            Diagnostic { error_type, error_message }
        })
    }))
    .await
}

async fn execute(invocation: Invocation) -> Result<Value, Error> {
    let (command, step) = (invocation.read("command")?, invocation.read("step")?);
    let pipeline = invocation.pipeline().await?;
    let (steps, left) = (ScaleOut(&pipeline), invocation.time_left());
    Ok(match (step, command) {
        (Some(Step::Plan), _) => json!(steps.advance(left).await?),
        (Some(Step::Work), _) => json!({ "done": steps.work(&invocation.read("item")?, left).await? }),
        (Some(Step::Finish), _) => json!({ "more": steps.advance(left).await?.more }),
        (None, Some(Command::Doctor)) => json!(Inspect::new(&pipeline).doctor(left).await?),
        (None, Some(Command::Drain) | None) => {
            let report = pipeline.drain_within(left).await?;
            eprintln!("{}", json!({ "level": "INFO", "message": "window ended", "report": report }));
            json!(report)
        }
    })
}
