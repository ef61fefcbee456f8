//! Looking at the source's tables, and saving the records that their [lifecycle](super::lifecycle) makes of that.

use std::collections::{BTreeMap, BTreeSet};

use super::lifecycle::{Drifted, left_out};
use super::tables::Backlog;
use super::work::Work;
use crate::{Batch, CapturedTable, Entry, Holding, Result, TableName, TableRecord, TableSchema};

impl Work<'_> {
    /// Brings the records up to date with the source, and returns whether the stream must start again.
    pub(super) async fn refresh_tables(&mut self, backlog: Backlog) -> Result<bool> {
        let mut state = self.session.checkpoint.source_state.clone().unwrap_or_default();
        let capture = self.feed.source.capture(&mut state, &self.lane.tables.schemas()).await?;
        self.lane.tables.captured_at = self.feed.source.log_end().await?;
        self.lane.tables.skipped = capture.skipped;
        self.lane.tables.skipped_ids = capture.skipped_ids;
        let is_set_up = self.session.checkpoint.tables_recorded;
        for skipped in self.lane.tables.skipped.iter().filter(|_| !is_set_up) {
            tracing::warn!("{} is not captured: {}", skipped.table, skipped.reason);
        }
        capture.warnings.iter().for_each(|warning| self.reporter.warnings.log_once(warning));
        let of_tables = capture.tables.iter().flat_map(|table| &table.warnings);
        self.reporter.warnings.set_of_source(capture.warnings.iter().chain(of_tables).cloned().collect());

        let (mut changed, mut touched) = (Vec::new(), Vec::new());
        for table in &capture.tables {
            if let Some(known) = self.lifecycle().unbroken(table) {
                let record = self.record_after_drift(known.clone(), table).await?;
                if record.load != known.load { &mut changed } else { &mut touched }
                    .extend((record != known).then_some(record));
                continue;
            }
            changed.push(match self.lifecycle().before_rename(table) {
                Some(former) => {
                    TableRecord { schema: table.schema.clone(), ..self.record_after_drift(former, table).await? }
                }
                None => {
                    self.check_partitions(table).await?;
                    self.lifecycle().joined(table, backlog)
                }
            });
            let (name, exclusions) = (&table.schema.name, &self.settings.selection.exclusions);
            let lack = exclusions.lack(name).filter(|_| table.schema.parents.is_empty());
            let lack = lack.map(|lack| format!("{name} is captured although {lack}; --strict would hold it back"));
            table.warnings.iter().chain(&lack).for_each(|warning| self.reporter.warnings.log_once(warning));
        }
        let any_changed = !changed.is_empty();
        self.choose_topics(&mut changed);
        self.lane.tables.present = capture.tables.into_iter().map(|table| (table.schema.name.clone(), table)).collect();
        self.lane.tables.absent = self.lane.target.mirror().map(|mirror| mirror.tables()).unwrap_or_default();
        self.lane.tables.absent.retain(|name| !self.lane.tables.present.contains_key(name));

        let left = self
            .lane
            .tables
            .records
            .iter()
            .filter(|(name, record)| !self.lane.tables.present.contains_key(name) && record.membership.is_some());
        touched.extend(left.map(|(_, record)| left_out(record.clone())));
        let records = changed.into_iter().chain(touched);
        let records =
            records.map(|record| self.lane.tables.with_earlier_columns(record, backlog, !is_set_up)).collect();
        self.save_records(records).await?;
        let checkpoint = &mut self.session.checkpoint;
        // The source's new state stands on those records, and the next commit on that state.
        let has_changed = checkpoint.source_state.replace(state.clone()) != Some(state);
        let is_news = has_changed && !capture.state_can_wait || !is_set_up;
        checkpoint.tables_recorded = true;
        checkpoint.is_seamless = false;
        if is_news {
            self.session.save().await?;
        }
        self.obey_table_pauses().await?;
        self.prepare_loads().await?;
        Ok(any_changed)
    }

    /// A table that joins again is loaded whatever its drift, but the column rules may refuse its new partitions.
    async fn check_partitions(&mut self, table: &CapturedTable) -> Result<()> {
        let is_it = |record: &&TableRecord| !table.partitions.is_empty() && record.schema.id == table.schema.id;
        for former in self.lane.tables.records.values().filter(is_it) {
            self.feed.source.drift(former, table).await?;
        }
        Ok(())
    }

    async fn record_after_drift(&mut self, known: TableRecord, table: &CapturedTable) -> Result<TableRecord> {
        let drift = self.feed.source.drift(&known, table).await?;
        if known.storage != table.storage || known.schema != table.schema {
            // Only now is the log sure to have what the look saw.
            self.lane.tables.captured_at = self.feed.source.log_end().await?;
        }
        let has_begun_load = known.is_pending(&self.lane.written.backfill) && self.lane.has_begun_load(&known);
        match self.lifecycle().drifted(known, table, drift, has_begun_load) {
            Drifted::Settled(record) => Ok(record),
            Drifted::Diverged(record, cause) => {
                let record = self.reloaded(record, &table.schema, &cause).await?;
                // A stale table's changes still arrive, in shapes that only the old record can explain.
                Ok(if record.stale.is_some() { record } else { table.taken_into(record) })
            }
        }
    }

    async fn reloaded(&mut self, record: TableRecord, present: &TableSchema, cause: &str) -> Result<TableRecord> {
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

    /// A name that needs no escaping has the first claim on its topic.
    fn choose_topics(&mut self, joined: &mut [TableRecord]) {
        let Some(topics) = self.lane.target.topics() else { return };
        for known in self.lane.tables.records() {
            known.destination.iter().for_each(|topic| topics.keep(&known.schema.name, topic));
        }
        let is_plain = |part: &str| part.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
        let mut unnamed: Vec<_> = joined.iter_mut().filter(|record| record.destination.is_none()).collect();
        unnamed.sort_by_key(|record| !(is_plain(&record.schema.name.schema) && is_plain(&record.schema.name.name)));
        for record in unnamed {
            record.destination = Some(topics.choose(&record.schema.name));
        }
    }

    /// Looks at the tables again if `batch` asks for that, and queues the loads that it needs, before it can be
    /// committed. Returns whether it looked.
    pub(super) async fn refresh_for(&mut self, batch: &Batch) -> Result<bool> {
        let needs_a_look = |entry: &Entry| match entry {
            Entry::Stray(stray) => !self.lane.tables.has_partition(stray.root, stray.id),
            _ => matches!(entry, Entry::Reload(_) | Entry::Refresh),
        };
        if !batch.entries.iter().any(needs_a_look) {
            return Ok(false);
        }
        self.refresh_tables(Backlog::Unknown).await?;
        let mut causes = BTreeMap::new();
        for entry in &batch.entries {
            match entry {
                Entry::Reload(name) => _ = causes.insert(name, "the log does not explain some of its rows"),
                Entry::Stray(stray) if !self.lane.tables.has_partition(stray.root, stray.id) => {
                    causes.extend(stray.to_reload.iter().map(|name| (name, "a partition was detached or dropped")));
                }
                _ => {}
            }
        }
        for (name, cause) in causes {
            self.reload(name, cause).await?;
        }
        // The batch may be ahead of the columns that the target knows, and no commit may show it so.
        self.describe_present(|table| !table.holds_documents()).await?;
        Ok(true)
    }

    /// Sets aside the tables that a person has paused, and queues the loads of those that they have resumed.
    pub(super) async fn obey_table_pauses(&mut self) -> Result<()> {
        let is_asked = |record: &TableRecord| self.session.requests.paused_tables.contains(&record.schema.name);
        let due: Vec<_> = self.lane.tables.records().filter(|it| is_asked(it) != it.is_paused()).cloned().collect();
        let lifecycle = self.lifecycle();
        let obey = |it: TableRecord| if it.is_paused() { lifecycle.resumed(it) } else { lifecycle.paused(it) };
        let changed = due.into_iter().map(obey).collect();
        self.save_records(changed).await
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

    /// Every record passes through here, so no load can replace an archive, whatever queued it.
    pub(super) async fn save_records(&mut self, mut records: Vec<TableRecord>) -> Result<()> {
        self.lane.tables.number_loads(&mut records, &self.lane.written.backfill);
        let spare = |record| {
            let at_risk = self.archive_at_risk(&record);
            self.lifecycle().sparing_archive(record, at_risk)
        };
        let records: Vec<_> = records.into_iter().map(spare).collect();
        self.session.save_tables(&records, &[]).await?;
        self.lane.tables.records.extend(records.into_iter().map(|record| (record.schema.name.clone(), record)));
        Ok(())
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
        let (mut changed, mut gone, mut any_changed) = (Vec::new(), Vec::new(), false);
        for (name, record) in &self.lane.tables.records {
            match self.lane.tables.present.get(name) {
                Some(table)
                    if (&table.schema, &table.storage) == (&record.schema, &record.storage)
                        && table.numbering == record.numbering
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
