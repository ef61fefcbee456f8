//! Rows that only the mirror has. The record notes where they lie, so that no comparison or load removes them.

use super::Lifecycle;
use crate::{ChangedPart, Keeps, Part, PartChange, PartitionDrop, Restriction, TableName, TableRecord, TableSchema};

impl Lifecycle<'_> {
    /// With what the settings say of the table under this name. Where they say nothing, no kept row is given up.
    pub fn with_keeping(&mut self, mut record: TableRecord, name: &TableName) -> TableRecord {
        let keeps = match self.selection.on_partition_drop(name) {
            _ if !self.keeps_rows => Keeps::Nothing,
            _ if self.is_archive(name) => Keeps::Everything,
            Some(PartitionDrop::Keep) => Keeps::Partitions,
            None if record.keeps == Keeps::Partitions => Keeps::Partitions,
            Some(PartitionDrop::Delete) | None => Keeps::Nothing,
        };
        if record.keeps == Keeps::Everything && keeps != Keeps::Everything {
            self.warnings.notice(format!(
                "{name} is no longer in --append-only. The rows that only the lake has stay until `tidegate resync {name} \
                 --discard-archive`"
            ));
            record.kept_parts = vec![Part::default()];
        }
        TableRecord { keeps, ..record }
    }

    pub fn keeping_parts(&mut self, record: TableRecord, parts: &[ChangedPart]) -> TableRecord {
        parts.iter().filter(|changed| changed.change != PartChange::Arrived).fold(record, |record, changed| {
            let part = changed.part.as_far_as_in(&record.schema);
            let is_apart = changed.change == PartChange::Left && changed.is_exact && part == changed.part;
            self.keeping(record, part, is_apart)
        })
    }

    /// Unless the part `is_apart`, the source may still have rows in it.
    pub fn keeping(&mut self, mut record: TableRecord, part: Part, is_apart: bool) -> TableRecord {
        let name = &record.schema.name;
        if record.keeps != Keeps::Partitions {
            return record;
        }
        if !is_apart {
            self.warnings.notice(format!(
                "{name} keeps rows of a partition that cannot be told from its present ones, so the audit and repairs \
                 will take none of those for extra. `tidegate resync {name} --discard-archive` ends that"
            ));
        }
        if !record.kept_parts.iter_mut().any(|kept| kept.absorb(&part)) {
            record.kept_parts.push(part);
        }
        record
    }

    /// Those of the records that a table had before a break, in its present columns. A restore numbers them anew.
    pub fn kept_parts_of<'r>(&self, earlier: impl Iterator<Item = &'r TableRecord>, now: &TableSchema) -> Vec<Part> {
        let mut parts = Vec::new();
        for TableRecord { schema: was, generation, kept_parts, .. } in earlier {
            let has_same_numbers = was.id == now.id && *generation == self.checkpoint.generation;
            let renumbered = |restriction: &Restriction| {
                let name = &was.columns.iter().find(|column| column.number == restriction.column)?.name;
                let column = now.columns.iter().find(|column| column.name == *name)?.number;
                Some(Restriction { column, ..restriction.clone() })
            };
            for part in kept_parts {
                let part =
                    if has_same_numbers { part.clone() } else { Part(part.0.iter().filter_map(renumbered).collect()) };
                parts.extend((!parts.contains(&part)).then_some(part));
            }
        }
        parts
    }
}
