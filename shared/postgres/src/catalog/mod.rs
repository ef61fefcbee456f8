//! What the catalog says about tables now.

mod bounds;
mod by_name;
mod nested;
mod partitions;
mod types;

use std::collections::HashMap;
use std::sync::Arc;

use serde::Deserialize;
use tidegate_core::{Column, Numbering, TableName, TableSchema};
use tokio_postgres::types::Type;

pub use self::bounds::{Bound, BoundText, part_of};
pub use self::nested::{Composite, Nested};
pub use self::partitions::{Partition, ancestors, attached_with_rows, find_partition};
pub use self::types::Types;
use crate::connection::{Sql, identifier, literal, qualified};
use crate::error::PostgresResult;

const DOING: &str = "reading the catalog";

/// A table, without the details that are costly to fetch for all of them.
#[derive(Clone, Debug, Deserialize)]
pub struct Listed {
    pub oid: u32,
    #[serde(flatten)]
    pub name: TableName,
    pub is_partitioned: bool,
    pub is_logged: bool,
    pub is_owned: bool,
    /// The one that it belongs to, unless a publication of ours names it.
    pub extension: Option<String>,
    /// The partitioned tables above it.
    pub ancestors: Vec<u32>,
    /// The tables that inherit from it directly, by `INHERITS`.
    pub heirs: Vec<u32>,
}

pub async fn list_tables(sql: &Sql, publications: &[String]) -> PostgresResult<Vec<Listed>> {
    sql.rows(include_str!("list_tables.sql"), &[(&publications, Type::TEXT_ARRAY)], DOING).await
}

pub async fn is_of_extension(sql: &Sql, table: u32) -> PostgresResult<bool> {
    let query = "SELECT to_json(EXISTS (SELECT FROM pg_depend WHERE (classid, objid, deptype) = ('pg_class'::regclass, $1, 'e')))";
    sql.value(query, &[(&table, Type::OID)], DOING).await
}

#[derive(Clone, Debug, Deserialize)]
pub struct Attribute {
    pub name: String,
    pub number: i16,
    pub type_id: u32,
    pub type_modifier: i32,
    pub type_name: String,
    pub not_null: bool,
    pub is_generated: bool,
    pub is_virtual: bool,
    pub is_readable: bool,
    /// The last transaction to add or alter it.
    pub written_by: u32,
    pub default: Option<String>,
    pub initial: Option<String>,
    pub revision: u32,
    pub collation: u32,
    #[serde(skip)]
    pub nested: Arc<Nested>,
    /// A domain's base type. Old rows may fail its checks, and one over an enum has no operators.
    pub compared_as: Option<String>,
}

impl Attribute {
    /// The column, and `value` as its type, ready to stand on either side of a comparison.
    pub fn beside(&self, value: &str) -> (String, String) {
        let (column, value) = (identifier(&self.name), literal(value));
        match &self.compared_as {
            Some(base) => (format!("{column}::{base}"), format!("{value}::{base}")),
            None => (column, format!("{value}::{}", self.type_name)),
        }
    }
}

/// Whether a value that is not rewritten has the same text under both types.
pub fn reads_the_same(was: u32, now: u32) -> bool {
    let is_string = |id| [Type::TEXT.oid(), Type::VARCHAR.oid()].contains(&id);
    was == now || is_string(was) && is_string(now)
}

/// Whether a column surely cannot go from one type to the other without a rewrite of its table.
pub fn takes_a_rewrite(was: u32, now: u32) -> bool {
    let families: [&[Type]; 12] = [
        &[Type::TEXT, Type::VARCHAR, Type::BPCHAR],
        &[Type::TIMESTAMP, Type::TIMESTAMPTZ],
        &[Type::BOOL],
        &[Type::INT2],
        &[Type::INT4],
        &[Type::INT8],
        &[Type::FLOAT8],
        &[Type::NUMERIC],
        &[Type::DATE],
        &[Type::UUID],
        &[Type::JSONB],
        &[Type::BYTEA],
    ];
    let family = |id| families.iter().position(|family| family.iter().any(|it| it.oid() == id));
    family(was).zip(family(now)).is_some_and(|(was, now)| was != now)
}

