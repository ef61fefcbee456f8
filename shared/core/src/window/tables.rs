//! The captured tables, as the checkpoint records them and as the catalog shows them.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use tokio::time::Instant;

use crate::{
    BackfillCursor, Batch, CapturedTable, EarlierColumns, Entry, Progress, SkippedTable, TableName, TableRecord,
    TableSchema, TableState, Target,
};

/// Stands for the number of a load that has just been queued. It is pending at any cursor.
pub const NEW_LOAD: Option<u64> = Some(u64::MAX);

#[derive(Default)]
pub struct Tables {
    pub records: BTreeMap<TableName, TableRecord>,
    /// The catalog's present, which may be ahead of the log that is being read.
    pub present: BTreeMap<TableName, CapturedTable>,
    /// Where the log ended when `present` was read.
    pub captured_at: u64,
    pub looked_at: Option<Instant>,
    /// What the source said then that it does not capture.
    pub skipped: Vec<SkippedTable>,
    pub skipped_ids: Vec<u32>,
    /// What the target held then and the catalog did not, until the target has been told.
    pub absent: Vec<TableName>,
    /// The tables that this window has failed to read, and when it may try each again.
    pub resting: BTreeMap<TableName, Instant>,
}

/// What the log holds from before a refresh.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Backlog {
    /// It starts here, so it has nothing that a load must wait for.
    None,
    Unknown,
}

impl Tables {
    pub fn new(records: Vec<TableRecord>) -> Self {
        let records = records.into_iter().map(|record| (record.schema.name.clone(), record)).collect();
        Self { records, ..Self::default() }
    }

    /// For another attempt of the same window.
    pub fn start_again(&mut self, records: Vec<TableRecord>) {
        *self = Self { resting: std::mem::take(&mut self.resting), ..Self::new(records) };
    }

    /// The captured tables that are worth an attempt to read them.
    pub fn readable(&self) -> impl Iterator<Item = &TableRecord> {
        let now = Instant::now();
        self.records().filter(move |TableRecord { schema, hold, .. }| {
            self.present.contains_key(&schema.name)
                && self.resting.get(&schema.name).is_none_or(|until| *until <= now)
                && hold.as_ref().is_none_or(|hold| hold.passes || !hold.is_foreseen)
        })
    }

    /// The present name of the table that had `name` at the last look.
    pub fn present_name(&self, name: &TableName, id: u32) -> Option<&TableName> {
        let is_it = |table: &&CapturedTable| table.schema.id == id && !table.schema.holds_documents();
        let table = self.present.get(name).filter(|table| table.schema.id == id || table.schema.holds_documents());
        table.or_else(|| self.present.values().find(is_it)).map(|table| &table.schema.name)
    }

    pub fn schemas(&self) -> Vec<Arc<TableSchema>> {
        self.records.values().map(|record| record.schema.clone()).collect()
    }

    pub fn earlier_columns(&self, generation: u32) -> HashMap<u32, EarlierColumns> {
        let earlier =
            |it: &TableRecord| EarlierColumns { carried: it.columns_before_backlog(), numbering: it.numbering.clone() };
        self.records_of(generation).map(|record| (record.schema.id, earlier(record))).collect()
    }

    /// An older one may be of another history, in which its id was another table's or had other columns.
    fn records_of(&self, generation: u32) -> impl Iterator<Item = &TableRecord> {
        self.records().filter(move |record| record.generation == generation)
    }

    /// `record`, with what column rules must know of the record that it succeeds under any name. A table with no
    /// rules needs that too, since its first may come with the next window.
    pub fn with_earlier_columns(&self, record: TableRecord, backlog: Backlog, is_first_look: bool) -> TableRecord {
        // DDL may fall between the log's start and the first look. That matters only to a table with rules.
        if record.schema.holds_documents() || backlog == Backlog::None && record.schema.ruled.is_none() {
            return record;
        }
        let former = self.records_of(record.generation).find(|former| former.schema.id == record.schema.id);
        let earlier = former.map(TableRecord::columns_before_backlog).unwrap_or_default();
        let numbered = former.or(is_first_look.then_some(&record));
        let record = TableRecord { numbering: numbered.map(|it| it.numbering.clone()).unwrap_or_default(), ..record };
        match earlier == record.columns_before_backlog() {
            true => record,
            false => TableRecord { earlier_columns: Some(earlier), ..record },
        }
    }

    pub fn records(&self) -> impl Iterator<Item = &TableRecord> {
        self.records.values()
    }

    pub fn record(&self, name: &TableName) -> Option<TableRecord> {
        self.records.get(name).cloned()
    }

    pub fn present_schemas(&self) -> Vec<Arc<TableSchema>> {
        self.present.values().map(|table| table.schema.clone()).collect()
    }

    pub fn highest_column(&self, name: &TableName) -> i16 {
        self.present.get(name).map_or(0, |table| table.numbering.highest)
    }

    /// A captured table's record, with the table as it is now.
    pub fn captured(&self, name: &TableName) -> Option<TableRecord> {
        Some(TableRecord { schema: self.present.get(name)?.schema.clone(), ..self.records.get(name)?.clone() })
    }

    /// The load to work on. One that has been held comes last.
    pub fn next_load(&self, cursor: &BackfillCursor) -> Option<(u64, TableRecord)> {
        let pending = self.readable().filter(|record| record.is_pending(cursor));
        let record = pending.min_by_key(|record| (record.hold.is_some(), !record.goes_first, record.load))?;
        record.load.zip(self.captured(&record.schema.name))
    }

