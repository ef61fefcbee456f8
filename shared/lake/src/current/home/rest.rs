//! A table in a REST catalog, which chooses its location and writes its metadata files.

use std::sync::Arc;

use async_trait::async_trait;
use serde_json::{Value, json};
use tidegate_core::{Class, Owner, RestCatalog, RestKind, RestTable, Result};

use super::{Home, Loaded, Place};
use crate::columns::FileColumn;
use crate::current::state::{FOLDER, LAKE, LAKE_ID};
use crate::current::table_files::TableFiles;
use crate::error::LakeError;
use crate::iceberg::{Metadata, Schema, Update};

pub struct Rest(pub Arc<dyn RestCatalog>);

pub fn check_owner(catalog: &dyn RestCatalog, name: &str, metadata: &Value, owner: Owner<'_>) -> Result<()> {
    let has = |property, value: &str| metadata["properties"][property] == value;
    if has(LAKE_ID, owner.lake_id) || has(LAKE, owner.lake) {
        return Ok(());
    }
    Err(LakeError::TableOfAnother { table: format!("{name} in {}", catalog.address()), lake: owner.lake.to_owned() }
        .into())
}

impl Rest {
    async fn existing(&self, name: &str, place: Place<'_>) -> Result<Option<Loaded>> {
        let Some(RestTable { metadata, files }) = self.0.load(name).await? else { return Ok(None) };
        check_owner(&*self.0, name, &metadata, place.owner)?;
        let table = format!("{name} in {}", self.0.address());
        let metadata: Metadata =
            serde_json::from_value(metadata).map_err(|cause| LakeError::UnreadableTable { table, cause })?;
        let files = TableFiles::new(files, String::new(), &metadata.location, &metadata.table_uuid);
        let is_of_another_folder = metadata.properties.get(FOLDER).is_some_and(|folder| folder != place.folder);
        Ok(Some(Loaded { metadata, files, version: 0, is_of_another_folder, pointer: None }))
    }

    /// The name may have passed to another table.
    async fn if_still_at(&self, name: &str, place: Place<'_>) -> Result<Option<Loaded>> {
        match self.existing(name, place).await {
            Err(error) if error.is(Class::OfAnother) => Ok(None),
            found => Ok(found?.filter(|loaded| !loaded.is_of_another_folder)),
        }
    }
}

#[async_trait]
impl Home for Rest {
    fn address(&self) -> String {
        self.0.address()
    }

    fn name_of(&self, catalog_name: &str, _: &str) -> String {
        catalog_name.to_owned()
    }

    fn has_plain_types(&self) -> bool {
        self.0.kind() != RestKind::Plain
    }

    fn maintains_tables(&self) -> bool {
        self.0.kind() == RestKind::S3Tables
    }

    /// A catalog numbers a new table's columns itself, so ours come with the first commit. Until then a query that
    /// names one fails, where it would otherwise find no rows.
    async fn load(&self, place: Place<'_>) -> Result<Loaded> {
        if let Some(loaded) = self.existing(place.name, place).await? {
            return Ok(loaded);
        }
        let mut properties = place.ownership();
        if !self.maintains_tables() {
            properties.insert("write.metadata.delete-after-commit.enabled".to_owned(), "true".to_owned());
        }
        let schema = Schema::new(0, &[FileColumn::exact()], None);
        let mut request = json!({ "name": place.name, "schema": schema, "properties": properties });
        if self.0.kind() == RestKind::Glue {
            request["location"] = format!("{}/{}/current", place.owner.lake, place.folder).into();
        }
        self.0.create(&request).await?;
        let created = self.existing(place.name, place).await?;
        Ok(created.ok_or_else(|| LakeError::Contended(format!("{} in {}", place.name, self.0.address())))?)
    }

    async fn commit(&self, place: Place<'_>, Loaded { metadata, .. }: &Loaded, updates: &[Update]) -> Result<bool> {
        let parent = metadata.current_snapshot().map(|snapshot| snapshot.snapshot_id);
        let requirements = json!([
            { "type": "assert-table-uuid", "uuid": metadata.table_uuid },
            { "type": "assert-ref-snapshot-id", "ref": "main", "snapshot-id": parent },
            { "type": "assert-current-schema-id", "current-schema-id": metadata.current_schema_id },
        ]);
        self.0.commit(place.name, &json!({ "requirements": requirements, "updates": updates })).await
    }

    async fn rename(&self, from: &str, to: Place<'_>) -> Result<()> {
        if self.if_still_at(from, to).await?.is_none() || self.0.rename(from, to.name).await? {
            return Ok(());
        }
        self.remove(Place { name: from, ..to }).await
    }

    /// Many catalogs refuse to delete a table's files, so that is done here.
    async fn remove(&self, place: Place<'_>) -> Result<()> {
        let Some(Loaded { files, .. }) = self.if_still_at(place.name, place).await? else { return Ok(()) };
        if !self.maintains_tables() {
            let own: Vec<_> = files.list().await?.into_iter().filter(|url| files.own(url).is_some()).collect();
            files.delete(&own).await?;
        }
        self.0.remove(place.name).await
    }
}
