//! IAM logins to RDS, MSK and Iceberg REST catalogs. Each is a signed request, and making one calls no service.

use std::error::Error;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use aws_config::SdkConfig;
use aws_credential_types::provider::ProvideCredentials;
use aws_credential_types::provider::error::CredentialsError;
use aws_sigv4::http_request::{
    PayloadChecksumKind, SignableBody, SignableRequest, SignatureLocation, SigningInstructions, SigningSettings, sign,
};
use aws_sigv4::sign::v4::SigningParams;
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use crate::{Aws, AwsError};

const LIFETIME: Duration = Duration::from_secs(900);
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');

type Signed<T> = Result<T, Box<dyn Error + Send + Sync>>;

impl Aws {
    /// A password for `server`, which is `host:port`.
    pub async fn rds_token(&self, server: &str, user: &str) -> tidegate_core::Result<String> {
        let config = self.sdk_config();
        let request = format!("{server}/?Action=connect&DBUser={}", utf8_percent_encode(user, ESCAPED));
        let signed = async { presign(config, "rds-db", region_of(config, server)?, request).await };
        Ok(signed.await.map_err(|error| AwsError::unanswered("rds-db:connect", server.to_owned(), &*error))?.0)
    }

    /// The headers that sign a request to `service`.
    pub async fn sign(
        &self,
        service: &str,
        method: &str,
        url: &str,
        body: &[u8],
    ) -> tidegate_core::Result<Vec<(&'static str, String)>> {
        let (config, mut settings) = (self.sdk_config(), SigningSettings::default());
        settings.payload_checksum_kind = PayloadChecksumKind::XAmzSha256;
        let signed = async {
            let request = SignableRequest::new(method, url, std::iter::empty(), SignableBody::Bytes(body))?;
            let region = config.region().ok_or("no AWS region is set")?.as_ref();
            let (headers, _) =
                signature(config, service, region, settings, SystemTime::now(), request).await?.into_parts();
            Signed::Ok(headers.iter().map(|header| (header.name(), header.value().to_owned())).collect())
        };
        Ok(signed.await.map_err(|error| AwsError::unanswered("signing a request", service.to_owned(), &*error))?)
    }
}

/// An OAUTHBEARER token, and when it expires in milliseconds since 1970.
pub async fn msk_token(servers: &str) -> Signed<(String, i64)> {
    // Not `Aws::shared`, which needs a region even where the brokers' names have one.
    let config = aws_config::load_from_env().await;
    let region = region_of(&config, servers)?;
    let request = format!("kafka.{region}.amazonaws.com/?Action=kafka-cluster%3AConnect");
    let (signed, expires) = presign(&config, "kafka-cluster", region, request).await?;
    let token = BASE64_URL_SAFE_NO_PAD.encode(format!("https://{signed}&User-Agent=tidegate"));
    Ok((token, expires.duration_since(UNIX_EPOCH)?.as_millis() as i64))
}

/// Adds a signature to `request`, which is a URL without its scheme. Also returns when that expires.
async fn presign(config: &SdkConfig, service: &str, region: &str, mut request: String) -> Signed<(String, SystemTime)> {
    let mut settings = SigningSettings::default();
    settings.signature_location = SignatureLocation::QueryParams;
    settings.expires_in = Some(LIFETIME);
    let now = SystemTime::now();
    let signable =
        SignableRequest::new("GET", format!("https://{request}"), std::iter::empty(), SignableBody::Bytes(&[]))?;
    for (name, value) in signature(config, service, region, settings, now, signable).await?.params() {
        request += &format!("&{name}={}", utf8_percent_encode(value, ESCAPED));
    }
    Ok((request, now + LIFETIME))
}

async fn signature(
    config: &SdkConfig,
    service: &str,
    region: &str,
    settings: SigningSettings,
    now: SystemTime,
    request: SignableRequest<'_>,
) -> Signed<SigningInstructions> {
    let provider = config.credentials_provider().ok_or_else(CredentialsError::not_loaded_no_source)?;
    let identity = provider.provide_credentials().await?.into();
    let parameters =
        SigningParams::builder().identity(&identity).region(region).name(service).time(now).settings(settings);
    Ok(sign(request, &parameters.build()?.into())?.into_parts().0)
}

fn region_of<'a>(config: &'a SdkConfig, server: &'a str) -> Signed<&'a str> {
    Ok(region_in(server).or(config.region().map(AsRef::as_ref)).ok_or("no AWS region is set")?)
}

fn region_in(server: &str) -> Option<&str> {
    let (start, _) = server.split_once(".amazonaws.com")?;
    // China's names have the region after `rds`, and all others before it.
    start.rsplit('.').find(|label| *label != "rds")
}

#[cfg(test)]
mod tests {
    use super::region_in;

    #[test]
    fn an_endpoint_names_its_region() {
        assert_eq!(region_in("shop.c1x.eu-west-1.rds.amazonaws.com:5432"), Some("eu-west-1"));
        assert_eq!(region_in("shop.c1x.rds.cn-north-1.amazonaws.com.cn:5432"), Some("cn-north-1"));
        assert_eq!(region_in("b-1.c.kafka.us-east-2.amazonaws.com:9098,b-2.c.kafka"), Some("us-east-2"));
        assert_eq!(region_in("localhost:5432"), None);
    }
}
