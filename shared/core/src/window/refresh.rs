//! Noticing the tables that come, go and change, and numbering their loads.

use std::collections::BTreeSet;

use super::Window;
use super::tables::Backlog;
use crate::rules::rules_differ;
use crate::{Batch, CapturedTable, Drift, Entry, History, Result, Stale, TableRecord, TableSchema};

impl Window<'_> {
    /// Brings the records up to date with the source, and returns whether the stream must start again.
    pub(super) async fn refresh_tables(&mut self, backlog: Backlog) -> Result<bool> {
        let mut state = self.session.checkpoint.source_state.clone().unwrap_or_default();
        let capture = self.ports.source.capture(&mut state, &self.tables.schemas()).await?;
        (self.tables.captured_at, self.tables.skipped) = (self.ports.source.log_end().await?, capture.skipped);
        let is_set_up = self.session.checkpoint.tables_recorded;
        for skipped in self.tables.skipped.iter().filter(|_| !is_set_up) {
            tracing::warn!("{} is not captured: {}", skipped.table, skipped.reason);
        }
        capture.warnings.iter().for_each(|warning| self.warnings.log_once(warning));
        let of_tables = capture.tables.iter().flat_map(|table| &table.warnings);
        self.warnings.set_of_source(capture.warnings.iter().chain(of_tables).cloned().collect());

        let (mut changed, mut touched) = (Vec::new(), Vec::new());
        for table in &capture.tables {
            let Some(known) = self.unbroken_record(table) else {
                changed.push(self.joined_record(table, backlog));
                let lack = self
                    .settings
                    .selection
                    .exclusions
                    .lack(&table.schema.name)
                    .filter(|_| table.schema.parents.is_empty());
                let lack = lack.map(|lack| {
                    format!("{} is captured although {lack}; --strict would hold it back", table.schema.name)
                });
                table.warnings.iter().chain(&lack).for_each(|warning| self.warnings.log_once(warning));
                continue;
            };
            let record = self.record_after_drift(known.clone(), table).await?;
            if record.load != known.load { &mut changed } else { &mut touched }
                .extend((record != known).then_some(record));
        }
        let any_changed = !changed.is_empty();
        self.choose_destinations(&mut changed);
        let mut next_load = self.tables.unused_load_number(&self.written.backfill)..;
        changed.iter_mut().for_each(|record| record.load = record.load.and_then(|_| next_load.next()));
        self.tables.present = capture.tables.into_iter().map(|table| (table.schema.name.clone(), table)).collect();
        self.tables.absent = self.ports.target.mirror().map(|mirror| mirror.tables()).unwrap_or_default();
        self.tables.absent.retain(|name| !self.tables.present.contains_key(name));

        // Should a table that has left come back, it must not pass for one whose changes were all delivered.
        let left = self
            .tables
            .records
            .iter()
            .filter(|(name, record)| !self.tables.present.contains_key(name) && record.membership.is_some());
        touched.extend(left.map(|(_, record)| TableRecord { membership: None, load: None, ..record.clone() }));
        self.save_records([changed, touched].concat()).await?;
        let checkpoint = &mut self.session.checkpoint;
        // The source's new state stands on those records, and the next commit on that state.
        let is_news = checkpoint.source_state.replace(state.clone()) != Some(state) || !is_set_up;
        (checkpoint.tables_recorded, checkpoint.is_seamless) = (true, false);
        if is_news {
            self.session.save().await?;
        }
        self.obey_table_pauses().await?;
        self.prepare_loads().await?;
        Ok(any_changed)
    }

    /// The table's record, if the log has carried this very table without a break since that was made.
    fn unbroken_record(&self, table: &CapturedTable) -> Option<TableRecord> {
        let known = self.tables.records.get(&table.schema.name)?;
        let is_unbroken = known.schema.id == table.schema.id && known.membership.as_ref() == Some(&table.membership);
        (is_unbroken && known.generation == self.session.checkpoint.generation).then(|| known.clone())
    }

    /// A load that it queues has no number yet.
    async fn record_after_drift(&mut self, known: TableRecord, table: &CapturedTable) -> Result<TableRecord> {
        let (keeps_rows, cursor) = (self.ports.target.mirror().is_some(), self.written.backfill.clone());
        let (Drift { altered, is_reordered, storage }, is_pending) =
            (self.ports.source.drift(&known, table).await?, known.is_pending(&cursor));
        let key = |schema: &TableSchema| schema.key_columns().map(|c| (c.number, c.type_id)).collect::<Vec<_>>();
        // A new key voids a load's cursor, and all that a target keeps by the old one.
        let is_rekeyed =
            (keeps_rows || is_pending) && key(&known.schema) != key(&table.schema) || is_pending && is_reordered;
        let as_it_is = |record| TableRecord { schema: table.schema.clone(), storage: table.storage.clone(), ..record };
        let record = TableRecord { storage, ..known };
        if let Some(cause) = is_rekeyed.then(|| "its key has changed".to_owned()).or(altered.filter(|_| keeps_rows)) {
            let record = self.reloaded(record, &table.schema, &cause).await?;
            // A stale table's changes still arrive, in shapes that only the old record can explain.
            return Ok(if record.stale.is_some() { record } else { as_it_is(record) });
        }
        // Changes from before a new column must not replay over a load that has its values.
        if keeps_rows && is_pending && !self.has_begun(&record) && record.schema != table.schema {
            return Ok(TableRecord { not_before: Some(self.tables.captured_at), ..as_it_is(record) });
        }
        Ok(record)
    }

    /// The record of a table that is new, or back after a break. Its load, if it needs one, has no number yet.
    fn joined_record(&mut self, table: &CapturedTable, backlog: Backlog) -> TableRecord {
        let (checkpoint, schema, cursor) = (&self.session.checkpoint, &table.schema, &self.written.backfill);
        let known = self.tables.records.get(&schema.name);
        let is_intact = |known: &TableRecord| {
            let was_left_out = known.schema.id == schema.id && known.membership.is_none();
            known.generation == checkpoint.generation && !was_left_out && !known.is_pending(cursor)
        };
        let inherits_a_load = self.tables.records().any(|other| {
            let is_former_name = other.schema.id == schema.id && other.schema.name != schema.name;
            is_former_name && (other.is_pending(cursor) || other.is_paused())
        });
        let is_in_the_log = matches!(table.history, History::Logged { .. })
            && !inherits_a_load
            && checkpoint.tables_recorded
            && known.is_none_or(is_intact);
        let is_vouched_for = checkpoint.is_seamless
            && known.is_some_and(|known| {
                known.membership.is_some()
                    && !known.is_pending(cursor)
                    && (self.ports.target.mirror().is_none() || !rules_differ(&known.schema, schema))
            });
        // To a target that keeps rows, a new name or a new table under an old one is worth nothing without them.
        let has_rows_elsewhere = self.ports.target.mirror().is_some()
            && !schema.holds_documents()
            && (known.is_some() || self.tables.records.values().any(|other| other.schema.id == schema.id));
        let must_load = matches!(table.history, History::Missed | History::Logged { needs_first_load: true })
            || known.is_some_and(|known| known.generation != checkpoint.generation || known.schema.id == schema.id)
            || inherits_a_load
            || has_rows_elsewhere;
        let loads = !is_in_the_log && !is_vouched_for && self.settings.selection.loads(&schema.name, must_load);
        let has_a_gap = known.is_some() && !is_in_the_log && !is_vouched_for && self.ports.target.mirror().is_some();
        let gap = has_a_gap.then(|| Stale::Altered("it has missed changes, and its snapshot is `never`".to_owned()));
        TableRecord {
            schema: schema.clone(),
            membership: Some(table.membership.clone()),
            generation: checkpoint.generation,
            storage: table.storage.clone(),
            stale: known.and_then(|known| known.stale.clone()).or(gap).filter(|_| !loads),
            destination: known.and_then(|known| known.destination.clone()),
            load: loads.then_some(0),
            not_before: (backlog == Backlog::None).then_some(0),
            repeats: known.is_some() || (checkpoint.tables_recorded && table.history != History::Missed),
            exact_at: None,
        }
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

    /// Queues a load of each table that `batch` asks to have reloaded, before the batch can be committed. Returns
    /// whether it asked for any.
    pub(super) async fn queue_reloads(&mut self, batch: &Batch) -> Result<bool> {
        let asked =
            batch.entries.iter().filter_map(|entry| if let Entry::Reload(name) = entry { Some(name) } else { None });
        let asked: BTreeSet<_> = asked.collect();
        if !asked.is_empty() {
            // For every target: the source may have something to put on record before the batch is committed.
            self.refresh_tables(Backlog::Unknown).await?;
        }
        let keeps_rows = self.ports.target.mirror().is_some();
        for name in asked.iter().filter(|_| keeps_rows) {
            self.reload(name, "it gained or lost rows that the log does not carry").await?;
        }
        Ok(!asked.is_empty())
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
        let skipped: BTreeSet<_> = self.tables.skipped.iter().map(|skipped| &skipped.table).collect();
        let (mut changed, mut gone, mut any_changed) = (Vec::new(), Vec::new(), false);
        for (name, record) in &self.tables.records {
            match self.tables.present.get(name) {
                Some(table) if (&table.schema, &table.storage) == (&record.schema, &record.storage) => {}
                Some(CapturedTable { schema, storage, .. }) => {
                    any_changed |= *schema != record.schema;
                    changed.push(TableRecord { schema: schema.clone(), storage: storage.clone(), ..record.clone() })
                }
                // It may come back, and must then be loaded: it missed changes, or its drop fell in a gap.
                None if skipped.contains(&name.to_string())
                    || record.generation != self.session.checkpoint.generation => {}
                None => gone.push(name.clone()),
            }
        }
        self.session.save_tables(&[], &gone).await?;
        self.tables.records.retain(|name, _| !gone.contains(name));
        self.save_records(changed).await.map(|()| any_changed)
    }
}
