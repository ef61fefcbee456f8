//! Builds a window's ports from what a configuration names.

use std::sync::Arc;

use tidegate_core::rules::{ApplyRules, OnUntraceable};
use tidegate_core::window::Ports;
use tidegate_core::{Catalog, CheckpointStore, Report, Result, SourceConnector, Target, transformed};
use tidegate_governance::Registry;

use super::checked::Config;
use crate::connectors::Context;
use crate::connectors::witness::{Witness, Witnessed};
use crate::error::Error;
use crate::options::CheckpointAddress;
use crate::stores::{self, aws};

const DEFAULT_REGISTRY: &str = ".tidegate/registry.db";

/// Each window gets ports of its own.
type Maker<T> = Arc<dyn Fn() -> Box<T> + Send + Sync>;
type Listener = Arc<dyn Fn(&Result<Report, Error>) + Send + Sync>;

/// What a program, or a server beside the pipeline, adds to the ports that the configuration names.
#[derive(Clone, Default)]
pub struct Plugs {
    pub target: Option<Maker<dyn Target>>,
    pub catalog: Option<Arc<dyn Catalog>>,
    pub witness: Option<Maker<dyn Witness>>,
    /// Told how each window of `run` ended.
    pub after_window: Option<Listener>,
    /// After a resync, another tool's position is of no more use.
    pub starts_afresh: bool,
    pub is_worker: bool,
}

impl Plugs {
    pub async fn catalog(&self, config: &Config) -> Result<Option<Arc<dyn Catalog>>> {
        match (&self.catalog, &config.catalog) {
            (None, Some(database)) => aws::glue(database, &config.catalog_place).await.map(Some),
            (own, _) => Ok(own.clone()),
        }
    }
}

pub async fn ports(config: &Config, plugs: &Plugs, has_deadline: bool) -> Result<Ports> {
    let config = if plugs.target.is_some() { &config.without_target() } else { config };
    let context = config.context();
    let takes_over = !plugs.starts_afresh && (context.takes_over || plugs.target.is_some());
    let context = Context { has_deadline, takes_over, ..context };
    let source = source_in(config, context)?;
    let mut target = match &plugs.target {
        Some(make) => make(),
        None => config.target()?.open(config.source()?, context).await?,
    };
    if let Some(make) = &plugs.witness {
        target = Box::new(Witnessed { target, witness: make() });
    }
    Ok(Ports { source, target, checkpoints: checkpoints(config).await?, catalog: plugs.catalog(config).await? })
}

pub fn source(config: &Config) -> Result<Box<dyn SourceConnector>> {
    source_in(config, config.context())
}

/// Column rules come first, so that no other transform sees a value that they keep in.
fn source_in(config: &Config, context: Context<'_>) -> Result<Box<dyn SourceConnector>> {
    let on_untraceable = if context.needs.keeps_rows { OnUntraceable::Reload } else { OnUntraceable::Stop };
    Ok(transformed(config.source()?.connector(context), ApplyRules::new(config.columns.clone(), on_untraceable)))
}

pub async fn checkpoints(config: &Config) -> Result<Arc<dyn CheckpointStore>> {
    stores::checkpoints(&config.checkpoint).await
}

pub async fn registry(config: &Config) -> Result<Registry> {
    match &config.registry {
        None => Ok(Registry::sqlite(DEFAULT_REGISTRY.as_ref())),
        Some(CheckpointAddress::Sqlite(path)) => Ok(Registry::sqlite(path)),
        Some(CheckpointAddress::DynamoDb(table)) => aws::registry(table).await,
    }
}
