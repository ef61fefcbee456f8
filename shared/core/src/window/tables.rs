//! The captured tables: noticing those that come, go and change, and numbering their loads.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::Window;
use crate::{
    BackfillCursor, Batch, CapturedTable, Entry, History, Progress, Result, TableName, TableRecord, TableSchema,
};

#[derive(Default)]
pub struct Tables {
    records: BTreeMap<TableName, TableRecord>,
    /// The catalog's present, which may be ahead of the log that is being read.
    present: BTreeMap<TableName, Arc<TableSchema>>,
    /// Where the log ended when `present` was read.
    captured_at: u64,
    warned: BTreeSet<String>,
}

impl Tables {
    pub fn new(records: Vec<TableRecord>) -> Self {
        let records = records.into_iter().map(|record| (record.schema.name.clone(), record)).collect();
        Self { records, ..Self::default() }
    }

    pub fn schemas(&self) -> Vec<Arc<TableSchema>> {
        self.records.values().map(|record| record.schema.clone()).collect()
    }

    /// The first unfinished load, with its table as it is now.
    pub fn next_load(&self, cursor: &BackfillCursor) -> Option<(u64, TableRecord)> {
        let pending = self.records.iter().filter_map(|(name, record)| {
            Some((record.load.filter(|&load| load >= cursor.load)?, record, self.present.get(name)?))
        });
        let (load, record, schema) = pending.min_by_key(|(load, ..)| *load)?;
        Some((load, TableRecord { schema: schema.clone(), ..record.clone() }))
    }

    /// The next load, if the log has been read far enough for it to start.
    pub fn ready_load(&self, progress: &Progress) -> Option<(u64, TableRecord)> {
        let is_ready = |record: &TableRecord| record.not_before.is_some_and(|log| log <= progress.position.log);
        self.next_load(&progress.backfill).filter(|(_, record)| is_ready(record))
    }

    pub fn unused_load_number(&self, cursor: &BackfillCursor) -> u64 {
        self.records.values().filter_map(|record| record.load).fold(cursor.load, u64::max) + 1
    }

    /// Drops the changes that the load of a keyless table holds, or will hold.
    pub fn drop_loaded_changes(&self, batch: &mut Batch, cursor: &BackfillCursor) {
        let mut last_seen: Option<(Arc<TableSchema>, Option<&TableRecord>)> = None;
        batch.entries.retain(|entry| {
            let entry = if let Entry::Replayed(earlier) = entry { earlier } else { entry };
            let Entry::Change(change) = entry else { return true };
            if last_seen.as_ref().is_none_or(|(table, _)| !Arc::ptr_eq(table, &change.table)) {
                let record = self.records.get(&change.table.name).filter(|record| record.schema.id == change.table.id);
                last_seen = Some((change.table.clone(), record));
            }
            let Some((_, Some(record))) = &last_seen else { return true };
            if record.is_pending(cursor) {
                // A table that is gone will never be loaded, so its changes are all that there is.
                return self.present.get(&change.table.name).is_none_or(|table| !table.key.is_empty());
            }
            record.exact_at.as_ref().is_none_or(|exact_at| change.transaction.start >= *exact_at)
        });
    }
}

