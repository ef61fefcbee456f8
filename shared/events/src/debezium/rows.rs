//! The events of one Postgres table: their keys, and the envelope around their rows.

use std::sync::Arc;

use tidegate_core::value::BadValue;
use tidegate_core::{Cell, Result, Row, TableSchema};

use super::columns::{ColumnFormat, Mapped, SparseIndex, check_names_differ, key_of, sent_columns};
use super::origin::{Fact, Names, Origin, optional_int64, postgres_source, transaction_block};
use super::table_event::{Op, TableEvent};
use crate::codecs::Codec;
use crate::connect::{Constant, Layout, Template, Values, Writer};
use crate::event::About;
use crate::output::{Output, Plans};
use crate::properties::{Naming, Properties};

pub struct Rows<C: Codec> {
    format: TableFormat,
    plans: Plans<C, Case, Slot>,
}

struct TableFormat {
    schema: Arc<TableSchema>,
    destination: String,
    columns: Vec<ColumnFormat>,
    key: Vec<usize>,
    /// The columns that rows have, each with its mask if it has one.
    sent: Vec<(usize, Option<Mapped>)>,
    naming: Naming,
    /// Whether it has sparse vectors, whose indexes a reader would cut to the 16 bits of Debezium's schema.
    may_be_wide: bool,
}

/// All that an event's template depends on.
#[derive(PartialEq)]
struct Case {
    op: Op,
    is_key_change: bool,
    has_before: bool,
    has_after: bool,
    has_order: bool,
    sparse_index: SparseIndex,
}

#[derive(Clone, Copy)]
enum Slot {
    /// By its index.
    Column(Image, usize),
    /// By its index among the columns that are sent.
    Mapped(Image, usize),
    Fact(Fact),
}

#[derive(Clone, Copy, PartialEq)]
enum Image {
    /// The old row, with a stand-in for each NOT NULL column that it leaves out.
    Before,
    /// The old row as it came.
    OldKey,
    After,
}

impl From<Fact> for Slot {
    fn from(fact: Fact) -> Self {
        Self::Fact(fact)
    }
}

impl<C: Codec> Rows<C> {
    pub fn new(
        schema: Arc<TableSchema>,
        about: About,
        destination: String,
        properties: &Properties,
        has_schemas: bool,
    ) -> Result<Self> {
        let format = |column| ColumnFormat::new(column, &schema, properties, has_schemas);
        let columns: Vec<_> = schema.columns.iter().map(format).collect();
        let may_be_wide = has_schemas && columns.iter().any(ColumnFormat::has_sparse_vectors);
        let key = key_of(&schema, properties)?;
        let sent = sent_columns(&schema, &key, properties);
        let naming = properties.naming.clone();
        check_names_differ(&schema, &naming)?;
        Ok(Self {
            plans: Plans::new(about),
            format: TableFormat { schema, destination, columns, key, sent, naming, may_be_wide },
        })
    }

    pub fn old_rows_have_key(&self) -> bool {
        let TableFormat { schema, key, .. } = &self.format;
        schema.has_whole_old_rows || key.iter().all(|index| schema.key.contains(index))
    }

    pub fn key_differs(&self, before: &Row, after: &Row) -> bool {
        self.format.key.iter().any(|&index| before.cell(index) != after.cell(index)) && self.old_rows_have_key()
    }

    pub fn emit(&mut self, output: &mut Output<C>, names: &Names, event: &TableEvent<'_>) -> Result<()> {
        let format = &self.format;
        let values = RowValues {
            format,
            origin: event.origin,
            before: event.before.map(|row| Cursor::new(row, Row::cells)),
            after: event.after.map(|row| Cursor::new(row, Row::cells)),
        };
        output.emit(&mut self.plans, format.case_of(event), |case| format.template(names, case), values)
    }
}

impl TableFormat {
    fn case_of(&self, event: &TableEvent<'_>) -> Case {
        let before = event.before.filter(|_| event.op != Op::Create);
        let after = event.after.filter(|_| !matches!(event.op, Op::Delete | Op::Tombstone));
        let is_wide = |row: &Row| row.cells().zip(&self.columns).any(|(cell, column)| column.is_wide(cell));
        let is_wide = self.may_be_wide && before.into_iter().chain(after).any(is_wide);
        Case {
            op: event.op,
            is_key_change: event.is_key_change,
            has_before: before.is_some(),
            has_after: after.is_some(),
            has_order: event.origin.order.is_some(),
            sparse_index: if is_wide { SparseIndex::Int32 } else { SparseIndex::Int16 },
        }
    }

