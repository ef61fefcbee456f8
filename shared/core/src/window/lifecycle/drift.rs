//! What DDL, or a change of column rules, means for a table that the log has carried without a break.

use super::Lifecycle;
use crate::rules::rules_differ;
use crate::{
    CapturedTable, ChangedPart, Divergence, Drift, Keeps, PartChange, PartitionDrop, Sought, TableRecord, TableSchema,
    Task,
};

#[derive(Debug, PartialEq)]
pub enum Drifted {
    /// The log still explains the table's rows, or the record says why not.
    Settled(TableRecord),
    /// It needs these repairs. If there are none, or they cannot be made, it needs [`Lifecycle::reloaded`].
    Diverged { record: TableRecord, cause: String, tasks: Vec<Task> },
}

impl Lifecycle<'_> {
    pub fn drifted(
        &mut self,
        known: TableRecord,
        table: &CapturedTable,
        drift: Drift,
        has_begun_load: bool,
    ) -> Drifted {
        let (name, is_pending) = (&table.schema.name, known.is_pending(self.cursor));
        let key = |schema: &TableSchema| schema.key_columns().map(|c| (c.number, c.type_id)).collect::<Vec<_>>();
        let (old_key, new_key) = (key(&known.schema), key(&table.schema));
        // A new key voids a load's cursor, and all that a target keeps by the old one.
        let is_rekeyed = (self.keeps_rows || is_pending) && old_key != new_key || is_pending && drift.is_reordered;
        let has_key_columns = old_key.iter().map(|it| it.0).eq(new_key.iter().map(|it| it.0));
        let record = TableRecord { storage: drift.storage, membership: Some(table.membership.clone()), ..known };
        let mut record = self.keeping_parts(record, &drift.parts);
        record.departed.extend(drift.departed.iter().filter(|_| self.keeps_rows));
        if drift.is_reordered {
            record.audit.pass = None;
            record.repair.iter_mut().for_each(|repair| repair.cursor = Default::default());
        }
        let keeps_old_rows = !is_pending && self.is_archive(name);
        let has_other_rules = rules_differ(&record.schema, &table.schema);
        if keeps_old_rows && record.stale.is_none() && has_other_rules {
            return Drifted::Settled(
                self.stale_archive(record, "its older rows were written under other column rules"),
            );
        }
        let of_table = match drift.divergence {
            _ if is_rekeyed && !keeps_old_rows => Some("its key has changed".to_owned()),
            divergence => divergence.and_then(|it| self.cause_to_read(table, &it, keeps_old_rows)),
        };
        if let Some(cause) = of_table {
            // Only a load replaces the files that hold what a rule now keeps out.
            let is_comparable = has_key_columns && !has_other_rules && !keeps_old_rows;
            return Drifted::Diverged { record, cause, tasks: Vec::from_iter(is_comparable.then_some(Task::WHOLE)) };
        }
        let of_parts: Vec<_> =
            drift.parts.iter().filter_map(|it| self.task_for(table, it, record.keeps, keeps_old_rows)).collect();
        match of_parts.first().map(|(cause, _)| cause.clone()) {
            Some(cause) => Drifted::Diverged { record, cause, tasks: of_parts.into_iter().map(|it| it.1).collect() },
            // Changes from before a new column must not replay over a load that has its values.
            None if self.keeps_rows && is_pending && !has_begun_load && record.schema != table.schema => {
                let not_before = Some(self.tables.captured_at);
                Drifted::Settled(TableRecord { not_before, ..table.taken_into(record) })
            }
            None => Drifted::Settled(record),
        }
    }

    /// `None` if the target needs no rows for it.
    fn cause_to_read(
        &mut self,
        table: &CapturedTable,
        divergence: &Divergence,
        keeps_old_rows: bool,
    ) -> Option<String> {
        let name = &table.schema.name;
        match divergence {
            Divergence::Rewritten(cause) if !self.keeps_rows => {
                self.warnings.notice(format!(
                    "{name} was rewritten, because {cause}. If it was also unlogged since the last window, run \
                     `tidegate resync {name}`"
                ));
                None
            }
            Divergence::Altered(cause) | Divergence::Rewritten(cause) if keeps_old_rows => {
                self.warnings
                    .notice(format!("{name} is append-only, so its older rows stay as they are, although {cause}"));
                None
            }
            Divergence::Altered(cause) | Divergence::Rewritten(cause) => self.keeps_rows.then(|| cause.clone()),
            Divergence::Missed(cause) => Some(cause.clone()),
        }
    }

    fn task_for(
        &mut self,
        table: &CapturedTable,
        changed: &ChangedPart,
        keeps: Keeps,
        is_archive: bool,
    ) -> Option<(String, Task)> {
        let (name, part) = (&table.schema.name, changed.part.as_far_as_in(&table.schema));
        let has_left = self.keeps_rows && matches!(changed.change, PartChange::Left | PartChange::Emptied);
        match self.selection.on_partition_drop(name) {
            _ if has_left && keeps == Keeps::Partitions => return None,
            // An archive has rows in its other partitions that the source has deleted, and those must stay.
            Some(PartitionDrop::Delete) if has_left && is_archive && changed.is_exact && part == changed.part => {
                let cause = "a partition was detached, dropped or truncated".to_owned();
                return Some((cause, Task { part, sought: Sought::EXTRA }));
            }
            _ => {}
        }
        let cause = self.cause_to_read(table, &changed.divergence, is_archive)?;
        // With no key, rows can be removed but not added, and a partition that has left calls for no more.
        let only_removes = has_left && table.schema.key.is_empty();
        let sought = if only_removes { Sought::EXTRA } else { Sought { extra: !self.is_archive(name), ..Sought::ALL } };
        Some((cause, Task { part, sought }))
    }
}
