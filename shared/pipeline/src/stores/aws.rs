//! AWS's services.

use std::sync::Arc;

use futures_util::FutureExt;
use tidegate_aws::Aws;
use tidegate_core::{BlobStore, Catalog, CheckpointStore, PointerCatalog, Result};
use tidegate_events::{GlueSettings, SchemaRegistry};
use tidegate_governance::Registry;
use tidegate_store::{DynamoDb, Glue, Login, S3};

use super::glue_schemas::GlueRegistry;
use crate::options::AwsPlace;

pub async fn settings() -> Result<Aws> {
    Aws::shared().await
}

pub async fn settings_at(place: &AwsPlace) -> Result<Aws> {
    Aws::shared_at(place.region.clone(), place.endpoint.clone()).await
}

pub async fn secret(id: &str) -> Result<String> {
    tidegate_store::secret(&settings().await?, id).await
}

pub async fn rds_token(server: &str, user: &str) -> Result<String> {
    settings().await?.rds_token(server, user).await
}

pub async fn s3(bucket: &str, prefix: &str, place: &AwsPlace) -> Result<Arc<dyn BlobStore>> {
    Ok(Arc::new(S3::new(&settings_at(place).await?, bucket, prefix)))
}

pub async fn dynamodb(table: &str) -> Result<Arc<dyn CheckpointStore>> {
    Ok(Arc::new(DynamoDb::new(&settings().await?, table)))
}

pub async fn glue(database: &str, place: &AwsPlace) -> Result<Arc<dyn Catalog>> {
    Ok(Arc::new(Glue::new(&settings_at(place).await?, database)))
}

pub async fn glue_pointers(database: &str, place: &AwsPlace) -> Result<Arc<dyn PointerCatalog>> {
    Ok(Arc::new(Glue::new(&settings_at(place).await?, database)))
}

pub fn glue_schemas(settings: &GlueSettings) -> Result<Arc<dyn SchemaRegistry>> {
    Ok(Arc::new(GlueRegistry::new(settings.clone())))
}

pub fn sigv4(service: String, region: Option<String>) -> Result<Login> {
    Ok(Login::SigV4 { service, region })
}

pub async fn registry(table: &str) -> Result<Registry> {
    let aws = settings().await?;
    let store = Arc::new(DynamoDb::new(&aws, table));
    let create = move |keys| {
        let store = store.clone();
        async move { store.create_table(keys).await }.boxed()
    };
    Ok(Registry::dynamodb(aws.sdk_config(), table, Box::new(create)))
}
