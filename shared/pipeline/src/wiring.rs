//! Builds the adapters that a configuration names. Nothing here connects, except to describe the source for pg-cdc's manifest.

use std::sync::Arc;

use tidegate_core::rules::{ApplyRules, OnUntraceable};
use tidegate_core::window::Ports;
use tidegate_core::{BlobStore, Catalog, CheckpointStore, Result, SourceConnector, Target, transformed};
use tidegate_events::{Broker, EventTarget, Files, Stdout};
use tidegate_lake::Lake;
use tidegate_postgres::{PostgresSource, PostgresUrl, SourceOptions};
use tidegate_store::{Folder, Sqlite};

use crate::config::{
    AwsPlace, BlobAddress, BrokerAddress, CheckpointAddress, Config, Format, SourceAddress, TargetAddress,
};
use crate::foreign;
use crate::plugs::Plugs;
use crate::secrets::AwsLogin;
use crate::witness::Witnessed;

pub async fn ports(config: &Config, plugs: &Plugs, has_deadline: bool) -> Result<Ports> {
    let (source, mut target) = match &plugs.target {
        Some(make) => (plugged_source(&config.without_target(), plugs)?, make()),
        None => (plugged_source(config, plugs)?, target(config, plugs, has_deadline).await?),
    };
    if let Some(make) = &plugs.witness {
        target = Box::new(Witnessed { target, witness: make() });
    }
    Ok(Ports { source, target, checkpoints: checkpoints(config).await?, catalog: plugs.catalog(config).await? })
}

pub fn source(config: &Config) -> Result<Box<dyn SourceConnector>> {
    plugged_source(config, &Plugs::default())
}

fn plugged_source(config: &Config, plugs: &Plugs) -> Result<Box<dyn SourceConnector>> {
    let doubt = if keeps_rows(config) { OnUntraceable::Reload } else { OnUntraceable::Stop };
    Ok(transformed(unruled_source(config, plugs)?, ApplyRules::new(config.columns.clone(), doubt)))
}

#[cfg_attr(not(feature = "mongo"), allow(unused_variables))]
fn unruled_source(config: &Config, plugs: &Plugs) -> Result<Box<dyn SourceConnector>> {
    match config.source()? {
        SourceAddress::Postgres(url) => Ok(Box::new(postgres(config, url))),
        #[cfg(feature = "mongo")]
        SourceAddress::Mongo(url) => {
            let mut options = mongo_options(config);
            if plugs.starts_afresh {
                options.start = tidegate_mongo::Start::Now;
            } else if plugs.target.is_some() {
                options.start = foreign_start(config);
            }
            Ok(Box::new(tidegate_mongo::MongoSource::new(plugs.watching((**url).clone()), options)))
        }
    }
}

#[cfg(feature = "mongo")]
pub fn mongo_options(config: &Config) -> tidegate_mongo::MongoOptions {
    use tidegate_mongo::UpdateDocument;
    let (is_lake, properties) = (writes_rows(config), &config.properties);
    let delivers_events = properties.native_events || config.format.is_foreign();
    tidegate_mongo::MongoOptions {
        tables: config.selection.tables.clone(),
        exclusions: config.selection.exclusions.clone(),
        fields: if is_lake { config.fields.clone() } else { Vec::new() },
        builds_rows: is_lake,
        delivers_events,
        keeps_rows: keeps_rows(config),
        update_document: match (properties.whole_documents, properties.post_images_only) {
            (false, _) => UpdateDocument::None,
            (true, false) => UpdateDocument::PostImageOrLookup,
            (true, true) => UpdateDocument::PostImage,
        },
        wants_pre_images: properties.pre_images || delivers_events,
        // With no target it is only being looked at.
        start: if is_lake { tidegate_mongo::Start::Now } else { foreign_start(config) },
    }
}

