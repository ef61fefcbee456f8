//! Which of a table's columns its keys and its rows have.

use std::collections::HashMap;

use tidegate_core::{Result, TableSchema, fault};

use super::mapped::Mapped;
use crate::error::EventError;
use crate::properties::{Naming, Properties};

pub fn key_of(schema: &TableSchema, properties: &Properties) -> Result<Vec<usize>> {
    let Some(names) = properties.key_columns_of(&schema.name) else { return Ok(schema.key.clone()) };
    let find = |name: &String| {
        let exact = schema.columns.iter().position(|column| column.name == *name);
        let found = exact.or_else(|| schema.columns.iter().position(|column| column.name.eq_ignore_ascii_case(name)));
        found.ok_or_else(|| EventError::NoSuchKeyColumn { table: schema.name.to_string(), column: name.clone() }.into())
    };
    names.iter().map(find).collect()
}

/// The index of each, with its mask if it has one. It warns where a rule hides less than it seems to.
pub fn sent_columns(schema: &TableSchema, key: &[usize], properties: &Properties) -> Vec<(usize, Option<Mapped>)> {
    let table = &schema.name;
    let mut sent = Vec::new();
    for (index, column) in schema.columns.iter().enumerate() {
        let name = &column.name;
        let is_sent = properties.columns.sends(table, name);
        let mapped = properties.columns.mapping(table, name).map(|mapping| Mapped::new(mapping.clone(), column));
        let hidden = mapped.as_ref().filter(|mapped| is_sent && mapped.hides());
        if hidden.is_some_and(|mapped| !mapped.is_text) {
            tracing::warn!(
                "column \"{name}\" of {table} is sent as it is: Debezium's masks are for text. Use --columns"
            );
        } else if key.contains(&index) && (hidden.is_some() || !is_sent) {
            tracing::warn!(
                "column \"{name}\" of {table} is still in each key: Debezium's rules leave keys alone. Use --columns"
            );
        }
        sent.extend(is_sent.then_some((index, mapped)));
    }
    sent
}

pub fn check_names_differ(schema: &TableSchema, naming: &Naming) -> Result<()> {
    let mut originals = HashMap::new();
    for name in schema.columns.iter().map(|column| &column.name) {
        if let Some(other) = originals.insert(naming.fields.field_name(name), name) {
            let table = &schema.name;
            let error = fault!(
                "events.field_names_collide",
                Config,
                "the columns \"{other}\" and \"{name}\" of {table} would have the same name in its events",
                "Set field.name.adjustment.mode=avro_unicode, or leave one out with --columns"
            );
            return Err(error.about(table));
        }
    }
    Ok(())
}
