//! Letting one load go ahead of others.
//!
//! The target's stamp has room for one cursor, and every load with a lower number counts as finished. So before a load
//! starts out of turn, each that it passes gets a later number, and its cursor moves into its table's record.

use super::work::Work;
use crate::{ParkedLoad, Result, TableRecord};

impl Work<'_> {
    /// Makes `chosen` the first of the loads.
    pub(super) async fn go_ahead(&mut self, chosen: &TableRecord) -> Result<()> {
        let pending = self.lane.tables.pending_loads(&self.lane.written.backfill);
        let mut passed: Vec<_> = pending.into_iter().filter(|record| record.load < chosen.load).cloned().collect();
        if passed.iter().any(|record| self.lane.has_begun_load(record)) {
            // Even with nothing to write: after it, a frozen predecessor can no longer move the cursor.
            self.commit().await?;
        }
        let numbers = self.lane.tables.next_load_numbers(&self.lane.written.backfill);
        for (record, number) in passed.iter_mut().zip(numbers) {
            record.parked = self.parked(record);
            record.load = Some(number);
        }
        let first = self.lane.tables.record(&chosen.schema.name).filter(|record| record.goes_first);
        passed.extend(first.map(|record| TableRecord { goes_first: false, ..record }));
        self.save_records(passed).await
    }

    fn parked(&mut self, record: &TableRecord) -> Option<ParkedLoad> {
        let (parked_as, begun_as) = record.load.zip(record.load_in_mirror())?;
        let progress = self.session.checkpoint.load_progress.clone().filter(|progress| progress.load == parked_as);
        let progress = progress.or_else(|| record.parked.as_ref()?.progress.clone());
        let after = self.lane.loaded_to(record);
        self.lane.has_begun_load(record).then_some(ParkedLoad { begun_as, parked_as, after, progress })
    }

    /// A target whose every write is a commit may have taken more of a load from a frozen window since it was parked.
    pub(super) async fn catch_up_parked_load(&mut self) -> Result<()> {
        let cursor = &self.lane.written.backfill;
        let is_behind =
            |it: &ParkedLoad| it.parked_as == cursor.load && cursor.after.is_some() && it.after != cursor.after;
        let mut behind: Vec<_> = self
            .lane
            .tables
            .records()
            .filter(|record| record.parked.as_ref().is_some_and(is_behind))
            .cloned()
            .collect();
        for parked in behind.iter_mut().filter_map(|record| record.parked.as_mut()) {
            parked.after = cursor.after.clone();
        }
        self.save_records(behind).await
    }

    /// Whether a load that is queued now would have to wait for one that has already taken a whole turn.
    pub(super) fn has_long_load(&self) -> bool {
        let running = self.session.checkpoint.load_progress.as_ref().filter(|progress| progress.rows > 0);
        let pending = self.lane.tables.pending_loads(&self.lane.written.backfill);
        running.is_some_and(|progress| pending.iter().any(|record| record.load == Some(progress.load)))
    }
}