/// Where the tool whose place the pipeline takes has left off.
#[cfg(feature = "mongo")]
fn foreign_start(config: &Config) -> tidegate_mongo::Start {
    use tidegate_mongo::Start;
    match &config.format {
        Format::Librarian { start } => Start::After(start.clone()),
        #[cfg(feature = "nats")]
        Format::NatsConnector(connector) => Start::AfterStored(connector.tokens.clone()),
        _ => Start::Now,
    }
}

fn keeps_rows(config: &Config) -> bool {
    config.target().is_ok_and(|target| target.lake().is_some())
}

fn writes_rows(config: &Config) -> bool {
    config.target().map_or(true, |target| target.lake().is_some())
}

pub fn postgres(config: &Config, url: &PostgresUrl) -> PostgresSource {
    // A lake holds tables; events follow Debezium, which names each change as the log does.
    let is_lake = writes_rows(config);
    let options = SourceOptions {
        pipeline: config.id.clone(),
        selection: config.selection.clone(),
        via_partition_root: is_lake || config.properties.via_partition_root,
        follows_renames: is_lake,
        keeps_rows: keeps_rows(config),
        fills_unchanged: config.format.is_foreign(),
        start: config.format.start().and_then(|start| start.parse().ok()),
    };
    PostgresSource::new(url.clone().with_cloud(Arc::new(AwsLogin)), options)
}

pub fn topic_prefix(config: &Config) -> &str {
    config.properties.topic_prefix.as_ref().unwrap_or(&config.id)
}

#[cfg(feature = "nats")]
#[cfg_attr(not(feature = "mongo"), allow(unused_variables))]
pub fn nats(config: &Config, url: &tidegate_events::NatsUrl, plugs: &Plugs) -> tidegate_events::Nats {
    #[cfg(feature = "mongo")]
    if let Format::NatsConnector(connector) = &config.format {
        return tidegate_events::Nats::of_connector(url.clone(), foreign::nats_connector::stream(connector, plugs));
    }
    tidegate_events::Nats::new(url.clone(), topic_prefix(config))
}

#[cfg_attr(not(feature = "nats"), allow(unused_variables))]
async fn target(config: &Config, plugs: &Plugs, has_deadline: bool) -> Result<Box<dyn Target>> {
    let broker: Box<dyn Broker> = match config.target()? {
        TargetAddress::Lake(address) => {
            let lake = crate::roles::describe_source(
                Lake::new(blob_store(address).await?, config.memory),
                config,
                has_deadline,
            )?;
            return Ok(Box::new(match foreign::pg_cdc::describe(config).await? {
                Some(description) => lake.for_pg_cdc(description, has_deadline),
                None => lake,
            }));
        }
        #[cfg(feature = "kafka")]
        TargetAddress::Broker(BrokerAddress::Kafka(url)) => {
            Box::new(tidegate_events::Kafka::new(url.clone(), &config.id))
        }
        #[cfg(feature = "nats")]
        TargetAddress::Broker(BrokerAddress::Nats(url)) => Box::new(nats(config, url, plugs)),
        TargetAddress::Broker(BrokerAddress::Files(address)) => Box::new(Files::new(blob_store(address).await?)),
        TargetAddress::Broker(BrokerAddress::Stdout) => Box::new(Stdout::default()),
    };
    let overflow = match &config.overflow {
        Some(address) => Some(blob_store(address).await?),
        None => None,
    };
    // A collection's name holds its database.
    let (events, database) =
        (EventTarget { broker, overflow }, config.source()?.postgres().map_or("", PostgresUrl::database));
    Ok(match &config.format {
        Format::Librarian { .. } => events.librarian(&config.id, database),
        #[cfg(all(feature = "mongo", feature = "nats"))]
        Format::NatsConnector(connector) => {
            let witness = foreign::nats_connector::token_keeper(config, connector, plugs)?;
            Box::new(Witnessed { target: events.nats_connector(&connector.stream), witness })
        }
        _ => events.debezium(topic_prefix(config), database, config.properties.clone()),
    })
}

