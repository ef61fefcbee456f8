//! How a table moves from one [`TableState`] to another.
//!
//! Each transition takes a table's record and what the catalog or the log showed, and returns the next record. None
//! asks a server or saves anything: the window gathers the facts before, and numbers the loads and saves after.

mod archives;
mod drift;
mod joining;
mod kept_parts;
mod repairs;
#[cfg(test)]
mod tests;

pub use self::drift::Drifted;
use super::tables::{NEW_LOAD, Tables};
use super::warnings::Warnings;
use crate::{
    BackfillCursor, CapturedTable, Checkpoint, Hold, Holding, Refill, Selection, Stale, TableRecord, TableSchema,
    TableState, Task,
};

/// What holds for all of a lane's tables at one moment.
pub struct Lifecycle<'a> {
    pub keeps_rows: bool,
    pub is_atomic: bool,
    pub selection: &'a Selection,
    pub reload_limit: u64,
    pub checkpoint: &'a Checkpoint,
    pub cursor: &'a BackfillCursor,
    pub tables: &'a Tables,
    pub warnings: &'a mut Warnings,
}

/// For a load that a person has asked for, or that must be done again whatever it costs.
pub fn with_new_load(record: TableRecord) -> TableRecord {
    let refill = Refill::Replace;
    TableRecord { load: NEW_LOAD, not_before: None, repeats: true, refill, exact_at: None, stale: None, ..record }
}

/// Should the table come back, it must not pass for one whose changes were all delivered.
pub fn left_out(record: TableRecord) -> TableRecord {
    TableRecord { membership: None, load: None, hold: None, repair: None, audit: record.audit.outdated(), ..record }
}

