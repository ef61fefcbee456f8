//! AWS Glue's schema registry, for Avro.

use std::time::Duration;

use aws_sdk_glue::Client;
use aws_sdk_glue::config::timeout::TimeoutConfig;
use aws_sdk_glue::types::{DataFormat, RegistryId, SchemaId, SchemaVersionStatus};
use tidegate_aws::{Aws, AwsError, Failure};
use tidegate_core::Result;
use tidegate_core::retry::Policy;

const NOT_FOUND: &str = "EntityNotFoundException";
const LONGEST_CALL: Duration = Duration::from_secs(10);
/// Glue checks a new version's compatibility after it has answered.
const CHECKING: Policy = Policy::every(200).within(Duration::from_secs(10));

pub struct GlueSchemas {
    client: Client,
    registry: String,
}

/// How a schema is created.
pub struct NewSchema<'a> {
    pub compatibility: &'a str,
    pub description: Option<&'a str>,
}

pub enum SchemaVersion {
    /// With its UUID.
    Available(String),
    Missing,
    Refused(String),
}

/// A version's id and status, as most calls give them.
type Found = (Option<String>, Option<SchemaVersionStatus>);

impl GlueSchemas {
    pub fn new(aws: &Aws, registry: &str) -> Self {
        let timeouts = TimeoutConfig::builder().operation_timeout(LONGEST_CALL).build();
        let config = aws_sdk_glue::config::Builder::from(aws.sdk_config()).timeout_config(timeouts).build();
        Self { client: Client::from_conf(config), registry: registry.to_owned() }
    }

    pub async fn find(&self, name: &str, definition: &str) -> Result<SchemaVersion> {
        let request = self.client.get_schema_by_definition().schema_id(self.id(name)).schema_definition(definition);
        match request.send().await {
            Ok(found) => self.checked(name, (found.schema_version_id, found.status)).await,
            Err(error) if error.has_code(NOT_FOUND) => Ok(SchemaVersion::Missing),
            Err(error) => self.failure("glue:GetSchemaByDefinition", name, &error),
        }
    }

    /// Creates the schema if it is missing, but not the registry.
    pub async fn register(&self, name: &str, definition: &str, new: NewSchema<'_>) -> Result<SchemaVersion> {
        match self.add_version(name, definition).await? {
            SchemaVersion::Missing => {}
            version => return Ok(version),
        }
        let registry = RegistryId::builder().registry_name(&self.registry).build();
        let request = self.client.create_schema().registry_id(registry).schema_name(name).data_format(DataFormat::Avro);
        let request = request.compatibility(new.compatibility.into()).set_description(new.description.map(Into::into));
        match request.schema_definition(definition).send().await {
            Ok(created) => self.checked(name, (created.schema_version_id, created.schema_version_status)).await,
            Err(error) if error.has_code("AlreadyExistsException") => self.add_version(name, definition).await,
            Err(error) => self.failure("glue:CreateSchema", name, &error),
        }
    }

    async fn add_version(&self, name: &str, definition: &str) -> Result<SchemaVersion> {
        let request = self.client.register_schema_version().schema_id(self.id(name)).schema_definition(definition);
        match request.send().await {
            Ok(added) => self.checked(name, (added.schema_version_id, added.status)).await,
            Err(error) if error.has_code(NOT_FOUND) => Ok(SchemaVersion::Missing),
            Err(error) => self.failure("glue:RegisterSchemaVersion", name, &error),
        }
    }

    async fn checked(&self, name: &str, (id, mut status): Found) -> Result<SchemaVersion> {
        const ACTION: &str = "glue:GetSchemaVersion";
        let Some(id) = id else { return Ok(SchemaVersion::Missing) };
        let mut backoff = CHECKING.start();
        loop {
            match status {
                Some(SchemaVersionStatus::Available) => return Ok(SchemaVersion::Available(id)),
                Some(SchemaVersionStatus::Failure) => {
                    return Ok(SchemaVersion::Refused(format!("version {id} has failed the compatibility check")));
                }
                _ if backoff.is_spent() => {
                    let cause = format!("version {id} is not available yet");
                    return Err(AwsError::Unavailable { action: ACTION, object: self.object(name), cause }.into());
                }
                _ => backoff.pause().await,
            };
            status = match self.client.get_schema_version().schema_version_id(&id).send().await {
                Ok(version) => version.status,
                Err(error) => return self.failure(ACTION, name, &error),
            };
        }
    }

    fn failure(&self, action: &'static str, name: &str, error: &impl Failure) -> Result<SchemaVersion> {
        match AwsError::of(action, self.object(name), error) {
            AwsError::Refused { code, message, .. } if code == "InvalidInputException" => {
                Ok(SchemaVersion::Refused(message.trim_end_matches('.').to_owned()))
            }
            error => Err(error.into()),
        }
    }

    fn id(&self, name: &str) -> SchemaId {
        SchemaId::builder().registry_name(&self.registry).schema_name(name).build()
    }

    fn object(&self, name: &str) -> String {
        format!("schema {name} of registry {}", self.registry)
    }
}
