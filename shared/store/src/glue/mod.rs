//! The Glue Data Catalog. Updates are conditional and archive nothing, because versions count against a quota.

mod input;
mod pointers;

use std::collections::HashMap;

use async_trait::async_trait;
use aws_sdk_glue::Client;
use aws_sdk_glue::types::{DatabaseInput, Table, TableInput};
use futures_util::{StreamExt, TryStreamExt, stream};
use tidegate_aws::{Aws, AwsError, Failure};
use tidegate_core::{Catalog, CatalogObject, CatalogTable, CatalogUpdate, Owner, Result};

use self::input::{LAKE, LAKE_ID, METADATA, REVISION, agrees, is_too_long, parameter, table_input};

const NOT_FOUND: &str = "EntityNotFoundException";
const ALREADY_EXISTS: &str = "AlreadyExistsException";

pub struct Glue {
    client: Client,
    database: String,
}

impl Glue {
    pub fn new(aws: &Aws, database: &str) -> Self {
        Self { client: Client::new(aws.sdk_config()), database: database.to_lowercase() }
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
            Err(error) if error.has_code(NOT_FOUND) => {}
            Err(error) => return Err(AwsError::of("glue:GetTables", self.address(), &error).into()),
        }
        self.create_database().await.map(|()| HashMap::new())
    }

    async fn create_database(&self) -> Result<()> {
        let database = DatabaseInput::builder().name(&self.database).build().expect("the name is set");
        match self.client.create_database().database_input(database).send().await {
            Err(error) if !error.has_code(ALREADY_EXISTS) => {
                Err(AwsError::of("glue:CreateDatabase", self.address(), &error).into())
            }
            _ => Ok(()),
        }
    }

    async fn table(&self, name: &str) -> Result<Option<Table>> {
        match self.client.get_table().database_name(&self.database).name(name).send().await {
            Ok(answer) => Ok(answer.table),
            Err(error) if error.has_code(NOT_FOUND) => Ok(None),
            Err(error) => Err(AwsError::of("glue:GetTable", self.object(name), &error).into()),
        }
    }

    /// Returns false if the table is no longer `existing`, which a repeat of this very write may also find.
    async fn write(&self, input: TableInput, existing: Option<&Table>) -> Result<bool> {
        let object = self.object(&input.name);
        let Some(table) = existing else {
            let request = self.client.create_table().database_name(&self.database).table_input(input);
            let mut outcome = request.clone().send().await;
            if outcome.as_ref().is_err_and(|error| error.has_code(NOT_FOUND)) {
                self.create_database().await?;
                outcome = request.send().await;
            }
            return match outcome {
                Ok(_) => Ok(true),
                Err(error) if error.has_code(ALREADY_EXISTS) => Ok(false),
                Err(error) => Err(AwsError::of("glue:CreateTable", object, &error).into()),
            };
        };
        let request = self.client.update_table().database_name(&self.database).table_input(input);
        match request.skip_archive(true).set_version_id(table.version_id.clone()).send().await {
            Ok(_) => Ok(true),
            Err(error) if error.has_code("ConcurrentModificationException") || error.has_code(NOT_FOUND) => Ok(false),
            Err(error) => Err(AwsError::of("glue:UpdateTable", object, &error).into()),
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
            let input = table_input(&self.database, wanted, update.owner(), existing.as_ref());
            if is_too_long(&input) {
                tracing::warn!("{object} has too many columns for a Glue view; `tidegate sql` prints its query");
                return self
                    .remove(existing.as_ref().filter(|table| is_superseded(table, update)).map(Table::name))
                    .await;
            }
            if let Some(table) = &existing
                && !self.is_outdated(table, &input, update)?
            {
                return Ok(false);
            }
            if self.write(input, existing.as_ref()).await? {
                return Ok(true);
            }
            existing = self.table(&wanted.name).await?;
        }
        Err(AwsError::Unavailable { action: "glue:UpdateTable", object, cause: "others keep changing it".into() }
            .into())
    }

    fn is_outdated(&self, table: &Table, input: &TableInput, update: &CatalogUpdate) -> Result<bool> {
        if parameter(table, LAKE_ID) == Some(&update.lake_id) {
            return Ok(is_superseded(table, update) && !agrees(table, input));
        }
        self.check_owner(table, update.owner()).map(|()| true)
    }

    fn check_owner(&self, table: &Table, Owner { lake, lake_id, .. }: Owner<'_>) -> Result<()> {
        let has = |name, value: &str| parameter(table, name).is_some_and(|found| found == value);
        // What pg-cdc registered for a lake that has since been taken over.
        let location = table.storage_descriptor().and_then(|storage| storage.location()).unwrap_or_default();
        let is_inherited = parameter(table, "pg_cdc.pg_table").is_some() && location.starts_with(&format!("{lake}/"));
        // An engine that commits to a current table may drop its other parameters.
        let in_folder =
            parameter(table, METADATA).and_then(|file| file.strip_prefix(&format!("{lake}/"))?.split_once('/'));
        let is_within =
            table.name.ends_with("__current") && in_folder.is_some_and(|(_, it)| it.starts_with("current/"));
        match is_inherited || is_within || has(LAKE, lake) || has(LAKE_ID, lake_id) {
            true => Ok(()),
            false => {
                Err(AwsError::TableOfAnotherLake { object: self.object(&table.name), lake: lake.to_owned() }.into())
            }
        }
    }

    /// Returns whether there was a table to remove.
    async fn remove(&self, name: Option<&str>) -> Result<bool> {
        let Some(name) = name else { return Ok(false) };
        match self.client.delete_table().database_name(&self.database).name(name).send().await {
            Err(error) if !error.has_code(NOT_FOUND) => {
                Err(AwsError::of("glue:DeleteTable", self.object(name), &error).into())
            }
            _ => Ok(true),
        }
    }
}

/// Whether `table` describes this lake, as of no later than `update`.
fn is_superseded(table: &Table, update: &CatalogUpdate) -> bool {
    let revision = parameter(table, REVISION).and_then(|revision| revision.parse().ok());
    parameter(table, LAKE_ID) == Some(&update.lake_id) && revision <= Some(update.revision)
}

async fn count_writes(writes: Vec<impl Future<Output = Result<bool>>>) -> Result<usize> {
    stream::iter(writes).buffer_unordered(8).try_fold(0, async |count, wrote| Ok(count + usize::from(wrote))).await
}

#[async_trait]
impl Catalog for Glue {
    fn address(&self) -> String {
        format!("glue://{}", self.database)
    }

    async fn register(&self, update: &CatalogUpdate) -> Result<usize> {
        let mut existing = self.existing_tables().await?;
        let mut written = 0;
        // A view names a snapshot and columns that its tables must have first.
        for views in [false, true] {
            let tables =
                update.tables.iter().filter(|table| matches!(table.object, CatalogObject::View { .. }) == views);
            written += count_writes(
                tables.map(|table| self.bring_up_to_date(table, update, existing.remove(&table.name))).collect(),
            )
            .await?;
        }
        let gone =
            existing.values().filter(|table| is_superseded(table, update) && !update.spared.contains(&table.name));
        Ok(written + count_writes(gone.map(|table| self.remove(Some(&table.name))).collect()).await?)
    }
}
