//! An Iceberg REST catalog. It connects only when it is used.

mod error;
mod login;
mod reply;
mod storage;

use std::time::Duration;

use async_trait::async_trait;
use reqwest::header::CONTENT_TYPE;
use reqwest::{Client, Method, redirect};
use serde_json::{Map, Value, json};
use tidegate_core::url::encode;
use tidegate_core::{Error, ErrorKind, RestCatalog, RestKind, RestTable, Result, retry, with_causes};
use tokio::sync::OnceCell;

use self::error::RestError;
use self::login::Authorizer;
pub use self::login::{Login, ReadSecret};
use self::reply::Reply;
pub use self::storage::StorageDefaults;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const REPLY_TIMEOUT: Duration = Duration::from_secs(15);

pub struct RestSettings {
    /// All that comes before `/v1`.
    pub uri: String,
    pub warehouse: Option<String>,
    pub namespace: Vec<String>,
    pub login: Login,
    pub kind: RestKind,
    pub storage: StorageDefaults,
}

pub struct Rest {
    settings: RestSettings,
    authorizer: Authorizer,
    session: OnceCell<Session>,
}

struct Session {
    client: Client,
    /// It ends with the prefix that the catalog has asked for.
    root: String,
    config: Map<String, Value>,
}

impl Rest {
    pub fn new(settings: RestSettings) -> Self {
        Self { authorizer: Authorizer::new(settings.login.clone()), settings, session: OnceCell::new() }
    }

    async fn session(&self) -> Result<&Session> {
        self.session.get_or_try_init(|| self.connect()).await
    }

    async fn connect(&self) -> Result<Session> {
        let RestSettings { uri, warehouse, .. } = &self.settings;
        let client = Client::builder().connect_timeout(CONNECT_TIMEOUT).timeout(REPLY_TIMEOUT);
        let client = client.redirect(redirect::Policy::none()).user_agent("tidegate").build();
        let client = client.map_err(|cause| self.unavailable("connecting to", &cause))?;
        let query = warehouse.as_ref().map(|warehouse| format!("?warehouse={}", encode(warehouse))).unwrap_or_default();
        let call =
            Call { doing: "reading the settings of".to_owned(), method: Method::GET, path: String::new(), body: None };
        let reply = self.repeat(&client, &format!("{uri}/v1/config{query}"), &call).await?;
        let found = reply.success()?.as_object().ok_or_else(|| reply.malformed())?;
        let parts = ["defaults", "overrides"].into_iter().filter_map(|part| found.get(part)?.as_object());
        let config: Map<_, _> = parts.flat_map(Map::clone).collect();
        // It comes ready for a URL.
        let prefix = config.get("prefix").and_then(Value::as_str).unwrap_or_default().trim_matches('/');
        Ok(Session { client, root: format!("{uri}/v1/{prefix}").trim_end_matches('/').to_owned(), config })
    }

    fn unavailable(&self, doing: &str, cause: &dyn std::error::Error) -> Error {
        RestError::Unavailable { doing: format!("{doing} {}", self.address()), cause: with_causes(cause) }.into()
    }

    /// It is sent again only after a refused login, which changes nothing.
    async fn send(&self, client: &Client, url: &str, call: &Call<'_>) -> Result<Reply> {
        let mut refused = None;
        loop {
            let mut request =
                client.request(call.method.clone(), url).header("X-Iceberg-Access-Delegation", "vended-credentials");
            if let Some(body) = call.body {
                request = request.header(CONTENT_TYPE, "application/json").body(body.to_string());
            }
            let mut request = request.build().map_err(|cause| self.unavailable(&call.doing, &cause))?;
            let token = self.authorizer.authorize(client, &mut request, refused.as_deref()).await?;
            let doing = format!("{} {}", call.doing, self.address());
            let reply = Reply::of(doing, client.execute(request).await, token.as_deref()).await?;
            if !reply.is_expired_login() || token.is_none() || refused.is_some() {
                return Ok(reply);
            }
            refused = token;
        }
    }

    async fn repeat(&self, client: &Client, url: &str, call: &Call<'_>) -> Result<Reply> {
        retry::CONCURRENT_CHANGE.repeat_while(is_unsettled, || self.send(client, url, call)).await
    }

    /// For a call that does no harm if it arrives twice.
    async fn call(&self, call: Call<'_>) -> Result<Reply> {
        let Session { client, root, .. } = self.session().await?;
        self.repeat(client, &format!("{root}/{}", call.path), &call).await
    }

    fn namespace_path(&self) -> String {
        format!(
            "namespaces/{}",
            self.settings.namespace.iter().map(|level| in_path(level)).collect::<Vec<_>>().join("%1F")
        )
    }

