//! Looking at the source's tables, and saving the records that their [lifecycle](super::lifecycle) makes of that.

use std::time::Duration;

use tokio::time::Instant;

use super::lane::holding;
use super::lifecycle::{Drifted, left_out};
use super::tables::Backlog;
use super::work::Work;
use crate::{CapturedTable, ChangedPart, Divergence, Holding, Keeps, Result, TableRecord, Task};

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
        self.feed.has_postponed = capture.has_postponed;
        let is_set_up = self.session.checkpoint.tables_recorded;
        for skipped in self.lane.tables.skipped.iter().filter(|_| !is_set_up) {
            tracing::warn!("{} is not captured: {}", skipped.table, skipped.reason);
        }
        capture.warnings.iter().for_each(|warning| self.reporter.warnings.log_once(warning));
        let of_tables = capture.tables.iter().flat_map(|table| &table.warnings);
        let names = capture.tables.iter().map(|it| &it.schema.name);
        let parents = capture
            .tables
            .iter()
            .flat_map(|it| &it.schema.parents)
            .filter(|_| !self.settings.selection.named_by.is_empty());
        let mut of_settings = self.settings.selection.idle_rules(names.clone().chain(parents));
        of_settings.extend(self.signal_table_warning(names));
        of_settings.iter().for_each(|warning| self.reporter.warnings.log_once(warning));
        self.reporter
            .warnings
            .set_of_source(capture.warnings.iter().chain(of_tables).cloned().chain(of_settings).collect());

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
}
