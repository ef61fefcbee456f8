//! A program's own catalog, as the port that a window tells of the lake.

use std::sync::Arc;

use async_trait::async_trait;
use tidegate_core::{self as core, CatalogObject, CatalogUpdate, Result};

use super::error::{BoxError, plug_failed};
use crate::pipeline::Pipeline;

const NAME: &str = "the program's catalog";

/// Where query engines look up a lake's tables. Give one to [`Pipeline::with_catalog`].
///
/// ```no_run
#[doc = include_str!("../../examples/own_catalog.rs")]
/// ```
pub trait Catalog: Send + Sync + 'static {
    /// Takes all that the lake has, whenever that differs from the last call that succeeded.
    ///
    /// A call may be repeated. Where two processes may run the pipeline, ignore one with a lower `revision` than before.
    fn register(&self, tables: &[CatalogTable], revision: u64) -> impl Future<Output = Result<(), BoxError>> + Send;
}

/// Something that a query engine can select from. Each source table has several: its changes, its base, and a view.
#[derive(Clone, Debug)]
pub struct CatalogTable(core::CatalogTable);

/// Where the rows of a [`CatalogTable`] are.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Definition<'a> {
    /// A folder of Parquet files, whose columns are matched by name.
    Parquet(&'a str),
    /// An Iceberg table's current metadata file.
    Iceberg(&'a str),
    /// A Trino query over the other tables.
    View(&'a str),
}

impl CatalogTable {
    /// In lower case, and distinct within the lake.
    pub fn name(&self) -> &str {
        &self.0.name
    }

    /// The table that it describes, as `schema.table`.
    pub fn source_table(&self) -> &str {
        &self.0.source_table
    }

    /// Where its rows are.
    pub fn definition(&self) -> Definition<'_> {
        match &self.0.object {
            CatalogObject::Parquet { location } => Definition::Parquet(location),
            CatalogObject::Iceberg { metadata, .. } => Definition::Iceberg(metadata),
            CatalogObject::View { sql, .. } => Definition::View(sql),
        }
    }

    /// Each column's name, and its type in Hive's spelling.
    pub fn columns(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.columns.iter().map(|column| (column.name.as_str(), column.hive_type.as_str()))
    }
}

impl Pipeline {
    /// Describes the lake to `catalog` in place of the `catalog` option.
    #[must_use]
    pub fn with_catalog(mut self, catalog: impl Catalog) -> Self {
        self.plugs.catalog = Some(Arc::new(Adapter(catalog)));
        self
    }
}

struct Adapter<C>(C);

#[async_trait]
impl<C: Catalog> core::Catalog for Adapter<C> {
    fn address(&self) -> String {
        NAME.to_owned()
    }

    async fn register(&self, update: &CatalogUpdate) -> Result<usize> {
        let tables: Vec<_> = update.tables.iter().cloned().map(CatalogTable).collect();
        self.0.register(&tables, update.revision).await.map_err(|cause| plug_failed(NAME, &cause))?;
        Ok(tables.len())
    }
}
