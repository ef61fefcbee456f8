//! Blobs under a prefix of a Google Cloud Storage bucket. An object's generation is its version.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream};
use object_store::gcp::{GcpCredential, GoogleCloudStorage, GoogleCloudStorageBuilder};
use object_store::path::Path;
use object_store::{ObjectStore, ObjectStoreExt, PutMode, RetryConfig, StaticCredentialProvider, UpdateVersion};
use tidegate_core::{Blob, BlobStore, Condition, Error, Listed, Put, Result, fault, faults, with_causes};

type Failure = object_store::Error;

faults! {
    pub enum GcsError {
        BadCredentials(bucket: String) => fault!("gcs.bad_credentials", Config,
            "cannot use {bucket}: its Google credentials cannot be read", "Check GOOGLE_APPLICATION_CREDENTIALS"),

        Refused { verb: &'static str, object: String, cause: String } => fault!("gcs.refused", Stop,
            "cannot {verb} {object}: {cause}", "Check the bucket's name, and that the account may use its objects"),

        Unavailable { verb: &'static str, object: String, cause: String } => fault!("gcs.unavailable", Transient,
            "cannot {verb} {object}: {cause}", "Nothing is lost; the next window tries again"),
    }
}

pub struct Gcs {
    client: GoogleCloudStorage,
    bucket: String,
    /// Empty, or ends with a slash.
    prefix: String,
}

impl Gcs {
    /// Credentials come from the `GOOGLE_*` variables, or else from the machine's own account.
    pub fn new(bucket: &str, prefix: &str) -> Result<Self> {
        Self::with_token(bucket, prefix, None, None)
    }

    /// The same, unless a catalog has vended a token, or has named another endpoint.
    pub fn with_token(bucket: &str, prefix: &str, token: Option<String>, endpoint: Option<String>) -> Result<Self> {
        let retry = RetryConfig { max_retries: 6, retry_timeout: Duration::from_secs(20), ..RetryConfig::default() };
        let mut builder = GoogleCloudStorageBuilder::from_env().with_bucket_name(bucket).with_retry(retry);
        if let Some(bearer) = token {
            builder = builder.with_credentials(Arc::new(StaticCredentialProvider::new(GcpCredential { bearer })));
        }
        if let Some(endpoint) = endpoint {
            builder = builder.with_base_url(&endpoint);
        }
        // The cause is left out, because it may quote the key.
        let client = builder.build().map_err(|_| GcsError::BadCredentials(format!("gs://{bucket}")))?;
        Ok(Self { client, bucket: bucket.to_owned(), prefix: super::key_prefix(prefix) })
    }

    /// `Path::from` would escape letters outside ASCII, and the manifest's paths must be the objects' names.
    fn key(&self, path: &str) -> Result<Path> {
        Path::parse(format!("{}{path}", self.prefix)).map_err(|cause| self.failed("name", path, cause.into()))
    }

    fn failed(&self, verb: &'static str, path: &str, failure: Failure) -> Error {
        let (object, cause) = (format!("gs://{}/{}{path}", self.bucket, self.prefix), with_causes(&failure));
        match failure {
            Failure::Generic { .. } | Failure::JoinError { .. } => GcsError::Unavailable { verb, object, cause }.into(),
            _ => GcsError::Refused { verb, object, cause }.into(),
        }
    }

    fn unless_missing<T>(&self, verb: &'static str, path: &str, outcome: Result<T, Failure>) -> Result<Option<T>> {
        match outcome {
            Err(Failure::NotFound { .. }) => Ok(None),
            outcome => outcome.map(Some).map_err(|failure| self.failed(verb, path, failure)),
        }
    }
}

#[async_trait]
impl BlobStore for Gcs {
    fn address(&self) -> String {
        format!("gs://{}/{}", self.bucket, self.prefix).trim_end_matches('/').to_owned()
    }

    async fn get(&self, path: &str) -> Result<Option<Blob>> {
        let key = self.key(path)?;
        let read = async {
            let object = self.client.get(&key).await?;
            Ok(Blob { version: object.meta.version.clone().unwrap_or_default(), bytes: object.bytes().await? })
        };
        self.unless_missing("read", path, read.await)
    }

    async fn get_range(&self, path: &str, range: Range<u64>) -> Result<Option<Bytes>> {
        let key = self.key(path)?;
        match self.client.get_range(&key, range.clone()).await {
            Err(Failure::Generic { .. }) if self.client.head(&key).await.is_ok_and(|meta| meta.size <= range.start) => {
                Ok(Some(Bytes::new()))
            }
            outcome => self.unless_missing("read", path, outcome),
        }
    }

    async fn put(&self, path: &str, bytes: Bytes) -> Result<()> {
        let stored = self.client.put(&self.key(path)?, bytes.into()).await;
        stored.map(drop).map_err(|failure| self.failed("write", path, failure))
    }

    async fn put_if(&self, path: &str, bytes: Bytes, condition: &Condition) -> Result<Put> {
        let mode = match condition {
            Condition::Absent => PutMode::Create,
            Condition::Version(version) => {
                PutMode::Update(UpdateVersion { e_tag: None, version: Some(version.clone()) })
            }
        };
        match self.client.put_opts(&self.key(path)?, bytes.into(), mode.into()).await {
            Ok(stored) => Ok(Put::Stored { version: stored.version.unwrap_or_default() }),
            Err(Failure::Precondition { .. } | Failure::AlreadyExists { .. }) => Ok(Put::Refused),
            Err(failure) => Err(self.failed("write", path, failure)),
        }
    }

    async fn copy(&self, from: &str, to: &str) -> Result<bool> {
        let key = self.key(to)?;
        let is_copied = self.unless_missing("write", to, self.client.copy(&self.key(from)?, &key).await)?.is_some();
        Ok(is_copied || self.unless_missing("read", to, self.client.head(&key).await)?.is_some())
    }

    async fn delete(&self, paths: &[String]) -> Result<()> {
        let delete =
            async |path: &String| self.unless_missing("delete", path, self.client.delete(&self.key(path)?).await);
        let deletes: Vec<_> = paths.iter().map(delete).collect();
        stream::iter(deletes).buffer_unordered(32).try_for_each(async |_| Ok(())).await
    }

    async fn list(&self, folder: &str) -> Result<Vec<Listed>> {
        let found = self.client.list_with_delimiter(Some(&self.key(folder)?)).await;
        let objects = found.map_err(|failure| self.failed("list", folder, failure))?.objects.into_iter();
        Ok(objects
            .filter_map(|meta| Some(Listed { name: meta.location.filename()?.to_owned(), bytes: meta.size }))
            .collect())
    }
}
