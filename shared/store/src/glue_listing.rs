//! Whose tables a Glue database holds, read without creating it.

use aws_sdk_glue::Client;
use aws_sdk_glue::types::Table;
use tidegate_aws::{Aws, AwsError, Failure};
use tidegate_core::Result;

/// All but the name and the columns are absent from a table that tidegate did not make.
pub struct ListedTable {
    pub name: String,
    pub columns: Vec<String>,
    pub lake: Option<String>,
    pub lake_id: Option<String>,
    pub source_table: Option<String>,
}

/// `None` if there is no such database.
pub async fn glue_tables(aws: &Aws, database: &str) -> Result<Option<Vec<ListedTable>>> {
    let request = Client::new(aws.sdk_config()).get_tables().database_name(database.to_lowercase());
    let pages = match request.into_paginator().send().try_collect().await {
        Ok(pages) => pages,
        Err(error) if error.has_code("EntityNotFoundException") => return Ok(None),
        Err(error) => return Err(AwsError::of("glue:GetTables", format!("glue://{database}"), &error).into()),
    };
    let listed = |table: &Table| {
        let parameter = |name: &str| table.parameters()?.get(name).cloned();
        let columns = table.storage_descriptor().into_iter().flat_map(|storage| storage.columns());
        ListedTable {
            name: table.name.clone(),
            columns: columns.map(|column| column.name.clone()).collect(),
            lake: parameter("tidegate.lake"),
            lake_id: parameter("tidegate.lake_id"),
            source_table: parameter("tidegate.table"),
        }
    };
    Ok(Some(pages.iter().flat_map(|page| page.table_list()).map(listed).collect()))
}
