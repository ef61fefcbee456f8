//! Saving the tables' records, and the loads that they queue.

use std::collections::BTreeSet;

use super::tables::NEW_LOAD;
use super::work::Work;
use crate::{CapturedTable, Holding, Result, TableName, TableRecord, TableSchema};

impl Work<'_> {
    pub(super) async fn reloaded(
        &mut self,
        record: TableRecord,
        present: &TableSchema,
        cause: &str,
    ) -> Result<TableRecord> {
        let is_limited = self.lifecycle().limits_reload(&record, present);
        let bytes = if is_limited { Some(self.feed.source.size_of(present).await?.bytes) } else { None };
        Ok(self.lifecycle().reloaded(record, present, cause, bytes))
    }

    pub(super) async fn reload(&mut self, name: &TableName, cause: &str) -> Result<()> {
        let Some((known, present)) = self.lane.tables.record(name).zip(self.lane.tables.captured(name)) else {
            return Ok(());
        };
        let record = self.reloaded(known.clone(), &present.schema, cause).await?;
        self.save_records(Vec::from_iter((record != known).then_some(record))).await
    }

    /// Must come before any drain, which drops the changes of keyless tables that await their load.
    pub(super) async fn prepare_loads(&mut self) -> Result<()> {
        let pending = self.lane.tables.records().filter(|record| record.is_pending(&self.lane.written.backfill));
        let mut prepared = Vec::new();
        for record in pending.cloned().collect::<Vec<_>>() {
            let at_risk = self.archive_at_risk(&record);
            prepared.extend(self.lifecycle().prepared_for_load(record, at_risk));
        }
        self.save_records(prepared).await
    }

    /// Saves the table's record, if `change` makes it differ.
    pub(super) async fn change_record(
        &mut self,
        name: &TableName,
        change: impl FnOnce(&mut TableRecord),
    ) -> Result<()> {
        let Some(known) = self.lane.tables.records.get(name) else { return Ok(()) };
        let mut record = known.clone();
        change(&mut record);
        if record == *known { Ok(()) } else { self.save_records(vec![record]).await }
    }

    /// Every record passes through here, so no load can replace an archive, whatever queued it.
    pub(super) async fn save_records(&mut self, mut records: Vec<TableRecord>) -> Result<()> {
        if records.is_empty() {
            return Ok(());
        }
        self.number_loads(&mut records);
        let spare = |record| {
            let at_risk = self.archive_at_risk(&record);
            self.lifecycle().sparing_archive(record, at_risk)
        };
        let records: Vec<_> = records.into_iter().map(spare).collect();
        self.session.save_tables(&records, &[]).await?;
        self.lane.tables.records.extend(records.into_iter().map(|record| (record.schema.name.clone(), record)));
        Ok(())
    }

    pub(super) fn number_loads(&self, records: &mut [TableRecord]) {
        let goes_first = records.iter().any(|record| record.load == NEW_LOAD) && self.has_long_load();
        records.iter_mut().filter(|record| record.load == NEW_LOAD).for_each(|record| record.goes_first = goes_first);
        self.lane.tables.number_loads(records, &self.lane.written.backfill);
    }

    /// What of an archive the record's load would replace.
    fn archive_at_risk(&mut self, record: &TableRecord) -> Holding {
        if self.lifecycle().would_replace_archive(record) { self.lane.holding(record) } else { Holding::Nothing }
    }

    /// Once the log has been read past the catalog's present, no change can need what was remembered before it.
    /// Returns whether a stream must start again, because a table's columns are remembered differently now.
    pub(super) async fn drop_outdated_schemas(&mut self) -> Result<bool> {
        if self.lane.settled.position.log < self.lane.tables.captured_at {
            return Ok(false);
        }
        let skipped: BTreeSet<_> = self.lane.tables.skipped.iter().map(|skipped| &skipped.table).collect();
        let in_mirror = self.lane.target.mirror().map(|mirror| mirror.tables()).unwrap_or_default();
        let (mut changed, mut gone, mut any_changed) = (Vec::new(), Vec::new(), false);
        for (name, record) in &self.lane.tables.records {
            match self.lane.tables.present.get(name) {
                Some(table)
                    if (&table.schema, &table.storage) == (&record.schema, &record.storage)
                        && table.numbering == record.numbering
                        && record.departed.is_empty()
                        && record.earlier_columns.is_none() => {}
                Some(table @ CapturedTable { schema, numbering, .. }) => {
                    any_changed |=
                        *schema != record.schema || schema.ruled.is_some() && record.earlier_columns.is_some();
                    changed.push(TableRecord {
                        earlier_columns: None,
                        numbering: numbering.clone(),
                        ..table.taken_into(record.clone())
                    })
                }
                // It may come back, and must then be loaded: it missed changes, or its drop fell in a gap.
                None if skipped.contains(&name.to_string())
                    || self.lane.tables.skipped_ids.contains(&record.schema.id)
                    || record.generation != self.session.checkpoint.generation => {}
                // Only its record keeps a load from replacing those rows.
                None if record.may_be_only_copy() && in_mirror.contains(name) => {}
                None => gone.push(name.clone()),
            }
        }
        if self.session.last_save.is_outdated && !(changed.is_empty() && gone.is_empty()) {
            // Or a target that keeps no position could be sent that past again.
            self.session.save().await?;
        }
        self.session.save_tables(&[], &gone).await?;
        self.lane.tables.records.retain(|name, _| !gone.contains(name));
        self.save_records(changed).await.map(|()| any_changed)
    }
}
