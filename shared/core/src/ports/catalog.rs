use async_trait::async_trait;
use serde::Serialize;

use crate::Result;

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct CatalogColumn {
    pub name: String,
    /// In Hive's spelling, such as `array<decimal(8,2)>`.
    pub hive_type: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub enum CatalogObject {
    /// A folder of Parquet files, whose columns are matched by name.
    Parquet {
        location: String,
    },
    Iceberg {
        location: String,
        metadata: String,
    },
    /// A Trino query over its database's other tables, with each column's type in Trino's spelling.
    View {
        sql: String,
        types: Vec<String>,
    },
}

/// Something that a query engine can select from.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct CatalogTable {
    pub name: String,
    pub source_table: String,
    pub object: CatalogObject,
    pub columns: Vec<CatalogColumn>,
}

pub struct CatalogUpdate {
    /// The lake's root and id. A catalog table that has neither describes something else, and is never replaced.
    pub lake: String,
    pub lake_id: String,
    /// The lake's revision. A description from a later one is never replaced.
    pub revision: u64,
    /// All that the lake has. The catalog's other tables of this lake are removed.
    pub tables: Vec<CatalogTable>,
    /// The names of others that stay, because they are committed one by one.
    pub spared: Vec<String>,
}

#[async_trait]
pub trait Catalog: Send + Sync {
    fn address(&self) -> String;

    /// Creates, updates or removes the tables that differ, and returns how many it wrote.
    async fn register(&self, update: &CatalogUpdate) -> Result<usize>;
}
