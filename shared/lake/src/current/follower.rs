//! Gives each table that trails the lake a turn, and keeps the catalog's names and views in step with them.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant};

use chrono::{TimeDelta, Utc};
use futures_util::{StreamExt, stream};
use tidegate_core::stored::{Stored, digest};
use tidegate_core::window::before;
use tidegate_core::{Catalog, Class, Error, ErrorKind, Owner, Result, Standing};
use tokio::sync::Mutex;

use super::home::{self, Home, Place};
use super::job::{Job, Turn};
use super::progress::{Followed, IcebergStatus, Progress};
use super::settings::{Effort, IcebergCatalog, IcebergSettings, TimeLimit};
use super::state::{Goal, Wanted};
use super::sweep::{Swept, sweep};
use crate::catalog::{self, CurrentTables};
use crate::commit::{Record, Table};
use crate::lake_store::LakeStore;
use crate::sql::Pinned;

const TABLES_AT_ONCE: usize = 8;
/// After this many, the catalog is taken to be down, and the other tables wait for the next pass.
const MOST_FAILURES_IN_A_ROW: usize = 8;

pub struct Follower {
    store: LakeStore,
    root: String,
    home: Arc<dyn Home>,
    settings: IcebergSettings,
    pub(super) progress: Progress,
    /// As it was last read or saved.
    saved: String,
}

/// What a pass has left undone.
#[derive(Default)]
pub struct Pass {
    /// The tables that were due, and need another turn.
    pub unfinished: Vec<String>,
    /// When the next table that is waiting out its freshness will be due.
    pub next_due: Option<Instant>,
    pub failure: Option<Error>,
}

impl Follower {
    /// Also returns whether any window has used this catalog.
    pub async fn open(store: LakeStore, settings: IcebergSettings, lake_id: &str) -> Result<(Self, bool)> {
        let (lake, home) = (&*store.blobs, home::of(&settings.catalog, &store.blobs));
        let found = Progress::read(lake, lake_id, &home.address()).await?;
        let (is_in_use, saved) = (found.is_some(), found.as_ref().map(Stored::encode).unwrap_or_default());
        let progress = found.unwrap_or_else(|| Progress::new(lake, lake_id, &home.address()));
        Ok((Self { root: lake.address(), store, home, settings, progress, saved }, is_in_use))
    }

    pub fn address(&self) -> &str {
        &self.progress.home
    }

    pub fn snapshots(&self) -> BTreeSet<i64> {
        self.progress.tables.values().filter_map(|followed| Some(followed.reached.as_ref()?.1)).collect()
    }

    pub fn has_name_of(&self, table: &Table) -> bool {
        let name = self.home.name_of(&table.catalog_name, &table.folder);
        self.progress.tables.get(&table.folder).is_some_and(|followed| followed.name == name)
    }

    fn wanted(&self, record: &Record, table: &Table) -> Option<Wanted> {
        let is_listed = table.log.standing != Standing::Dropped || self.home.keeps_dropped_tables();
        Wanted::of(record, table, self.home.has_plain_types(), self.settings.format_version).filter(|_| is_listed)
    }

    fn owner<'a>(&'a self, record: &'a Record) -> Owner<'a> {
        Owner { lake: &self.root, lake_id: &record.lake_id, revision: record.revision }
    }

