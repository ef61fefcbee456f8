//! Builds a window's ports from what a configuration names.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use async_trait::async_trait;
use tidegate_core::rules::{ApplyRules, OnUntraceable};
use tidegate_core::window::Ports;
use tidegate_core::{
    Catalog, CheckpointStore, HeartbeatAction, Patterns, Report, Result, Selection, SourceConnector, Target, fault,
    transformed,
};
use tidegate_governance::Registry;
use tidegate_lake::{Commits, Following, IcebergCatalog, IcebergSettings, TimeLimit, follow_commits};

use super::checked::Config;
use crate::connectors::Context;
use crate::connectors::witness::{Witness, Witnessed};
use crate::error::Error;
use crate::options::{CatalogAddress, CheckpointAddress};
use crate::stores::{self, aws};

const DEFAULT_REGISTRY: &str = ".tidegate/registry.db";
/// The server gives up sooner, so this is for a connection that has gone silent.
const LONGEST_ACTION: Duration = Duration::from_secs(60);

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
    /// For `snapshot.mode=always`, until a window of this `run` has queued the loads.
    pub is_reload_due: Arc<AtomicBool>,
    /// The caller deals with a gap itself, whatever the snapshot mode.
    pub stops_at_gaps: bool,
}

impl Plugs {
    pub async fn catalog(&self, config: &Config) -> Result<Option<Arc<dyn Catalog>>> {
        match (&self.catalog, config.glue()) {
            (None, Some((database, place))) => aws::glue(database, place).await.map(Some),
            (own, _) => Ok(own.clone()),
        }
    }

    /// `None` if there are to be no Iceberg tables of the current rows. It connects to nothing.
    pub async fn iceberg(&self, config: &Config) -> Result<Option<IcebergSettings>> {
        let is_own_lake = self.target.is_none() && config.lake().is_some() && config.context().needs.keeps_rows;
        let Some(freshness) = config.freshness.filter(|_| is_own_lake) else { return Ok(None) };
        let catalog = match config.catalog.as_ref().filter(|_| self.catalog.is_none()) {
            None => IcebergCatalog::None,
            Some(CatalogAddress::Glue { database, place }) => {
                IcebergCatalog::Pointers(aws::glue_pointers(database, place).await?)
            }
            Some(CatalogAddress::Rest(address)) => {
                IcebergCatalog::Rest(stores::rest_catalog(address, &config.id, config.lake())?)
            }
        };
        let (format_version, keep_replaced, memory) =
            (config.iceberg_version, config.retention.replaced, config.memory);
        Ok(Some(IcebergSettings { catalog, freshness, format_version, keep_replaced, memory }))
    }
}

/// The same as [`ports`], with a task that keeps the lake's Iceberg tables current until the ports are dropped.
pub async fn followed_ports(config: &Config, plugs: &Plugs, limit: TimeLimit) -> Result<(Ports, Option<Following>)> {
    let has_deadline = limit.deadline.is_some();
    let (Some(iceberg), Some(lake)) = (plugs.iceberg(config).await?, config.lake()) else {
        return Ok((ports(config, plugs, has_deadline, None).await?, None));
    };
    // Glue's views name the Iceberg tables' snapshots, so they are written after those, and not by the window.
    let has_views = matches!(iceberg.catalog, IcebergCatalog::Pointers(_));
    let catalog = if has_views { plugs.catalog(config).await? } else { None };
    let (commits, following) = follow_commits(stores::lake(lake).await?, iceberg, catalog, limit);
    let mut ports = ports(config, plugs, has_deadline, Some(&commits)).await?;
    ports.catalog.take_if(|_| has_views);
    Ok((ports, Some(following)))
}

pub async fn ports(config: &Config, plugs: &Plugs, has_deadline: bool, commits: Option<&Commits>) -> Result<Ports> {
    let config = if plugs.target.is_some() { &config.without_target() } else { config };
    let context = config.context();
    let starts_afresh = plugs.starts_afresh || config.properties.requests.snapshots.ends_after_load;
    let takes_over = !starts_afresh && (context.takes_over || plugs.target.is_some());
    let context = Context { has_deadline, takes_over, commits, ..context };
    let source = source_in(config, context)?;
    let mut target = match &plugs.target {
        Some(make) => make(),
        None => config.target()?.open(config.source()?, context).await?,
    };
    if let Some(make) = &plugs.witness {
        target = Box::new(Witnessed { target, witness: make() });
    }
    let (checkpoints, catalog) = (checkpoints(config).await?, plugs.catalog(config).await?);
    let action = |statements| Arc::new(ActionQuery { config: config.clone(), statements }) as _;
    let heartbeat_action = config.properties.requests.heartbeats.action.clone().map(action);
    Ok(Ports { source, target, checkpoints, catalog, heartbeat_action })
}

struct ActionQuery {
    config: Config,
    statements: String,
}

#[async_trait]
impl HeartbeatAction for ActionQuery {
    async fn run(&self) -> Result<()> {
        let execute = self.config.source()?.execute(&self.statements, self.config.context());
        let silent = || fault!("heartbeat.no_answer", Transient, "heartbeat.action.query got no answer");
        tokio::time::timeout(LONGEST_ACTION, execute).await.unwrap_or_else(|_| Err(silent()))
    }
}

/// The signal table is captured whether or not `--tables` names it.
pub fn with_signal_table(config: &Config) -> Selection {
    let signal_table = config.properties.requests.signal_table.clone().filter(|_| !config.selection.tables.is_empty());
    let tables = Patterns::new(config.selection.tables.texts().into_iter().chain(signal_table));
    Selection { tables, ..config.selection.clone() }
}

pub fn source(config: &Config) -> Result<Box<dyn SourceConnector>> {
    source_in(config, config.context())
}

/// Column rules come first, so that no other transform sees a value that they keep in.
fn source_in(config: &Config, context: Context<'_>) -> Result<Box<dyn SourceConnector>> {
    let on_untraceable = if context.needs.keeps_rows { OnUntraceable::Reload } else { OnUntraceable::Stop };
    let context = Context { selection: &with_signal_table(config), ..context };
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
