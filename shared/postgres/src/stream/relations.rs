//! Describes a table as it was when its changes were logged.
//!
//! The log's word on name, columns, types and identity is final. The catalog, as it is or as it was remembered, adds
//! only what the log leaves out, and only for columns that it still has in the same form.

use std::collections::HashMap;
use std::sync::Arc;

use tidegate_core::{Column, TableName, TableSchema};

use super::pgoutput::{Relation, RelationColumn};
use crate::catalog::{self, Types};
use crate::connection::Sql;
use crate::error::PostgresResult;
use crate::publication::Carried;
use crate::source::SourceOptions;

pub struct Relations {
    sql: Arc<Sql>,
    options: SourceOptions,
    carried: Arc<Carried>,
    /// Per table, oldest first.
    known: HashMap<u32, Vec<Arc<TableSchema>>>,
}

impl Relations {
    pub fn new(sql: Arc<Sql>, options: SourceOptions, carried: Arc<Carried>, remembered: &[Arc<TableSchema>]) -> Self {
        let mut known = HashMap::<_, Vec<_>>::new();
        for schema in remembered.iter().chain(carried.tables.values().map(|published| &published.schema)) {
            known.entry(schema.id).or_default().push(schema.clone());
        }
        Self { sql, options, carried, known }
    }

    /// `None` if its changes are not to be delivered.
    pub async fn describe(&mut self, relation: &Relation) -> PostgresResult<Option<Arc<TableSchema>>> {
        let Some(name) = self.name_to_deliver(relation).await? else { return Ok(None) };
        let known = self.known.entry(relation.oid).or_default();
        let mut types = Types::default();
        if relation.columns.iter().any(|logged| find_column(known, logged).is_none()) {
            let table = catalog::describe_tables(&self.sql, &[relation.oid]).await?.pop();
            types = Types::read(&self.sql, relation.columns.iter().map(|column| column.type_id).collect()).await?;
            known.truncate(2);
            known.extend(table.map(|table| table.schema(&types, |_| true)));
        }
        let column =
            |logged: &RelationColumn| find_column(known, logged).cloned().unwrap_or_else(|| from_log(logged, &types));
        let columns = relation.columns.iter().map(column).collect();
        let (key, has_whole_old_rows) = (key(relation, known), relation.has_full_identity);
        let schema = TableSchema { name, id: relation.oid, columns, key, has_whole_old_rows };
        Ok(Some(Arc::new(schema)))
    }

    async fn name_to_deliver(&self, relation: &Relation) -> PostgresResult<Option<TableName>> {
        let Relation { oid, name, .. } = relation;
        if self.carried.refused.contains(oid) {
            return Ok(None);
        }
        let is_selected = self.options.selection.includes(name);
        if let Some(captured) = self.carried.tables.get(oid) {
            // A table that was renamed and renamed back between two windows must not lose what happened meanwhile.
            let is_known_name = self.known.get(oid).into_iter().flatten().any(|table| table.name == *name);
            let keeps_logged_name = is_known_name || is_selected && !self.options.follows_renames;
            return Ok(Some(if keeps_logged_name { name } else { &captured.schema.name }.clone()));
        }
        // A partition is selected with the table that it is part of.
        let ancestors = if is_selected { Vec::new() } else { catalog::ancestors(&self.sql, *oid).await? };
        Ok((is_selected || ancestors.iter().any(|name| self.options.selection.includes(name))).then(|| name.clone()))
    }
}

fn find_column<'a>(known: &'a [Arc<TableSchema>], logged: &RelationColumn) -> Option<&'a Column> {
    let mut columns = known.iter().rev().flat_map(|table| &table.columns);
    columns.find(|c| (&c.name, c.type_id, c.type_modifier) == (&logged.name, logged.type_id, logged.type_modifier))
}

fn from_log(logged: &RelationColumn, types: &Types) -> Column {
    Column {
        name: logged.name.clone(),
        kind: types.resolve(logged.type_id, logged.type_modifier),
        type_name: types.name(logged.type_id),
        type_id: logged.type_id,
        type_modifier: logged.type_modifier,
        number: 0,
        nullable: true,
        default: None,
    }
}

/// The log flags the identity's columns but not their order, and under a full identity it flags them all.
fn key(relation: &Relation, known: &[Arc<TableSchema>]) -> Vec<usize> {
    let position = |column: &Column| relation.columns.iter().position(|logged| logged.name == column.name);
    let mut catalog_keys =
        known.iter().filter_map(|table| table.key_columns().map(position).collect::<Option<Vec<_>>>());
    let flagged: Vec<_> = (0..relation.columns.len()).filter(|&index| relation.columns[index].in_identity).collect();
    if relation.has_full_identity || flagged.is_empty() {
        // The oldest, because a key that was added since may not have been unique yet.
        return catalog_keys.next().unwrap_or_default();
    }
    catalog_keys
        .find(|key| key.len() == flagged.len() && key.iter().all(|index| flagged.contains(index)))
        .unwrap_or(flagged)
}
