//! A catalog table in Glue's terms, as Athena, Trino and Iceberg's own catalog expect to find it.

use aws_sdk_glue::types::{Column, SerDeInfo, StorageDescriptor, Table, TableInput};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::json;
use tidegate_core::{CatalogObject, CatalogTable, Owner};

pub const LAKE: &str = "tidegate.lake";
pub const LAKE_ID: &str = "tidegate.lake_id";
pub const REVISION: &str = "tidegate.revision";
pub const METADATA: &str = "metadata_location";
/// Glue's limit on a view's text.
const LONGEST_VIEW: usize = 409_600;

/// Keeps the description, comments and parameters that people have added to `existing`.
pub fn table_input(database: &str, wanted: &CatalogTable, owner: Owner<'_>, existing: Option<&Table>) -> TableInput {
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
    let storage = StorageDescriptor::builder().set_columns(Some(columns.collect()));
    let input = TableInput::builder()
        .name(&wanted.name)
        .set_partition_keys(Some(Vec::new()))
        .set_description(existing.and_then(|table| table.description.clone()))
        .set_parameters(existing.and_then(|table| table.parameters.clone()))
        .parameters("tidegate.table", &wanted.source_table)
        .parameters(LAKE, owner.lake)
        .parameters(LAKE_ID, owner.lake_id)
        .parameters(REVISION, owner.revision.to_string());
    let input = match &wanted.object {
        CatalogObject::Parquet { location } => {
            let format = SerDeInfo::builder()
                .serialization_library("org.apache.hadoop.hive.ql.io.parquet.serde.ParquetHiveSerDe");
            let storage = storage
                .location(location)
                .input_format("org.apache.hadoop.hive.ql.io.parquet.MapredParquetInputFormat")
                .output_format("org.apache.hadoop.hive.ql.io.parquet.MapredParquetOutputFormat")
                .serde_info(format.build());
            input
                .table_type("EXTERNAL_TABLE")
                .storage_descriptor(storage.build())
                .parameters("EXTERNAL", "TRUE")
                .parameters("classification", "parquet")
        }
        CatalogObject::Iceberg { location, metadata } => {
            let input = match existing.and_then(|table| parameter(table, METADATA)) {
                Some(previous) if previous != metadata => input.parameters("previous_metadata_location", previous),
                _ => input,
            };
            input
                .table_type("EXTERNAL_TABLE")
                .storage_descriptor(storage.location(location).build())
                .parameters("table_type", "ICEBERG")
                .parameters(METADATA, metadata)
        }
        CatalogObject::View { sql, types } => {
            let columns: Vec<_> = wanted
                .columns
                .iter()
                .zip(types)
                .map(|(column, kind)| json!({ "name": column.name, "type": kind }))
                .collect();
            let view = json!({ "originalSql": sql, "catalog": "awsdatacatalog", "schema": database, "columns": columns, "runAsInvoker": true });
            input
                .table_type("VIRTUAL_VIEW")
                .storage_descriptor(storage.serde_info(SerDeInfo::builder().build()).build())
                .view_original_text(format!("/* Presto View: {} */", BASE64_STANDARD.encode(view.to_string())))
                .view_expanded_text("/* Presto View */")
                .parameters("presto_view", "true")
                .parameters("comment", "Presto View")
        }
    };
    input.build().expect("the name is set")
}

pub fn is_too_long(input: &TableInput) -> bool {
    input.view_original_text().is_some_and(|text| text.len() > LONGEST_VIEW)
}

pub fn parameter<'a>(table: &'a Table, name: &str) -> Option<&'a String> {
    table.parameters()?.get(name)
}

/// Whether `table` already says all that matters of `input`.
pub fn agrees(table: &Table, input: &TableInput) -> bool {
    let storage = |storage: Option<&StorageDescriptor>| {
        let columns = storage.iter().flat_map(|storage| storage.columns());
        let columns: Vec<_> = columns.map(|column| (column.name.clone(), column.r#type.clone())).collect();
        (columns, storage.and_then(StorageDescriptor::location).unwrap_or_default().to_owned())
    };
    storage(table.storage_descriptor()) == storage(input.storage_descriptor())
        && table.view_original_text().unwrap_or_default() == input.view_original_text().unwrap_or_default()
        && parameter(table, METADATA) == input.parameters().and_then(|parameters| parameters.get(METADATA))
}
