//! The Glue Data Catalog. Updates are conditional and archive nothing, because versions count against a quota.

use std::collections::HashMap;

use async_trait::async_trait;
use aws_sdk_glue::Client;
use aws_sdk_glue::types::{Column, DatabaseInput, SerDeInfo, StorageDescriptor, Table, TableInput};
use futures_util::{StreamExt, TryStreamExt, stream};
use tidegate_core::{Catalog, CatalogTable, CatalogUpdate, Result};

use crate::aws::{Aws, AwsError, has_code};

const NOT_FOUND: &str = "EntityNotFoundException";
const ALREADY_EXISTS: &str = "AlreadyExistsException";
const LAKE: &str = "tidegate.lake";
const LAKE_ID: &str = "tidegate.lake_id";
const REVISION: &str = "tidegate.revision";

pub struct Glue {
    client: Client,
    database: String,
}

impl Glue {
    pub fn new(aws: &Aws, database: &str) -> Self {
        Self { client: Client::new(&aws.0), database: database.to_lowercase() }
    }

    fn object(&self, table: &str) -> String {
        format!("{}/{table}", self.address())
    }

    /// Creates the database if it is missing.
    async fn existing_tables(&self) -> Result<HashMap<String, Table>> {
        match self.client.get_tables().database_name(&self.database).into_paginator().send().try_collect().await {
            Ok(pages) => {
                let tables = pages.into_iter().flat_map(|page| page.table_list.unwrap_or_default());
                return Ok(tables.map(|table| (table.name.clone(), table)).collect());
            }
            Err(error) if has_code(&error, NOT_FOUND) => {}
            Err(error) => return Err(AwsError::of("glue:GetTables", self.address(), &error).into()),
        }
        let database = DatabaseInput::builder().name(&self.database).build().expect("the name is set");
        match self.client.create_database().database_input(database).send().await {
            Err(error) if !has_code(&error, ALREADY_EXISTS) => {
                Err(AwsError::of("glue:CreateDatabase", self.address(), &error).into())
            }
            _ => Ok(HashMap::new()),
        }
    }

    /// Returns whether it wrote.
    async fn bring_up_to_date(
        &self,
        wanted: &CatalogTable,
        update: &CatalogUpdate,
        mut existing: Option<Table>,
    ) -> Result<bool> {
        let object = self.object(&wanted.name);
        for _ in 0..5 {
            let input = table_input(wanted, update, existing.as_ref());
            match &existing {
                None => {
                    match self.client.create_table().database_name(&self.database).table_input(input).send().await {
                        Ok(_) => return Ok(true),
                        Err(error) if has_code(&error, ALREADY_EXISTS) => {}
                        Err(error) => return Err(AwsError::of("glue:CreateTable", object, &error).into()),
                    }
                }
                Some(table) if !self.is_outdated(table, wanted, update)? => return Ok(false),
                Some(table) => {
                    let request = self.client.update_table().database_name(&self.database).table_input(input);
                    match request.skip_archive(true).set_version_id(table.version_id.clone()).send().await {
                        Ok(_) => return Ok(true),
                        Err(error)
                            if has_code(&error, "ConcurrentModificationException") || has_code(&error, NOT_FOUND) => {}
                        Err(error) => return Err(AwsError::of("glue:UpdateTable", object, &error).into()),
                    }
                }
            }
            existing = match self.client.get_table().database_name(&self.database).name(&wanted.name).send().await {
                Ok(answer) => answer.table,
                Err(error) if has_code(&error, NOT_FOUND) => None,
                Err(error) => return Err(AwsError::of("glue:GetTable", object, &error).into()),
            };
        }
        Err(AwsError::Unavailable { action: "glue:UpdateTable", object, cause: "others keep changing it".into() }
            .into())
    }

    fn is_outdated(&self, table: &Table, wanted: &CatalogTable, update: &CatalogUpdate) -> Result<bool> {
        let parameter = |name: &str| table.parameters().and_then(|parameters| parameters.get(name));
        if parameter(LAKE_ID) != Some(&update.lake_id) {
            return match parameter(LAKE) == Some(&update.lake) {
                true => Ok(true),
                false => {
                    Err(AwsError::TableOfAnotherLake { object: self.object(&table.name), lake: update.lake.clone() }
                        .into())
                }
            };
        }
        let is_newer = parameter(REVISION).and_then(|revision| revision.parse().ok()) > Some(update.revision);
        let is_same = table.storage_descriptor().is_some_and(|storage| {
            let columns = storage.columns().iter().map(|column| (column.name(), column.r#type()));
            storage.location() == Some(&wanted.location)
                && columns
                    .eq(wanted.columns.iter().map(|column| (column.name.as_str(), Some(column.hive_type.as_str()))))
        });
        Ok(!is_newer && !is_same)
    }
}

/// Keeps the description, comments and parameters that people have added to `existing`.
fn table_input(wanted: &CatalogTable, update: &CatalogUpdate, existing: Option<&Table>) -> TableInput {
    let existing_columns =
        existing.and_then(Table::storage_descriptor).map(StorageDescriptor::columns).unwrap_or_default();
    let columns = wanted.columns.iter().map(|column| {
        let comment =
            existing_columns.iter().find(|other| other.name == column.name).and_then(|other| other.comment.clone());
        Column::builder()
            .name(&column.name)
            .r#type(&column.hive_type)
            .set_comment(comment)
            .build()
            .expect("the name is set")
    });
    let format =
        SerDeInfo::builder().serialization_library("org.apache.hadoop.hive.ql.io.parquet.serde.ParquetHiveSerDe");
    let storage = StorageDescriptor::builder()
        .location(&wanted.location)
        .set_columns(Some(columns.collect()))
        .input_format("org.apache.hadoop.hive.ql.io.parquet.MapredParquetInputFormat")
        .output_format("org.apache.hadoop.hive.ql.io.parquet.MapredParquetOutputFormat")
        .serde_info(format.build());
    TableInput::builder()
        .name(&wanted.name)
        .table_type("EXTERNAL_TABLE")
        .storage_descriptor(storage.build())
        .set_partition_keys(Some(Vec::new()))
        .set_description(existing.and_then(|table| table.description.clone()))
        .set_parameters(existing.and_then(|table| table.parameters.clone()))
        .parameters("EXTERNAL", "TRUE")
        .parameters("classification", "parquet")
        .parameters("tidegate.table", &wanted.source_table)
        .parameters(LAKE, &update.lake)
        .parameters(LAKE_ID, &update.lake_id)
        .parameters(REVISION, update.revision.to_string())
        .build()
        .expect("the name is set")
}

#[async_trait]
impl Catalog for Glue {
    fn address(&self) -> String {
        format!("glue://{}", self.database)
    }

    async fn register(&self, update: &CatalogUpdate) -> Result<usize> {
        let mut existing = self.existing_tables().await?;
        let writes: Vec<_> = update
            .tables
            .iter()
            .map(|table| self.bring_up_to_date(table, update, existing.remove(&table.name)))
            .collect();
        stream::iter(writes).buffer_unordered(8).try_fold(0, async |count, wrote| Ok(count + usize::from(wrote))).await
    }
}
