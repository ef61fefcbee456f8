//! Glue's schema registry, as the Avro converter asks it.

use async_trait::async_trait;
use tidegate_aws::Aws;
use tidegate_core::Result;
use tidegate_events::{Answer, GlueSettings, SchemaRegistry};
use tidegate_store::{GlueSchemas, NewSchema, SchemaVersion};
use tokio::sync::OnceCell;

pub struct GlueRegistry {
    settings: GlueSettings,
    schemas: OnceCell<GlueSchemas>,
}

impl GlueRegistry {
    pub fn new(settings: GlueSettings) -> Self {
        Self { settings, schemas: OnceCell::new() }
    }

    async fn connect(&self) -> Result<GlueSchemas> {
        let GlueSettings { region, endpoint, registry, .. } = &self.settings;
        Ok(GlueSchemas::new(&Aws::shared_at(region.clone(), endpoint.clone()).await?, registry))
    }
}

#[async_trait]
impl SchemaRegistry for GlueRegistry {
    fn address(&self) -> String {
        let GlueSettings { region, endpoint, registry, .. } = &self.settings;
        let place = endpoint.as_ref().or(region.as_ref()).map(|place| format!(", {place}")).unwrap_or_default();
        format!("Glue ({registry}{place})")
    }

    async fn identify(&self, subject: &str, schema: &str) -> Result<Answer> {
        let schemas = self.schemas.get_or_try_init(|| self.connect()).await?;
        let mut version = schemas.find(subject, schema).await?;
        // A version that has failed once may pass under today's compatibility setting.
        if self.settings.registers && !matches!(version, SchemaVersion::Available(_)) {
            let GlueSettings { compatibility, description, .. } = &self.settings;
            let new = NewSchema { compatibility, description: description.as_deref() };
            version = schemas.register(subject, schema, new).await?;
        }
        Ok(match version {
            SchemaVersion::Available(id) => match u128::from_str_radix(&id.replace('-', ""), 16) {
                Ok(id) => Answer::Id(id),
                Err(_) => Answer::Refused(format!("its id {id:?} is no UUID")),
            },
            SchemaVersion::Missing => Answer::Unknown,
            SchemaVersion::Refused(cause) => Answer::Refused(cause),
        })
    }
}
