//! Glue as the keeper of Iceberg tables that other engines may commit to as well.

use async_trait::async_trait;
use tidegate_core::{Catalog, CatalogTable, Owner, PointerCatalog, Result};

use super::Glue;
use super::input::{METADATA, parameter, table_input};

#[async_trait]
impl PointerCatalog for Glue {
    fn address(&self) -> String {
        Catalog::address(self)
    }

    async fn pointer(&self, name: &str, owner: Owner<'_>) -> Result<Option<String>> {
        let Some(table) = self.table(name).await? else { return Ok(None) };
        self.check_owner(&table, owner).map(|()| parameter(&table, METADATA).cloned())
    }

    async fn swap(&self, wanted: &CatalogTable, from: Option<&str>, owner: Owner<'_>) -> Result<bool> {
        let existing = self.table(&wanted.name).await?;
        if existing.as_ref().and_then(|table| parameter(table, METADATA)).map(String::as_str) != from {
            return Ok(false);
        }
        self.write(table_input(&self.database, wanted, owner, existing.as_ref()), existing.as_ref()).await
    }

    async fn forget(&self, name: &str) -> Result<()> {
        self.remove(Some(name)).await.map(drop)
    }
}
