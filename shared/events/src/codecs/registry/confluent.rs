//! A registry with Confluent's REST API. It connects only when it is used.

use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use async_trait::async_trait;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use reqwest::header::CONTENT_TYPE;
use reqwest::{Client, Url, redirect};
use serde_json::{Value, json};
use tidegate_core::{Result, with_causes};
use tokio::sync::OnceCell;

use super::confluent_settings::{ConfluentSettings, Login};
use super::port::{Answer, SchemaRegistry};
use crate::codecs::error::CodecError;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
const REPLY_TIMEOUT: Duration = Duration::from_secs(10);
const LONGEST_REPLY: usize = 8 << 20;
const LONGEST_MESSAGE: usize = 500;
/// The registry's own codes for a subject and a schema that it does not have.
const NOT_FOUND: [u64; 2] = [40401, 40403];

const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'.').remove(b'-').remove(b'_');

/// For each registry's address, the index of the URL to try first. It outlasts a window, which a URL that never
/// answers could use up.
static PREFERRED: Mutex<BTreeMap<String, usize>> = Mutex::new(BTreeMap::new());

fn preferred() -> MutexGuard<'static, BTreeMap<String, usize>> {
    PREFERRED.lock().unwrap_or_else(PoisonError::into_inner)
}

pub struct Confluent {
    settings: ConfluentSettings,
    client: OnceCell<Client>,
}

struct Reply {
    status: u16,
    /// Null if it is not JSON.
    body: Value,
}

impl Confluent {
    pub fn new(settings: ConfluentSettings) -> Self {
        Self { settings, client: OnceCell::new() }
    }

    async fn post(&self, root: &Url, subject: &str, schema: &str) -> reqwest::Result<Reply> {
        let builder = Client::builder().connect_timeout(CONNECT_TIMEOUT).timeout(REPLY_TIMEOUT);
        let build = || async { builder.redirect(redirect::Policy::none()).user_agent("tidegate").build() };
        let client = self.client.get_or_try_init(build).await?;
        let action = if self.settings.registers { "/versions" } else { "" };
        let query = if self.settings.normalizes { "?normalize=true" } else { "" };
        let subject = utf8_percent_encode(subject, RESERVED);
        let request = client.post(format!("{}/subjects/{subject}{action}{query}", trimmed(root)));
        let request = match &self.settings.login {
            Some(Login::Basic { user, password }) => request.basic_auth(user, Some(password)),
            Some(Login::Bearer(token)) => request.bearer_auth(token),
            None => request,
        };
        let request = request.header(CONTENT_TYPE, "application/vnd.schemaregistry.v1+json");
        let mut response = request.body(json!({ "schema": schema }).to_string()).send().await?;
        let mut body = Vec::new();
        while body.len() < LONGEST_REPLY
            && let Some(chunk) = response.chunk().await?
        {
            body.extend_from_slice(&chunk);
        }
        Ok(Reply { status: response.status().as_u16(), body: serde_json::from_slice(&body).unwrap_or_default() })
    }

    fn understand(&self, reply: &Reply) -> Result<Answer> {
        let id = reply.body["id"].as_u64().and_then(|id| u32::try_from(id).ok());
        let is_not_found = reply.body["error_code"].as_u64().is_some_and(|code| NOT_FOUND.contains(&code));
        let registry = self.address();
        let cause = self.cause(reply);
        match (reply.status, id) {
            (200..300, Some(id)) => Ok(Answer::Id(id.into())),
            (401 | 403, _) => Err(CodecError::LoginRefused { registry, cause }.into()),
            (404, _) if is_not_found && !self.settings.registers => Ok(Answer::Unknown),
            (409 | 413 | 422, _) => Ok(Answer::Refused(cause)),
            (400, _) if reply.body["error_code"].is_u64() => Ok(Answer::Refused(cause)),
            _ => Err(CodecError::NotARegistry { registry, cause }.into()),
        }
    }

    fn cause(&self, reply: &Reply) -> String {
        let mut message = reply.body["message"].as_str().unwrap_or_default().replace(char::is_control, " ");
        if let Some(Login::Basic { password: secret, .. } | Login::Bearer(secret)) = &self.settings.login
            && !secret.is_empty()
        {
            message = message.replace(secret, "***");
        }
        format!("HTTP {} {message:.LONGEST_MESSAGE$}", reply.status).trim_end_matches([' ', '.']).to_owned()
    }
}

fn trimmed(url: &Url) -> &str {
    url.as_str().trim_end_matches('/')
}

#[async_trait]
impl SchemaRegistry for Confluent {
    fn address(&self) -> String {
        self.settings.urls.iter().map(trimmed).collect::<Vec<_>>().join(",")
    }

    async fn identify(&self, subject: &str, schema: &str) -> Result<Answer> {
        let urls = &self.settings.urls;
        let first = preferred().get(&self.address()).copied().unwrap_or(0);
        let mut cause = String::new();
        for (index, url) in urls.iter().enumerate().cycle().skip(first).take(urls.len()) {
            preferred().insert(self.address(), index + 1);
            cause = match self.post(url, subject, schema).await {
                Ok(reply) if matches!(reply.status, 408 | 429 | 500..) => self.cause(&reply),
                Ok(reply) => {
                    preferred().insert(self.address(), index);
                    return self.understand(&reply);
                }
                Err(error) => with_causes(&error.without_url()),
            };
        }
        Err(CodecError::RegistryUnavailable { registry: self.address(), cause }.into())
    }
}
