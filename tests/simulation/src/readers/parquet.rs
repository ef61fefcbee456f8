//! The rows of a lake's Parquet files.

use arrow_array::cast::AsArray;
use arrow_array::types::{Int64Type, TimestampMicrosecondType};
use arrow_array::{Array, RecordBatch};
use parquet::arrow::arrow_reader::ParquetRecordBatchReader;

use super::{Checked, RowChange};
use crate::bucket::Objects;

const ROWS_AT_ONCE: usize = 1024;

#[derive(Clone, Debug)]
pub struct DeltaRow {
    pub seq: u64,
    /// Its transaction's LSN, and its place in that.
    pub position: (u64, u64),
    pub change: RowChange,
    /// Only those have a time: the database dates every transaction at zero.
    pub is_repair: bool,
}

pub fn base_rows(objects: &Objects, path: &str) -> Checked<Vec<(u64, u64)>> {
    rows(objects, path, |batch, row| number(batch, "key", row).zip(number(batch, "value", row)))
}

pub fn delta_rows(objects: &Objects, path: &str) -> Checked<Vec<DeltaRow>> {
    rows(objects, path, |batch, row| {
        let value = match batch.column_by_name("__op")?.as_string_opt::<i32>()?.value(row) {
            "I" | "U" => Some(number(batch, "value", row)?),
            "D" => None,
            _ => return None,
        };
        Some(DeltaRow {
            seq: number(batch, "__seq", row)?,
            position: (number(batch, "__commit_position", row)?, number(batch, "__commit_index", row)?),
            change: (number(batch, "key", row)?, value),
            is_repair: batch
                .column_by_name("__commit_time")?
                .as_primitive_opt::<TimestampMicrosecondType>()?
                .value(row)
                != 0,
        })
    })
}

fn rows<T>(objects: &Objects, path: &str, read: impl Fn(&RecordBatch, usize) -> Option<T>) -> Checked<Vec<T>> {
    let unreadable = |cause: &dyn std::error::Error| format!("{path} is unreadable: {cause}");
    let bytes = objects.get(path).ok_or_else(|| format!("{path} is missing"))?.bytes.clone();
    let mut rows = Vec::new();
    for batch in ParquetRecordBatchReader::try_new(bytes, ROWS_AT_ONCE).map_err(|cause| unreadable(&cause))? {
        let batch = batch.map_err(|cause| unreadable(&cause))?;
        for row in 0..batch.num_rows() {
            rows.push(read(&batch, row).ok_or_else(|| format!("{path} has a row that no write explains"))?);
        }
    }
    Ok(rows)
}

fn number(batch: &RecordBatch, column: &str, row: usize) -> Option<u64> {
    let values = batch.column_by_name(column)?.as_primitive_opt::<Int64Type>()?;
    values.is_valid(row).then(|| values.value(row) as u64)
}
