//! From a REST catalog's address to its client.

use std::sync::Arc;

use futures_util::FutureExt;
use tidegate_core::{RestCatalog, Result};
use tidegate_store::{Login, ReadSecret, Rest, RestSettings, StorageDefaults};

use super::secrets;
use crate::options::{AwsPlace, BlobAddress, RestAddress, RestLogin, Secret, TextOrSecret};

/// The namespace is named after `pipeline` unless the address has one.
pub fn rest_catalog(address: &RestAddress, pipeline: &str, lake: Option<&BlobAddress>) -> Result<Arc<dyn RestCatalog>> {
    let RestAddress { uri, warehouse, mut namespace, login, region } = address.clone();
    if namespace.is_empty() {
        namespace.push(pipeline.to_lowercase().replace(['-', '.'], "_"));
    }
    let login = match login {
        RestLogin::None => Login::None,
        RestLogin::Token(token) => Login::Token(reader(token)),
        RestLogin::OAuth2 { credential, server, scope } => {
            Login::OAuth2 { credential: reader(credential), server, scope }
        }
        RestLogin::SigV4 { service } => super::aws::sigv4(service, region.clone())?,
    };
    let of_lake = if let Some(BlobAddress::S3 { place, .. }) = lake { place.clone() } else { AwsPlace::default() };
    let storage = StorageDefaults {
        region: region.or(of_lake.region),
        endpoint: of_lake.endpoint,
        allows_folders: matches!(lake, Some(BlobAddress::Folder(_))),
    };
    Ok(Arc::new(Rest::new(RestSettings { uri, warehouse, namespace, login, kind: address.kind(), storage })))
}

/// It is read only when the catalog is used, so that a secret that cannot be had holds up no window.
fn reader(given: TextOrSecret) -> ReadSecret {
    Arc::new(move |was_refused| read(given.clone(), was_refused).boxed())
}

async fn read(given: TextOrSecret, was_refused: bool) -> Result<String> {
    if was_refused {
        secrets::forget();
    }
    match given {
        TextOrSecret::Text(text) => Ok(text),
        TextOrSecret::Secret(secret) => Ok(Secret::trimmed(&secrets::read_by(&secret, None).await?).trim().to_owned()),
    }
}
