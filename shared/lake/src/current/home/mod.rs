//! Who says which metadata is a table's current one: its folder, a catalog of pointers, or a REST catalog.

mod folder;
mod pointer;
mod rest;

use std::collections::BTreeMap;
use std::sync::Arc;

use async_trait::async_trait;
use tidegate_core::{BlobStore, Owner, Result};

pub use self::rest::check_owner;
use super::settings::IcebergCatalog;
use super::state::{FOLDER, LAKE, LAKE_ID};
use super::table_files::TableFiles;
use crate::columns::FileColumn;
use crate::iceberg::{Metadata, Update};

/// A table of the lake, by its name in the catalog.
#[derive(Clone, Copy)]
pub struct Place<'a> {
    pub name: &'a str,
    pub folder: &'a str,
    pub source_table: &'a str,
    pub owner: Owner<'a>,
    pub columns: &'a [FileColumn],
}

impl Place<'_> {
    pub fn ownership(&self) -> BTreeMap<String, String> {
        let Owner { lake, lake_id, .. } = self.owner;
        [(LAKE, lake), (LAKE_ID, lake_id), (FOLDER, self.folder)]
            .map(|(key, it)| (key.to_owned(), it.to_owned()))
            .into()
    }

    /// For a table that lies in the lake.
    fn files(&self, store: &Arc<dyn BlobStore>, prefix: String, location: &str) -> TableFiles {
        TableFiles::new(store.clone(), prefix, location, &format!("{}/{}", self.owner.lake_id, self.folder))
    }
}

pub struct Loaded {
    pub metadata: Metadata,
    pub files: TableFiles,
    /// The number of its metadata file, where that is ours to write.
    pub version: u64,
    /// Whether the name leads to the table of another of the lake's folders.
    pub is_of_another_folder: bool,
    /// What a catalog of pointers has for it.
    pointer: Option<String>,
}

#[async_trait]
pub trait Home: Send + Sync {
    fn address(&self) -> String;

    /// What to ask an engine for.
    fn name_of(&self, catalog_name: &str, folder: &str) -> String;

    /// Whether Athena reads its tables.
    fn has_plain_types(&self) -> bool;

    fn maintains_tables(&self) -> bool {
        false
    }

    /// Whether a table that the source has dropped is still to be found here.
    fn keeps_dropped_tables(&self) -> bool {
        false
    }

    /// The number of the metadata file with this name, if such files are ours to delete.
    fn version_of(&self, _file_name: &str) -> Option<u64> {
        None
    }

    /// A table that is not there yet has no snapshot.
    async fn load(&self, place: Place<'_>) -> Result<Loaded>;

    /// Applies `updates` if the table is still as `loaded`. After `false`, only loading it again tells what happened.
    async fn commit(&self, place: Place<'_>, loaded: &Loaded, updates: &[Update]) -> Result<bool>;

    /// Gives the table its present name, with its history.
    async fn rename(&self, from: &str, to: Place<'_>) -> Result<()>;

    async fn remove(&self, place: Place<'_>) -> Result<()>;
}

pub fn of(catalog: &IcebergCatalog, lake: &Arc<dyn BlobStore>) -> Arc<dyn Home> {
    match catalog.clone() {
        IcebergCatalog::None => Arc::new(folder::Folder(lake.clone())),
        IcebergCatalog::Pointers(catalog) => Arc::new(pointer::Pointers { catalog, lake: lake.clone() }),
        IcebergCatalog::Rest(catalog) => Arc::new(rest::Rest(catalog)),
    }
}

/// What `path` holds, unless it is damaged or was written for another place. The table then starts anew.
async fn read_metadata(lake: &dyn BlobStore, path: &str, location: &str) -> Result<Option<Metadata>> {
    let Some(metadata) = lake.get(path).await?.and_then(|blob| serde_json::from_slice::<Metadata>(&blob.bytes).ok())
    else {
        tracing::warn!("{}/{path} is missing or damaged, so its table is being made again", lake.address());
        return Ok(None);
    };
    Ok(Some(metadata).filter(|it| it.location == location && it.properties.contains_key(LAKE)))
}

/// Its sequence numbers go on from `version`, so that its files' names are later than any that are there.
fn new_metadata(location: &str, version: u64, may_delete_files: bool) -> Metadata {
    let mut metadata = Metadata::new(location.to_owned(), may_delete_files);
    metadata.last_sequence_number = version as i64;
    metadata
}

/// Of a name such as `00012-….metadata.json`.
fn leading_number(file_name: &str) -> Option<u64> {
    file_name.strip_suffix(".metadata.json")?.split_once('-')?.0.parse::<u32>().ok().map(u64::from)
}
