//! The rows of one future Parquet file, held as Arrow columns.

use std::sync::Arc;

use arrow_array::builder::{ListBuilder, StringBuilder};
use arrow_array::{ArrayRef, Int64Array, RecordBatch, StringArray, TimestampMicrosecondArray};
use arrow_schema::SchemaRef;
use tidegate_core::value::BadValue;
use tidegate_core::{Cell, Result, Row, TableSchema};

use super::column::{ColumnBuilder, Misfit};
use crate::columns::{FileColumn, arrow_schema};
use crate::error::LakeError;
use crate::types::LakeType;

/// Arrow's offsets and Parquet's page sizes are signed 32-bit numbers. The rest is room for their own framing.
const LARGEST_BUFFER: usize = 2000 << 20;

/// About what a row takes as Arrow: a null is one byte on the wire and up to sixteen there, and BSON doubles as JSON.
pub fn weight(schema: &TableSchema, row: &Row) -> usize {
    (row.size() * if schema.holds_documents() { 2 } else { 1 }).max(16 * schema.columns.len())
}

/// What a delta says of a change, beside its row.
pub struct ChangeStamp {
    pub operation: u8,
    pub seq: i64,
    pub time: i64,
    pub position: i64,
    pub index: i64,
}

pub struct RowBuffer {
    pub schema: Arc<TableSchema>,
    pub fields: SchemaRef,
    builders: Vec<ColumnBuilder>,
    exact: StringBuilder,
    changes: Option<ChangeColumns>,
    pub rows: usize,
    pub bytes: usize,
    /// How many values have gone to `__exact`.
    pub exact_values: u64,
}

struct ChangeColumns {
    operations: Vec<u8>,
    seqs: Vec<i64>,
    times: Vec<i64>,
    positions: Vec<i64>,
    indexes: Vec<i64>,
    unchanged: ListBuilder<StringBuilder>,
}

impl RowBuffer {
    pub fn for_base(schema: Arc<TableSchema>, columns: &[FileColumn]) -> Self {
        let fields = arrow_schema(columns, &[]);
        let builders = fields
            .fields()
            .iter()
            .zip(&schema.columns)
            .map(|(field, source)| ColumnBuilder::for_source(&source.kind, field.data_type()))
            .collect();
        Self {
            schema,
            fields,
            builders,
            exact: StringBuilder::with_capacity(0, 0),
            changes: None,
            rows: 0,
            bytes: 0,
            exact_values: 0,
        }
    }

    pub fn for_delta(schema: Arc<TableSchema>, columns: &[FileColumn]) -> Self {
        let [.., unchanged] = FileColumn::of_changes();
        let unchanged = ListBuilder::with_capacity(StringBuilder::with_capacity(0, 0), 0)
            .with_field(LakeType::Text.field("element", unchanged.id + 1));
        let changes = ChangeColumns {
            operations: vec![],
            seqs: vec![],
            times: vec![],
            positions: vec![],
            indexes: vec![],
            unchanged,
        };
        Self {
            changes: Some(changes),
            fields: arrow_schema(columns, &FileColumn::of_changes()),
            ..Self::for_base(schema, columns)
        }
    }

    pub fn push_row(&mut self, row: &Row) -> Result<()> {
        let too_large = || BadValue::too_large(&self.schema, row, "the 2 GB of a Parquet column").into();
        if self.bytes + row.size() > LARGEST_BUFFER {
            return Err(too_large());
        }
        let mut exact = None::<serde_json::Map<_, _>>;
        let mut has_unchanged = false;
        for (index, (cell, builder)) in row.cells().zip(&mut self.builders).enumerate() {
            let name = || self.fields.field(index).name();
            match cell {
                Cell::Value(text) => match builder.append(text) {
                    Ok(()) => continue,
                    Err(Misfit::Malformed) => return Err(BadValue::new(&self.schema, row, index).into()),
                    Err(Misfit::Special) => {
                        self.exact_values += 1;
                        exact.get_or_insert_default().insert(name().clone(), String::from_utf8_lossy(text).into());
                    }
                },
                Cell::Unchanged => {
                    has_unchanged = true;
                    self.changes.iter_mut().for_each(|changes| changes.unchanged.values().append_value(name()));
                }
                Cell::Null => {}
            }
            builder.append_null();
        }
        let exact = exact.map(|values| serde_json::Value::Object(values).to_string());
        if exact.as_ref().is_some_and(|exact| self.exact.values_slice().len() + exact.len() > LARGEST_BUFFER) {
            return Err(too_large());
        }
        self.exact.append_option(exact);
        self.changes.iter_mut().for_each(|changes| changes.unchanged.append(has_unchanged));
        (self.rows, self.bytes) = (self.rows + 1, self.bytes + weight(&self.schema, row));
        Ok(())
    }

    pub fn push_change(&mut self, row: &Row, stamp: ChangeStamp) -> Result<()> {
        if let Some(changes) = &mut self.changes {
            changes.operations.push(stamp.operation);
            changes.seqs.push(stamp.seq);
            changes.times.push(stamp.time);
            changes.positions.push(stamp.position);
            changes.indexes.push(stamp.index);
        }
        self.push_row(row)
    }

    /// `epoch` is for deltas.
    pub fn finish(mut self, epoch: u64) -> Result<RecordBatch> {
        let mut arrays: Vec<_> = self.builders.into_iter().map(ColumnBuilder::finish).collect();
        arrays.push(Arc::new(self.exact.finish()));
        if let Some(mut changes) = self.changes {
            let operations = changes.operations.chunks(1).map(|letter| std::str::from_utf8(letter).unwrap_or_default());
            let own: [ArrayRef; 7] = [
                Arc::new(StringArray::from_iter_values(operations)),
                Arc::new(Int64Array::from_value(epoch as i64, self.rows)),
                Arc::new(Int64Array::from(changes.seqs)),
                Arc::new(TimestampMicrosecondArray::from(changes.times).with_timezone("UTC")),
                Arc::new(Int64Array::from(changes.positions)),
                Arc::new(Int64Array::from(changes.indexes)),
                Arc::new(changes.unchanged.finish()),
            ];
            arrays.extend(own);
        }
        Ok(RecordBatch::try_new(self.fields, arrays).map_err(LakeError::encoding)?)
    }
}
