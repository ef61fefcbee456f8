//! The keys and values of one Postgres table's events.

use std::sync::Arc;

use tidegate_core::value::BadValue;
use tidegate_core::{Cell, Column, Result, Row, TableSchema};

use super::converter::Converter;
use super::defaults::default_of;
use super::placeholders::Placeholder;
use super::schemas::{self, Schema, Style, Wrapper, optional, required};
use super::source_block::{Origin, SourceBlock, finer_times};
use super::transactions::Order;
use super::{Names, pgvector};
use crate::error::EventError;
use crate::json::{JsonBuffer, quoted};
use crate::properties::{AddedField, Flat, FlatDeletes, Properties, TimeMode};

pub struct TableFormat {
    schema: Arc<TableSchema>,
    columns: Vec<ColumnFormat>,
    key: Vec<usize>,
    pub key_wrapper: Wrapper,
    pub header_wrapper: Wrapper,
    value_wrapper: Wrapper,
    /// For an event with a sparse vector whose indexes Connect would cut to the 16 bits of Debezium's schema.
    wide_wrapper: Option<Wrapper>,
    source: SourceBlock,
    flat: Option<FlatFormat>,
}

struct ColumnFormat {
    /// `"name":`
    label: String,
    converter: Converter,
    /// For a column that an old row leaves out.
    absent: String,
    unchanged: String,
}

struct FlatFormat {
    /// `,"name":` and, for those that never vary, the value.
    added: Vec<(String, AddedField)>,
    marks_deletes: bool,
}

/// One event of a table.
pub struct Envelope<'a> {
    pub operation: char,
    pub before: Option<&'a Row>,
    pub after: Option<&'a Row>,
    pub origin: Origin,
    pub order: Option<Order>,
    pub source_event: Option<&'a [u8]>,
}

impl TableFormat {
    pub fn new(schema: Arc<TableSchema>, topic: &str, names: &Names, properties: &Properties) -> Result<Self> {
        let placeholder = Placeholder { bytes: &properties.placeholder, has_schema: properties.value_schemas };
        let format = |column: &Column| {
            let converter = Converter::new(&column.kind, properties);
            let absent = match column.nullable || schema.has_whole_old_rows {
                true => "null".to_owned(),
                false => default_of(column, &converter).unwrap_or_else(|| converter.zero()),
            };
            let unchanged = placeholder.for_column(&converter);
            ColumnFormat { label: format!("{}:", quoted(&column.name)), converter, absent, unchanged }
        };
        let columns: Vec<_> = schema.columns.iter().map(format).collect();
        let fields_with = |sparse_index| -> Vec<_> {
            let style = Style { connect_times: properties.times == TimeMode::Connect, sparse_index };
            let described = schema.columns.iter().zip(&columns).map(|(column, ColumnFormat { converter, .. })| {
                let field = schemas::of_column(column, converter, style);
                (column.name.as_str(), field.default_json(default_of(column, converter)))
            });
            described.collect()
        };
        let fields = fields_with("int16");
        let key = key_of(&schema, properties)?;
        let key_schema =
            || Schema::structure(key.iter().map(|&index| fields[index].clone())).named(&format!("{topic}.Key"), None);
        let value_schema = |fields: &[(&str, Schema)]| match &properties.flat {
            Some(flat) => flat_schema(fields, flat).named(&format!("{topic}.Value"), None),
            None => envelope_schema(
                Schema::structure(fields.iter().cloned()).optional(true).named(&format!("{topic}.Value"), None),
                topic,
            ),
        };
        let may_be_wide =
            properties.value_schemas && columns.iter().any(|column| column.converter.has_sparse_vectors());
        Ok(Self {
            key_wrapper: Wrapper::new(properties.key_schemas, key_schema),
            header_wrapper: Wrapper::new(properties.header_schemas, key_schema),
            value_wrapper: Wrapper::new(properties.value_schemas, || value_schema(&fields)),
            wide_wrapper: may_be_wide.then(|| Wrapper::new(true, || value_schema(&fields_with("int32")))),
            source: SourceBlock::new(&names.prefix, &names.database, &schema.name.schema, &schema.name.name),
            flat: properties.flat.as_ref().map(|flat| FlatFormat::new(flat, names, &schema)),
            schema: schema.clone(),
            columns,
            key,
        })
    }

    pub fn has_key(&self) -> bool {
        !self.key.is_empty()
    }

    pub fn old_rows_have_key(&self) -> bool {
        self.schema.has_whole_old_rows || self.key.iter().all(|index| self.schema.key.contains(index))
    }

    pub fn key_differs(&self, before: &Row, after: &Row) -> bool {
        self.key.iter().any(|&index| before.cell(index) != after.cell(index)) && self.old_rows_have_key()
    }

    pub fn write_key(&self, out: &mut Vec<u8>, row: &Row, wrapper: &Wrapper) -> Result<()> {
        wrapper.around(out, |out| {
            self.write_fields(out, row, self.key.iter().map(|&index| (index, row.cell(index))), false)?;
            out.push(b'}');
            Ok(())
        })
    }

    pub fn write_value(&self, out: &mut Vec<u8>, event: &Envelope<'_>) -> Result<()> {
        let is_wide = |row: &Row| {
            let mut cells = row.cells().zip(&self.columns);
            cells.any(|(cell, column)| {
                column.converter.has_sparse_vectors() && cell.value().is_some_and(pgvector::is_wide)
            })
        };
        let wide_wrapper =
            self.wide_wrapper.as_ref().filter(|_| event.before.into_iter().chain(event.after).any(is_wide));
        wide_wrapper.unwrap_or(&self.value_wrapper).around(out, |out| {
            match (&self.flat, event.after.or(event.before)) {
                (Some(flat), Some(row)) => {
                    self.write_fields(out, row, row.cells().enumerate(), event.after.is_none())?;
                    flat.write_additions(out, event);
                    Ok(())
                }
                _ => self.write_envelope(out, event),
            }
        })
    }

