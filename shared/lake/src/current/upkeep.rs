//! What a compaction, or `catalog register`, does for the catalog and the current tables. Each table is loaded, so one
//! that has been dropped or changed by someone else is made again.

use std::collections::BTreeSet;
use std::time::Duration;

use chrono::DateTime;
use futures_util::future::try_join_all;
use tidegate_core::{Catalog, Result, SkippedTable, TableName};

use super::follower::Follower;
use super::progress::Progress;
use super::settings::{Effort, IcebergSettings, TABLES_AT_ONCE, TimeLimit};
use crate::catalog::{self, CurrentTables};
use crate::commit::{Ledger, Table};
use crate::lake_store::LakeStore;

#[derive(Default)]
pub struct Upkeep {
    /// Absent unless a window has used this catalog: only windows decide where current tables are.
    follower: Option<Follower>,
    with_tags: Vec<TableName>,
}

impl Upkeep {
    pub async fn open(store: &LakeStore, ledger: &Ledger, settings: Option<IcebergSettings>) -> Result<Self> {
        let Some(settings) = settings else { return Ok(Self::default()) };
        let mut follower = Follower::new(store.clone(), settings);
        let is_in_use = follower.read(&ledger.record).await?;
        Ok(Self { follower: is_in_use.then_some(follower), ..Self::default() })
    }

    pub fn has_tables(&self) -> bool {
        self.follower.is_some()
    }

    /// Brings the tables in these folders up to date and tidies them. Returns false if time ran out first.
    pub async fn follow(
        &mut self,
        ledger: &Ledger,
        folders: &BTreeSet<String>,
        effort: Effort,
        limit: &TimeLimit,
    ) -> Result<bool> {
        let Some(follower) = &mut self.follower else { return Ok(true) };
        let (record, mut left) = (&ledger.record, folders.clone());
        follower.read(record).await?;
        loop {
            let pass = follower.pass(record, effort, limit, |table| left.contains(&table.folder)).await;
            follower.save().await?;
            left = pass.unfinished.iter().filter_map(|name| Some(record.tables.get(name)?.folder.clone())).collect();
            if pass.failure.is_some() || left.is_empty() || !limit.allows(Duration::ZERO) {
                return pass.failure.map_or(Ok(left.is_empty()), Err);
            }
        }
    }

    /// Returns how many tables and views the lake has in the catalog, and how many of them were written.
    pub async fn register(&mut self, ledger: &Ledger, catalog: &dyn Catalog) -> Result<(usize, usize)> {
        let Some(follower) = &mut self.follower else {
            let update = catalog::describe(&ledger.record, &ledger.store.address(), &CurrentTables::default());
            return Ok((update.tables.len(), catalog.register(&update).await?));
        };
        let counts = follower.register(&ledger.record, catalog, true).await?;
        follower.save().await.map(|()| counts)
    }

    /// Deletes the tables' unused files. Returns how many, and whether time ran out.
    pub async fn sweep(
        &mut self,
        ledger: &mut Ledger,
        folders: &BTreeSet<String>,
        limit: &TimeLimit,
    ) -> Result<(u64, bool)> {
        let (Some(follower), mut count) = (&self.follower, 0) else { return Ok((0, false)) };
        // A table that has been renamed meanwhile may have been made again under its old name, in the same place.
        ledger.refresh().await?;
        let is_meant = |table: &&Table| folders.contains(&table.folder) && follower.has_name_of(table);
        let mut tables: Vec<_> = ledger.record.tables.values().filter(is_meant).collect();
        // So that no table is always among those left over.
        fastrand::shuffle(&mut tables);
        for (index, some) in tables.chunks(TABLES_AT_ONCE).enumerate() {
            if index > 0 && !limit.allows(Duration::ZERO) {
                return Ok((count, true));
            }
            let sweeps: Vec<_> = some.iter().map(|table| follower.sweep(&ledger.record, table)).collect();
            for (table, swept) in some.iter().zip(try_join_all(sweeps).await?) {
                count += swept.files;
                self.with_tags.extend(swept.keeps_named_snapshots.then(|| table.name.clone()));
            }
        }
        Ok((count, false))
    }

    /// Where rows are left that a purge cannot remove.
    pub async fn beyond_reach(&self, ledger: &Ledger) -> Result<Vec<SkippedTable>> {
        let reason = "a tag or a branch keeps an earlier snapshot of its Iceberg table. Remove that, and purge again";
        let tagged = self.with_tags.iter().map(|table| SkippedTable::new(table, reason));
        let elsewhere = Progress::other_homes(&*ledger.store, self.follower.as_ref().map(Follower::address)).await?;
        Ok(tagged.chain(elsewhere.into_iter().map(|reason| SkippedTable::new("*", reason))).collect())
    }
}

/// Returns how many tables and views the lake has in its catalog, and how many of them were written.
pub async fn register(
    store: LakeStore,
    catalog: Option<&dyn Catalog>,
    iceberg: Option<IcebergSettings>,
    limit: &TimeLimit,
) -> Result<(usize, usize)> {
    let ledger = store.open().await?;
    let mut upkeep = Upkeep::default();
    if let Some(settings) = iceberg {
        upkeep.follower.insert(Follower::new(store, settings)).read(&ledger.record).await?;
    }
    let snapshots = |upkeep: &Upkeep| upkeep.follower.as_ref().map(Follower::snapshots).unwrap_or_default();
    let (before, folders) = (snapshots(&upkeep), ledger.record.tables.values().map(|it| it.folder.clone()).collect());
    upkeep.follow(&ledger, &folders, Effort::Compaction { written_before: DateTime::UNIX_EPOCH }, limit).await?;
    let (tables, written) = match catalog {
        Some(catalog) => upkeep.register(&ledger, catalog).await?,
        None => (0, 0),
    };
    let after = snapshots(&upkeep);
    Ok((tables + after.len(), written + after.difference(&before).count()))
}
