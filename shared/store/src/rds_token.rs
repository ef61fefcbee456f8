//! RDS's IAM login: a password that is a presigned request to connect. Making one calls no service.

use std::error::Error;
use std::time::{Duration, SystemTime};

use aws_credential_types::provider::ProvideCredentials;
use aws_sigv4::http_request::{SignableBody, SignableRequest, SignatureLocation, SigningSettings, sign};
use aws_sigv4::sign::v4::SigningParams;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use tidegate_core::{Result, with_causes};

use crate::aws::{Aws, AwsError};

const ACTION: &str = "rds-db:connect";
const LIFETIME: Duration = Duration::from_secs(900);
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');

impl Aws {
    /// `server` is `host:port`.
    pub async fn rds_token(&self, server: &str, user: &str) -> Result<String> {
        self.presign_connect(server, user).await.map_err(|error| {
            let (object, cause) = (server.to_owned(), with_causes(&*error));
            AwsError::unanswered(ACTION, object, cause).into()
        })
    }

    async fn presign_connect(&self, server: &str, user: &str) -> Result<String, Box<dyn Error + Send + Sync>> {
        let region = region_in(server).or(self.0.region().map(AsRef::as_ref)).ok_or("no AWS region is set")?;
        let identity = self.0.credentials_provider().ok_or("no credentials")?.provide_credentials().await?.into();
        let mut settings = SigningSettings::default();
        (settings.signature_location, settings.expires_in) = (SignatureLocation::QueryParams, Some(LIFETIME));
        let parameters = SigningParams::builder()
            .identity(&identity)
            .region(region)
            .name("rds-db")
            .time(SystemTime::now())
            .settings(settings)
            .build()?;
        let mut token = format!("{server}/?Action=connect&DBUser={}", utf8_percent_encode(user, ESCAPED));
        let request =
            SignableRequest::new("GET", format!("https://{token}"), std::iter::empty(), SignableBody::Bytes(&[]))?;
        for (name, value) in sign(request, &parameters.into())?.output().params() {
            token += &format!("&{name}={}", utf8_percent_encode(value, ESCAPED));
        }
        Ok(token)
    }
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
        assert_eq!(region_in("localhost:5432"), None);
    }
}