    /// One turn for each table that `is_meant`, and is due. A failure of one is kept to it, and returned in the pass.
    pub async fn pass(
        &mut self,
        record: &Record,
        effort: Effort,
        limit: &TimeLimit,
        is_meant: impl Fn(&Table) -> bool,
    ) -> Pass {
        let mut pass = Pass::default();
        let tables: Vec<_> = record.tables.values().filter_map(|it| Some((it, self.wanted(record, it)?))).collect();
        let mut misnamed = BTreeMap::new();
        let is_in_time =
            before(limit.deadline.map(Into::into), self.follow_names(record, &tables, &mut misnamed)).await.is_some();
        let mut due = Vec::new();
        for (table, wanted) in tables.iter().filter(|(table, _)| is_meant(table)) {
            let name = self.home.name_of(&table.catalog_name, &table.folder);
            let followed =
                self.progress.tables.entry(table.folder.clone()).or_insert(Followed { name, ..Followed::default() });
            let trails = !followed.satisfies(&wanted.goal);
            followed.behind_since = trails.then(|| followed.behind_since.unwrap_or(record.written_at));
            match wait_for_freshness(followed, &wanted.goal, self.settings.freshness)
                .filter(|_| effort == Effort::Window)
            {
                _ if !trails && effort == Effort::Window => {}
                Some(wait) => pass.next_due = pass.next_due.into_iter().chain(Instant::now().checked_add(wait)).min(),
                None => due.push((followed.error.is_some(), followed.behind_since, *table, wanted)),
            }
        }
        due.sort_by_key(|&(has_failed, behind_since, ..)| (has_failed, behind_since));
        let due: Vec<_> = due.into_iter().map(|(.., table, wanted)| (table, wanted)).collect();
        let (held, ready): (Vec<_>, Vec<_>) =
            due.iter().copied().partition(|(table, _)| misnamed.contains_key(&table.folder));
        let mut turns = if is_in_time { self.take_turns(record, &ready, effort, limit).await } else { Vec::new() };
        turns.extend(held.iter().map(|(table, _)| (*table, Err(misnamed[&table.folder].clone()))));
        pass.failure = misnamed.into_values().next();
        let mut unfinished: BTreeMap<_, _> = due.iter().map(|(it, _)| (&it.folder, &it.name)).collect();
        for (table, turn) in turns {
            let followed = self.progress.tables.entry(table.folder.clone()).or_default();
            followed.error = turn.as_ref().err().map(Error::to_string);
            match turn {
                Ok(Turn { reached, has_committed, has_more }) => {
                    followed.reached = reached.map(|(state, id)| (state.reached, id)).or(followed.reached.take());
                    followed.committed_at = has_committed.then(Utc::now).or(followed.committed_at);
                    if !has_more {
                        followed.behind_since = None;
                        unfinished.remove(&table.folder);
                    }
                }
                Err(error) => _ = pass.failure.get_or_insert(error.about(&table.name)),
            }
        }
        Pass { unfinished: unfinished.values().map(ToString::to_string).collect(), ..pass }
    }

    /// Removes the tables that are gone, and then renames the others, because a name may pass from one to another. Each
    /// failure goes to `failed`, by folder.
    async fn follow_names(
        &mut self,
        record: &Record,
        tables: &[(&Table, Wanted)],
        failed: &mut BTreeMap<String, Error>,
    ) {
        let by_folder: HashMap<_, _> = tables.iter().map(|it| (&it.0.folder, it)).collect();
        // A record that is older than a table knows nothing of its name.
        let is_known =
            |followed: &Followed| followed.reached.as_ref().is_none_or(|(it, _)| it.revision <= record.revision);
        let known = self.progress.tables.iter().filter(|(_, followed)| is_known(followed));
        let mut names: Vec<_> = known.map(|(folder, followed)| (folder.clone(), followed.name.clone())).collect();
        names.sort_by_key(|(folder, _)| by_folder.contains_key(folder));
        for (folder, old_name) in names {
            if let Err(error) = self.follow_name(record, &folder, &old_name, by_folder.get(&folder).copied()).await {
                failed.insert(folder, error);
            }
        }
    }