pub async fn blob_store(address: &BlobAddress) -> Result<Arc<dyn BlobStore>> {
    match address {
        BlobAddress::Folder(path) => Ok(Arc::new(Folder::new(path))),
        BlobAddress::S3 { bucket, prefix, place } => aws::s3(bucket, prefix, place).await,
        #[cfg(feature = "gcs")]
        BlobAddress::Gcs { bucket, prefix } => Ok(Arc::new(tidegate_store::Gcs::new(bucket, prefix)?)),
        #[cfg(not(feature = "gcs"))]
        BlobAddress::Gcs { .. } => Err(crate::error::ConfigError::Unsupported(crate::config::left_out("gcs")).into()),
    }
}

pub async fn checkpoints(config: &Config) -> Result<Arc<dyn CheckpointStore>> {
    match &config.checkpoint {
        CheckpointAddress::Sqlite(path) => Ok(Arc::new(Sqlite::new(path))),
        CheckpointAddress::DynamoDb(table) => aws::dynamodb(table).await,
    }
}

pub async fn catalog(config: &Config) -> Result<Option<Arc<dyn Catalog>>> {
    match &config.catalog {
        Some(database) => aws::glue(database, &config.catalog_place).await.map(Some),
        None => Ok(None),
    }
}

#[cfg(feature = "aws")]
pub mod aws {
    use std::collections::BTreeMap;

    use tidegate_store::{Aws, DynamoDb, Glue, S3};
    use tokio::sync::OnceCell;

    use super::*;

    /// Loaded once, so that a warm Lambda keeps its credentials.
    pub async fn settings() -> Result<&'static Aws> {
        static SETTINGS: OnceCell<Aws> = OnceCell::const_new();
        SETTINGS.get_or_try_init(Aws::load).await
    }

    pub async fn settings_at(place: &AwsPlace) -> Result<Aws> {
        static KEPT: tokio::sync::Mutex<BTreeMap<AwsPlace, Aws>> = tokio::sync::Mutex::const_new(BTreeMap::new());
        if *place == AwsPlace::default() {
            return settings().await.cloned();
        }
        let mut kept = KEPT.lock().await;
        if !kept.contains_key(place) {
            kept.insert(place.clone(), Aws::load_at(place.region.clone(), place.endpoint.clone()).await?);
        }
        Ok(kept[place].clone())
    }

    pub async fn secret(id: &str) -> Result<String> {
        settings().await?.secret(id).await
    }

    pub async fn rds_token(server: &str, user: &str) -> Result<String> {
        settings().await?.rds_token(server, user).await
    }

    pub async fn s3(bucket: &str, prefix: &str, place: &AwsPlace) -> Result<Arc<dyn BlobStore>> {
        Ok(Arc::new(S3::new(&settings_at(place).await?, bucket, prefix)))
    }

    pub async fn dynamodb(table: &str) -> Result<Arc<dyn CheckpointStore>> {
        Ok(Arc::new(DynamoDb::new(settings().await?, table)))
    }

    pub async fn glue(database: &str, place: &AwsPlace) -> Result<Arc<dyn Catalog>> {
        Ok(Arc::new(Glue::new(&settings_at(place).await?, database)))
    }
}

#[cfg(not(feature = "aws"))]
pub mod aws {
    use super::*;
    use crate::error::ConfigError;

    pub async fn secret(_: &str) -> Result<String> {
        Err(ConfigError::Unsupported(crate::config::left_out("aws")).into())
    }

    pub async fn rds_token(_: &str, _: &str) -> Result<String> {
        Err(ConfigError::Unsupported(crate::config::left_out("aws")).into())
    }

    pub async fn s3(_: &str, _: &str, _: &AwsPlace) -> Result<Arc<dyn BlobStore>> {
        Err(ConfigError::Unsupported(crate::config::left_out("aws")).into())
    }

    pub async fn dynamodb(_: &str) -> Result<Arc<dyn CheckpointStore>> {
        Err(ConfigError::Unsupported(crate::config::left_out("aws")).into())
    }

    pub async fn glue(_: &str, _: &AwsPlace) -> Result<Arc<dyn Catalog>> {
        Err(ConfigError::Unsupported(crate::config::left_out("aws")).into())
    }
}
