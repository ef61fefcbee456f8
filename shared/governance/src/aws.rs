//! Who is calling AWS, and what its errors mean.

use aws_config::SdkConfig;
use tidegate_aws::{Failure, is_transient_reply};
use tidegate_core::{Error, Result, with_causes};

use crate::AccessError;

/// The ARN that the credentials belong to.
pub async fn caller(config: &SdkConfig) -> Result<String> {
    let answer = Box::pin(aws_sdk_sts::Client::new(config).get_caller_identity().send()).await;
    let identity = answer.map_err(|error| failed("sts:GetCallerIdentity", "the credentials in use".into(), &error))?;
    Ok(identity.arn.or(identity.user_id).unwrap_or_default())
}

pub fn failed(action: &'static str, object: String, error: &impl Failure) -> Error {
    let Some(status) = error.status() else {
        return AccessError::AwsUnavailable { action, object, cause: with_causes(error) }.into();
    };
    let code = error.code().map_or_else(|| format!("HTTP {status}"), str::to_owned);
    answered(action, object, status, &code, error.message())
}

/// For a failure inside a successful reply, which only its code describes.
pub fn failed_item(action: &'static str, object: String, code: &str, message: Option<&str>) -> Error {
    answered(action, object, 400, code, message)
}

fn answered(action: &'static str, object: String, status: u16, code: &str, message: Option<&str>) -> Error {
    if is_transient_reply(status, code) {
        return AccessError::AwsUnavailable { action, object, cause: cause(code, message) }.into();
    }
    let advice = match code.contains("AccessDenied") {
        true if action.starts_with("lakeformation") => {
            "Allow that action to the role in use, and make the role a data lake administrator"
        }
        true => "Allow that action to the role in use",
        false => "Correct the cause and run again",
    };
    AccessError::AwsRefused { action, object, cause: cause(code, message), advice }.into()
}

fn cause(code: &str, message: Option<&str>) -> String {
    message.map_or_else(|| code.to_owned(), |message| format!("{code}: {}", message.trim_end_matches('.')))
}
