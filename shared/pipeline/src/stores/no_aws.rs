//! Stands in for `aws.rs` in a build without that feature.

use std::sync::Arc;

use tidegate_core::{BlobStore, Catalog, CheckpointStore, PointerCatalog, Result};
use tidegate_events::{GlueSettings, SchemaRegistry};

use crate::error::ConfigError;
use crate::options::{AwsPlace, left_out};

pub fn unsupported<T>() -> Result<T> {
    Err(ConfigError::Unsupported(left_out("aws")).into())
}

pub async fn secret(_: &str) -> Result<String> {
    unsupported()
}

pub async fn rds_token(_: &str, _: &str) -> Result<String> {
    unsupported()
}

pub async fn s3(_: &str, _: &str, _: &AwsPlace) -> Result<Arc<dyn BlobStore>> {
    unsupported()
}

pub async fn dynamodb(_: &str) -> Result<Arc<dyn CheckpointStore>> {
    unsupported()
}

pub async fn glue(_: &str, _: &AwsPlace) -> Result<Arc<dyn Catalog>> {
    unsupported()
}

pub async fn glue_pointers(_: &str, _: &AwsPlace) -> Result<Arc<dyn PointerCatalog>> {
    unsupported()
}

pub fn glue_schemas(_: &GlueSettings) -> Result<Arc<dyn SchemaRegistry>> {
    unsupported()
}

pub fn sigv4(_: String, _: Option<String>) -> Result<tidegate_store::Login> {
    unsupported()
}

pub async fn registry(_: &str) -> Result<tidegate_governance::Registry> {
    unsupported()
}