    /// A read that waits for a person is not work left: the report lists its table, as it does a stale one.
    pub fn has_work_left(&self, cursor: &BackfillCursor) -> bool {
        let captured = self.records().filter(|record| self.present.contains_key(&record.schema.name));
        let mut unhindered = captured.filter(|record| record.hold.as_ref().is_none_or(|hold| hold.passes));
        unhindered.any(|record| record.is_pending(cursor) || matches!(record.state(cursor), TableState::Repairing(_)))
    }

    /// In their order, held or not.
    pub fn pending_loads(&self, cursor: &BackfillCursor) -> Vec<&TableRecord> {
        let is_pending = |it: &&TableRecord| it.is_pending(cursor) && self.present.contains_key(&it.schema.name);
        let mut pending: Vec<_> = self.records().filter(is_pending).collect();
        pending.sort_by_key(|record| record.load);
        pending
    }

    /// The next load, if the log has been read far enough for it to start.
    pub fn ready_load(&self, progress: &Progress) -> Option<(u64, TableRecord)> {
        let is_ready = |record: &TableRecord| record.not_before.is_some_and(|log| log <= progress.position.log);
        self.next_load(&progress.backfill).filter(|(_, record)| is_ready(record))
    }

    /// The one place where loads get their numbers, and so their order.
    pub fn next_load_numbers(&self, cursor: &BackfillCursor) -> std::ops::RangeFrom<u64> {
        self.records().filter_map(|record| record.load).fold(cursor.load, u64::max) + 1..
    }

    /// A new load starts from nothing, and leaves nothing to repair.
    pub fn number_loads(&self, records: &mut [TableRecord], cursor: &BackfillCursor) {
        let new = records.iter_mut().filter(|record| record.load == NEW_LOAD);
        for (record, load) in new.zip(self.next_load_numbers(cursor)) {
            record.load = Some(load);
            record.is_incremental = false;
            record.parked = None;
            record.repair = None;
            record.repaired_to = None;
            record.audit = record.audit.outdated();
        }
    }

    /// The selected tables whose rows are not kept up to date.
    pub fn not_kept_current(&self) -> Vec<SkippedTable> {
        let listed: BTreeSet<_> = self.skipped.iter().map(|skipped| &skipped.table).collect();
        let others = self.records().filter(|record| !listed.contains(&record.schema.name.to_string()));
        let troubled =
            others.filter_map(|it| Some(SkippedTable::new(&it.schema.name, format!("it is {}", it.trouble()?))));
        self.skipped.iter().cloned().chain(troubled).collect()
    }

    /// Those that the target holds and no longer follows. One that was never captured is only skipped.
    pub fn stale_count(&self) -> u64 {
        let is_skipped = |name: String| self.skipped.iter().any(|skipped| skipped.table == name);
        let is_stale = |record: &&TableRecord| match record.membership {
            Some(_) => record.stale.is_some() && !record.is_undeliverable(),
            None => is_skipped(record.schema.name.to_string()),
        };
        self.records().filter(is_stale).count() as u64
    }

    pub fn has_partition(&self, root: u32, partition: u32) -> bool {
        self.present.values().any(|table| table.schema.id == root && table.partitions.contains(&partition))
    }

    /// For a mirror that has followed a rename of which the open stream knows nothing.
    pub fn rename_changes(&self, batch: &mut Batch) {
        let mut last_seen: Option<(Arc<TableSchema>, Option<Arc<TableSchema>>)> = None;
        for entry in &mut batch.entries {
            let Entry::Change(change) = entry else { continue };
            if last_seen.as_ref().is_none_or(|(table, _)| !Arc::ptr_eq(table, &change.table)) {
                let name =
                    self.present_name(&change.table.name, change.table.id).filter(|it| **it != change.table.name);
                let renamed = name.map(|name| Arc::new(TableSchema { name: name.clone(), ..(*change.table).clone() }));
                last_seen = Some((change.table.clone(), renamed));
            }
            if let Some((_, Some(renamed))) = &last_seen {
                change.table = renamed.clone();
            }
        }
    }

    /// Drops the changes of tables that are paused or undeliverable, and those that the load of a keyless table holds or will hold.
    pub fn drop_unwanted_changes(&self, batch: &mut Batch, cursor: &BackfillCursor, target: &mut dyn Target) {
        let mut last_seen: Option<(Arc<TableSchema>, Option<&TableRecord>)> = None;
        let is_set_aside = |record: &TableRecord| record.is_paused() || record.is_undeliverable();
        batch.entries.retain(|entry| {
            let entry = if let Entry::Replayed(earlier) = entry { earlier } else { entry };
            let Entry::Change(change) = entry else { return true };
            if last_seen.as_ref().is_none_or(|(table, _)| !Arc::ptr_eq(table, &change.table)) {
                let record = self.records.get(&change.table.name);
                let record = record.filter(|record| is_set_aside(record) || record.schema.id == change.table.id);
                let mut is_outbox = || target.topics().is_some_and(|topics| topics.is_outbox(&change.table));
                let record = record.filter(|it| is_set_aside(it) || !(it.schema.key.is_empty() && is_outbox()));
                last_seen = Some((change.table.clone(), record));
            }
            let Some((_, Some(record))) = &last_seen else { return true };
            if is_set_aside(record) {
                return false;
            }
            if record.is_pending(cursor) {
                // A table that is gone will never be loaded, so its changes are all that there is.
                return self.present.get(&change.table.name).is_none_or(|table| !table.schema.key.is_empty());
            }
            record.exact_at.as_ref().is_none_or(|exact_at| change.transaction.start >= *exact_at)
        });
    }
}
