//! The properties of AWS Glue's schema registry. Its client is with the other clients of AWS.

use std::sync::Arc;

use tidegate_core::Result;

use super::port::SchemaRegistry;
use crate::property_reader::Reader;

const COMPATIBILITIES: [&str; 8] =
    ["BACKWARD", "BACKWARD_ALL", "FORWARD", "FORWARD_ALL", "FULL", "FULL_ALL", "NONE", "DISABLED"];

/// It does not connect yet.
pub type OpenGlue = fn(&GlueSettings) -> Result<Arc<dyn SchemaRegistry>>;

#[derive(Clone, Debug, PartialEq)]
pub struct GlueSettings {
    pub region: Option<String>,
    pub endpoint: Option<String>,
    pub registry: String,
    pub registers: bool,
    /// These two are for a schema that is created.
    pub compatibility: &'static str,
    pub description: Option<String>,
}

impl GlueSettings {
    pub(crate) fn read(reader: &mut Reader, prefix: &str) -> Self {
        let name = |name: &str| format!("{prefix}.{name}");
        Self {
            region: reader.text(&name("region")),
            endpoint: reader.text(&name("endpoint")),
            registry: reader.text(&name("registry.name")).unwrap_or_else(|| "default-registry".to_owned()),
            registers: reader.switch(&name("schemaAutoRegistrationEnabled"), false),
            compatibility: reader.choice(&name("compatibility"), &COMPATIBILITIES.map(|it| (it, it))),
            description: reader.text(&name("description")),
        }
    }
}
