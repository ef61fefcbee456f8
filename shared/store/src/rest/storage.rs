//! The store at a table's location, with the credentials that its catalog has vended, if any.

use std::sync::Arc;

use serde_json::{Map, Value};
use tidegate_core::{BlobStore, Result};

use super::error::RestError;
use crate::Folder;

/// What holds where the catalog says nothing.
#[derive(Clone, Default)]
pub struct StorageDefaults {
    pub region: Option<String>,
    pub endpoint: Option<String>,
    /// Only a lake in a folder shares a disk with its catalog.
    pub allows_folders: bool,
}

/// `table` is the reply that loaded it, and `of_catalog` the catalog's own settings.
pub async fn open(
    table: &Value,
    of_catalog: &Map<String, Value>,
    defaults: &StorageDefaults,
) -> Result<Arc<dyn BlobStore>> {
    let location = table["metadata"]["location"].as_str().unwrap_or_default();
    let vended = table["storage-credentials"].as_array().into_iter().flatten().filter_map(|credential| {
        let prefix = credential["prefix"].as_str()?.trim_end_matches('/');
        location.starts_with(prefix).then_some((prefix.len(), &credential["config"]))
    });
    let vended = vended.max_by_key(|(length, _)| *length).map_or(&Value::Null, |(_, config)| config);
    #[allow(unused_variables, reason = "a build may have neither cloud")]
    let setting = |name: &str| {
        let given = [vended.get(name), table["config"].get(name), of_catalog.get(name)];
        given.into_iter().find_map(|value| Some(value?.as_str()?.to_owned()))
    };
    let unusable = |cause| Err(RestError::UnusableLocation { location: location.to_owned(), cause }.into());
    let (scheme, place) = location.split_once(':').filter(|_| !location.starts_with('/')).unwrap_or(("file", location));
    let place = place.trim_start_matches('/');
    #[allow(unused_variables, reason = "a build may have neither cloud")]
    let (bucket, prefix) = place.split_once('/').unwrap_or((place, ""));
    match scheme {
        "file" if defaults.allows_folders && !place.is_empty() => {
            Ok(Arc::new(Folder::new(format!("/{place}").as_ref())))
        }
        "file" => unusable("which is on its own disk"),
        #[cfg(feature = "aws")]
        "s3" | "s3a" | "s3n" => {
            use tidegate_aws::{Aws, Keys};

            let region = setting("s3.region").or_else(|| setting("client.region")).or(defaults.region.clone());
            let endpoint = setting("s3.endpoint").or(defaults.endpoint.clone());
            let aws = match setting("s3.access-key-id").zip(setting("s3.secret-access-key")) {
                Some((id, secret)) => {
                    Aws::with_keys(Keys { id, secret, session: setting("s3.session-token") }, region, endpoint).await?
                }
                None => Aws::shared_at(region, endpoint).await?,
            };
            Ok(Arc::new(crate::S3::new(&aws, bucket, prefix)))
        }
        #[cfg(feature = "gcs")]
        "gs" => Ok(Arc::new(crate::Gcs::with_token(
            bucket,
            prefix,
            setting("gcs.oauth2.token"),
            setting("gcs.service.host"),
        )?)),
        _ => unusable("where this tidegate cannot write"),
    }
}
