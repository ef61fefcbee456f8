//! What decides which data may leave, beyond the configuration's own text: the hash key and the registry's tags.

use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use tidegate_core::{Discovered, Exclusions, Registered, Result, TableSchema, window};

use crate::config::Config;
use crate::error::ConfigError;
use crate::secrets::with_hash_key;
use crate::{access, wiring};

const REREAD_INTERVAL: Duration = Duration::from_secs(15);

/// For what reads rows, after the source has been revealed.
pub async fn governed(config: Config) -> Result<Config> {
    with_registry(with_hash_key(config).await?).await
}

pub async fn with_registry(mut config: Config) -> Result<Config> {
    if !config.selection.exclusions.uses_registry {
        return Ok(config);
    }
    let classified = access::classified(&config).boxed().await?;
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
