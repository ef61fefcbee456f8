//! From an address to its store.

use std::sync::Arc;

use tidegate_core::{BlobStore, CheckpointStore, Result};
use tidegate_lake::LakeStore;
use tidegate_store::{Folder, Sqlite};

use super::aws;
use crate::error::ConfigError;
use crate::options::{BlobAddress, CheckpointAddress, bounds};

pub async fn blobs(address: &BlobAddress) -> Result<Arc<dyn BlobStore>> {
    match address {
        BlobAddress::Folder(path) => Ok(Arc::new(Folder::new(path))),
        BlobAddress::S3 { bucket, prefix, place } => aws::s3(bucket, prefix, place).await,
        #[cfg(feature = "gcs")]
        BlobAddress::Gcs { bucket, prefix } => Ok(Arc::new(tidegate_store::Gcs::new(bucket, prefix)?)),
        #[cfg(not(feature = "gcs"))]
        BlobAddress::Gcs { .. } => Err(ConfigError::Unsupported(crate::options::left_out("gcs")).into()),
    }
}

/// It keeps up whatever layout the lake was started in, however this process is configured.
pub async fn lake(address: &BlobAddress) -> Result<LakeStore> {
    blobs(address).await.map(tidegate_compat::pg_cdc::any_lake)
}

pub async fn checkpoints(address: &CheckpointAddress) -> Result<Arc<dyn CheckpointStore>> {
    match address {
        CheckpointAddress::Sqlite(path) => Ok(Arc::new(Sqlite::new(path))),
        CheckpointAddress::DynamoDb(table) => aws::dynamodb(table).await,
    }
}

/// The name and the text of the file that `option` gives, if it is within bounds.
pub async fn read_yaml(address: BlobAddress, option: &str) -> Result<(String, String)> {
    let (path, bytes) = match address {
        BlobAddress::Folder(path) => {
            (path.display().to_string(), bounds::read(&path).map_err(|cause| cause.to_string()))
        }
        BlobAddress::S3 { bucket, prefix: key, place } if !key.is_empty() => {
            let root = BlobAddress::S3 { bucket: bucket.clone(), prefix: String::new(), place };
            let bytes = blobs(&root).await?.get(&key).await?.map(|blob| blob.bytes.to_vec());
            (format!("s3://{bucket}/{key}"), bytes.ok_or_else(|| "there is no such object".to_owned()))
        }
        _ => return Err(ConfigError::Unsupported(format!("--{option} must be a path or s3://bucket/key")).into()),
    };
    let text = bytes
        .and_then(bounds::checked_text)
        .map_err(|cause| ConfigError::UnreadableFile { path: path.clone(), cause })?;
    Ok((path, text))
}
