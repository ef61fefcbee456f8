//! Reconciling the registry with the catalog's Lake Formation.

use futures_util::FutureExt;
use tidegate_core::Result;
use tidegate_governance::{LakeFormation, Reconciler, Reconciliation, Registry};

use super::objects;
use crate::config::governed::taxonomy;
use crate::config::{Config, wiring};
use crate::error::ConfigError;
use crate::options::AwsPlace;
use crate::stores::aws::{settings, settings_at};

pub async fn caller() -> Result<String> {
    tidegate_governance::caller(settings().await?.sdk_config()).await
}

pub async fn diff(config: &Config) -> Result<Reconciliation> {
    let database = glue_of(config)?;
    reconcile(config, database, &wiring::registry(config).await?, None).await
}

pub async fn sync(config: &Config) -> Result<Reconciliation> {
    let database = glue_of(config)?;
    let (registry, actor) = (wiring::registry(config).await?, caller().await?);
    let expired = registry.take_back_expired(&actor).await?;
    Ok(Reconciliation { expired, ..reconcile(config, database, &registry, Some(&actor)).await? })
}

fn glue_of(config: &Config) -> Result<(&str, &AwsPlace), ConfigError> {
    config.catalog.as_ref().ok_or(ConfigError::Missing("catalog"))?;
    let not_glue =
        || ConfigError::Unsupported("Lake Formation governs only Glue. Give glue://database as --catalog".into());
    config.glue().ok_or_else(not_glue)
}

/// With no `actor` it only compares. A lake that cannot be read fails it, once the others have had their turn.
async fn reconcile(
    config: &Config,
    (database, place): (&str, &AwsPlace),
    registry: &Registry,
    actor: Option<&str>,
) -> Result<Reconciliation> {
    let (taxonomy, aws) = (taxonomy(config).await?, settings_at(place).await?);
    let (objects, unreadable) = objects::governed(config, &aws, database).boxed().await?;
    let lake_formation = LakeFormation::new(aws.sdk_config(), database);
    let reconciler = Reconciler { registry, taxonomy: &taxonomy, lake_formation: &lake_formation, objects: &objects };
    let report = match actor {
        Some(actor) => reconciler.sync(actor).await?,
        None => reconciler.diff().await?,
    };
    unreadable.map_or(Ok(report), Err)
}