impl Lifecycle<'_> {
    /// Whether [`reloaded`](Self::reloaded) needs the table's size.
    pub fn limits_reload(&self, record: &TableRecord, present: &TableSchema) -> bool {
        let is_loaded = matches!(record.state(self.cursor), TableState::Live | TableState::Repairing(_));
        self.keeps_rows && is_loaded && self.selection.loads(&present.name, true)
    }

    /// For a table whose rows the log no longer explains: queues a new load, or else marks it stale.
    pub fn reloaded(
        &mut self,
        record: TableRecord,
        present: &TableSchema,
        cause: &str,
        bytes: Option<u64>,
    ) -> TableRecord {
        let name = &present.name;
        let too_large = || bytes.filter(|bytes| *bytes > self.reload_limit).map(|_| "it is larger than --reload-limit");
        let obstacle = match record.state(self.cursor) {
            TableState::Stale(_) | TableState::Paused | TableState::LeftOut => return record,
            // A load that is wanted anyway only starts again.
            TableState::Loading(_) => None,
            // No repair can do it, and a load would drop them.
            _ if !record.kept_parts.is_empty() => return self.stale_archive(record, cause),
            _ if !self.selection.loads(name, true) => Some("its snapshot is `never`"),
            TableState::Live | TableState::Repairing(_) => self.archive_in_events(present).or_else(too_large),
        };
        if let Some(obstacle) = obstacle {
            let stale = Stale::Altered(format!("{cause}, and {obstacle}"));
            tracing::warn!("{name} is {}", stale.describe(name));
            return TableRecord { stale: Some(stale), repair: None, ..record };
        }
        match self.keeps_rows {
            true => tracing::info!("{name} will be loaded again, because {cause}"),
            false => self.warnings.notice(format!(
                "{name} is loaded again, because {cause}. Rows that were deleted meanwhile may get no event"
            )),
        }
        let (not_before, refill) = (Some(self.tables.captured_at), self.refill_of_next_load(&record));
        TableRecord { load: NEW_LOAD, not_before, repeats: true, refill, ..record }
    }

    /// Why a signal, or a snapshot mode, may not have the table loaded again.
    pub fn obstacle_to_reload(&self, record: &TableRecord) -> Option<&'static str> {
        let is_set_aside = record.is_paused() || record.is_undeliverable();
        let set_aside = is_set_aside.then_some("it is paused or held, and will be loaded when that ends");
        set_aside.or_else(|| self.archive_in_events(&record.schema))
    }

    /// For a table with no such obstacle. The load waits until the log has been read to `not_before`.
    pub fn reloaded_as_asked(&mut self, record: TableRecord, not_before: u64) -> TableRecord {
        if record.schema.key.is_empty() {
            self.warnings.notice(format!(
                "{} has no key, so its load takes the place of its changes that have not been delivered yet",
                record.schema.name
            ));
        }
        TableRecord { not_before: Some(not_before), ..with_new_load(record) }
    }

    pub fn paused(&self, record: TableRecord) -> TableRecord {
        // A load that was due may still clear the consumers' rows.
        let may_clear = self.archive_in_events(&record.schema).is_some() && record.is_pending(self.cursor);
        let refill = if may_clear { Refill::DiscardArchive } else { Refill::Replace };
        TableRecord { stale: Some(Stale::Paused), load: None, hold: None, repair: None, refill, ..record }
    }

    pub fn undeliverable(&self, record: TableRecord, cause: &str) -> TableRecord {
        let stale = Some(Stale::Undeliverable { cause: cause.to_owned(), checked_to: None });
        TableRecord { stale, ..self.paused(record) }
    }

    /// For an undeliverable table that has no such value left. A mirror has `holding` of it.
    pub fn deliverable_again(&mut self, record: TableRecord, holding: Holding) -> TableRecord {
        let (name, cause) = (record.schema.name.clone(), "its changes were dropped while it was held");
        let live = TableRecord { stale: None, ..record.clone() };
        if holding == Holding::Rows && !self.is_archive(&name) && self.can_repair(&live, &[Task::WHOLE], holding) {
            return self.repairing(live, cause, vec![Task::WHOLE]);
        }
        if !self.selection.loads(&name, true) {
            return TableRecord {
                stale: Some(Stale::Altered(format!("{cause}, and its snapshot is `never`"))),
                ..live
            };
        }
        if !self.keeps_rows {
            self.warnings.notice(format!(
                "{name} is loaded again, because {cause}. Rows that were deleted meanwhile may get no event"
            ));
        }
        self.resumed(record)
    }

    /// With the hold that a look at the catalog shows. A lock counts at once, and a missing grant once it is needed.
    pub fn with_obstacle(&mut self, record: TableRecord, table: &CapturedTable) -> TableRecord {
        let needs_reading = record.needs_reading(self.cursor);
        let foreseen = table.obstacle.as_ref().map(|error| Hold { is_foreseen: true, ..Hold::of(error) });
        let foreseen = foreseen.filter(|hold| record.stale.is_none() && (hold.passes || needs_reading));
        if let Some(hold) = &foreseen {
            self.warnings.log_once(&format!("{} is {}", record.schema.name, hold.describe()));
        }
        let met = record.hold.clone().filter(|hold| needs_reading && !hold.is_foreseen);
        TableRecord { hold: foreseen.or(met), ..record }
    }

    pub fn resumed(&self, record: TableRecord) -> TableRecord {
        match self.archive_in_events(&record.schema).filter(|_| record.refill != Refill::DiscardArchive) {
            Some(obstacle) => {
                TableRecord { stale: Some(Stale::Altered(format!("it was paused, and {obstacle}"))), ..record }
            }
            None => with_new_load(record),
        }
    }

    /// For a table that awaits its load, which would replace `at_risk`. `None` if it is ready as it is.
    pub fn prepared_for_load(&self, mut record: TableRecord, at_risk: Holding) -> Option<TableRecord> {
        // An earlier attempt failed, or is frozen and may yet commit: a new number keeps the two apart.
        let was_attempted = record.exact_at.take().is_some();
        if was_attempted || at_risk != Holding::Nothing {
            record.load = NEW_LOAD;
            record.repeats |= !self.is_atomic;
        } else if record.not_before.is_some() {
            return None;
        }
        record.not_before.get_or_insert(self.tables.captured_at);
        Some(record)
    }

    /// Leave to discard an archive lasts until the load that it was given for has finished.
    fn refill_of_next_load(&self, record: &TableRecord) -> Refill {
        match record.refill {
            Refill::DiscardArchive if record.is_pending(self.cursor) => Refill::DiscardArchive,
            _ => Refill::Replace,
        }
    }
}
