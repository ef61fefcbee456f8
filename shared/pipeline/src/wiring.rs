//! Builds the adapters that a configuration names. Nothing here connects.

use std::sync::Arc;

use tidegate_core::window::Ports;
use tidegate_core::{BlobStore, Catalog, CheckpointStore, Result, Source, Target};
use tidegate_events::{Broker, EventTarget, Stdout};
use tidegate_lake::Lake;
use tidegate_postgres::{PostgresSource, PostgresUrl, SourceOptions};
use tidegate_store::{Folder, Sqlite};

use crate::config::{BlobAddress, BrokerAddress, CheckpointAddress, Config, SourceAddress, TargetAddress};
use crate::secrets::AwsLogin;

pub async fn ports(config: &Config) -> Result<Ports> {
    let (source, target) = (source(config)?, target(config).await?);
    Ok(Ports { source, target, checkpoints: checkpoints(config).await?, catalog: catalog(config).await? })
}

pub fn source(config: &Config) -> Result<Box<dyn Source>> {
    match config.source()? {
        SourceAddress::Postgres(url) => Ok(Box::new(postgres(config, url))),
        #[cfg(feature = "mongo")]
        SourceAddress::Mongo(url) => {
            Ok(Box::new(tidegate_mongo::MongoSource::new((**url).clone(), mongo_options(config))))
        }
    }
}

#[cfg(feature = "mongo")]
pub fn mongo_options(config: &Config) -> tidegate_mongo::MongoOptions {
    let (is_lake, properties) = (writes_rows(config), &config.properties);
    tidegate_mongo::MongoOptions {
        tables: config.selection.tables.clone(),
        fields: if is_lake { config.fields.clone() } else { Vec::new() },
        builds_rows: is_lake,
        delivers_events: properties.native_events,
        wants_documents: properties.whole_documents,
        wants_pre_images: properties.pre_images || properties.native_events,
    }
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
    };
    PostgresSource::new(url.clone().with_cloud(Arc::new(AwsLogin)), options)
}

pub fn topic_prefix(config: &Config) -> &str {
    config.properties.topic_prefix.as_ref().unwrap_or(&config.id)
}

async fn target(config: &Config) -> Result<Box<dyn Target>> {
    let prefix = topic_prefix(config);
    let broker: Box<dyn Broker> = match config.target()? {
        TargetAddress::Lake(address) => return Ok(Box::new(Lake::new(blob_store(address).await?))),
        #[cfg(feature = "kafka")]
        TargetAddress::Broker(BrokerAddress::Kafka(url)) => {
            Box::new(tidegate_events::Kafka::new(url.clone(), &config.id))
        }
        #[cfg(feature = "nats")]
        TargetAddress::Broker(BrokerAddress::Nats(url)) => Box::new(tidegate_events::Nats::new(url.clone(), prefix)),
        TargetAddress::Broker(BrokerAddress::Stdout) => Box::new(Stdout::default()),
    };
    let overflow = match &config.overflow {
        Some(address) => Some(blob_store(address).await?),
        None => None,
    };
    // A collection's name holds its database.
    let database = config.source()?.postgres().map_or("", PostgresUrl::database);
    Ok(Box::new(EventTarget::new(broker, prefix, database, config.properties.clone(), overflow)))
}

pub async fn blob_store(address: &BlobAddress) -> Result<Arc<dyn BlobStore>> {
    match address {
        BlobAddress::Folder(path) => Ok(Arc::new(Folder::new(path))),
        BlobAddress::S3 { bucket, prefix } => aws::s3(bucket, prefix).await,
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
        Some(database) => aws::glue(database).await.map(Some),
        None => Ok(None),
    }
}

#[cfg(feature = "aws")]
pub mod aws {
    use tidegate_store::{Aws, DynamoDb, Glue, S3};
    use tokio::sync::OnceCell;

    use super::*;

    /// Loaded once, so that a warm Lambda keeps its credentials.
    pub async fn settings() -> Result<&'static Aws> {
        static SETTINGS: OnceCell<Aws> = OnceCell::const_new();
        SETTINGS.get_or_try_init(Aws::load).await
    }

    pub async fn secret(id: &str) -> Result<String> {
        settings().await?.secret(id).await
    }

    pub async fn rds_token(server: &str, user: &str) -> Result<String> {
        settings().await?.rds_token(server, user).await
    }

    pub async fn s3(bucket: &str, prefix: &str) -> Result<Arc<dyn BlobStore>> {
        Ok(Arc::new(S3::new(settings().await?, bucket, prefix)))
    }

    pub async fn dynamodb(table: &str) -> Result<Arc<dyn CheckpointStore>> {
        Ok(Arc::new(DynamoDb::new(settings().await?, table)))
    }

    pub async fn glue(database: &str) -> Result<Arc<dyn Catalog>> {
        Ok(Arc::new(Glue::new(settings().await?, database)))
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

    pub async fn s3(_: &str, _: &str) -> Result<Arc<dyn BlobStore>> {
        Err(ConfigError::Unsupported(crate::config::left_out("aws")).into())
    }

    pub async fn dynamodb(_: &str) -> Result<Arc<dyn CheckpointStore>> {
        Err(ConfigError::Unsupported(crate::config::left_out("aws")).into())
    }

    pub async fn glue(_: &str) -> Result<Arc<dyn Catalog>> {
        Err(ConfigError::Unsupported(crate::config::left_out("aws")).into())
    }
}
