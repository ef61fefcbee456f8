//! A table in a catalog such as Glue. Swapping the catalog's pointer to a new metadata file is the commit.
//!
//! Its location holds nothing else of the lake, so an engine may remove orphans there.

use std::sync::Arc;

use async_trait::async_trait;
use tidegate_core::{BlobStore, CatalogObject, CatalogTable, Class, PointerCatalog, Result};

use super::{Home, Loaded, Place, leading_number, new_metadata, read_metadata};
use crate::catalog::catalog_columns;
use crate::current::table_files::METADATA;
use crate::iceberg::Update;
use crate::sql::CURRENT;
use crate::types::LakeType;

pub struct Pointers {
    pub catalog: Arc<dyn PointerCatalog>,
    pub lake: Arc<dyn BlobStore>,
}

impl Pointers {
    fn location(&self, place: Place<'_>) -> String {
        format!("{}/{}/current", self.lake.address(), place.folder)
    }

    async fn point(&self, place: Place<'_>, from: Option<&str>, metadata: String) -> Result<bool> {
        let table = CatalogTable {
            name: place.name.to_owned(),
            source_table: place.source_table.to_owned(),
            object: CatalogObject::Iceberg { location: self.location(place), metadata },
            columns: catalog_columns(place.columns, LakeType::hive_of_value),
        };
        self.catalog.swap(&table, from, place.owner).await
    }

    /// The name may have passed to another table.
    async fn pointer_into_location(&self, name: &str, place: Place<'_>) -> Result<Option<String>> {
        let inside = format!("{}/", self.location(place));
        match self.catalog.pointer(name, place.owner).await {
            Err(error) if error.is(Class::OfAnother) => Ok(None),
            pointer => Ok(pointer?.filter(|pointer| pointer.starts_with(&inside))),
        }
    }
}

#[async_trait]
impl Home for Pointers {
    fn address(&self) -> String {
        self.catalog.address()
    }

    fn name_of(&self, catalog_name: &str, _: &str) -> String {
        format!("{catalog_name}{CURRENT}")
    }

    fn has_plain_types(&self) -> bool {
        true
    }

    fn version_of(&self, file_name: &str) -> Option<u64> {
        leading_number(file_name)
    }

    async fn load(&self, place: Place<'_>) -> Result<Loaded> {
        let (location, pointer) = (self.location(place), self.catalog.pointer(place.name, place.owner).await?);
        let files = place.files(&self.lake, format!("{}/current/", place.folder), &location);
        let path = pointer.as_ref().and_then(|url| files.path(url).ok());
        let (found, names) = match &path {
            Some(path) => (read_metadata(&*self.lake, path, &location).await?, vec![path.clone()]),
            None => (None, files.list().await?),
        };
        let version = names.iter().filter_map(|path| leading_number(path.rsplit('/').next()?)).max().unwrap_or(0);
        let metadata = found.unwrap_or_else(|| new_metadata(&location, version, true));
        let is_of_another_folder = pointer.as_ref().is_some_and(|url| !url.starts_with(&format!("{location}/")));
        Ok(Loaded { metadata, files, version, is_of_another_folder, pointer })
    }

    async fn commit(&self, place: Place<'_>, loaded: &Loaded, updates: &[Update]) -> Result<bool> {
        let url =
            loaded.files.url(METADATA, &format!("{:05}-{}.metadata.json", loaded.version + 1, uuid::Uuid::new_v4()));
        loaded.files.put(&url, loaded.metadata.clone().with(updates).encode()).await?;
        self.point(place, loaded.pointer.as_deref(), url).await
    }

    async fn rename(&self, from: &str, to: Place<'_>) -> Result<()> {
        let Some(metadata) = self.pointer_into_location(from, to).await? else { return Ok(()) };
        self.point(to, None, metadata).await?;
        self.catalog.forget(from).await
    }

    /// Its files go with the rest of its folder.
    async fn remove(&self, place: Place<'_>) -> Result<()> {
        match self.pointer_into_location(place.name, place).await? {
            Some(_) => self.catalog.forget(place.name).await,
            None => Ok(()),
        }
    }
}
