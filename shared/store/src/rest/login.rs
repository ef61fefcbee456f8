//! How requests to a REST catalog prove who sends them.

use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::future::BoxFuture;
use reqwest::header::CONTENT_TYPE;
use reqwest::{Client, Request};
use tidegate_core::Result;
use tidegate_core::url::encode;
use tokio::sync::Mutex;

use super::error::RestError;
use super::reply::Reply;

/// It is told whether what it gave last time has been refused, and so must be read afresh.
pub type ReadSecret = Arc<dyn Fn(bool) -> BoxFuture<'static, Result<String>> + Send + Sync>;

#[derive(Clone)]
pub enum Login {
    None,
    Token(ReadSecret),
    /// The secret is `client_id:client_secret`, or the second alone.
    OAuth2 {
        credential: ReadSecret,
        server: String,
        scope: String,
    },
    #[cfg(feature = "aws")]
    SigV4 {
        service: String,
        region: Option<String>,
    },
}

pub struct Authorizer {
    login: Login,
    /// With the time from which a new one is wanted.
    token: Mutex<Option<(String, Option<Instant>)>>,
}

impl Authorizer {
    pub fn new(login: Login) -> Self {
        Self { login, token: Mutex::default() }
    }

    /// Returns the secret that it has added, which no message may repeat. `refused` is the one that just failed.
    pub async fn authorize(
        &self,
        client: &Client,
        request: &mut Request,
        refused: Option<&str>,
    ) -> Result<Option<String>> {
        #[cfg(feature = "aws")]
        if let Login::SigV4 { service, region } = &self.login {
            let aws = tidegate_aws::Aws::shared_at(region.clone(), None).await?;
            let body = request.body().and_then(|body| body.as_bytes()).unwrap_or_default();
            for (name, value) in aws.sign(service, request.method().as_str(), request.url().as_str(), body).await? {
                add_header(request, name, &value)?;
            }
        }
        let mut kept = self.token.lock().await;
        let is_good = |(token, until): &(String, Option<Instant>)| {
            refused != Some(token) && until.is_none_or(|until| Instant::now() < until)
        };
        if !kept.as_ref().is_some_and(is_good) {
            *kept = self.new_token(client, refused.is_some()).await?;
        }
        let Some((token, _)) = &*kept else { return Ok(None) };
        add_header(request, "authorization", &format!("Bearer {token}")).map(|()| Some(token.clone()))
    }

    async fn new_token(&self, client: &Client, is_renewal: bool) -> Result<Option<(String, Option<Instant>)>> {
        let (credential, server, scope) = match &self.login {
            Login::Token(read) => return Ok(Some((read(is_renewal).await?, None))),
            Login::OAuth2 { credential, server, scope } => (credential(is_renewal).await?, server, scope),
            _ => return Ok(None),
        };
        let (id, secret) =
            credential.split_once(':').map_or((None, &credential[..]), |(id, secret)| (Some(id), secret));
        let id = id.map(|id| format!("&client_id={}", encode(id))).unwrap_or_default();
        let form =
            format!("grant_type=client_credentials{id}&client_secret={}&scope={}", encode(secret), encode(scope));
        let request = client.post(server).header(CONTENT_TYPE, "application/x-www-form-urlencoded").body(form);
        let reply = Reply::of(format!("logging in at {server}"), request.send().await, Some(secret)).await?;
        if (400..429).contains(&reply.status) && reply.status != 404 {
            return Err(reply.refused_login());
        }
        let Some(token) = reply.success()?["access_token"].as_str() else { return Err(reply.malformed()) };
        let lifetime = reply.body["expires_in"].as_u64().map(Duration::from_secs);
        Ok(Some((token.to_owned(), lifetime.and_then(|lifetime| Instant::now().checked_add(lifetime / 10 * 9)))))
    }
}

fn add_header(request: &mut Request, name: &'static str, value: &str) -> Result<()> {
    let value = value.parse().map_err(|_| RestError::RefusedLogin {
        doing: "the catalog's login".to_owned(),
        cause: "it holds a character that no header can".to_owned(),
    })?;
    request.headers_mut().insert(name, value);
    Ok(())
}
