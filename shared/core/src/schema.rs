//! Tables, columns and their types, as every target sees them.

use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::row::{Cell, Row};
use crate::rules::Ruled;
use crate::value::Dialect;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct TableName {
    pub schema: String,
    pub name: String,
}

impl TableName {
    pub fn new(schema: impl Into<String>, name: impl Into<String>) -> Self {
        Self { schema: schema.into(), name: name.into() }
    }

    /// `schema.table`, as patterns and Debezium see it. Two tables can have the same.
    pub fn unquoted(&self) -> String {
        format!("{}.{}", self.schema, self.name)
    }
}

/// `schema.table`. A part that holds a dot or a quote is quoted, so that two tables never print alike.
impl fmt::Display for TableName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let part = |text: &str| match text.contains(['.', '"']) {
            true => format!("\"{}\"", text.replace('"', "\"\"")),
            false => text.to_owned(),
        };
        write!(f, "{}.{}", part(&self.schema), part(&self.name))
    }
}

/// What a column's text means. A domain has its base type.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ColumnType {
    Bool,
    Int16,
    Int32,
    Int64,
    Float32,
    Float64,
    Decimal {
        precision: u16,
        scale: i16,
    },
    /// A decimal with no declared precision.
    Numeric,
    Money,
    /// Strings, and every type that has no variant of its own.
    Text,
    Bytes,
    Uuid,
    Json,
    Xml,
    Enum(Vec<String>),
    Bits {
        length: Option<u32>,
    },
    Date,
    Time {
        precision: u8,
    },
    TimeTz,
    Timestamp {
        precision: u8,
    },
    TimestampTz {
        precision: u8,
    },
    Interval,
    Point,
    Hstore,
    /// PostGIS's two.
    Geometry,
    Geography,
    /// An array of either, in which a colon separates the elements.
    Shapes(Box<ColumnType>),
    /// pgvector's three.
    Vector,
    HalfVector,
    SparseVector,
    Array(Box<ColumnType>),
    /// Raw BSON, not text: a whole document, or one that holds just an `_id`.
    BsonDocument,
    BsonId,
}

impl ColumnType {
    /// A value as people read it.
    pub fn display(&self, value: &[u8]) -> String {
        let mut json = Vec::new();
        let written = match self {
            Self::BsonDocument => Dialect::RELAXED.write_document(&mut json, value),
            Self::BsonId => Dialect::RELAXED.write_id(&mut json, value),
            _ => None,
        };
        String::from_utf8_lossy(written.map_or(value, |()| &json)).into_owned()
    }
}

/// The number and name of each of a table's columns in the source, in order.
pub type NumberedNames = Vec<(i16, String)>;

/// The column numbers that a table has used. No number is used twice, so this stays true as the table changes.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Numbering {
    pub highest: i16,
    pub dropped: Vec<i16>,
}

impl Numbering {
    pub(crate) fn is_empty(&self) -> bool {
        self.highest == 0
    }
}

/// A table's columns before every change that the log has yet to bring. Empty where that is not known.
#[derive(Clone, Default)]
pub struct EarlierColumns {
    /// Those that the log carried.
    pub carried: NumberedNames,
    pub numbering: Numbering,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Column {
    pub name: String,
    #[serde(rename = "type")]
    pub kind: ColumnType,
    /// The source's name for the type, such as `numeric(12,2)`.
    pub type_name: String,
    /// The source's id for the type, by which the log names it.
    pub type_id: u32,
    pub type_modifier: i32,
    /// The column's number in the source's catalog, which survives a rename; 0 if only the log knows the column.
    pub number: i16,
    pub nullable: bool,
    /// The default, as the source's expression.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub default: Option<String>,
    /// Its value in the rows that were there when it was added, if the catalog has one for them all.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub initial: Option<String>,
    /// What a rule has made of its values. Those under different rules, or different keys, never compare.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rule: Option<String>,
    /// The ids of the tables and composite types whose rows lie anywhere within its values.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub holds_rows_of: Vec<u32>,
    /// If only the log knows it by this name: the names that it may have now.
    #[serde(skip)]
    pub later_names: Vec<String>,
}

impl Column {
    /// One of which no catalog knows more.
    pub fn new(name: &str, kind: ColumnType, type_name: &str) -> Self {
        Self {
            name: name.to_owned(),
            kind,
            type_name: type_name.to_owned(),
            type_id: 0,
            type_modifier: -1,
            number: 0,
            nullable: true,
            default: None,
            initial: None,
            rule: None,
            holds_rows_of: Vec::new(),
            later_names: Vec::new(),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TableSchema {
    pub name: TableName,
    /// The source's id for the table, which survives a rename and differs after a drop and a create.
    pub id: u32,
    pub columns: Vec<Column>,
    /// Indexes into `columns` of what identifies a row, in key order. Empty for a table with no key.
    pub key: Vec<usize>,
    /// Whether an old row has every column. Otherwise those outside the key read as NULL.
    pub has_whole_old_rows: bool,
    /// The tables of which it is a partition, or from which it inherits.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub parents: Vec<TableName>,
    /// Present once column rules have been applied to it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ruled: Option<Arc<Ruled>>,
}

impl TableSchema {
    /// With no key.
    pub fn new(name: TableName, id: u32, columns: Vec<Column>) -> Self {
        Self { name, id, columns, key: Vec::new(), has_whole_old_rows: false, parents: Vec::new(), ruled: None }
    }

    pub fn key_columns(&self) -> impl Iterator<Item = &Column> {
        self.key.iter().filter_map(|&index| self.columns.get(index))
    }

    /// Whether it is a MongoDB collection, whose first column is its `_id`.
    pub fn holds_documents(&self) -> bool {
        self.columns.first().is_some_and(|column| column.kind == ColumnType::BsonId)
    }

    /// The row's key as text, which is what a backfill cursor holds.
    pub fn key_text(&self, row: &Row) -> Vec<String> {
        let text = |&index: &usize| match row.cell(index) {
            Cell::Value(bytes) if self.columns[index].kind == ColumnType::BsonId => faster_hex::hex_string(bytes),
            Cell::Value(bytes) => String::from_utf8_lossy(bytes).into_owned(),
            Cell::Null | Cell::Unchanged => "NULL".to_owned(),
        };
        self.key.iter().map(text).collect()
    }

    /// Names a row in a message: `key (id)=(7)`.
    pub fn describe_key(&self, row: &Row) -> String {
        if self.key.is_empty() {
            return "a row with no key".to_owned();
        }
        let names: Vec<_> = self.key_columns().map(|column| column.name.as_str()).collect();
        let value = |&index: &usize| self.columns[index].kind.display(row.cell(index).value().unwrap_or(b"NULL"));
        format!("key ({})=({})", names.join(", "), self.key.iter().map(value).collect::<Vec<_>>().join(", "))
    }

    pub fn key_differs(&self, before: &Row, after: &Row) -> bool {
        self.key.iter().any(|&index| before.cell(index) != after.cell(index))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_with_dots_print_differently() {
        assert_eq!(TableName::new("public", "Order Lines").to_string(), "public.Order Lines");
        assert_eq!(TableName::new("a.b", "c").to_string(), r#""a.b".c"#);
        assert_eq!(TableName::new("a", "b.c").to_string(), r#"a."b.c""#);
        assert_eq!(TableName::new("a", r#"q"t"#).to_string(), r#"a."q""t""#);
    }
}
