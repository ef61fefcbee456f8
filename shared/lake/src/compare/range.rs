//! A range of the source's rows, as keys and hashes.

use std::sync::Arc;

use tidegate_core::{KeyRange, Paced, Result, Rows};
use tokio::time::Instant;

use super::plan::Plan;
use crate::files::{Keys, compute};

/// What a scan adds for each row.
const ROW_OVERHEAD: usize = 12;

#[derive(Default)]
pub struct SourceRange {
    /// In the source's order, with their hashes.
    pub keys: Keys,
    pub hashes: Vec<u64>,
    /// The source's key before its first row.
    pub after: Option<Vec<String>>,
    /// For each lot in which it was read, the index past its rows, and its last key. Only those that differ are read again.
    pub lots: Vec<(usize, Option<Vec<String>>)>,
    pub ends_table: bool,
}

impl SourceRange {
    /// Reads on from `after` until it has `plan.memory`, or the time is up.
    pub async fn read(
        rows: &mut Paced<'_>,
        plan: &Arc<Plan>,
        after: Option<Vec<String>>,
        until: Option<Instant>,
    ) -> Result<Self> {
        let mut range = Self { after, ..Self::default() };
        let mut read = rows.next(usize::MAX).await?;
        loop {
            let size = range.keys.size() + 8 * range.hashes.len() + ROW_OVERHEAD * range.keys.len();
            let is_enough = read.last || size >= plan.memory || until.is_some_and(|until| until <= Instant::now());
            let plan = plan.clone();
            let adding = compute(move || range.add(&plan, &read).map(|()| range));
            if is_enough {
                return adding.await;
            }
            (range, read) = tokio::try_join!(adding, rows.next(usize::MAX))?;
        }
    }

    fn add(&mut self, plan: &Plan, read: &Rows) -> Result<()> {
        let batch = plan.alignment.convert(plan.source.clone(), &read.rows)?;
        self.keys.append(&plan.alignment.keys(&batch));
        self.hashes.extend(plan.slots.hashes(&plan.alignment, &batch));
        self.lots.push((self.keys.len(), read.last_key(&plan.source).or_else(|| self.reached())));
        self.ends_table = read.last;
        Ok(())
    }

    /// The key after which the source goes on.
    pub fn reached(&self) -> Option<Vec<String>> {
        self.lots.last().map_or(&self.after, |(_, key)| key).clone()
    }

    pub fn is_whole_table(&self) -> bool {
        self.after.is_none() && self.ends_table
    }

    /// The keys of the lot that has the row with this index.
    pub fn lot_of(&self, index: usize) -> KeyRange {
        let lot = self.lots.partition_point(|(end, _)| *end <= index);
        let after = lot.checked_sub(1).map_or(&self.after, |before| &self.lots[before].1).clone();
        KeyRange { after, until: self.lots[lot].1.clone() }
    }
}
