//! A transform that drops rows, in runs long enough to empty a whole lot of a load.

use std::sync::Arc;

use tidegate_core::{Batch, Entry, Operation, Result, Row, Rows, Step, TableSchema, Transform};

use crate::database::{is_filtered_out, key_and_value};

pub struct RowFilter;

fn keeps(row: &Row) -> bool {
    !is_filtered_out(key_and_value(row).0)
}

fn keeps_entry(entry: &Entry) -> bool {
    match entry {
        Entry::Replayed(earlier) => keeps_entry(earlier),
        Entry::Change(change) => match &change.operation {
            Operation::Insert(row) | Operation::Update { after: row, .. } | Operation::Delete(row) => keeps(row),
            Operation::Truncate => true,
        },
        _ => true,
    }
}

impl Transform for RowFilter {
    fn batch(&self, _: &[Arc<TableSchema>]) -> Option<Step<Batch>> {
        Some(Box::new(|batch| {
            batch.entries.retain(keeps_entry);
            Ok(())
        }))
    }

    fn rows(&self, table: &Arc<TableSchema>) -> Result<Option<Step<Rows>>> {
        let table = table.clone();
        Ok(Some(Box::new(move |rows| {
            rows.retain(&table, keeps);
            Ok(())
        })))
    }
}
