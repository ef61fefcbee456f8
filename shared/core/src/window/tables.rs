//! The captured tables: noticing those that come, go and change, and numbering their loads.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::Window;
use crate::{BackfillCursor, Batch, CapturedTable, Entry, Result, TableName, TableRecord, TableSchema};

#[derive(Default)]
pub struct Tables {
    records: BTreeMap<TableName, TableRecord>,
    /// The catalog's present, which may be ahead of the log that is being read.
    present: BTreeMap<TableName, Arc<TableSchema>>,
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

    pub fn unused_load_number(&self, cursor: &BackfillCursor) -> u64 {
        self.records.values().filter_map(|record| record.load).fold(cursor.load, u64::max) + 1
    }

    /// Drops the changes that the load of a keyless table holds, or will hold.
    pub fn drop_loaded_changes(&self, batch: &mut Batch, cursor: &BackfillCursor) {
        let mut last_seen: Option<(Arc<TableSchema>, Option<&TableRecord>)> = None;
        batch.entries.retain(|entry| {
            let Entry::Change(change) = entry else { return true };
            if last_seen.as_ref().is_none_or(|(table, _)| !Arc::ptr_eq(table, &change.table)) {
                let record = self.records.get(&change.table.name).filter(|record| record.schema.id == change.table.id);
                last_seen = Some((change.table.clone(), record));
            }
            let Some((_, Some(record))) = &last_seen else { return true };
            if record.load.is_some_and(|load| load >= cursor.load) {
                // A table that is gone will never be loaded, so its changes are all that there is.
                return self.present.get(&change.table.name).is_none_or(|table| !table.key.is_empty());
            }
            record.exact_at.as_ref().is_none_or(|exact_at| change.transaction.start >= *exact_at)
        });
    }
}

impl Window<'_> {
    /// Brings the records up to date with the source, and returns whether any table joined.
    pub(super) async fn refresh_tables(&mut self) -> Result<bool> {
        let capture = self.ports.source.capture().await?;
        self.report.skipped_tables = capture.skipped;
        let is_set_up = self.session.checkpoint.tables_recorded;
        for skipped in self.report.skipped_tables.iter().filter(|_| !is_set_up) {
            tracing::warn!("{} is not captured: {}", skipped.table, skipped.reason);
        }

        let mut next_load = self.tables.unused_load_number(&self.written.backfill);
        let mut joined = Vec::new();
        for table in &capture.tables {
            let Some(mut record) = self.record_if_joined(table) else { continue };
            record.load = record.load.map(|_| next_load);
            next_load += 1;
            joined.push(record);
            for warning in table.warnings.iter().filter(|warning| self.tables.warned.insert((*warning).clone())) {
                tracing::warn!("{warning}");
            }
        }
        self.tables.present =
            capture.tables.into_iter().map(|table| (table.schema.name.clone(), table.schema)).collect();

        // The cursor is about to pass these loads; should such a table come back, it must not count as loaded.
        let cursor = self.written.backfill.load;
        let abandoned = self.tables.records.iter().filter(|(name, record)| {
            !self.tables.present.contains_key(name) && record.load.is_some_and(|load| load >= cursor)
        });
        let abandoned =
            abandoned.map(|(_, record)| TableRecord { membership: String::new(), load: None, ..record.clone() });
        let any_joined = !joined.is_empty();
        joined.extend(abandoned);
        self.save_records(joined).await?;
        self.session.checkpoint.tables_recorded = true;
        Ok(any_joined)
    }

    /// A new record, unless the log has carried this very table without a break since its record was made.
    fn record_if_joined(&self, table: &CapturedTable) -> Option<TableRecord> {
        let (checkpoint, schema) = (&self.session.checkpoint, &table.schema);
        let known = self.tables.records.get(&schema.name);
        let mut must_load = table.is_new;
        if let Some(known) = known {
            let is_loading = known.load.is_some_and(|load| load >= self.written.backfill.load);
            let key = |schema: &TableSchema| schema.key_columns().map(|c| (c.number, c.type_id)).collect::<Vec<_>>();
            let is_unbroken = known.schema.id == schema.id && known.membership == table.membership;
            let cursor_is_void = is_loading && key(&known.schema) != key(schema);
            if known.generation == checkpoint.generation && is_unbroken && !cursor_is_void {
                return None;
            }
            must_load |= known.generation != checkpoint.generation || known.schema.id == schema.id;
        }
        Some(TableRecord {
            schema: schema.clone(),
            membership: table.membership.clone(),
            generation: checkpoint.generation,
            load: self.settings.selection.loads(&schema.name, must_load).then_some(0),
            repeats: known.is_some() || (checkpoint.tables_recorded && !table.is_new),
            exact_at: None,
        })
    }

    /// Puts the table at the end of the queue of loads.
    pub(super) async fn load_again(&mut self, record: TableRecord) -> Result<()> {
        let load = Some(self.tables.unused_load_number(&self.written.backfill));
        self.save_records(vec![TableRecord { load, exact_at: None, ..record }]).await
    }

    pub(super) async fn save_records(&mut self, records: Vec<TableRecord>) -> Result<()> {
        self.session.save_tables(&records, &[]).await?;
        self.tables.records.extend(records.into_iter().map(|record| (record.schema.name.clone(), record)));
        Ok(())
    }

    /// Once the log has been read past the catalog's present, no change can need what was remembered before it.
    pub(super) async fn forget_the_past(&mut self) -> Result<()> {
        self.session.checkpoint.loads_replayed = self.settled.backfill.load;
        let (mut changed, mut gone) = (Vec::new(), Vec::new());
        for (name, record) in &self.tables.records {
            match self.tables.present.get(name) {
                Some(schema) if *schema == record.schema => {}
                Some(schema) => changed.push(TableRecord { schema: schema.clone(), ..record.clone() }),
                None => gone.push(name.clone()),
            }
        }
        self.session.save_tables(&changed, &gone).await
    }
}
