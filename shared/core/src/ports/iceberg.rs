use std::sync::Arc;

use async_trait::async_trait;
use serde_json::Value;

use super::blobs::BlobStore;
use super::catalog::{CatalogTable, CatalogUpdate};
use crate::Result;

/// A lake's root, id and revision, with which a catalog marks the tables that describe it.
#[derive(Clone, Copy)]
pub struct Owner<'a> {
    pub lake: &'a str,
    pub lake_id: &'a str,
    pub revision: u64,
}

impl CatalogUpdate {
    pub fn owner(&self) -> Owner<'_> {
        Owner { lake: &self.lake, lake_id: &self.lake_id, revision: self.revision }
    }
}

/// A catalog that holds only the location of each Iceberg table's metadata file, as Glue does.
#[async_trait]
pub trait PointerCatalog: Send + Sync {
    fn address(&self) -> String;

    /// Fails if the name is another lake's.
    async fn pointer(&self, name: &str, owner: Owner<'_>) -> Result<Option<String>>;

    /// Writes `table` if its pointer is still `from`. `false` also stands for a write whose reply was lost.
    async fn swap(&self, table: &CatalogTable, from: Option<&str>, owner: Owner<'_>) -> Result<bool>;

    async fn forget(&self, name: &str) -> Result<()>;
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum RestKind {
    Plain,
    /// Glue's REST endpoint. It must be given a table's location, and Athena reads its tables.
    Glue,
    /// Athena reads its tables. It compacts them, and removes their old snapshots and files.
    S3Tables,
}

pub struct RestTable {
    pub metadata: Value,
    /// Its root is the table's location.
    pub files: Arc<dyn BlobStore>,
}

/// One namespace of an Iceberg REST catalog. Requests are in the protocol's own JSON.
#[async_trait]
pub trait RestCatalog: Send + Sync {
    fn address(&self) -> String;

    fn kind(&self) -> RestKind;

    /// Checks the login, and returns whether the namespace exists.
    async fn has_namespace(&self) -> Result<bool>;

    async fn load(&self, name: &str) -> Result<Option<RestTable>>;

    /// Creates the namespace too. A table that exists is left as it is.
    async fn create(&self, request: &Value) -> Result<()>;

    /// Sends it once. `false` means that it was refused for a conflict, or that its outcome is unknown.
    async fn commit(&self, name: &str, request: &Value) -> Result<bool>;

    /// Returns false if `to` is taken.
    async fn rename(&self, from: &str, to: &str) -> Result<bool>;

    async fn remove(&self, name: &str) -> Result<()>;
}
