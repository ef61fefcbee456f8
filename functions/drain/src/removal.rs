//! Dropping a pipeline's slot when its deployment is removed: a custom resource of CloudFormation, or Terraform's
//! `aws_lambda_invocation`.

use std::time::Duration;

use serde_json::{Value, json};
use tidegate_pipeline::Error;
use tidegate_pipeline::internal::{BesideSchedule, Class, Invocation};

/// Not part of the request, because switching it off also deletes the resource, after the function has been updated.
const SWITCH: &str = "TIDEGATE_TEARDOWN_ON_DELETE";
const ANSWER_TIME: Duration = Duration::from_secs(15);
const ATTEMPTS: usize = 3;
/// A whole answer may have 4,096 bytes.
const REASON_CHARACTERS: usize = 600;

/// `None` if the event comes from neither tool.
pub async fn answer(invocation: &Invocation) -> Result<Option<Value>, Error> {
    if let Some(terraform) = invocation.read::<Option<Value>>("tf")? {
        return remove_if(terraform["action"] == "delete", invocation).await.map(Some);
    }
    let Some(url) = invocation.read::<Option<String>>("ResponseURL")? else { return Ok(None) };
    let echoed = |key| invocation.read::<Value>(key).unwrap_or_default();
    let removal = invocation.for_event(json!({ "pipeline": echoed("ResourceProperties")["Pipeline"] }));
    let outcome = remove_if(echoed("RequestType") == "Delete", &removal).await;
    let reason = outcome.as_ref().err().map(ToString::to_string).unwrap_or_default();
    let answer = json!({
        "Status": if outcome.is_ok() { "SUCCESS" } else { "FAILED" },
        "Reason": reason.chars().take(REASON_CHARACTERS).collect::<String>(),
        // It never changes, or an update would be followed by a delete.
        "PhysicalResourceId": echoed("LogicalResourceId"),
        "StackId": echoed("StackId"),
        "RequestId": echoed("RequestId"),
        "LogicalResourceId": echoed("LogicalResourceId"),
    });
    tell_cloudformation(&url, &answer).await;
    outcome.map(Some)
}

async fn remove_if(is_deleted: bool, invocation: &Invocation) -> Result<Value, Error> {
    if !is_deleted || std::env::var(SWITCH).as_deref() != Ok("true") {
        return Ok(json!({ "removed": [] }));
    }
    let pipeline = invocation.pipeline().await?;
    match BesideSchedule::new(&pipeline, invocation.time_for_a_window()).tear_down().await {
        Err(error) if error.is(Class::UnknownPipeline) => Ok(json!({ "removed": [] })),
        removed => Ok(json!({ "removed": removed? })),
    }
}

async fn tell_cloudformation(url: &str, answer: &Value) {
    let send = async || {
        let client = reqwest::Client::builder().timeout(ANSWER_TIME).build()?;
        client.put(url).body(answer.to_string()).send().await?.error_for_status()
    };
    for _ in 0..ATTEMPTS {
        // The URL is signed, so it stays out of the log.
        let Err(error) = send().await.map_err(reqwest::Error::without_url) else { return };
        let message = format!("CloudFormation was not answered: {error}. From a VPC, the function needs a way to S3");
        eprintln!("{}", json!({ "level": "ERROR", "message": message }));
    }
}
