//! Append-only tables. The target holds rows that the source has deleted since, so no load may replace them unasked.

use super::Lifecycle;
use crate::{Holding, Refill, Stale, TableName, TableRecord, TableSchema, Task};

impl Lifecycle<'_> {
    pub fn is_archive(&self, name: &TableName) -> bool {
        self.keeps_rows && self.selection.append_only.matches(name)
    }

    /// Why events must not load the table again unasked: that load would begin with a truncate.
    pub(super) fn archive_in_events(&self, table: &TableSchema) -> Option<&'static str> {
        (!self.keeps_rows && table.key.is_empty() && self.selection.append_only.matches(&table.name))
            .then_some("it is append-only with no key, so a load would have consumers clear their rows first")
    }

    pub fn would_replace_archive(&self, record: &TableRecord) -> bool {
        let has_own_rows = self.is_archive(&record.schema.name) || !record.kept_parts.is_empty();
        record.refill == Refill::Replace && record.is_pending(self.cursor) && has_own_rows
    }

    /// Turns a load that would replace `at_risk` into a merge by key, or a repair. Failing that, marks the table stale.
    pub fn sparing_archive(&mut self, record: TableRecord, at_risk: Holding) -> TableRecord {
        let cause = match at_risk {
            Holding::Nothing => return record,
            Holding::Rows if !record.schema.key.is_empty() && !self.is_archive(&record.schema.name) => {
                let cause = "a load would drop the rows of its earlier partitions";
                return self.repairing(TableRecord { load: None, ..record }, cause, vec![Task::WHOLE]);
            }
            Holding::Rows if !record.schema.key.is_empty() => return TableRecord { refill: Refill::Merge, ..record },
            Holding::Rows => "it may have missed rows, and without a key they cannot be told from those that it has",
            Holding::Misfits => "its older rows do not fit its columns or its key any more",
        };
        self.stale_archive(record, cause)
    }

    pub fn stale_archive(&self, record: TableRecord, cause: &str) -> TableRecord {
        let kind = if self.is_archive(&record.schema.name) { "is append-only" } else { "keeps earlier partitions" };
        let stale = Stale::Archived(format!("it {kind} and {cause}"));
        if record.stale.as_ref() != Some(&stale) {
            tracing::warn!("{} is {}", record.schema.name, stale.describe(&record.schema.name));
        }
        TableRecord { stale: Some(stale), load: None, repair: None, ..record }
    }
}
