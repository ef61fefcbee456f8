//! The `acl` commands.

#[cfg(feature = "aws")]
mod aws;
#[cfg(not(feature = "aws"))]
#[path = "no_aws.rs"]
mod aws;
#[cfg(feature = "aws")]
mod objects;

use std::collections::BTreeMap;
use std::time::Duration;

use chrono::{DateTime, TimeDelta, Utc};
use serde::Serialize;
use tidegate_core::Result;
use tidegate_governance::{AccessError, Audit, Described, Intent, Reconciliation, Registry, Resource};

use crate::config::Config;
use crate::config::governed::taxonomy;
use crate::config::wiring::registry;
use crate::error::{ConfigError, Error};
use crate::options::CheckpointAddress;
use crate::pipeline::Pipeline;

/// Tags are given as `KEY=VALUE`.
pub enum Edit {
    Register { tags: Vec<String> },
    Set { tags: Vec<String>, unset: Vec<String> },
    Override { tags: Vec<String>, expires: String },
    CancelOverrides,
}

#[derive(Serialize)]
pub struct Edited {
    pub changed: bool,
    #[serde(flatten)]
    pub now: Described,
}

pub struct Access<'a>(&'a Config);

impl<'a> Access<'a> {
    pub fn new(pipeline: &'a Pipeline) -> Self {
        Self(&pipeline.config)
    }

    pub async fn edit(&self, resource: &str, edit: Edit, reason: &str, actor: Option<&str>) -> Result<Edited, Error> {
        let (resource, taxonomy) = (Resource::parse(resource)?, taxonomy(self.0).await?);
        let tags = match &edit {
            Edit::Register { tags } | Edit::Set { tags, .. } | Edit::Override { tags, .. } => taxonomy.tags(tags)?,
            Edit::CancelOverrides => BTreeMap::new(),
        };
        let (intent, registry) = (Intent::new(reason, actor, self.identity()).await?, registry(self.0).await?);
        let changed = match &edit {
            Edit::Register { .. } => registry.register(&resource, &tags, &intent).await?,
            Edit::Set { unset, .. } => registry.set(&resource, (&tags, unset), &taxonomy, &intent).await?,
            Edit::Override { expires, .. } => {
                let changed = registry.start_override(&resource, &tags, expiry(expires)?, &intent).await?;
                warn_of_exceptions(&registry, &resource, &tags).await?;
                changed
            }
            Edit::CancelOverrides => registry.cancel_overrides(&resource, &intent).await?,
        };
        Ok(Edited { changed, now: registry.describe(&resource).await? })
    }

    pub async fn get(&self, resource: &str) -> Result<Described, Error> {
        let (resource, registry) = (Resource::parse(resource)?, registry(self.0).await?);
        let described = registry.describe(&resource).await?;
        if described.version.is_none() && described.resolved_tags.is_empty() {
            return Err(AccessError::Unregistered { resource: resource.into(), registry: registry.address() }.into());
        }
        Ok(described)
    }

    pub async fn list(&self, only_unclassified: bool) -> Result<Vec<Described>, Error> {
        let classified = registry(self.0).await?.classified().await?;
        let all = classified.resources().map(|resource| classified.describe(resource));
        Ok(all.filter(|described| !only_unclassified || described.resolved_tags.is_empty()).collect())
    }

    pub async fn history(&self, resource: &str) -> Result<Vec<Audit>, Error> {
        Ok(registry(self.0).await?.history(&Resource::parse(resource)?).await?)
    }

    pub async fn diff(&self) -> Result<Reconciliation, Error> {
        Ok(Box::pin(aws::diff(self.0)).await?)
    }

    pub async fn sync(&self) -> Result<Reconciliation, Error> {
        Ok(Box::pin(aws::sync(self.0)).await?)
    }

    /// With no default registry, which on a fresh machine would be empty.
    pub async fn sync_unattended(&self, limit: Duration) -> Result<Reconciliation, Error> {
        self.0.registry.as_ref().ok_or(ConfigError::Missing("registry"))?;
        tokio::time::timeout(limit, self.sync()).await.map_err(|_| AccessError::OutOfTime)?
    }

    async fn identity(&self) -> Result<String> {
        if let Some(CheckpointAddress::DynamoDb(_)) = self.0.registry {
            return aws::caller().await;
        }
        let user = ["USER", "LOGNAME", "USERNAME"].into_iter().find_map(|name| std::env::var(name).ok());
        Ok(format!("local:{}", user.as_deref().unwrap_or("unknown")))
    }
}

fn expiry(text: &str) -> Result<DateTime<Utc>, ConfigError> {
    let from_now = || Utc::now().checked_add_signed(TimeDelta::from_std(humantime::parse_duration(text).ok()?).ok()?);
    from_now().or_else(|| text.parse().ok()).ok_or_else(|| ConfigError::Invalid {
        origin: "--expires".to_owned(),
        reason: format!("{text:?} is neither a duration such as 4h nor a time such as 2030-01-31T18:00:00Z"),
    })
}

/// Whoever locks a whole database in a hurry must learn of what keeps a tag of its own.
async fn warn_of_exceptions(registry: &Registry, resource: &Resource, tags: &BTreeMap<String, String>) -> Result<()> {
    let classified = registry.classified().await?;
    for within in classified.within(resource).filter(|within| *within != resource) {
        let Described { resolved_tags, inherited_from, .. } = classified.describe(within);
        let own = resolved_tags.iter().filter(|(key, _)| !inherited_from.contains_key(*key));
        for (key, value) in own.filter(|(key, value)| tags.get(*key).is_some_and(|wanted| wanted != *value)) {
            tracing::warn!("{within} keeps its own {key}={value}; override it too if that must change");
        }
    }
    Ok(())
}

impl From<AccessError> for Error {
    fn from(error: AccessError) -> Self {
        tidegate_core::Error::from(error).into()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::governed::classified;
    use crate::options::Options;
    use tidegate_core::TableName;

    #[tokio::test]
    async fn a_table_that_was_never_registered_has_its_databases_tags() {
        let path = std::env::temp_dir().join(format!("tidegate-{}.db", tidegate_core::stored::unique_id()));
        let options = Options::new().with("source", "postgres://app@localhost/shop").unwrap();
        let pipeline = Pipeline::new(options.with("registry", path.to_str().unwrap()).unwrap()).await.unwrap();
        let tags = async || {
            let config = pipeline.config.clone();
            let classified = tokio::spawn(async move { classified(&config).await }).await.unwrap().unwrap();
            classified.tags_of(&TableName::new("public", "users"))
        };
        assert!(tags().await.is_empty() && !path.exists());
        let edit = Edit::Set { tags: vec!["sensitivity=pii".into()], unset: Vec::new() };
        Access::new(&pipeline).edit("shop", edit, "a long enough reason", None).await.unwrap();
        assert_eq!(tags().await, [("sensitivity".into(), "PII".into())].into());
        std::fs::remove_file(path).unwrap();
    }
}