    async fn follow_name(
        &mut self,
        record: &Record,
        folder: &str,
        old_name: &str,
        now: Option<&(&Table, Wanted)>,
    ) -> Result<()> {
        let place = Place { name: old_name, folder, source_table: "", owner: self.owner(record), columns: &[] };
        let Some((table, wanted)) = now else {
            self.home.remove(place).await?;
            self.store.blobs.delete(&[self.progress.draft_path(&*self.store.blobs, folder)]).await?;
            self.progress.tables.remove(folder);
            return Ok(());
        };
        let name = self.home.name_of(&table.catalog_name, folder);
        if name != old_name {
            let (source_table, columns) = (&table.name.to_string(), &wanted.schema());
            self.home.rename(old_name, Place { name: &name, source_table, columns, ..place }).await?;
            // It is loaded again, in case it could not be moved.
            self.progress.tables.insert(folder.to_owned(), Followed { name, ..Followed::default() });
        }
        Ok(())
    }

    async fn take_turns<'a>(
        &self,
        record: &Record,
        due: &[(&'a Table, &Wanted)],
        effort: Effort,
        limit: &TimeLimit,
    ) -> Vec<(&'a Table, Result<Turn>)> {
        let (heavy_work, mut turns, mut failures) = (&Mutex::new(()), Vec::new(), 0);
        let mut pending = Vec::new();
        for &(table, wanted) in due {
            pending.push(async move { (table, self.turn(record, table, wanted, effort, limit, heavy_work).await) });
        }
        let mut running = stream::iter(pending).buffer_unordered(TABLES_AT_ONCE);
        while failures < MOST_FAILURES_IN_A_ROW
            && let Some(Some((table, turn))) = before(limit.deadline.map(Into::into), running.next()).await
        {
            failures =
                if turn.as_ref().is_err_and(|error| error.kind() == ErrorKind::Transient) { failures + 1 } else { 0 };
            turns.push((table, turn));
        }
        turns
    }

    /// A file that seems damaged may only have been replaced, so the lake is read again before the table is given up.
    async fn turn(
        &self,
        record: &Record,
        table: &Table,
        wanted: &Wanted,
        effort: Effort,
        limit: &TimeLimit,
        heavy_work: &Mutex<()>,
    ) -> Result<Turn> {
        let (name, source_table) = (self.home.name_of(&table.catalog_name, &table.folder), table.name.to_string());
        let (lake, columns) = (&self.store.blobs, wanted.schema());
        let job = Job {
            lake,
            home: &*self.home,
            settings: &self.settings,
            table,
            wanted,
            place: Place {
                name: &name,
                folder: &table.folder,
                source_table: &source_table,
                owner: self.owner(record),
                columns: &columns,
            },
            draft_path: self.progress.draft_path(&**lake, &table.folder),
            effort,
            limit,
            heavy_work,
            is_damaged: false,
        };
        match job.run().await {
            Err(error) if error.is(Class::Damaged) => {}
            outcome => return outcome,
        }
        let record = &self.store.open().await?.record;
        let now = record.tables.get(&source_table).filter(|now| now.folder == table.folder);
        let Some((table, wanted)) = now.and_then(|now| Some((now, self.wanted(record, now)?))) else {
            return Ok(Turn { reached: None, has_committed: false, has_more: false });
        };
        let place = Place { owner: self.owner(record), columns: &wanted.schema(), ..job.place };
        let job = Job { table, wanted: &wanted, place, ..job };
        match job.run().await {
            Err(error) if error.is(Class::Damaged) => {
                let turn = Job { is_damaged: true, ..job }.run().await?;
                tracing::warn!("{}, so the rows of {name} are being written again", error.cause());
                Ok(turn)
            }
            outcome => outcome,
        }
    }

    /// Tells `catalog` of the lake's other tables and its views, unless it has been told just that and not `always`.
    pub async fn register(&mut self, record: &Record, catalog: &dyn Catalog, always: bool) -> Result<(usize, usize)> {
        let mut current = CurrentTables::default();
        let tables = record.tables.values().filter(|_| matches!(self.settings.catalog, IcebergCatalog::Pointers(_)));
        for (table, wanted) in tables.filter_map(|table| Some((table, self.wanted(record, table)?))) {
            let name = self.home.name_of(&table.catalog_name, &table.folder);
            let followed = self.progress.tables.get(&table.folder).filter(|followed| followed.name == name);
            // The deltas past the snapshot must be among those that the lake keeps, and fit its columns.
            let usable = followed.and_then(|followed| followed.reached.as_ref()).filter(|(reached, _)| {
                reached.has_shape_of(&wanted.goal)
                    && (table.floor().epoch..=wanted.goal.mark.epoch).contains(&reached.mark.epoch)
            });
            let pinned = usable.map(|(reached, id)| Pinned { snapshot_id: *id, epoch: reached.mark.epoch });
            current.pinned.extend(pinned.map(|pinned| (table.folder.clone(), pinned)));
            current.names.push(name);
        }
        current.names.extend(self.progress.tables.values().map(|followed| followed.name.clone()));
        let update = catalog::describe(record, &self.root, &current);
        let told = Some(digest(serde_json::json!([catalog.address(), update.tables]).to_string().as_bytes()));
        if self.progress.registered == told && !always {
            return Ok((update.tables.len(), 0));
        }
        let written = catalog.register(&update).await?;
        self.progress.registered = told;
        Ok((update.tables.len(), written))
    }

    pub async fn save(&mut self) -> Result<()> {
        let encoded = self.progress.encode();
        if encoded != self.saved {
            self.progress.save(&*self.store.blobs).await?;
            self.saved = encoded;
        }
        Ok(())
    }

    pub async fn sweep(&self, record: &Record, table: &Table) -> Result<Swept> {
        let followed = self.progress.tables.get(&table.folder).filter(|it| it.reached.is_some() && it.error.is_none());
        let Some(Followed { name, .. }) = followed.filter(|_| !self.home.maintains_tables()) else {
            return Ok(Swept::default());
        };
        let place = Place { name, folder: &table.folder, source_table: "", owner: self.owner(record), columns: &[] };
        match sweep(&*self.home, place).await {
            // Another clean-up has got further, or an old snapshot is damaged, and will expire.
            Err(error) if error.is(Class::Damaged) => {
                tracing::warn!("the unused files of {name} stay for now: {}", error.cause());
                Ok(Swept::default())
            }
            outcome => outcome,
        }
    }

    /// It asks nothing of the catalog.
    pub fn status(&self, record: &Record, table: &Table) -> Option<IcebergStatus> {
        let goal = self.wanted(record, table)?.goal;
        let followed = self.progress.tables.get(&table.folder).cloned().unwrap_or_default();
        let (is_current, reached) = (followed.satisfies(&goal), followed.reached.as_ref());
        let changes = match reached.filter(|(reached, _)| reached.origin == goal.origin) {
            Some((reached, _)) => goal.mark.rows.saturating_sub(reached.mark.rows),
            None => table.base_rows() + goal.mark.rows.saturating_sub(table.floor().rows),
        };
        let behind = Utc::now() - followed.behind_since.unwrap_or(record.written_at);
        Some(IcebergStatus {
            table: self.home.name_of(&table.catalog_name, &table.folder),
            snapshot_id: reached.map(|(_, id)| *id),
            position: reached.and_then(|(reached, _)| reached.position.clone()),
            committed_at: followed.committed_at,
            is_current,
            trailing_changes: if is_current { 0 } else { changes },
            trailing_seconds: if is_current {
                0.0
            } else {
                behind.max(TimeDelta::zero()).num_milliseconds() as f64 / 1e3
            },
            last_error: followed.error,
        })
    }
}

/// `None` if the table is due. Only changes of rows wait: a load or a new column does not.
fn wait_for_freshness(followed: &Followed, wanted: &Goal, freshness: Duration) -> Option<Duration> {
    followed.reached.as_ref().filter(|(reached, _)| reached.has_shape_of(wanted))?;
    let since = followed.committed_at.into_iter().chain(followed.behind_since).min()?;
    freshness.checked_sub((Utc::now() - since).to_std().ok()?).filter(|wait| !wait.is_zero())
}
