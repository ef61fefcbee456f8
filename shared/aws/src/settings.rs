//! The SDK's settings: credentials, region, endpoint, time-outs and retries.

use std::collections::BTreeMap;
use std::time::Duration;

use aws_config::retry::RetryConfig;
use aws_config::timeout::TimeoutConfig;
use aws_config::{ConfigLoader, SdkConfig};
use aws_credential_types::Credentials;
use tidegate_core::Result;
use tokio::sync::Mutex;

use crate::AwsError;

/// A region and an endpoint.
type Place = (Option<String>, Option<String>);

#[derive(Clone, PartialEq)]
pub struct Keys {
    pub id: String,
    pub secret: String,
    pub session: Option<String>,
}

#[derive(Clone)]
pub struct Aws(SdkConfig);

impl Aws {
    /// From the SDK's usual chain. A process loads them once, so that a warm Lambda keeps its credentials.
    pub async fn shared() -> Result<Self> {
        Self::shared_at(None, None).await
    }

    /// The same, except for what is given here.
    pub async fn shared_at(region: Option<String>, endpoint: Option<String>) -> Result<Self> {
        static KEPT: Mutex<BTreeMap<Place, Aws>> = Mutex::const_new(BTreeMap::new());
        let place = (region.clone(), endpoint.clone());
        let mut kept = KEPT.lock().await;
        if !kept.contains_key(&place) {
            kept.insert(place.clone(), Self::load_at(region, endpoint).await?);
        }
        Ok(kept[&place].clone())
    }

    /// With keys that a catalog has vended. The last are kept, because each window loads its tables several times.
    pub async fn with_keys(keys: Keys, region: Option<String>, endpoint: Option<String>) -> Result<Self> {
        static KEPT: Mutex<Option<((Keys, Place), Aws)>> = Mutex::const_new(None);
        // Left to itself, the SDK would ask the machine's metadata service.
        let region = region.or_else(|| std::env::var("AWS_REGION").ok()).or(Some("us-east-1".to_owned()));
        let (wanted, mut kept) = ((keys.clone(), (region.clone(), endpoint.clone())), KEPT.lock().await);
        if let Some((_, aws)) = kept.as_ref().filter(|(known, _)| *known == wanted) {
            return Ok(aws.clone());
        }
        let credentials = Credentials::new(keys.id, keys.secret, keys.session, None, "the catalog");
        let aws = Self::load(aws_config::from_env().credentials_provider(credentials), region, endpoint).await?;
        Ok(kept.insert((wanted, aws)).1.clone())
    }

    /// With connections of its own, which last only as long as the runtime that opens them.
    pub async fn load_at(region: Option<String>, endpoint: Option<String>) -> Result<Self> {
        Self::load(aws_config::from_env(), region, endpoint).await
    }

    async fn load(loader: ConfigLoader, region: Option<String>, endpoint: Option<String>) -> Result<Self> {
        let timeouts = TimeoutConfig::builder()
            .connect_timeout(Duration::from_secs(5))
            .operation_attempt_timeout(Duration::from_secs(120));
        let mut loader = loader.timeout_config(timeouts.build());
        if std::env::var_os("AWS_MAX_ATTEMPTS").is_none() {
            // The default's first pause can be a whole second, which is long in a window.
            loader = loader.retry_config(
                RetryConfig::standard().with_max_attempts(5).with_initial_backoff(Duration::from_millis(100)),
            );
        }
        if let Some(region) = region {
            loader = loader.region(aws_config::Region::new(region));
        }
        if let Some(endpoint) = endpoint {
            loader = loader.endpoint_url(endpoint);
        }
        // Boxed, because the SDK's futures are so deep that their callers would overflow the compiler's limit.
        let config = Box::pin(loader.load()).await;
        if config.region().is_none() { Err(AwsError::NoRegion.into()) } else { Ok(Self(config)) }
    }

    pub fn sdk_config(&self) -> &SdkConfig {
        &self.0
    }
}
