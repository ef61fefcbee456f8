//! The files at a table's location.
//!
//! A file of ours is named for the sequence number of the commit that it was written for. Once the table has passed that
//! number without it, no commit can ever name it. So the clean-up needs no clock to tell orphans from work in progress.

use std::collections::HashMap;
use std::sync::Arc;

use bytes::Bytes;
use chrono::{DateTime, Utc};
use tidegate_core::stored::{digest, unique_id};
use tidegate_core::{BlobStore, Error, Result};

use crate::error::LakeError;
use crate::iceberg::DataFile;

pub const DATA: &str = "data";
pub const METADATA: &str = "metadata";

#[derive(Clone)]
pub struct TableFiles {
    pub store: Arc<dyn BlobStore>,
    /// The location's path in `store`: empty, or ending with a slash.
    prefix: String,
    location: String,
    /// A catalog may give one table the location that another had before it was renamed.
    tag: String,
}

pub struct OwnFile {
    pub sequence: i64,
    pub written_at: DateTime<Utc>,
}

impl TableFiles {
    pub fn new(store: Arc<dyn BlobStore>, prefix: String, location: &str, table_id: &str) -> Self {
        let tag = digest(table_id.as_bytes())[..8].to_owned();
        Self { store, prefix, location: location.trim_end_matches('/').to_owned(), tag }
    }

    pub fn new_url(&self, folder: &str, sequence: i64, ending: &str) -> String {
        self.url(folder, &format!("{}-{sequence}-{}-{:.12}{ending}", self.tag, Utc::now().timestamp(), unique_id()))
    }

    pub fn url(&self, folder: &str, name: &str) -> String {
        format!("{}/{folder}/{name}", self.location)
    }

    pub fn own(&self, url: &str) -> Option<OwnFile> {
        let mut parts = url.rsplit('/').next()?.strip_prefix(&self.tag)?.strip_prefix('-')?.split('-');
        let sequence = parts.next()?.parse().ok()?;
        Some(OwnFile { sequence, written_at: DateTime::from_timestamp(parts.next()?.parse().ok()?, 0)? })
    }

    /// Engines spell one place as `s3://` and `s3a://`, or with and without `file:`.
    pub fn path(&self, url: &str) -> Result<String> {
        let inside =
            without_scheme(url).strip_prefix(without_scheme(&self.location)).and_then(|it| it.strip_prefix('/'));
        let inside = inside.filter(|path| !path.split('/').any(|part| part == ".." || part.is_empty()));
        let inside = inside.ok_or_else(|| damaged(url, "it is outside its table's location"))?;
        Ok(format!("{}{inside}", self.prefix))
    }

    pub async fn get(&self, url: &str) -> Result<Bytes> {
        Ok(self.store.get(&self.path(url)?).await?.ok_or_else(|| damaged(url, "it is missing"))?.bytes)
    }

    pub async fn put(&self, url: &str, bytes: impl Into<Bytes>) -> Result<()> {
        self.store.put(&self.path(url)?, bytes.into()).await
    }

    /// The URLs of all that is directly in `data/` and `metadata/`.
    pub async fn list(&self) -> Result<Vec<String>> {
        let mut urls = Vec::new();
        for folder in [DATA, METADATA] {
            let listed = self.store.list(&format!("{}{folder}", self.prefix)).await?;
            urls.extend(listed.iter().map(|file| self.url(folder, &file.name)));
        }
        Ok(urls)
    }

    /// Fails unless those of them that are ours are there at their full size.
    pub async fn check_own(&self, files: Vec<&DataFile>) -> Result<()> {
        let listed = self.store.list(&format!("{}{DATA}", self.prefix)).await?;
        let sizes: HashMap<_, _> = listed.iter().map(|file| (self.url(DATA, &file.name), file.bytes)).collect();
        let lost = files.iter().find(|file| self.own(&file.url).is_some() && sizes.get(&file.url) != Some(&file.bytes));
        lost.map_or(Ok(()), |file| Err(damaged(&file.url, "it is missing, or has another size")))
    }

    /// Deletes nothing outside `data/` and `metadata/`, because the location may hold the lake's own files too.
    pub async fn delete(&self, urls: &[String]) -> Result<u64> {
        let is_of_the_table = |path: &String| {
            [DATA, METADATA].iter().any(|folder| path.starts_with(&format!("{}{folder}/", self.prefix)))
        };
        let paths: Vec<_> = urls.iter().filter_map(|url| self.path(url).ok()).filter(is_of_the_table).collect();
        self.store.delete(&paths).await.map(|()| paths.len() as u64)
    }
}

pub fn without_scheme(url: &str) -> &str {
    let place = url.split_once(":/").filter(|(scheme, _)| !scheme.contains('/')).map_or(url, |(_, place)| place);
    place.trim_matches('/')
}

pub fn damaged(url: &str, cause: impl ToString) -> Error {
    LakeError::Damaged { file: url.to_owned(), cause: cause.to_string() }.into()
}
