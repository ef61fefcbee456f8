//! Telling a mirror what each table looks like now, and how far its rows can be trusted.

use super::work::Work;
use crate::{
    Holding, PartitionDrop, Present, Refill, Result, Stale, Standing, TableName, TableRecord, TableSchema, TableState,
};

impl Work<'_> {
    /// Brings the target's idea of each table up to the catalog's, and commits that. Call only where a commit may fall.
    pub(super) async fn describe_tables(&mut self) -> Result<()> {
        let has_commit_coming = self.lane.has_writes() && self.lane.written != self.lane.settled;
        self.describe_present(|_| true).await?;
        for name in std::mem::take(&mut self.lane.tables.absent) {
            let skipped = self.lane.tables.skipped.iter().find(|skipped| skipped.table == name.to_string());
            let standing = match skipped {
                _ if !self.settings.selection.includes(&name) => {
                    let exclusion = self.settings.selection.exclusions.reason(&name);
                    Standing::Stale(
                        exclusion.map_or("--tables leaves it out".into(), |why| format!("it is left out ({why})")),
                    )
                }
                Some(skipped) if self.lane.tables.record(&name).is_some() => Standing::Stale(skipped.reason.clone()),
                _ => Standing::Dropped,
            };
            // Where the source forgets rows and the mirror keeps them, its copy may be the only one.
            let expires = !self.settings.selection.append_only.matches(&name)
                && self.settings.selection.on_partition_drop(&name) != Some(PartitionDrop::Keep)
                && !self.lane.tables.records.get(&name).is_some_and(TableRecord::may_be_only_copy);
            self.lane.target.mirror().into_iter().for_each(|it| it.set_aside(&name, standing.clone(), expires));
        }
        if self.lane.has_writes() && !has_commit_coming { self.settle().await } else { Ok(()) }
    }

    /// The same for some of the present tables, as part of the next commit.
    pub(super) async fn describe_present(&mut self, is_due: fn(&TableSchema) -> bool) -> Result<()> {
        let present = self.lane.tables.present_schemas();
        let Some(mirror) = self.lane.target.mirror() else { return Ok(()) };
        mirror
            .follow_renames(&present, &self.settings.selection.append_only, self.session.checkpoint.generation)
            .await?;
        for table in present.into_iter().filter(|table| is_due(table)) {
            if self.describe_table(&table.name) {
                continue;
            }
            let cause = "the log cannot tell how its columns have changed";
            match self.lane.tables.record(&table.name).filter(|record| self.is_seemingly_empty_archive(record)) {
                Some(archive) => {
                    let stale = self.lifecycle().stale_archive(archive, cause);
                    self.save_records(vec![stale]).await?;
                }
                None => self.reload(&table.name, cause).await?,
            }
            self.describe_table(&table.name);
        }
        Ok(())
    }

    /// Whether a new load would find nothing of an archive to spare. Its rows may yet be in a buffer, or in the log.
    fn is_seemingly_empty_archive(&mut self, record: &TableRecord) -> bool {
        !record.is_pending(&self.lane.written.backfill)
            && self.lifecycle().is_archive(&record.schema.name)
            && self.lane.holding(record) == Holding::Nothing
    }

    fn describe_table(&mut self, name: &TableName) -> bool {
        let (Some(mirror), Some(record)) = (self.lane.target.mirror(), self.lane.tables.captured(name)) else {
            return true;
        };
        let standing = match record.state(&self.lane.written.backfill) {
            TableState::Live | TableState::LeftOut => Standing::Current,
            TableState::Loading(_) if record.refill == Refill::Merge => {
                Standing::Stale("the rows that it has missed are still being added".to_owned())
            }
            TableState::Loading(load) => Standing::Loading(record.load_in_mirror().unwrap_or(load)),
            TableState::Repairing(_) => Standing::Repairing,
            TableState::Stale(stale) => Standing::Stale(stale.cause().to_owned()),
            TableState::Paused => Standing::Stale(Stale::Paused.cause().to_owned()),
        };
        let (generation, highest_column) = (record.generation, self.lane.tables.highest_column(name));
        mirror.follow(&Present { schema: &record.schema, generation, highest_column }, standing)
    }
}
