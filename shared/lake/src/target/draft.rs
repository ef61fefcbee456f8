//! What a window has done since its last commit, kept apart from the record so that it can be laid over a later one.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use futures_util::{StreamExt, TryStreamExt, stream};
use tidegate_core::{Present, Result, Standing, TableName};

use crate::base_table::{self, NextBase};
use crate::commit::{Base, BaseFile, Edit, Ledger, Load, LoadHead, Log, Move, Record, Table, manifest};
use crate::error::LakeError;
use crate::names::{self, Taken};

const TABLES_AT_ONCE: usize = 16;

pub struct Draft {
    pub log: Log,
    /// How many values its files have in `__exact`. The encoders' threads add to it.
    pub exact_values: Arc<AtomicU64>,
    tables: BTreeMap<String, Drafted>,
    /// The keys of the record's tables that have other names here.
    renamed: BTreeSet<String>,
    /// The folders and catalog names in use, once a new table has needed them.
    taken: Option<(Taken, Taken)>,
    /// Kept between attempts to commit, because a large load's takes a while to make.
    snapshots: BTreeMap<String, Snapshot>,
}

/// A finished load's base, staged.
struct Snapshot {
    /// The version of the base that it replaces.
    follows: Option<u64>,
    base: Base,
    moves: Vec<Move>,
}

pub struct Drafted {
    /// Only its names, its log and the shapes of `files`.
    pub table: Table,
    /// Its key in the record, unless it is new.
    committed_as: Option<String>,
    started: Option<Load>,
    /// Of a load in one sequence.
    pub files: Vec<BaseFile>,
    finished: Option<LoadHead>,
}

impl Draft {
    pub fn new(record: &Record) -> Self {
        Self {
            log: record.log.clone(),
            exact_values: Arc::default(),
            tables: BTreeMap::new(),
            renamed: BTreeSet::new(),
            taken: None,
            snapshots: BTreeMap::new(),
        }
    }

    pub fn get(&self, key: &str) -> Option<&Table> {
        self.tables.get(key).map(|drafted| &drafted.table)
    }

    pub fn tables(&self) -> impl Iterator<Item = (&String, &Table)> {
        self.tables.iter().map(|(key, drafted)| (key, &drafted.table))
    }

    /// What `record` has of the table that has this key here.
    pub fn committed<'a>(&self, record: &'a Record, key: &str) -> Option<&'a Table> {
        match self.tables.get(key) {
            Some(drafted) => record.tables.get(drafted.committed_as.as_ref()?),
            None => record.tables.get(key).filter(|_| !self.renamed.contains(key)),
        }
    }

    /// It keeps its folder, so its files and its history stay as they are. No table may have the name `to`.
    pub fn rename(&mut self, ledger: &Ledger, from: &TableName, to: &TableName) {
        self.table(ledger, from);
        let Some(mut drafted) = self.tables.remove(&from.to_string()) else { return };
        let wanted = names::catalog_name(to);
        if drafted.table.catalog_name != wanted {
            let (_, taken) = self.taken.get_or_insert_with(|| names_in_use(ledger));
            // A migration gives it to the table that takes this one's place.
            taken.release(&drafted.table.catalog_name);
            drafted.table.catalog_name = taken.claim(wanted);
        }
        drafted.table.name = to.clone();
        self.renamed.extend(drafted.committed_as.clone());
        self.tables.insert(to.to_string(), drafted);
    }

    pub fn table(&mut self, ledger: &Ledger, name: &TableName) -> &mut Drafted {
        self.tables.entry(name.to_string()).or_insert_with_key(|key| {
            let known = ledger.record.tables.get(key).filter(|_| !self.renamed.contains(key));
            let mut table = match known {
                Some(known) => Table {
                    log: known.log.clone(),
                    ..Table::new(name.clone(), known.folder.clone(), known.catalog_name.clone())
                },
                None => {
                    let (folders, catalog_names) = self.taken.get_or_insert_with(|| names_in_use(ledger));
                    let inherited = ledger.inherited.folders.get(key).cloned();
                    let folder = inherited.unwrap_or_else(|| folders.claim(names::folder(name)));
                    Table::new(name.clone(), folder, catalog_names.claim(names::catalog_name(name)))
                }
            };
            table.is_exported = ledger.record.extension.is_some();
            Drafted {
                table,
                committed_as: known.map(|_| key.clone()),
                started: None,
                files: Vec::new(),
                finished: None,
            }
        })
    }

    /// The next commit. It may be called again when another has got in first.
    pub async fn lay_over(&mut self, ledger: &Ledger, staged: &[Move]) -> Result<Edit> {
        let mut edit = ledger.edit();
        edit.record.log = self.log.clone();
        let mut finished = Vec::new();
        let mut take = |drafted: &Drafted| match &drafted.committed_as {
            Some(key) => edit.record.tables.remove(key),
            None => Some(drafted.table.clone()),
        };
        let tables = self.tables.iter().map(|(key, drafted)| Some((key.clone(), take(drafted)?)));
        // A compaction may have removed one.
        let tables = tables.collect::<Option<Vec<_>>>().ok_or_else(|| LakeError::Moved(ledger.store.address()))?;
        edit.record.tables.extend(tables);
        for (key, drafted) in &self.tables {
            let next = drafted.lay_over(key, &mut edit).ok_or_else(|| LakeError::Moved(ledger.store.address()))?;
            finished.extend(next.map(|next| (key, next)));
        }
        let record = &edit.record;
        let follows = |key: &str| edit.record.tables[key].base.as_ref().map(|base| base.version);
        finished.retain(|(key, _)| self.snapshots.get(*key).is_none_or(|snapshot| snapshot.follows != follows(key)));
        let snapshots: Vec<_> = finished
            .into_iter()
            .map(|(key, next)| async move {
                let mut stager = ledger.stager();
                let base = base_table::snapshot(&ledger.store, &record.tables[key], next, staged, &mut stager).await;
                let base = base.map_err(|error| error.about(key))?;
                Result::<_>::Ok((key.clone(), Snapshot { follows: follows(key), base, moves: stager.finish().await? }))
            })
            .collect();
        let snapshots: Vec<_> = stream::iter(snapshots).buffer_unordered(TABLES_AT_ONCE).try_collect().await?;
        self.snapshots.extend(snapshots);
        edit.record.moves = staged.to_vec();
        for (key, Snapshot { base, moves, .. }) in &self.snapshots {
            edit.replace_base(key, base.clone());
            edit.record.moves.extend(moves.iter().cloned());
        }
        let loaded: Vec<_> = self.snapshots.keys().map(String::as_str).collect();
        ledger.format.note_window(&mut edit.record, &loaded)?;
        Ok(edit)
    }
}

