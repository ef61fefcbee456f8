//! Kafka Connect's REST API. It is only read.

use std::time::Duration;

use reqwest::{Client, StatusCode, Url, redirect};
use tidegate_core::with_causes;

use super::OffsetsError;
use super::entries::Entry;

const PATIENCE: Duration = Duration::from_secs(15);

/// A login in its URL is sent as basic authentication.
#[derive(Clone)]
pub struct Rest {
    root: Url,
    /// If the URL is that of one connector's offsets.
    connector: Option<String>,
}

impl Rest {
    pub fn parse(text: &str) -> Result<Self, String> {
        let hint = "it is not a URL. In a user name or password, write @ / ? # as %40 %2F %3F %23";
        let mut root = Url::parse(text).map_err(|_| hint)?;
        // The rest of a password that was not encoded.
        if root.path().contains('@') || root.query().is_some() || root.fragment().is_some() {
            return Err(hint.into());
        }
        let path = root.path().trim_end_matches('/').to_owned();
        let (base, connector) = match path.rsplit_once("/connectors/") {
            Some((base, rest)) => (base, rest.split('/').next().map(tidegate_core::url::decode_lossy)),
            None => (path.trim_end_matches("/connectors"), None),
        };
        root.set_path(base);
        Ok(Self { root, connector })
    }

    pub fn address(&self) -> String {
        format!("{}{}", self.root.origin().ascii_serialization(), self.root.path().trim_end_matches('/'))
    }

    /// The connector that the URL names comes before `name`.
    pub async fn offsets_of(&self, name: &str) -> Result<Vec<Entry>, OffsetsError> {
        let asked = self.connector.as_deref().unwrap_or(name);
        let Some(body) = self.get(&["connectors", asked, "offsets"]).await? else {
            return match self.get(&["connectors", asked]).await? {
                Some(_) => Err(self.unreadable("it has that connector, but no route for its offsets".to_owned())),
                None => Ok(Vec::new()),
            };
        };
        let entries = Entry::listed(&body, self.connector.is_none().then_some(name));
        entries.ok_or_else(|| self.unreadable("its answer is not a list of offsets".to_owned()))
    }

    /// As far as they can be had, for an error to list.
    pub async fn offsets_of_all(&self, most_connectors: usize) -> Vec<Entry> {
        let listed = self.get(&["connectors"]).await.ok().flatten().unwrap_or_default();
        let names: Vec<String> = serde_json::from_slice(&listed).unwrap_or_default();
        let of_one =
            async |name: &String| Entry::listed(&self.get(&["connectors", name, "offsets"]).await.ok()??, Some(name));
        let all = futures_util::future::join_all(names.iter().take(most_connectors).map(of_one)).await;
        all.into_iter().flatten().flatten().collect()
    }

    /// `None` if there is no such thing.
    async fn get(&self, path: &[&str]) -> Result<Option<Vec<u8>>, OffsetsError> {
        let mut url = self.root.clone();
        url.path_segments_mut().iter_mut().for_each(|segments| _ = segments.pop_if_empty().extend(path));
        let unavailable = |cause| OffsetsError::Unavailable { place: self.address(), cause };
        let failed = |error: reqwest::Error| unavailable(with_causes(&error.without_url()));
        let client = Client::builder().timeout(PATIENCE).redirect(redirect::Policy::none()).build().map_err(failed)?;
        let response = client.get(url).send().await.map_err(failed)?;
        match response.status() {
            StatusCode::OK => Ok(Some(response.bytes().await.map_err(failed)?.into())),
            StatusCode::NOT_FOUND => Ok(None),
            StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => {
                Err(self.unreadable("it refuses the login, which goes in the URL as user:password@".to_owned()))
            }
            // Connect answers with a conflict while it rebalances.
            status if status.is_server_error() || status == StatusCode::CONFLICT => {
                Err(unavailable(format!("it answered {status}")))
            }
            status => Err(self.unreadable(format!("it answered {status}"))),
        }
    }

    fn unreadable(&self, cause: String) -> OffsetsError {
        OffsetsError::Unreadable { place: self.address(), cause }
    }
}
