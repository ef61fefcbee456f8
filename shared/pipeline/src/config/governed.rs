//! What decides which data may leave, beyond the configuration's own text: the hash key and the registry's tags.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use tidegate_core::{Discovered, Exclusions, Registered, Result, TableName, TableSchema, window};
use tidegate_governance::{Resource, Taxonomy};

use super::checked::Config;
use super::secrets::with_hash_key;
use super::wiring;
use crate::error::ConfigError;
use crate::stores::read_yaml;

const REREAD_INTERVAL: Duration = Duration::from_secs(15);

/// The registry's word on the tables of one source.
#[derive(Default)]
pub struct Classified {
    entries: tidegate_governance::Classified,
    /// Absent if the tables' names hold it.
    database: Option<String>,
}

impl Classified {
    pub fn is_empty(&self) -> bool {
        self.entries.resources().next().is_none()
    }

    /// With inherited tags and live overrides. Keys are in lower case, and values as the taxonomy spells them.
    pub fn tags_of(&self, table: &TableName) -> BTreeMap<String, String> {
        self.entries.tags_of(&Resource::of_table(self.database.as_deref(), table))
    }
}

/// Reads the registry once, and creates nothing. A source that is a secret must have been revealed.
pub async fn classified(config: &Config) -> Result<Classified> {
    if config.registry.is_none() {
        return Ok(Classified::default());
    }
    let database = config.source()?.name().map(str::to_owned);
    Ok(Classified { entries: wiring::registry(config).await?.classified().await?, database })
}

pub async fn taxonomy(config: &Config) -> Result<Taxonomy> {
    let Some(address) = &config.taxonomy else { return Ok(Taxonomy::default()) };
    let (path, text) = read_yaml(address.clone(), "taxonomy").await?;
    Ok(Taxonomy::parse(text.as_bytes(), &path)?)
}

/// For what reads rows, after the source has been revealed.
pub async fn governed(config: Config) -> Result<Config> {
    with_registry(with_hash_key(config).await?).await
}

pub async fn with_registry(mut config: Config) -> Result<Config> {
    if !config.selection.exclusions.uses_registry {
        return Ok(config);
    }
    let classified = classified(&config).boxed().await?;
    let exclusions = &mut config.selection.exclusions;
    let is_configured = |wanted: &str| exclusions.tags.keys().any(|tag| Exclusions::is_tag(tag, wanted));
    let registered = exclusions.excluded_tags.iter().find(|tag| tag.contains(':') && !is_configured(tag));
    // A misspelt registry would let every table through.
    if let Some(tag) = registered.filter(|_| classified.is_empty()) {
        let reason = format!("the policy excludes `{tag}`, and the registry is empty or not there. Check --registry");
        return Err(ConfigError::Unsupported(reason).into());
    }
    exclusions.registered = Some(Registered::new(move |table| classified.tags_of(table)));
    Ok(config)
}

/// Ends when the registry would decide otherwise for a table that `config` was asked about, or cannot be read.
pub async fn until_tags_change(config: &Config) {
    let exclusions = &config.selection.exclusions;
    let Some(registered) = &exclusions.registered else { return std::future::pending().await };
    loop {
        tokio::time::sleep(REREAD_INTERVAL).await;
        let Ok(latest) = with_registry(config.clone()).await else { return };
        if registered.asked().iter().any(|table| latest.selection.exclusions.reason(table) != exclusions.reason(table))
        {
            return;
        }
    }
}

/// Each table's fate and rules. It fails where the next window would, for a rule.
pub async fn discover(config: &Config) -> Result<Vec<Discovered>> {
    let source = wiring::source(config)?;
    let mut tables = source.discover().await?;
    config.columns.review(&*source, &mut tables, &remembered(config).await).await?;
    Ok(tables)
}

/// Nothing, for those who have no checkpoint yet or may not read it.
pub async fn remembered(config: &Config) -> Vec<Arc<TableSchema>> {
    let saved = async { window::read_checkpoint(&*wiring::checkpoints(config).await?, &config.id).await };
    saved.await.map(|saved| saved.schemas()).unwrap_or_default()
}
