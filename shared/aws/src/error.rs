//! Everything that can go wrong with AWS, and what it means.

use std::error::Error;
use std::iter::successors;

use aws_credential_types::provider::error::CredentialsError;
use tidegate_core::{Class, fault, faults, with_causes};

use crate::codes::{Failure, is_transient_code, is_transient_reply};

faults! {
    pub enum AwsError {
        NoRegion => fault!("aws.no_region", Config,
            "no AWS region is set", "Set AWS_REGION, or AWS_PROFILE to a profile that has one"),

        NoCredentials { action: &'static str, object: String } => fault!("aws.no_credentials", Config,
            "{action} on {object} found no AWS credentials",
            "Set AWS_PROFILE, or AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY"),

        Unavailable { action: &'static str, object: String, cause: String } => fault!("aws.unavailable", Transient,
            "{action} on {object} failed: {cause}",
            "Nothing is lost; the next window tries again, and a command can be run again"),

        Refused { action: &'static str, object: String, code: String, message: String } => {
            let cause = format!("{action} on {object} was refused: {code}: {}", message.trim_end_matches('.'));
            match code.as_str() {
                "ResourceNotFoundException" | "NoSuchBucket" => {
                    fault!("aws.not_found", Stop, "{cause}").in_class(Class::NotCreated)
                }
                _ => fault!("aws.refused", Stop, "{cause}"),
            }
            .with_remedy(advice(action, code))
        },

        NoSuchSecret { object: String } => fault!("aws.no_such_secret", Config,
            "there is no secret {object}", "Check its name and AWS_REGION, or give its ARN"),

        BinarySecret { object: String } => fault!("aws.binary_secret", Config,
            "{object} holds binary data", "Store it as text"),

        NotACheckpointTable { object: String } => fault!("aws.not_a_checkpoint_table", Stop,
            "{object} is not a tidegate checkpoint table", "Name a new one in --checkpoint, and it will be created"),

        TableOfAnotherLake { object: String, lake: String } => fault!("aws.table_of_another_lake", Stop,
            "{object} exists and does not describe the lake at {lake}",
            "Use another database in --catalog, or delete that table").in_class(Class::OfAnother),
    }
}

fn advice(action: &str, code: &str) -> &'static str {
    match code {
        "NoSuchBucket" => "Create the bucket, or correct its name",
        "PermanentRedirect" | "AuthorizationHeaderMalformed" => "Set AWS_REGION to the bucket's region",
        _ if code.contains("AccessDenied") && action.starts_with("lakeformation:") => {
            "Allow that action to the role in use, and make the role a data lake administrator"
        }
        _ if code.contains("AccessDenied") => "Allow that action to the role in use",
        _ if ["Token", "Signature", "AccessKey", "Client"].iter().any(|word| code.contains(word)) => {
            "Check the AWS credentials"
        }
        _ => "Nothing is lost; correct the cause and run again",
    }
}

impl AwsError {
    pub fn of(action: &'static str, object: String, error: &impl Failure) -> Self {
        let (code, message) = (error.code().unwrap_or_default(), error.message().unwrap_or_default());
        match error.status() {
            Some(status) if !is_transient_reply(status, code) => {
                let code = if code.is_empty() { format!("HTTP {status}") } else { code.to_owned() };
                Self::Refused { action, object, code, message: message.to_owned() }
            }
            Some(status) => Self::Unavailable {
                action,
                object,
                cause: format!("HTTP {status} {code} {message}").trim_end().to_owned(),
            },
            None => Self::unanswered(action, object, error),
        }
    }

    /// For a failure inside a successful reply.
    pub fn of_item(action: &'static str, object: String, code: String, message: String) -> Self {
        match is_transient_code(&code) {
            true => Self::Unavailable { action, object, cause: format!("{code} {message}") },
            false => Self::Refused { action, object, code, message },
        }
    }

    pub(crate) fn unanswered(action: &'static str, object: String, error: &(dyn Error + 'static)) -> Self {
        let mut causes = successors(Some(error), |&error| error.source());
        match causes.any(|cause| matches!(cause.downcast_ref(), Some(CredentialsError::CredentialsNotLoaded(_)))) {
            true => Self::NoCredentials { action, object },
            false => Self::Unavailable { action, object, cause: with_causes(error) },
        }
    }
}
