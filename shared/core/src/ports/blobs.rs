use std::ops::Range;

use async_trait::async_trait;
use bytes::Bytes;

use crate::Result;

pub struct Blob {
    pub bytes: Bytes,
    /// Names this content in a [`Condition`].
    pub version: String,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Listed {
    pub name: String,
    pub bytes: u64,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Condition {
    Absent,
    Version(String),
}

#[derive(Debug, PartialEq, Eq)]
pub enum Put {
    Stored {
        version: String,
    },
    /// The condition was false. A retry of a write that did take effect also ends here.
    Refused,
}

/// Whole objects under relative paths. A write is durable and atomic when it returns.
#[async_trait]
pub trait BlobStore: Send + Sync {
    /// The root, as a URL or an absolute path with no trailing slash.
    fn address(&self) -> String;

    async fn get(&self, path: &str) -> Result<Option<Blob>>;

    /// Gives less than `range` if the object ends sooner.
    async fn get_range(&self, path: &str, range: Range<u64>) -> Result<Option<Bytes>>;

    async fn put(&self, path: &str, bytes: Bytes) -> Result<()>;

    async fn put_if(&self, path: &str, bytes: Bytes, condition: &Condition) -> Result<Put>;

    /// Makes `to` hold what `from` holds, and returns whether `to` now exists. `from` may be gone if this was done before.
    async fn copy(&self, from: &str, to: &str) -> Result<bool>;

    /// Paths that do not exist are passed over.
    async fn delete(&self, paths: &[String]) -> Result<()>;

    /// The objects directly in `folder`, in no order.
    async fn list(&self, folder: &str) -> Result<Vec<Listed>>;
}
