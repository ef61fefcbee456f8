//! What one task compares, and how.

use std::sync::Arc;

use arrow_array::RecordBatch;
use tidegate_core::{Column, Result, Sought, Stretch, TableSchema};

use super::alignment::Alignment;
use super::digest::Slots;
use super::filter::Filter;
use crate::columns::LakeColumn;
use crate::commit::Table;
use crate::error::LakeError;

pub struct Plan {
    pub source: Arc<TableSchema>,
    pub alignment: Alignment,
    pub slots: Slots,
    pub part: Filter,
    /// Rows in these are never extra.
    pub kept: Vec<Filter>,
    pub sought: Sought,
    /// For a range of the source, and again for the keys that only the lake has.
    pub memory: usize,
}

impl Plan {
    pub fn of(table: &Table, stretch: &Stretch<'_>, memory: usize) -> Result<Self> {
        let (record, task) = (stretch.record, stretch.task);
        let (source, hashes) = (record.schema.clone(), task.sought.altered && !stretch.from.has_read_source);
        let restrictions = || record.kept_parts.iter().chain([&task.part]).flat_map(|part| &part.0);
        let is_wanted = |column: &Column| hashes || restrictions().any(|it| it.column == column.number);
        let alignment = Alignment::new(table, &source, record.generation, is_wanted).ok_or_else(|| {
            incomparable(&source, "its columns or its key have changed in a way that needs a new load")
        })?;
        let part = Filter::of(&task.part, &alignment, &source)
            .ok_or_else(|| incomparable(&source, "the lake cannot tell which of its rows are meant"))?;
        let kept = record.kept_parts.iter().map(|kept| Filter::at_least(kept, &alignment, &source)).collect();
        let slots = if hashes { Slots::of(&alignment) } else { Slots::default() };
        Ok(Self { source, alignment, slots, part, kept, sought: task.sought, memory })
    }

    /// Those by which files are passed over: the key's first, and then the part's.
    pub fn bounded_columns(&self) -> Vec<LakeColumn> {
        let places = self.alignment.key.iter().take(1).copied().chain(self.part.conditions().iter().map(|it| it.place));
        places.map(|place| self.alignment.columns.all[place].clone()).collect()
    }

    pub fn may_be_extra(&self, batch: &RecordBatch) -> Vec<bool> {
        let mut may = self.part.holds(&self.alignment, batch, false);
        for kept in &self.kept {
            may.iter_mut().zip(kept.holds(&self.alignment, batch, true)).for_each(|(may, is_kept)| *may &= !is_kept);
        }
        may
    }
}

pub fn incomparable(table: &TableSchema, cause: &'static str) -> tidegate_core::Error {
    LakeError::Incomparable { table: table.name.to_string(), cause }.into()
}