impl Window<'_> {
    /// Brings the records up to date with the source, and returns whether a table's record was made anew.
    pub(super) async fn refresh_tables(&mut self) -> Result<bool> {
        let mut state = self.session.checkpoint.source_state.clone().unwrap_or_default();
        let capture = self.ports.source.capture(&mut state, &self.tables.schemas()).await?;
        self.tables.captured_at = self.ports.source.log_end().await?;
        self.report.skipped_tables = capture.skipped;
        let is_set_up = self.session.checkpoint.tables_recorded;
        for skipped in self.report.skipped_tables.iter().filter(|_| !is_set_up) {
            tracing::warn!("{} is not captured: {}", skipped.table, skipped.reason);
        }

        let mut changed = Vec::new();
        for table in &capture.tables {
            let Some(record) = self.record_if_joined(table) else { continue };
            changed.push(record);
            for warning in table.warnings.iter().filter(|warning| self.tables.warned.insert((*warning).clone())) {
                tracing::warn!("{warning}");
            }
        }
        let any_joined = !changed.is_empty();
        self.choose_destinations(&mut changed);
        let mut next_load = self.tables.unused_load_number(&self.written.backfill)..;
        changed.iter_mut().for_each(|record| record.load = record.load.and_then(|_| next_load.next()));
        self.tables.present =
            capture.tables.into_iter().map(|table| (table.schema.name.clone(), table.schema)).collect();

        // Should a table that has left come back, it must not pass for one whose changes were all delivered.
        let left = self
            .tables
            .records
            .iter()
            .filter(|(name, record)| !self.tables.present.contains_key(name) && record.membership.is_some());
        changed.extend(left.map(|(_, record)| TableRecord { membership: None, load: None, ..record.clone() }));
        self.save_records(changed).await?;
        let checkpoint = &mut self.session.checkpoint;
        // The source's new state stands on those records, and the next commit on that state.
        let is_news = checkpoint.source_state.replace(state.clone()) != Some(state) || !is_set_up;
        checkpoint.tables_recorded = true;
        if is_news {
            self.session.save().await?;
        }
        self.prepare_loads().await?;
        Ok(any_joined)
    }

    /// A new record, unless the log has carried this very table without a break since its record was made.
    fn record_if_joined(&self, table: &CapturedTable) -> Option<TableRecord> {
        let (checkpoint, schema) = (&self.session.checkpoint, &table.schema);
        let known = self.tables.records.get(&schema.name);
        let mut must_load = matches!(table.history, History::Missed | History::Logged { needs_first_load: true });
        let is_intact = |known: &TableRecord| {
            let was_left_out = known.schema.id == schema.id && known.membership.is_none();
            known.generation == checkpoint.generation && !was_left_out && !known.is_pending(&self.written.backfill)
        };
        let is_in_the_log = matches!(table.history, History::Logged { .. })
            && checkpoint.tables_recorded
            && known.is_none_or(is_intact);
        if let Some(known) = known {
            // A new key voids a load's cursor, and all that a target keeps by the old one.
            let key_matters = known.is_pending(&self.written.backfill) || self.ports.target.needs_whole_rows();
            let key = |schema: &TableSchema| schema.key_columns().map(|c| (c.number, c.type_id)).collect::<Vec<_>>();
            let is_unbroken = known.schema.id == schema.id && known.membership.as_ref() == Some(&table.membership);
            let is_rekeyed = key_matters && key(&known.schema) != key(schema);
            let is_altered = self.ports.target.needs_whole_rows()
                && schema.alters_rows_of(&known.schema)
                && self.settings.selection.loads(&schema.name, false);
            if known.generation == checkpoint.generation && is_unbroken && !is_rekeyed && !is_altered {
                return None;
            }
            must_load |= known.generation != checkpoint.generation || known.schema.id == schema.id;
        }
        Some(TableRecord {
            schema: schema.clone(),
            membership: Some(table.membership.clone()),
            generation: checkpoint.generation,
            destination: known.and_then(|known| known.destination.clone()),
            load: (!is_in_the_log && self.settings.selection.loads(&schema.name, must_load)).then_some(0),
            not_before: self.log_is_new.then_some(0),
            repeats: known.is_some() || (checkpoint.tables_recorded && table.history != History::Missed),
            exact_at: None,
        })
    }

    /// A name that needs no escaping has the first claim on its destination.
    fn choose_destinations(&mut self, joined: &mut [TableRecord]) {
        for known in self.tables.records.values() {
            known.destination.iter().for_each(|name| self.ports.target.keep_destination(&known.schema.name, name));
        }
        let is_plain = |part: &str| part.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
        let mut unnamed: Vec<_> = joined.iter_mut().filter(|record| record.destination.is_none()).collect();
        unnamed.sort_by_key(|record| !(is_plain(&record.schema.name.schema) && is_plain(&record.schema.name.name)));
        for record in unnamed {
            record.destination = self.ports.target.choose_destination(&record.schema.name);
        }
    }

    /// Queues a load of each table that `batch` asks to have reloaded, before the batch can be committed.
    pub(super) async fn queue_reloads(&mut self, batch: &Batch) -> Result<()> {
        for entry in &batch.entries {
            let Entry::Reload(name) = entry else { continue };
            self.refresh_tables().await?;
            let Some(record) = self.tables.records.get(name).filter(|record| record.membership.is_some()) else {
                continue;
            };
            let load = self
                .settings
                .selection
                .loads(name, true)
                .then(|| self.tables.unused_load_number(&self.written.backfill));
            let not_before = Some(self.tables.captured_at);
            self.has_queued_a_load = true;
            self.save_records(vec![TableRecord { load, not_before, repeats: true, ..record.clone() }]).await?;
        }
        Ok(())
    }

    /// Must come before any drain, which drops the changes of keyless tables that await their load.
    pub(super) async fn prepare_loads(&mut self) -> Result<()> {
        let cursor = &self.written.backfill;
        let mut next_load = self.tables.unused_load_number(cursor)..;
        let pending = self.tables.records.values().filter(|record| record.is_pending(cursor));
        let unprepared = pending.filter(|record| record.not_before.is_none() || record.exact_at.is_some());
        let prepare = |mut record: TableRecord| {
            record.not_before.get_or_insert(self.tables.captured_at);
            if record.exact_at.take().is_some() {
                // An earlier attempt failed, or is frozen and may yet commit: a new number keeps the two apart.
                record.load = next_load.next();
                record.repeats |= !self.ports.target.is_atomic();
            }
            record
        };
        let prepared = unprepared.cloned().map(prepare).collect();
        self.save_records(prepared).await
    }

    pub(super) async fn save_records(&mut self, records: Vec<TableRecord>) -> Result<()> {
        self.session.save_tables(&records, &[]).await?;
        self.tables.records.extend(records.into_iter().map(|record| (record.schema.name.clone(), record)));
        Ok(())
    }

    /// Once the log has been read past the catalog's present, no change can need what was remembered before it.
    /// Returns whether a table's shape is remembered differently now.
    pub(super) async fn forget_the_past(&mut self) -> Result<bool> {
        if self.settled.position.log < self.tables.captured_at {
            return Ok(false);
        }
        let skipped: BTreeSet<_> = self.report.skipped_tables.iter().map(|skipped| &skipped.table).collect();
        let (mut changed, mut gone) = (Vec::new(), Vec::new());
        for (name, record) in &self.tables.records {
            match self.tables.present.get(name) {
                Some(schema) if *schema == record.schema => {}
                Some(schema) => changed.push(TableRecord { schema: schema.clone(), ..record.clone() }),
                // It may come back, and must then be loaded: it missed changes, or its drop fell in a gap.
                None if skipped.contains(&name.to_string())
                    || record.generation != self.session.checkpoint.generation => {}
                None => gone.push(name.clone()),
            }
        }
        self.session.save_tables(&[], &gone).await?;
        self.tables.records.retain(|name, _| !gone.contains(name));
        let any_changed = !changed.is_empty();
        self.save_records(changed).await.map(|()| any_changed)
    }
}
