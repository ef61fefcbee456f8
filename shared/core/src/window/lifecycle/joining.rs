//! The record of a table that is new, renamed, or back after a break.

use super::Lifecycle;
use crate::rules::rules_differ;
use crate::window::tables::{Backlog, NEW_LOAD};
use crate::{
    CapturedTable, Column, History, Holding, Keeps, Numbering, Part, Refill, Repair, SnapshotMode, Stale, TableRecord,
    TableState,
};

impl Lifecycle<'_> {
    /// The table's record, if the log has carried this very table without a break since that was made.
    pub fn unbroken(&self, table: &CapturedTable) -> Option<TableRecord> {
        let known = self.tables.records.get(&table.schema.name)?;
        (table.continues(known) && known.generation == self.checkpoint.generation).then(|| known.clone())
    }

    /// The record that the table had under another name, if its events only move to another topic, or a mirror that is
    /// `holding` it under the new name has moved its rows.
    pub fn before_rename(&self, table: &CapturedTable, holding: Holding) -> Option<TableRecord> {
        let is_whole = |former: &&TableRecord| match former.state(self.cursor) {
            _ if former.generation != self.checkpoint.generation => false,
            TableState::Live | TableState::Repairing(_) | TableState::Stale(_) => true,
            TableState::Loading(_) | TableState::Paused | TableState::LeftOut => false,
        };
        let moves_on = (!self.keeps_rows || holding == Holding::Rows) && !table.schema.holds_documents();
        let mut with_topics = self.tables.records().filter(|record| record.destination.is_some() || moves_on);
        let former = with_topics.find(|record| table.continues(record)).filter(is_whole)?;
        let destination = self.tables.records.get(&table.schema.name).and_then(|known| known.destination.clone());
        let is_settled_by_source = matches!(table.history, History::Logged { .. });
        let load = former.load.filter(|_| self.keeps_rows);
        (!is_settled_by_source).then(|| TableRecord { destination, load, ..former.clone() })
    }

    /// `record` is the one from before the rename, after its drift.
    pub fn renamed(&mut self, record: TableRecord, table: &CapturedTable) -> TableRecord {
        // A default explains no change, and its text follows a sequence that is renamed with the table.
        let shape = |column: &Column| Column { default: None, ..column.clone() };
        let has_other_columns = !record.schema.columns.iter().map(shape).eq(table.schema.columns.iter().map(shape));
        let record = TableRecord { schema: table.schema.clone(), ..record };
        if !self.keeps_rows || !has_other_columns || record.stale.is_some() {
            return record;
        }
        // The new record no longer has the columns that would explain the changes from before.
        self.repairing_unasked(record, "it was renamed and its columns changed", Part::default())
    }

    pub fn joined(&mut self, table: &CapturedTable, backlog: Backlog) -> TableRecord {
        let (keeps_rows, archive) = (self.keeps_rows, self.archive_in_events(&table.schema));
        let (checkpoint, schema, cursor) = (self.checkpoint, &table.schema, self.cursor);
        let known = self.tables.records.get(&schema.name);
        let former_names =
            || self.tables.records().filter(|other| other.schema.id == schema.id && other.schema.name != schema.name);
        let was_renamed = former_names().next().is_some();
        // A new generation is a resync, which a person has asked for.
        let is_delivered = |known: &TableRecord| known.generation == checkpoint.generation && !known.is_pending(cursor);
        let is_intact = |known: &TableRecord| {
            let was_left_out = known.schema.id == schema.id && known.membership.is_none();
            is_delivered(known) && !was_left_out
        };
        let inherits_a_load = former_names().any(|other| other.is_pending(cursor) || other.is_paused());
        let is_in_the_log = matches!(table.history, History::Logged { .. })
            && !inherits_a_load
            && checkpoint.tables_recorded
            && known.is_none_or(is_intact);
        let is_vouched_for = checkpoint.is_seamless
            && known.is_some_and(|known| {
                known.membership.is_some()
                    && !known.is_pending(cursor)
                    && (!keeps_rows || !rules_differ(&known.schema, schema))
            });
        let is_whole = is_in_the_log || is_vouched_for;
        // To a target that keeps rows, a new name or a new table under an old one is worth nothing without them.
        let has_rows_elsewhere = keeps_rows && !schema.holds_documents() && (known.is_some() || was_renamed);
        let was_renamed_in_a_break =
            was_renamed && !schema.holds_documents() && !former_names().any(|it| table.continues(it));
        let has_missed_changes = matches!(table.history, History::Missed | History::Incomplete)
            || was_renamed_in_a_break
            || known.is_some_and(|known| known.schema.id == schema.id || !schema.holds_documents());
        let must_load = has_missed_changes
            || table.history == History::Logged { needs_first_load: true }
            || known.is_some_and(|known| known.generation != checkpoint.generation)
            || inherits_a_load
            || has_rows_elsewhere;
        let archive = archive.filter(|_| known.is_some_and(is_delivered));
        let is_taken_over = checkpoint.skips_first_load && !checkpoint.tables_recorded;
        let mode = if is_taken_over { SnapshotMode::Never } else { self.selection.snapshot };
        let loads = !is_whole && archive.is_none() && self.selection.loads_under(mode, &schema.name, must_load);
        let obstacle = archive.unwrap_or("its snapshot is `never`");
        if has_missed_changes && !is_whole && !keeps_rows && checkpoint.tables_recorded {
            let outcome = match loads {
                true => {
                    "they were replaced by a load of its present rows, so rows that are already deleted get no event"
                        .to_owned()
                }
                false => format!("they get no event, because {obstacle}"),
            };
            self.warnings.notice(format!("{} may have had changes before the log carried it; {outcome}", schema.name));
        }
        // A table that is new to events has owed them nothing so far, whereas a collection has been watched from birth.
        let is_old = known.is_some() || was_renamed_in_a_break || schema.holds_documents();
        let was_promised = has_missed_changes && checkpoint.tables_recorded && is_old;
        let has_a_gap = !is_whole && (keeps_rows && known.is_some() || was_promised);
        let gap = has_a_gap.then(|| Stale::Altered(format!("it has missed changes, and {obstacle}")));
        TableRecord {
            membership: Some(table.membership.clone()),
            storage: table.storage.clone(),
            stale: known.and_then(|known| known.stale.clone()).or(gap).filter(|_| !loads),
            destination: known.and_then(|known| known.destination.clone()),
            load: NEW_LOAD.filter(|_| loads),
            not_before: (backlog == Backlog::None).then_some(0),
            repeats: known.is_some() || (checkpoint.tables_recorded && table.history != History::Missed),
            refill: known.map_or(Refill::Replace, |known| self.refill_of_next_load(known)),
            repair: known.filter(|_| is_whole).and_then(|known| known.repair.clone()).map(restarted),
            keeps: known.or_else(|| former_names().next()).map_or(Keeps::Nothing, |earlier| earlier.keeps),
            kept_parts: self.kept_parts_of(known.into_iter().chain(former_names()), schema),
            // Even at set-up, the log may yet bring a column that has been dropped.
            numbering: Numbering { highest: table.numbering.highest, dropped: Vec::new() },
            ..TableRecord::new(schema.clone(), checkpoint.generation)
        }
    }
}

/// For another log, in which the old one's positions mean nothing.
fn restarted(repair: Repair) -> Repair {
    Repair { not_before: 0, ..repair }
}
