//! What `doctor` asks of a REST catalog's tables. It only reads.

use std::collections::BTreeSet;

use futures_util::{StreamExt, TryStreamExt, stream};
use tidegate_core::{Owner, RestCatalog, RestKind, RestTable, Result, TableName};

use super::home::check_owner;
use super::table_files::METADATA;
use crate::lake_store::LakeStore;
use crate::names;

const TABLES_AT_ONCE: usize = 16;

/// Fails if a name that the lake needs is another's, or a table's files cannot be reached. Returns how many it found.
pub async fn examine_rest_tables(store: LakeStore, catalog: &dyn RestCatalog, captured: Vec<&str>) -> Result<usize> {
    let (record, lake) = (store.read().await?.record, store.blobs.address());
    let new =
        captured.into_iter().filter(|key| !record.tables.contains_key(*key)).filter_map(|key| key.split_once('.'));
    let new = new.map(|(schema, name)| names::catalog_name(&TableName::new(schema, name)));
    let names: BTreeSet<_> = record.tables.values().map(|table| table.catalog_name.clone()).chain(new).collect();
    let owner = Owner { lake: &lake, lake_id: &record.lake_id, revision: record.revision };
    let looks: Vec<_> = names.iter().map(|name| is_readable(catalog, name, owner)).collect();
    let found: Vec<_> = stream::iter(looks).buffered(TABLES_AT_ONCE).try_collect().await?;
    Ok(found.into_iter().filter(|is_there| *is_there).count())
}

async fn is_readable(catalog: &dyn RestCatalog, name: &str, owner: Owner<'_>) -> Result<bool> {
    let Some(RestTable { metadata, files }) = catalog.load(name).await? else { return Ok(false) };
    check_owner(catalog, name, &metadata, owner)?;
    // S3 Tables allows no listing.
    if catalog.kind() != RestKind::S3Tables {
        files.list(METADATA).await?;
    }
    Ok(true)
}
