//! What a schema registry does.

use async_trait::async_trait;
use tidegate_core::Result;

#[async_trait]
pub trait SchemaRegistry: Send + Sync {
    /// It tells this registry from any other, and holds no secret.
    fn address(&self) -> String;

    /// Registers the Avro schema if it is new and the settings allow that. It may be repeated, and never waits long.
    async fn identify(&self, subject: &str, schema: &str) -> Result<Answer>;
}

pub enum Answer {
    /// A number, or a UUID.
    Id(u128),
    /// It is not registered, and the settings do not allow that.
    Unknown,
    /// With the registry's reason.
    Refused(String),
}