/// The folders, and the names in the catalog.
fn names_in_use(ledger: &Ledger) -> (Taken, Taken) {
    let tables = ledger.record.tables.values();
    let folders = tables.clone().map(|table| &table.folder).chain(ledger.inherited.folders.values());
    let folders = folders.chain(ledger.record.vacated.keys()).map(String::as_str).chain([manifest::PATH]);
    (Taken::new(folders), Taken::new(tables.map(|table| table.catalog_name.as_str())))
}

impl Drafted {
    pub fn start_load(&mut self, table: &Present<'_>, number: u64, cuts: Option<&[Vec<String>]>) {
        let log = &mut self.table.log;
        let shown = log.shown();
        let was_frozen = log.is_frozen();
        let fits = log.layout.reset(table);
        log.kept = (was_frozen || !fits).then_some(shown);
        (log.broken_after, log.shown_until, log.dropped_at) = (None, None, None);
        log.load = Some(LoadHead { number, floor: log.head, is_divided: cuts.is_some() });
        log.standing = Standing::Loading(number);
        log.lacks_rows = true;
        self.started = Some(Load::new(number, cuts.unwrap_or_default()));
        self.files = Vec::new();
    }

    pub fn finish_load(&mut self) {
        let log = &mut self.table.log;
        self.finished = log.load.take();
        log.kept = None;
        log.standing = Standing::Current;
        log.lacks_rows = false;
    }

    /// Returns the base that a finished load makes, or `None` if the record lacks that load.
    fn lay_over(&self, key: &str, edit: &mut Edit) -> Option<Option<NextBase>> {
        let table = edit.record.tables.get_mut(key)?;
        table.name = self.table.name.clone();
        table.catalog_name = self.table.catalog_name.clone();
        table.log = self.table.log.clone();
        table.shapes.extend(self.table.shapes.clone());
        let number = self.finished.or(table.log.load).map(|load| load.number);
        let abandoned = table.loading.take_if(|load| self.started.is_some() || Some(load.number) != number);
        edit.replaced.extend(abandoned.iter().flat_map(Load::files).map(|file| file.path.clone()));
        if self.started.is_some() {
            table.loading = self.started.clone();
            edit.replaced.extend(table.abandon_compaction());
        }
        if !self.files.is_empty() {
            table.loading.as_mut()?.ranges.first_mut()?.files.extend(self.files.iter().cloned());
        }
        let Some(head) = self.finished else { return Some(None) };
        let load =
            table.loading.take().filter(|load| !head.is_divided || load.ranges.iter().all(|range| range.is_done))?;
        let files: Vec<_> = load.files().cloned().collect();
        // Iceberg would show NULL for a default that is not in the files. Until a compaction, the view supplies it.
        let is_in_all = |id: i32| files.iter().all(|file| table.columns_of(file).iter().any(|column| column.id == id));
        let columns =
            table.log.layout.columns.all.iter().filter(|column| column.initial.is_none() || is_in_all(column.id));
        let columns = columns.map(|column| column.in_file()).collect();
        Some(Some(NextBase {
            floor: head.floor,
            columns,
            files,
            deleted: table.deleted_files().to_vec(),
            descends_from: None,
        }))
    }
}
