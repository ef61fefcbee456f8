//! Obeying the rows that are inserted into the signal table.
//!
//! A signal is on record before its batch goes to the target, so no position passes it unobeyed. The load that it asks
//! for starts only past it, so the first commit of that load also keeps the signal from being read again.

use super::tables::Backlog;
use super::work::Work;
use crate::signal::{LoadKind, Signal, SignalRow, Wanted};
use crate::{Batch, Result, TableName, TableRecord, TableState};

impl Work<'_> {
    /// Returns whether it looked at the tables.
    pub(super) async fn obey_signals(&mut self, batch: &Batch) -> Result<bool> {
        let Some(signal_table) = &self.settings.signal_table else { return Ok(false) };
        let mut has_looked = false;
        for change in batch.changes().filter(|change| is_named(&change.table.name, signal_table)) {
            let Some(row) = SignalRow::of(change) else { continue };
            match row.read() {
                Ok(Signal::Load(wanted, kind)) => {
                    // It may name a table that has just joined.
                    if !std::mem::replace(&mut has_looked, true) {
                        self.refresh_tables(Backlog::Unknown).await?;
                    }
                    let not_before = self.lane.tables.captured_at.max(change.position.log + 1);
                    self.load_as_signalled(&row.id, &wanted, kind, not_before).await?;
                }
                Ok(Signal::Stop(wanted)) => self.stop_as_signalled(&row.id, &wanted).await?,
                Ok(Signal::Log(message)) => tracing::info!("signal `{}` says: {message:.2000}", row.id),
                Ok(Signal::Watermark) => {}
                Err(reason) => self.reporter.warnings.notice(format!("signal `{}` was not obeyed: {reason}", row.id)),
            }
        }
        Ok(has_looked)
    }

    /// For as long as the signal table is not captured.
    pub(super) fn signal_table_warning<'a>(&self, mut captured: impl Iterator<Item = &'a TableName>) -> Option<String> {
        let name = self.settings.signal_table.as_ref()?;
        (!captured.any(|table| is_named(table, name))).then(|| {
            format!("the signal table {name} is not captured. It must exist, have a key, and be in the publication")
        })
    }

    async fn load_as_signalled(&mut self, id: &str, wanted: &[Wanted], kind: LoadKind, not_before: u64) -> Result<()> {
        let present: Vec<_> = self.lane.tables.present.keys().cloned().collect();
        for Wanted { text, .. } in wanted.iter().filter(|it| !present.iter().any(|table| it.matches(table))) {
            self.reporter.warnings.notice(format!("signal `{id}` names {text:.200}, which matches no captured table"));
        }
        let (mut queued, mut optional) = (Vec::new(), Vec::new());
        for name in present.iter().filter(|table| wanted.iter().any(|it| it.matches(table))) {
            let Some(record) = self.lane.tables.record(name) else { continue };
            let has_key = !self.lane.tables.present[name].schema.key.is_empty();
            let needs_blocking = (kind == LoadKind::Incremental && !has_key)
                .then_some("it has no key, so it needs a blocking snapshot, which begins with a truncate event");
            if let Some(obstacle) = self.lifecycle().obstacle_to_reload(&record).or(needs_blocking) {
                self.reporter.warnings.notice(format!("signal `{id}` did not load {name}: {obstacle}"));
                continue;
            }
            tracing::info!("{name} will be loaded again, as signal `{id}` asks");
            optional.push(match record.state(&self.lane.written.backfill) {
                TableState::Loading(_) => record.is_incremental,
                state => state == TableState::Live,
            });
            queued.push(self.lifecycle().reloaded_as_asked(record, not_before));
        }
        self.number_loads(&mut queued);
        for (record, is_optional) in queued.iter_mut().zip(optional) {
            record.is_incremental = is_optional && kind == LoadKind::Incremental;
        }
        self.save_records(queued).await
    }

    /// A load that the target needs goes on.
    async fn stop_as_signalled(&mut self, id: &str, wanted: &[Wanted]) -> Result<()> {
        let is_meant = |it: &&TableRecord| wanted.is_empty() || wanted.iter().any(|name| name.matches(&it.schema.name));
        let mut stopped = Vec::new();
        for record in self.lane.tables.pending_loads(&self.lane.written.backfill).into_iter().filter(is_meant) {
            let name = &record.schema.name;
            if record.is_incremental {
                tracing::info!("the load of {name} is stopped, as signal `{id}` asks");
                let record = record.clone();
                stopped.push(TableRecord { load: None, parked: None, hold: None, is_incremental: false, ..record });
            } else {
                let reason = "it is not an incremental snapshot";
                self.reporter.warnings.notice(format!("signal `{id}` did not stop the load of {name}: {reason}"));
            }
        }
        self.save_records(stopped).await
    }
}

/// `name` is `schema.table`, without quotes.
fn is_named(table: &TableName, name: &str) -> bool {
    name.strip_prefix(&table.schema).and_then(|rest| rest.strip_prefix('.')) == Some(&table.name)
}
