//! AWS Secrets Manager.

use aws_sdk_secretsmanager::Client;
use tidegate_core::Result;

use crate::aws::{Aws, AwsError, has_code};

impl Aws {
    /// The current text of the secret with this name or ARN.
    pub async fn secret(&self, id: &str) -> Result<String> {
        let mut config = aws_sdk_secretsmanager::config::Builder::from(&self.0);
        // A secret answers only in its own region.
        if let ["arn", _, "secretsmanager", region, ..] = id.split(':').collect::<Vec<_>>()[..] {
            config = config.region(aws_config::Region::new(region.to_owned()));
        }
        let object = format!("secretsmanager://{id}");
        match Client::from_conf(config.build()).get_secret_value().secret_id(id).send().await {
            Ok(answer) => Ok(answer.secret_string.ok_or(AwsError::BinarySecret { object })?),
            Err(error) if has_code(&error, "ResourceNotFoundException") => {
                Err(AwsError::NoSuchSecret { object }.into())
            }
            Err(error) => Err(AwsError::of("secretsmanager:GetSecretValue", object, &error).into()),
        }
    }
}