    fn for_table<'a>(&self, doing: &str, method: Method, name: &str, body: Option<&'a Value>) -> Call<'a> {
        let path = format!("{}/tables/{}", self.namespace_path(), in_path(name));
        Call { doing: format!("{doing} {name} in"), method, path, body }
    }
}

struct Call<'a> {
    /// Words that the catalog's address completes.
    doing: String,
    method: Method,
    path: String,
    body: Option<&'a Value>,
}

impl<'a> Call<'a> {
    fn post(doing: &str, path: String, body: &'a Value) -> Self {
        Self { doing: doing.to_owned(), method: Method::POST, path, body: Some(body) }
    }
}

/// A signature would not survive a server's decoding of `%5F`.
fn in_path(name: &str) -> String {
    encode(name).replace("%5F", "_").replace("%2D", "-")
}

fn is_unsettled(outcome: &Result<Reply>) -> bool {
    outcome.as_ref().map_or_else(|error| error.kind() == ErrorKind::Transient, Reply::is_transient)
}

/// Whether it succeeded. `expected` are the statuses that mean no, and not a failure.
fn has_succeeded(reply: &Reply, expected: &[u16]) -> Result<bool> {
    if expected.contains(&reply.status) { Ok(false) } else { reply.success().map(|_| true) }
}

#[async_trait]
impl RestCatalog for Rest {
    fn address(&self) -> String {
        let RestSettings { uri, warehouse, namespace, kind, .. } = &self.settings;
        match (warehouse, namespace.join(".")) {
            (Some(bucket), namespace) if *kind == RestKind::S3Tables && bucket.starts_with("arn:") => {
                format!("s3tables://{bucket}?namespace={namespace}")
            }
            (Some(warehouse), namespace) => format!("{uri}?warehouse={warehouse}&namespace={namespace}"),
            (None, namespace) => format!("{uri}?namespace={namespace}"),
        }
    }

    fn kind(&self) -> RestKind {
        self.settings.kind
    }

    async fn has_namespace(&self) -> Result<bool> {
        let call = Call { doing: "reading".to_owned(), method: Method::GET, path: self.namespace_path(), body: None };
        has_succeeded(&self.call(call).await?, &[404])
    }

    async fn load(&self, name: &str) -> Result<Option<RestTable>> {
        let mut reply = self.call(self.for_table("loading", Method::GET, name, None)).await?;
        if !has_succeeded(&reply, &[404])? {
            return Ok(None);
        }
        if !reply.body["metadata"].is_object() {
            return Err(reply.malformed());
        }
        let files = storage::open(&reply.body, &self.session().await?.config, &self.settings.storage).await?;
        Ok(Some(RestTable { metadata: reply.body["metadata"].take(), files }))
    }

    async fn create(&self, request: &Value) -> Result<()> {
        if !self.has_namespace().await? {
            for depth in 1..=self.settings.namespace.len() {
                let namespace = json!({ "namespace": self.settings.namespace[..depth] });
                let reply = self.call(Call::post("creating", "namespaces".to_owned(), &namespace)).await?;
                // A login may be allowed a namespace and not its parent.
                has_succeeded(&reply, if depth < self.settings.namespace.len() { &[403, 409] } else { &[409] })?;
            }
        }
        let doing = format!("creating {} in", request["name"].as_str().unwrap_or_default());
        let reply = self.call(Call::post(&doing, format!("{}/tables", self.namespace_path()), request)).await?;
        has_succeeded(&reply, &[409]).map(drop)
    }

    async fn commit(&self, name: &str, request: &Value) -> Result<bool> {
        let Session { client, root, .. } = self.session().await?;
        let call = self.for_table("committing to", Method::POST, name, Some(request));
        let outcome = self.send(client, &format!("{root}/{}", call.path), &call).await;
        if is_unsettled(&outcome) {
            let error = outcome.and_then(|reply| reply.success().map(drop)).err();
            error
                .iter()
                .for_each(|error| tracing::info!("{}; the table will say whether it took effect", error.cause()));
            return Ok(false);
        }
        has_succeeded(&outcome?, &[404, 409])
    }

    async fn rename(&self, from: &str, to: &str) -> Result<bool> {
        let table = |name| json!({ "namespace": self.settings.namespace, "name": name });
        let request = json!({ "source": table(from), "destination": table(to) });
        let reply = self.call(Call::post(&format!("renaming {from} in"), "tables/rename".to_owned(), &request)).await?;
        has_succeeded(&reply, &[404, 409])
    }

    async fn remove(&self, name: &str) -> Result<()> {
        let mut call = self.for_table("dropping", Method::DELETE, name, None);
        // S3 Tables drops a table only with its files.
        call.path += &format!("?purgeRequested={}", self.kind() == RestKind::S3Tables);
        has_succeeded(&self.call(call).await?, &[404]).map(drop)
    }
}
