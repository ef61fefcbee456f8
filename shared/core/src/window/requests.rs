//! Doing what a person has asked of a running pipeline: pauses, resumes and repairs.

use super::work::Work;
use crate::{Result, TableName, TableRecord};

impl Work<'_> {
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

    /// Takes on the repairs that a person has asked for.
    async fn obey_repair_requests(&mut self) -> Result<()> {
        if self.session.requests.repairs.is_empty() {
            return Ok(());
        }
        self.lane.tables.captured_at = self.feed.source.log_end().await?;
        for (name, part) in self.session.requests.repairs.clone() {
            let Some(record) = self.lane.tables.record(&name).filter(|record| record.membership.is_some()) else {
                continue;
            };
            let holding = self.lane.holding(&record);
            let record = self.lifecycle().repairing_as_asked(record, part, holding);
            self.save_records(vec![record]).await?;
        }
        self.session.drop_requested_repairs().await
    }
}