/// A unique index on plain columns that covers every row.
#[derive(Clone, Debug, Deserialize)]
pub struct UniqueIndex {
    pub is_primary: bool,
    pub is_identity: bool,
    pub is_immediate: bool,
    /// Its id, its file and its constraint's id. A rebuild keeps one, unless it is concurrent and there is no constraint.
    pub marks: Vec<u32>,
    pub columns: Vec<i16>,
    /// Where the operators that order it live.
    pub operator_schemas: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
pub enum Identity {
    #[serde(rename = "d")]
    PrimaryKey,
    #[serde(rename = "i")]
    Index,
    #[serde(rename = "f")]
    Full,
    #[serde(rename = "n")]
    Nothing,
}

/// A table, or a partitioned table above it, with the transactions that put it where it is.
#[derive(Clone, Debug, Deserialize)]
pub struct Level {
    pub id: u32,
    pub schema: u32,
    pub created_by: u32,
    /// The last to give it a name, schema or owner.
    pub named_by: u32,
    /// Whether all three are still those of its `CREATE TABLE`.
    pub has_first_name: bool,
    /// In its schema.
    pub placed_by: u32,
    /// To the level above.
    pub link: Option<Link>,
}

#[derive(Clone, Debug, Deserialize)]
pub struct Link {
    pub made_by: u32,
    pub was_born_there: bool,
}

#[derive(Clone, Debug, Deserialize)]
pub struct Table {
    pub oid: u32,
    #[serde(flatten)]
    pub name: TableName,
    pub is_partitioned: bool,
    pub identity: Identity,
    pub file: u32,
    pub highest_column: i16,
    /// As a whole, system columns included.
    pub is_readable: bool,
    pub may_use_schema: bool,
    /// Row security applies to our role.
    pub hides_rows: bool,
    /// From itself upwards.
    pub lineage: Vec<Level>,
    pub parents: Vec<TableName>,
    /// At every level below it, by id.
    pub partitions: Vec<Partition>,
    pub bounds: Vec<BoundText>,
    pub attributes: Vec<Attribute>,
    pub indexes: Vec<UniqueIndex>,
    /// Whether its key is the primary key wherever the replica identity contains that, as in Debezium.
    #[serde(skip)]
    pub prefers_primary_key: bool,
}

pub async fn describe_tables(sql: &Sql, oids: &[u32]) -> PostgresResult<Vec<Table>> {
    let mut tables: Vec<Table> =
        sql.rows(include_str!("describe_tables.sql"), &[(&oids, Type::OID_ARRAY)], DOING).await?;
    let types: Vec<_> = tables.iter().flat_map(|table| &table.attributes).map(|attribute| attribute.type_id).collect();
    let nested = Nested::read(sql, types.into_iter()).await?;
    let nested: HashMap<_, _> = nested.into_iter().map(|(id, nested)| (id, Arc::new(nested))).collect();
    for attribute in tables.iter_mut().flat_map(|table| &mut table.attributes) {
        if let Some(nested) = nested.get(&attribute.type_id) {
            attribute.nested = nested.clone();
        }
    }
    Ok(tables)
}

impl Table {
    pub fn numbering(&self) -> Numbering {
        let is_dropped = |number: &i16| self.attributes.binary_search_by_key(number, |a| a.number).is_err();
        Numbering { highest: self.highest_column, dropped: (1..=self.highest_column).filter(is_dropped).collect() }
    }

    /// The index whose columns the log gives for an old row, unless it gives all or none.
    pub fn identity_index(&self) -> Option<&UniqueIndex> {
        self.indexes.iter().filter(|index| index.is_immediate).find(|index| match self.identity {
            Identity::PrimaryKey => index.is_primary,
            Identity::Index => index.is_identity,
            Identity::Full | Identity::Nothing => false,
        })
    }

    /// What identifies a row. A deferrable index does not: within a transaction two rows may share its value.
    pub fn key_index(&self) -> Option<&UniqueIndex> {
        let is_usable =
            |index: &&UniqueIndex| index.is_immediate && self.columns_of(index).all(|a| a.not_null && !a.is_generated);
        let Some(identity) = self.identity_index() else { return self.indexes.iter().find(is_usable) };
        let is_logged = |index: &&UniqueIndex| index.columns.iter().all(|number| identity.columns.contains(number));
        let primary = self.indexes.iter().find(|index| index.is_primary && self.prefers_primary_key);
        primary.filter(is_usable).filter(is_logged).or(Some(identity))
    }

    /// The marks of every index that keeps its key unique.
    pub fn key_marks(&self) -> Vec<u32> {
        let key = self.key_index().map(|index| &index.columns[..]).unwrap_or_default();
        let guards = |index: &&UniqueIndex| index.is_immediate && index.columns.iter().all(|it| key.contains(it));
        self.indexes.iter().filter(guards).flat_map(|index| index.marks.clone()).collect()
    }

    pub fn key_attributes(&self) -> impl Iterator<Item = &Attribute> {
        self.key_index().into_iter().flat_map(|index| self.columns_of(index))
    }

    pub fn columns_of(&self, index: &UniqueIndex) -> impl Iterator<Item = &Attribute> {
        index.columns.iter().filter_map(|number| self.attributes.iter().find(|attribute| attribute.number == *number))
    }

    /// The table with those columns that `is_sent`.
    pub fn schema(&self, types: &Types, is_sent: impl Fn(&Attribute) -> bool) -> Arc<TableSchema> {
        let column = |attribute: &Attribute| Column {
            name: attribute.name.clone(),
            kind: types.resolve(attribute.type_id, attribute.type_modifier),
            type_name: attribute.type_name.clone(),
            type_id: attribute.type_id,
            type_modifier: attribute.type_modifier,
            number: attribute.number,
            nullable: !attribute.not_null,
            default: attribute.default.clone(),
            initial: attribute.initial.clone(),
            rule: None,
            holds_rows_of: attribute.nested.relations(),
            later_names: Vec::new(),
        };
        let columns: Vec<_> = self.attributes.iter().filter(|attribute| is_sent(attribute)).map(column).collect();
        let key = self.key_index().and_then(|index| {
            index.columns.iter().map(|number| columns.iter().position(|column| column.number == *number)).collect()
        });
        Arc::new(TableSchema {
            key: key.unwrap_or_default(),
            has_whole_old_rows: self.identity == Identity::Full,
            parents: self.parents.clone(),
            ..TableSchema::new(self.name.clone(), self.oid, columns)
        })
    }

    /// For a `FROM` clause. Tables that inherit from this one are captured under their own names.
    pub fn rows_in_sql(&self) -> String {
        format!("{}{}", if self.is_partitioned { "" } else { "ONLY " }, qualified(&self.name))
    }

    /// Makes `>` and `=` on a key of an extension's type agree with its index, rather than compare it as text.
    pub fn search_path_for_key(&self) -> String {
        let schemas = self.key_index().into_iter().flat_map(|index| &index.operator_schemas);
        schemas.fold("SET LOCAL search_path = pg_catalog".to_owned(), |path, schema| {
            format!("{path}, {}", identifier(schema))
        })
    }
}
