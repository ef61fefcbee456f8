//! Reads the changes of a committed delta.

use std::collections::HashMap;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::{Int64Type, TimestampMicrosecondType};
use arrow_array::{Array, ArrayRef, RecordBatch};
use tidegate_core::Result;

use super::{Conform, StoredFile};
use crate::columns::{Columns, FileColumn};

/// A delta's rows, with `__op`, `__seq`, `__commit_time` and `__unchanged` after `__exact`.
pub struct DeltaBatch {
    pub rows: RecordBatch,
    places: Arc<HashMap<String, usize>>,
}

impl DeltaBatch {
    pub fn read(file: &StoredFile, shape: &[FileColumn], columns: &Columns) -> Result<Vec<Self>> {
        let [operation, _, seq, time, _, _, unchanged] = FileColumn::of_changes();
        let conform = Conform::new(shape, &columns.all, &[operation, seq, time, unchanged]);
        let places = Arc::new(conform.places.clone());
        file.batches(&conform, 0)?.map(|rows| Ok(Self { rows: rows?, places: places.clone() })).collect()
    }

    fn own(&self, from_the_end: usize) -> &ArrayRef {
        self.rows.column(self.rows.num_columns() - from_the_end)
    }

    pub fn operation(&self, row: usize) -> u8 {
        self.own(4).as_string::<i32>().value(row).bytes().next().unwrap_or_default()
    }

    pub fn seq(&self, row: usize) -> i64 {
        self.own(3).as_primitive::<Int64Type>().value(row)
    }

    /// In microseconds.
    pub fn commit_time(&self, row: usize) -> i64 {
        self.own(2).as_primitive::<TimestampMicrosecondType>().value(row)
    }

    /// The places of the columns that the server did not send.
    pub fn unsent(&self, row: usize) -> Vec<usize> {
        let lists = self.own(1).as_list::<i32>();
        let Some(names) = lists.is_valid(row).then(|| lists.value(row)) else { return Vec::new() };
        names.as_string::<i32>().iter().filter_map(|name| self.places.get(name?).copied()).collect()
    }
}