    fn write_envelope(&self, out: &mut Vec<u8>, event: &Envelope<'_>) -> Result<()> {
        for (label, row, is_old) in [("{\"before\":", event.before, true), (",\"after\":", event.after, false)] {
            out.raw(label);
            match row {
                Some(row) => self.write_fields(out, row, row.cells().enumerate(), is_old).map(|()| out.push(b'}'))?,
                None => out.raw("null"),
            }
        }
        out.raw(",\"source\":");
        self.source.write(out, &event.origin);
        out.raw(",\"transaction\":");
        Order::write(event.order.as_ref(), out);
        out.raw(",\"op\":\"");
        out.push(event.operation as u8);
        out.raw("\",\"ts_ms\":");
        out.integer(event.origin.processed_at / 1000);
        finer_times(out, event.origin.processed_at);
        out.push(b'}');
        Ok(())
    }

    /// Leaves the object open.
    #[inline]
    fn write_fields<'a>(
        &self,
        out: &mut Vec<u8>,
        row: &Row,
        cells: impl Iterator<Item = (usize, Cell<'a>)>,
        is_old: bool,
    ) -> Result<()> {
        let mut separator = b'{';
        for (index, cell) in cells {
            let column = &self.columns[index];
            out.push(std::mem::replace(&mut separator, b','));
            out.raw(&column.label);
            match cell {
                Cell::Value(text) => {
                    column.converter.write(out, text).ok_or_else(|| BadValue::new(&self.schema, row, index))?
                }
                Cell::Null => out.raw(if is_old { &column.absent } else { "null" }),
                Cell::Unchanged => out.raw(&column.unchanged),
            }
        }
        out.extend((separator == b'{').then_some(b'{'));
        Ok(())
    }
}

fn key_of(schema: &TableSchema, properties: &Properties) -> Result<Vec<usize>> {
    let Some(names) = properties.key_columns_of(&schema.name) else { return Ok(schema.key.clone()) };
    let find = |name: &String| {
        let exact = schema.columns.iter().position(|column| column.name == *name);
        let found = exact.or_else(|| schema.columns.iter().position(|column| column.name.eq_ignore_ascii_case(name)));
        found.ok_or_else(|| EventError::NoSuchKeyColumn { table: schema.name.to_string(), column: name.clone() }.into())
    };
    names.iter().map(find).collect()
}

fn envelope_schema(row: Schema, topic: &str) -> Schema {
    Schema::structure([
        ("before", row.clone()),
        ("after", row),
        ("source", schemas::postgres_source()),
        ("transaction", schemas::transaction_block()),
        ("op", required("string")),
        ("ts_ms", optional("int64")),
        ("ts_us", optional("int64")),
        ("ts_ns", optional("int64")),
    ])
    .named(&format!("{topic}.Envelope"), 2)
}

fn marks_deletes(flat: &Flat) -> bool {
    matches!(flat.deletes, FlatDeletes::Rewrite | FlatDeletes::RewriteWithTombstone)
}

fn flat_schema(fields: &[(&str, Schema)], flat: &Flat) -> Schema {
    use AddedField::*;
    let added = flat.added_fields.iter().map(|(name, field)| {
        (
            name.as_str(),
            optional(if matches!(field, Operation | Database | Schema | Table | Name) { "string" } else { "int64" }),
        )
    });
    let deleted = marks_deletes(flat).then(|| ("__deleted", optional("string")));
    schemas::Schema::structure(fields.iter().cloned().chain(deleted).chain(added))
}

impl FlatFormat {
    fn new(flat: &Flat, names: &Names, table: &TableSchema) -> Self {
        let added = flat.added_fields.iter().map(|(name, field)| {
            let constant = match field {
                AddedField::Database => quoted(&names.database),
                AddedField::Schema => quoted(&table.name.schema),
                AddedField::Table => quoted(&table.name.name),
                AddedField::Name => quoted(&names.prefix),
                _ => String::new(),
            };
            (format!("{}:{constant}", quoted(name)), *field)
        });
        Self { added: added.collect(), marks_deletes: marks_deletes(flat) }
    }

    fn write_additions(&self, out: &mut Vec<u8>, event: &Envelope<'_>) {
        let separate = |out: &mut Vec<u8>| out.extend((!out.ends_with(b"{")).then_some(b','));
        if self.marks_deletes {
            separate(out);
            out.raw(if event.after.is_none() { "\"__deleted\":\"true\"" } else { "\"__deleted\":\"false\"" });
        }
        for (label, field) in &self.added {
            separate(out);
            out.raw(label);
            match field {
                AddedField::Operation => out.extend([b'"', event.operation as u8, b'"']),
                AddedField::ProcessedMillis => out.integer(event.origin.processed_at / 1000),
                AddedField::CommittedMillis => out.integer(event.origin.committed_at.div_euclid(1000)),
                AddedField::Lsn => out.integer(event.origin.lsn),
                AddedField::TransactionId => out.integer(event.origin.transaction.unwrap_or(0)),
                AddedField::Database | AddedField::Schema | AddedField::Table | AddedField::Name => {}
            }
        }
        out.push(b'}');
    }
}
