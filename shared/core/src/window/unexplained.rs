//! Changes that the last look at the tables does not explain.

use std::collections::{BTreeMap, BTreeSet};

use super::tables::Backlog;
use super::work::Work;
use crate::{Batch, Entry, Keeps, Part, PartitionDrop, Result, StrayPartition, TableName};

impl Work<'_> {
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
}
