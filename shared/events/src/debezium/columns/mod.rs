//! Which Connect type and value Debezium gives to a Postgres column.

mod chosen;
mod converter;
mod defaults;
#[cfg(test)]
mod fuzz;
mod hstore;
mod mapped;
mod numbers;
mod pgvector;
mod placeholders;
mod postgis;
mod schemas;
mod times;

use tidegate_core::{Cell, Column, TableSchema};

pub use self::chosen::{check_names_differ, key_of, sent_columns};
use self::converter::Converter;
pub use self::converter::binary;
use self::defaults::default_of;
pub use self::mapped::Mapped;
use self::placeholders::Placeholder;
use self::schemas::Style;
pub use self::schemas::{SparseIndex, binary_type, logical};
use crate::connect::{Constant, Schema, Writer};
use crate::properties::{Properties, TimeMode};

pub struct ColumnFormat {
    converter: Converter,
    connect_times: bool,
    /// For a NOT NULL column that an old row leaves out.
    absent: Option<Constant>,
    unchanged: Constant,
}

impl ColumnFormat {
    pub fn new(column: &Column, table: &TableSchema, properties: &Properties, has_schema: bool) -> Self {
        let converter = Converter::new(&column.kind, properties);
        let absent = match column.nullable || table.has_whole_old_rows {
            true => None,
            false => default_of(column, &converter).or_else(|| converter.zero()),
        };
        let placeholder = Placeholder { bytes: &properties.placeholder, has_schema };
        let unchanged = Constant::of(|out| placeholder.write(out, &converter));
        Self { converter, connect_times: properties.times == TimeMode::Connect, absent, unchanged }
    }

    pub fn schema(&self, column: &Column, sparse_index: SparseIndex) -> Schema {
        let style = Style { connect_times: self.connect_times, sparse_index };
        schemas::of_column(column, &self.converter, style).with_default(default_of(column, &self.converter))
    }

    /// `None` for a value that cannot be written exactly.
    #[inline]
    pub fn write(&self, out: &mut impl Writer, cell: Cell<'_>, is_old_row: bool) -> Option<()> {
        match (cell, &self.absent) {
            (Cell::Value(text), _) => self.converter.write(out, text)?,
            (Cell::Null, Some(absent)) if is_old_row => absent.write(out),
            (Cell::Null, _) => out.null(),
            (Cell::Unchanged, _) => self.unchanged.write(out),
        }
        out.is_exact().then_some(())
    }

    pub fn has_sparse_vectors(&self) -> bool {
        self.converter.has_sparse_vectors()
    }

    /// Whether the cell needs [`SparseIndex::Int32`].
    pub fn is_wide(&self, cell: Cell<'_>) -> bool {
        self.has_sparse_vectors() && cell.value().is_some_and(pgvector::is_wide)
    }
}
