//! The Lambda function behind the status page's URL. It only reads the checkpoint, and IAM decides who may ask.

use lambda_runtime::{LambdaEvent, service_fn};
use serde_json::{Map, Value, json};
use tidegate_pipeline::internal::{Invocation, Reply, read_only_reply};

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), lambda_runtime::Error> {
    lambda_runtime::run(service_fn(async |event: LambdaEvent<Value>| {
        let Reply { status, headers, body } = reply(&event.payload, event.context.deadline).await;
        let headers: Map<_, _> = headers.into_iter().map(|(name, value)| (name.to_owned(), json!(value))).collect();
        Ok::<_, lambda_runtime::Error>(json!({ "statusCode": status, "headers": headers, "body": body }))
    }))
    .await
}

async fn reply(request: &Value, deadline_ms: u64) -> Reply {
    let method = request["requestContext"]["http"]["method"].as_str().unwrap_or("GET");
    let path = request["rawPath"].as_str().unwrap_or("/");
    let named = json!({ "pipeline": request["queryStringParameters"]["pipeline"] });
    match Invocation::new(named, deadline_ms).pipeline().await {
        Ok(pipeline) => read_only_reply(&pipeline, method, path).await,
        Err(error) => Reply::text(400, &error.to_string()),
    }
}
