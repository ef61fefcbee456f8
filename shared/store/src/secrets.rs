//! AWS Secrets Manager.

use aws_sdk_secretsmanager::Client;
use tidegate_aws::{Aws, AwsError, Failure};
use tidegate_core::Result;

/// The current text of the secret with this name or ARN.
pub async fn secret(aws: &Aws, id: &str) -> Result<String> {
    let mut config = aws_sdk_secretsmanager::config::Builder::from(aws.sdk_config());
    // A secret answers only in its own region.
    if let ["arn", _, "secretsmanager", region, ..] = id.split(':').collect::<Vec<_>>()[..] {
        config = config.region(aws_config::Region::new(region.to_owned()));
    }
    let object = format!("secretsmanager://{id}");
    match Client::from_conf(config.build()).get_secret_value().secret_id(id).send().await {
        Ok(answer) => Ok(answer.secret_string.ok_or(AwsError::BinarySecret { object })?),
        Err(error) if error.has_code("ResourceNotFoundException") => Err(AwsError::NoSuchSecret { object }.into()),
        Err(error) => Err(AwsError::of("secretsmanager:GetSecretValue", object, &error).into()),
    }
}
