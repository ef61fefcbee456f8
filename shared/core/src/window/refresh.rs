//! Looking at the source's tables, and saving the records that their [lifecycle](super::lifecycle) makes of that.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use tokio::time::Instant;

use super::lane::holding;
use super::lifecycle::{Drifted, left_out};
use super::tables::{Backlog, NEW_LOAD};
use super::work::Work;
use crate::{
    Batch, CapturedTable, ChangedPart, Divergence, Entry, Holding, Keeps, Part, PartitionDrop, Result, StrayPartition,
    TableName, TableRecord, TableSchema, Task,
};

/// How often a long window looks for tables that came or went.
pub const REFRESH_INTERVAL: Duration = Duration::from_secs(10);

impl Work<'_> {
    /// Brings the records up to date with the source, and returns whether the stream must start again.
    pub(super) async fn refresh_tables(&mut self, backlog: Backlog) -> Result<bool> {
        let mut state = self.session.checkpoint.source_state.clone().unwrap_or_default();
        let capture = self.feed.source.capture(&mut state, &self.lane.tables.schemas()).await?;
        self.lane.tables.captured_at = self.feed.source.log_end().await?;
        self.lane.tables.looked_at = Some(Instant::now());
        self.lane.tables.skipped = capture.skipped;
        self.lane.tables.skipped_ids = capture.skipped_ids;
        let is_set_up = self.session.checkpoint.tables_recorded;
        for skipped in self.lane.tables.skipped.iter().filter(|_| !is_set_up) {
            tracing::warn!("{} is not captured: {}", skipped.table, skipped.reason);
        }
        capture.warnings.iter().for_each(|warning| self.reporter.warnings.log_once(warning));
        let of_tables = capture.tables.iter().flat_map(|table| &table.warnings);
        let idle_rules = self.settings.selection.idle_partition_rules(capture.tables.iter().map(|it| &it.schema.name));
        idle_rules.iter().for_each(|warning| self.reporter.warnings.log_once(warning));
        self.reporter
            .warnings
            .set_of_source(capture.warnings.iter().chain(of_tables).cloned().chain(idle_rules).collect());

        if let Some(mirror) = self.lane.target.mirror() {
            let present: Vec<_> = capture.tables.iter().map(|table| table.schema.clone()).collect();
            mirror
                .follow_renames(&present, &self.settings.selection.append_only, self.session.checkpoint.generation)
                .await?;
        }
        let (mut changed, mut touched) = (Vec::new(), Vec::new());
        for table in &capture.tables {
            if let Some(known) = self.lifecycle().unbroken(table) {
                let record = self.record_after_drift(known.clone(), table).await?;
                let record = self.lifecycle().with_obstacle(record, table);
                let is_reshaped = record.repair != known.repair && known.schema != table.schema;
                if record.load != known.load || is_reshaped { &mut changed } else { &mut touched }
                    .extend((record != known).then_some(record));
                continue;
            }
            let record = self.record_after_break(table, backlog).await?;
            changed.push(self.lifecycle().with_obstacle(record, table));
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
        checkpoint.repairs_the_gap = false;
        if is_news {
            self.session.save().await?;
        }
        self.obey_requests().await?;
        self.repair_known_differences().await?;
        self.prepare_loads().await?;
        Ok(any_changed)
    }

    pub(super) async fn refresh_tables_if_due(&mut self) -> Result<()> {
        if self.lane.tables.looked_at.is_none_or(|at| at.elapsed() >= REFRESH_INTERVAL) {
            self.refresh_tables(Backlog::Unknown).await?;
            self.describe_tables().await?;
        }
        Ok(())
    }

    /// Rows that are read replace every change before them, so they must have each column that any of those had.
    pub(super) async fn look_before_reading(&mut self) -> Result<()> {
        let has_streamed = self.feed.stream.is_some();
        self.feed.close_stream().await;
        self.drop_outdated_schemas().await?;
        if has_streamed {
            self.refresh_tables(Backlog::Unknown).await?;
            self.describe_tables().await?;
        }
        Ok(())
    }

    /// For a table that is new, renamed, or back after a break.
    async fn record_after_break(&mut self, table: &CapturedTable, backlog: Backlog) -> Result<TableRecord> {
        let held = holding(&mut *self.lane.target, table, self.session.checkpoint.generation);
        if let Some(former) = self.lifecycle().before_rename(table, held) {
            let record = self.record_after_drift(former, table).await?;
            return Ok(self.lifecycle().renamed(record, table));
        }
        let parts = self.parts_changed_in_break(table).await?;
        let can_compare = self.lane.repairer().is_some();
        let mut lifecycle = self.lifecycle();
        let (name, mut record) = (&table.schema.name, lifecycle.joined(table, backlog));
        if held == Holding::Nothing
            && !lifecycle.tables.records.contains_key(name)
            && !record.parts_with_own_rows().is_empty()
        {
            lifecycle.warnings.notice(format!("the rows that only the lake has of {name} stay under its former name"));
            (record.keeps, record.kept_parts) = (Keeps::Nothing, Vec::new());
        }
        let record = lifecycle.with_keeping(record, name);
        let record = lifecycle.keeping_parts(record, &parts);
        Ok(if can_compare && held == Holding::Rows { lifecycle.after_gap(record) } else { record })
    }

    /// A table that joins again is read again whatever its drift. But the column rules may refuse its new partitions, and
    /// the rows of those that have left may have to stay.
    async fn parts_changed_in_break(&mut self, table: &CapturedTable) -> Result<Vec<ChangedPart>> {
        let (is_it, mut parts) = (|record: &&TableRecord| record.schema.id == table.schema.id, Vec::new());
        let may_have_parts = |record: &&TableRecord| !table.partitions.is_empty() || record.keeps == Keeps::Partitions;
        for former in self.lane.tables.records.values().filter(is_it).filter(may_have_parts) {
            parts.extend(self.feed.source.drift(former, table).await?.parts);
        }
        Ok(parts)
    }

    async fn record_after_drift(&mut self, known: TableRecord, table: &CapturedTable) -> Result<TableRecord> {
        let known = self.lifecycle().with_keeping(known, &table.schema.name);
        let mut drift = self.feed.source.drift(&known, table).await?;
        if known.storage != table.storage || known.schema != table.schema {
            // Only now is the log sure to have what the look saw.
            self.lane.tables.captured_at = self.feed.source.log_end().await?;
        }
        let mirror = self.lane.target.mirror();
        let is_logged = |column: &&String| mirror.as_ref().is_some_and(|it| it.has_logged(&table.schema.name, column));
        if let Some(column) = drift.doubted_columns.iter().find(is_logged) {
            let cause = format!("column \"{column}\" may have the name of an earlier column");
            drift.divergence.get_or_insert(Divergence::Altered(cause));
        }
        let has_begun_load = known.is_pending(&self.lane.written.backfill) && self.lane.has_begun_load(&known);
        let (record, cause, tasks) = match self.lifecycle().drifted(known, table, drift, has_begun_load) {
            Drifted::Settled(record) => return Ok(record),
            Drifted::Diverged { record, cause, tasks } => (record, cause, tasks),
        };
        let held = holding(&mut *self.lane.target, table, record.generation);
        let waits_for_its_load = has_begun_load && !tasks.contains(&Task::WHOLE) && !tasks.is_empty();
        if self.lane.repairer().is_some() && (waits_for_its_load || self.lifecycle().can_repair(&record, &tasks, held))
        {
            // Its changes still arrive, in shapes that only the old record can explain.
            return Ok(self.lifecycle().repairing(record, &cause, tasks));
        }
        let record = self.reloaded(record, &table.schema, &cause).await?;
        // So do a stale table's.
        Ok(if record.stale.is_some() { record } else { table.taken_into(record) })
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
        let ids_before: BTreeMap<_, _> =
            self.lane.tables.present.iter().map(|(name, table)| (name.clone(), table.schema.id)).collect();
        self.refresh_tables(Backlog::Unknown).await?;
        let mut causes = BTreeMap::new();
        for entry in &batch.entries {
            match entry {
                Entry::Reload(name) => _ = causes.insert(name, "the log does not explain some of its rows"),
                Entry::Stray(stray) if !self.lane.tables.has_partition(stray.root, stray.id) => {
                    for name in &stray.to_reload {
                        if !self.settle_stray(name, stray).await? {
                            causes.insert(name, "a partition was detached or dropped");
                        }
                    }
                }
                _ => {}
            }
        }
        for (name, cause) in causes {
            let renamed = ids_before.get(name).and_then(|id| self.lane.tables.present_name(name, *id));
            for name in BTreeSet::from_iter(renamed.into_iter().chain([name]).cloned()) {
                self.repair_or_reload(&name, cause).await?;
            }
        }
        // The batch may be ahead of the columns that the target knows, and no commit may show it so.
        self.describe_present(|table| !table.holds_documents()).await?;
        Ok(true)
    }

    /// Returns whether the rows that `table` has had from that partition are being removed already, or are to stay.
    async fn settle_stray(&mut self, table: &TableName, stray: &StrayPartition) -> Result<bool> {
        let Some(root) = self.lane.tables.record(table).filter(|record| record.schema.id == stray.root) else {
            return Ok(false);
        };
        let keeps = root.keeps != Keeps::Nothing
            && self.settings.selection.on_partition_drop(table) != Some(PartitionDrop::Delete);
        if root.departed.contains(&stray.id) || !keeps {
            return Ok(root.departed.contains(&stray.id));
        }
        // No look has seen its bounds.
        let record = self.lifecycle().keeping(root, Part::default(), false);
        self.change_record(table, |root| *root = record).await.map(|()| true)
    }

    /// Whether a person has paused the pipeline, or the table that is being read.
    pub(super) async fn is_asked_to_stop(&mut self, table: Option<&TableName>) -> Result<bool> {
        self.session.reread_requests_if_due().await?;
        let requests = &self.session.requests;
        Ok(requests.paused || table.is_some_and(|table| requests.paused_tables.contains(table)))
    }

    pub(super) async fn obey_requests(&mut self) -> Result<()> {
        self.obey_table_pauses().await?;
        self.obey_repair_requests().await
    }

    /// Sets aside the tables that a person has paused, and queues the loads of those that they have resumed.
    async fn obey_table_pauses(&mut self) -> Result<()> {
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
        let goes_first = records.iter().any(|record| record.load == NEW_LOAD) && self.has_long_load();
        records.iter_mut().filter(|record| record.load == NEW_LOAD).for_each(|record| record.goes_first = goes_first);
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
                None if !record.kept_parts.is_empty() && in_mirror.contains(name) => {}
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
