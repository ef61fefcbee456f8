//! Who is calling AWS.

use aws_config::SdkConfig;
use tidegate_aws::AwsError;
use tidegate_core::Result;

/// The ARN that the credentials belong to.
pub async fn caller(config: &SdkConfig) -> Result<String> {
    let answer = Box::pin(aws_sdk_sts::Client::new(config).get_caller_identity().send()).await;
    let identity =
        answer.map_err(|error| AwsError::of("sts:GetCallerIdentity", "the credentials in use".into(), &error))?;
    Ok(identity.arn.or(identity.user_id).unwrap_or_default())
}
