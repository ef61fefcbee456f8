//! MSK's IAM login: an OAUTHBEARER token that is a presigned request to connect.

use std::error::Error;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use aws_credential_types::provider::ProvideCredentials;
use aws_sigv4::http_request::{SignableBody, SignableRequest, SignatureLocation, SigningSettings, sign};
use aws_sigv4::sign::v4::SigningParams;
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

const LIFETIME: Duration = Duration::from_secs(900);
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');

/// The token, and when it expires in milliseconds since 1970.
pub async fn token(servers: &str) -> Result<(String, i64), Box<dyn Error + Send + Sync>> {
    let aws = aws_config::load_from_env().await;
    // MSK's host names end in `.<region>.amazonaws.com`.
    let in_host = servers.split_once(".amazonaws.com").and_then(|(start, _)| start.rsplit('.').next());
    let region = in_host.or(aws.region().map(AsRef::as_ref)).ok_or("no AWS region is set")?;
    let identity =
        aws.credentials_provider().ok_or("there are no AWS credentials")?.provide_credentials().await?.into();

    let mut settings = SigningSettings::default();
    (settings.signature_location, settings.expires_in) = (SignatureLocation::QueryParams, Some(LIFETIME));
    let now = SystemTime::now();
    let parameters = SigningParams::builder()
        .identity(&identity)
        .region(region)
        .name("kafka-cluster")
        .time(now)
        .settings(settings)
        .build()?;
    let mut url = format!("https://kafka.{region}.amazonaws.com/?Action=kafka-cluster%3AConnect");
    let request = SignableRequest::new("GET", url.clone(), std::iter::empty(), SignableBody::Bytes(&[]))?;
    for (name, value) in sign(request, &parameters.into())?.output().params() {
        url += &format!("&{name}={}", utf8_percent_encode(value, ESCAPED));
    }
    let expires = (now + LIFETIME).duration_since(UNIX_EPOCH)?.as_millis() as i64;
    Ok((BASE64_URL_SAFE_NO_PAD.encode(url + "&User-Agent=tidegate"), expires))
}
