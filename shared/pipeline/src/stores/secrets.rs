//! Reads secrets, and the certificates that a URL names on S3.
//!
//! What came from AWS is kept until something fails, so a warm Lambda pays for it once and still follows a rotation.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use tidegate_core::{Result, fault};

use super::aws;
use super::open::blobs;
use crate::error::ConfigError;
use crate::options::{BlobAddress, Secret};

const PATIENCE: Duration = Duration::from_secs(15);

fn kept() -> MutexGuard<'static, BTreeMap<String, Arc<[u8]>>> {
    static KEPT: Mutex<BTreeMap<String, Arc<[u8]>>> = Mutex::new(BTreeMap::new());
    KEPT.lock().unwrap_or_else(PoisonError::into_inner)
}

pub fn forget() {
    kept().clear();
}

async fn read(secret: &Secret) -> Result<String> {
    let name = secret.to_string();
    match secret {
        Secret::File(path) => Ok(std::fs::read_to_string(path)
            .map_err(|cause| ConfigError::UnreadableFile { path: name, cause: cause.to_string() })?),
        Secret::SecretsManager(id) => {
            if let Some(bytes) = kept().get(&name) {
                return Ok(String::from_utf8_lossy(bytes).into_owned());
            }
            // Boxed, or the SDK's future would take every caller past the compiler's recursion limit.
            let text = aws::secret(id).boxed().await?;
            kept().insert(name, text.as_bytes().into());
            Ok(text)
        }
    }
}

pub async fn read_by(secret: &Secret, deadline: Option<Instant>) -> Result<String> {
    let soon = Instant::now() + PATIENCE;
    let content = tokio::time::timeout_at(deadline.unwrap_or(soon).min(soon).into(), read(secret));
    content.await.map_err(|_| {
        fault!(
            "secret.unanswered",
            Transient,
            "{secret} could not be read in time",
            "From a VPC, Secrets Manager needs an interface endpoint or a NAT gateway"
        )
    })?
}

/// `parameter` names it in an error.
pub async fn kept_object(url: &str, parameter: &str) -> Result<Option<Arc<[u8]>>> {
    if let Some(bytes) = kept().get(url) {
        return Ok(Some(bytes.clone()));
    }
    let (bucket, key, place) = match BlobAddress::parse(url, "s3://bucket/key") {
        Ok(BlobAddress::S3 { bucket, prefix, place }) if !prefix.is_empty() => (bucket, prefix, place),
        _ => {
            let (origin, reason) = (parameter.to_owned(), "write it as s3://bucket/key".to_owned());
            return Err(ConfigError::Invalid { origin, reason }.into());
        }
    };
    let store = blobs(&BlobAddress::S3 { bucket, prefix: String::new(), place }).await?;
    let bytes: Option<Arc<[u8]>> = store.get(&key).await?.map(|blob| blob.bytes[..].into());
    kept().extend(bytes.clone().map(|bytes| (url.to_owned(), bytes)));
    Ok(bytes)
}
