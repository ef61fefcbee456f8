//! When a table in a mirror is compared with its source instead of being loaded again, and for what.

use super::{Lifecycle, with_new_load};
use crate::rules::rules_differ;
use crate::window::tables::NEW_LOAD;
use crate::{Holding, Part, Sought, Stale, TableRecord, TableState, Task};

impl Lifecycle<'_> {
    pub fn can_repair(&self, record: &TableRecord, tasks: &[Task], holding: Holding) -> bool {
        // A row that is read ahead of the log converges only by its key. One that is removed is removed exactly.
        let converges = !record.schema.key.is_empty() || tasks.iter().all(|task| task.sought == Sought::EXTRA);
        self.keeps_rows
            && matches!(record.state(self.cursor), TableState::Live | TableState::Repairing(_))
            && self.selection.loads(&record.schema.name, true)
            && holding != Holding::Misfits
            && !tasks.is_empty()
            && converges
    }

    pub fn repairing(&mut self, mut record: TableRecord, cause: &str, tasks: Vec<Task>) -> TableRecord {
        let rows = if tasks.iter().any(|task| task.part.is_whole()) { "" } else { "some rows of " };
        tracing::info!("{rows}{} will be compared with the source, because {cause}", record.schema.name);
        if tasks.contains(&Task::WHOLE) {
            record.audit = record.audit.outdated();
        }
        let repair = record.repair.get_or_insert_default();
        tasks.into_iter().for_each(|task| repair.add(task));
        repair.cause = cause.to_owned();
        repair.not_before = self.tables.captured_at;
        record
    }

    /// For a repair that a person has asked for. It also ends a stale state, if only by a load.
    pub fn repairing_as_asked(&mut self, record: TableRecord, part: Part, holding: Holding) -> TableRecord {
        let part = match record.state(self.cursor) {
            TableState::Live | TableState::Repairing(_) => part,
            TableState::Stale(Stale::Altered(_)) => Part::default(),
            TableState::Loading(_) | TableState::Stale(_) | TableState::Paused | TableState::LeftOut => return record,
        };
        if record.schema.key.is_empty() || holding == Holding::Misfits {
            return with_new_load(record);
        }
        let sought = if self.is_archive(&record.schema.name) { Sought::MISSING } else { Sought::ALL };
        self.repairing(TableRecord { stale: None, ..record }, "a repair was asked for", vec![Task { part, sought }])
    }

    /// It adds no row that `--snapshot never` has left out.
    pub fn repairing_unasked(&mut self, record: TableRecord, cause: &str, part: Part) -> TableRecord {
        let (schema, sought) = (record.schema.clone(), self.sought_by_audit(&record));
        match record.state(self.cursor) {
            TableState::Live | TableState::Repairing(_) if schema.key.is_empty() => {
                self.reloaded(record, &schema, cause, None)
            }
            TableState::Live | TableState::Repairing(_) => self.repairing(record, cause, vec![Task { part, sought }]),
            TableState::Loading(_) | TableState::Stale(_) | TableState::Paused | TableState::LeftOut => record,
        }
    }

    /// An archive holds its rows as they were inserted, and a table that was never loaded lacks its older ones.
    pub fn sought_by_audit(&self, record: &TableRecord) -> Sought {
        let name = &record.schema.name;
        let missing = record.load.is_some() || self.selection.loads(name, false);
        Sought { missing, ..if self.is_archive(name) { Sought::MISSING } else { Sought::ALL } }
    }

    /// For a table that has just joined, and whose rows the mirror holds: a repair in the place of its load, if the
    /// resync was asked for that.
    pub fn after_gap(&mut self, record: TableRecord) -> TableRecord {
        let name = &record.schema.name;
        let has_same_rules = self.tables.records.get(name).is_some_and(|it| !rules_differ(&it.schema, &record.schema));
        let is_asked = self.checkpoint.repairs_the_gap && record.load == NEW_LOAD;
        if !is_asked || !has_same_rules || record.schema.key.is_empty() || self.is_archive(name) {
            return record;
        }
        self.repairing(TableRecord { load: None, ..record }, "the log has a gap", vec![Task::WHOLE])
    }
}