    fn template(&self, names: &Names, case: &Case) -> Template<Slot> {
        let key = |image| {
            let field = |&index: &usize| {
                let (name, field) = self.field(index, Slot::Column(image, index), None, SparseIndex::Int16);
                // Debezium does not look up whether a column that it leaves out is NOT NULL.
                let is_optional = field.heading().is_optional || self.sent.iter().all(|(sent, _)| *sent != index);
                (name, field.optional(is_optional))
            };
            Layout::structure(&self.naming.schema_name(&self.destination, "Key"), None, self.key.iter().map(field))
        };
        let (own_key, header, other_key) = match case.has_after {
            true => (Image::After, "__debezium.oldkey", Image::OldKey),
            false => (Image::OldKey, "__debezium.newkey", Image::After),
        };
        let mut template = Template::new(
            self.destination.clone(),
            (!self.key.is_empty() && case.op != Op::Truncate).then(|| key(own_key)),
            (case.op != Op::Tombstone).then(|| self.envelope(names, case)),
        );
        template.delete = (case.op == Op::Tombstone).then(|| self.envelope(names, case));
        template.parents = self.schema.parents.clone();
        template.headers.extend(case.is_key_change.then(|| (header.to_owned(), key(other_key))));
        template.headers.extend(self.naming.context_headers(&names.prefix, "postgresql"));
        template
    }

    fn envelope(&self, names: &Names, case: &Case) -> Layout<Slot> {
        let row = |image| self.row(image, case.sparse_index);
        let fields = [
            ("before", row(Image::Before).null_unless(case.has_before)),
            ("after", row(Image::After).null_unless(case.has_after)),
            ("source", postgres_source(names, &self.schema.name)),
            ("transaction", transaction_block(case.has_order)),
            ("op", Layout::text(case.op.letter())),
            ("ts_ms", optional_int64(Fact::ProcessedMillis)),
            ("ts_us", optional_int64(Fact::ProcessedMicros)),
            ("ts_ns", optional_int64(Fact::ProcessedNanos)),
        ];
        Layout::structure(&self.naming.schema_name(&self.destination, "Envelope"), 2, fields)
    }

    fn row(&self, image: Image, sparse_index: SparseIndex) -> Layout<Slot> {
        let fields = self.sent.iter().enumerate().map(|(place, (index, mapped))| {
            let slot = if mapped.is_some() { Slot::Mapped(image, place) } else { Slot::Column(image, *index) };
            self.field(*index, slot, mapped.as_ref(), sparse_index)
        });
        Layout::structure(&self.naming.schema_name(&self.destination, "Value"), None, fields)
    }

    fn field(
        &self,
        index: usize,
        slot: Slot,
        mapped: Option<&Mapped>,
        sparse_index: SparseIndex,
    ) -> (String, Layout<Slot>) {
        let column = &self.schema.columns[index];
        let schema =
            mapped.into_iter().fold(self.columns[index].schema(column, sparse_index), |it, mapped| mapped.schema(it));
        (self.naming.fields.field_name(&column.name), Layout::slot(schema, slot))
    }
}

struct RowValues<'a, I> {
    format: &'a TableFormat,
    origin: &'a Origin,
    before: Option<Cursor<'a, I>>,
    after: Option<Cursor<'a, I>>,
}

impl<'a, I: Iterator<Item = Cell<'a>>> Values<Slot> for RowValues<'a, I> {
    #[inline]
    fn write(&mut self, slot: Slot, out: &mut impl Writer) -> Result<()> {
        match slot {
            Slot::Fact(fact) => self.origin.write(fact, out),
            Slot::Mapped(image, place) => self.write_mapped(image, place, out)?,
            Slot::Column(image, index) => {
                match if image == Image::After { &mut self.after } else { &mut self.before } {
                    Some(cursor) => self.format.columns[index]
                        .write(out, cursor.cell(index), image == Image::Before)
                        .ok_or_else(|| BadValue::new(&self.format.schema, cursor.row, index))?,
                    None => out.null(),
                }
            }
        }
        Ok(())
    }

    fn describe(&self) -> Option<String> {
        Some(self.format.schema.describe_key(self.after.as_ref().or(self.before.as_ref())?.row))
    }
}

impl<'a, I: Iterator<Item = Cell<'a>>> RowValues<'a, I> {
    #[inline(never)]
    fn write_mapped(&mut self, image: Image, place: usize, out: &mut impl Writer) -> Result<()> {
        let (index, mapped) = &self.format.sent[place];
        let cursor = if image == Image::After { &self.after } else { &self.before };
        let is_placeholder = cursor.as_ref().is_some_and(|cursor| cursor.row.cell(*index) == Cell::Unchanged);
        let mut value = Constant::default();
        self.write(Slot::Column(image, *index), &mut value)?;
        mapped.iter().for_each(|mapped| mapped.write(out, &value, is_placeholder));
        Ok(())
    }
}

/// A cell is found only by passing those before it, so this goes on from the last one that was asked for.
struct Cursor<'a, I> {
    row: &'a Row,
    start: fn(&'a Row) -> I,
    rest: I,
    next: usize,
}

impl<'a, I: Iterator<Item = Cell<'a>>> Cursor<'a, I> {
    #[inline]
    fn new(row: &'a Row, start: fn(&'a Row) -> I) -> Self {
        Self { row, start, rest: start(row), next: 0 }
    }

    #[inline]
    fn cell(&mut self, index: usize) -> Cell<'a> {
        if index < self.next {
            *self = Self::new(self.row, self.start);
        }
        let cell = if index == self.next { self.rest.next() } else { self.rest.nth(index - self.next) };
        self.next = index + 1;
        cell.unwrap_or(Cell::Null)
    }
}
