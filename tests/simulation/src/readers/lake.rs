//! A reader that watches the folders of deltas, and reads every table again whenever the manifest changes.

use std::collections::hash_map::Entry;
use std::collections::{BTreeMap, HashMap};

use serde::Deserialize;
use tidegate_core::{Lsn, Position, Progress};

use super::parquet::{self, DeltaRow};
use super::{Checked, row_changes, table_named};
use crate::bucket::{Client, Objects};
use crate::database::Contents;
use crate::target::Event;
use crate::world::World;

const MANIFEST: &str = "manifest.json";

#[derive(Default, Deserialize)]
struct Manifest {
    revision: u64,
    position: String,
    tables: BTreeMap<String, Table>,
}

#[derive(Deserialize)]
struct Table {
    status: String,
    path: String,
    base_files: Vec<String>,
    deleted_files: Vec<String>,
    iceberg_metadata: Option<String>,
    row_count: usize,
    base_epoch: u64,
    latest_delta_epoch: u64,
    last_usable_epoch: Option<u64>,
}

struct Delta {
    path: String,
    version: u64,
    rows: Vec<DeltaRow>,
}

#[derive(Default)]
pub struct LakeReader {
    manifest: Manifest,
    /// All that there have ever been, by their table's folder and their epoch.
    deltas: BTreeMap<(String, u64), Delta>,
    /// By the file's version, because decoding takes most of a seed's time.
    base_rows: HashMap<u64, Vec<(u64, u64)>>,
    last_seq: u64,
}

impl LakeReader {
    pub fn has_found_a_lake(&self) -> bool {
        self.manifest.revision > 0
    }

    pub fn sees_a_load(&self) -> bool {
        self.manifest.tables.values().any(|table| table.status.ends_with("loading"))
    }

    pub fn table_with_deltas(&self) -> Option<String> {
        self.manifest
            .tables
            .values()
            .find(|table| table.base_epoch < table.latest_delta_epoch)
            .map(|it| it.path.clone())
    }

    /// A file that the manifest lists in the same base as `path`.
    pub fn base_file_beside(&self, path: &str) -> Option<&str> {
        let (folder, _) = path.split_once("/base/")?;
        self.manifest.tables.values().find(|table| table.path == folder)?.base_files.first().map(String::as_str)
    }

    pub(super) fn needs(&self, path: &str) -> bool {
        self.manifest.tables.values().flat_map(|table| self.files_of(table)).any(|needed| needed == path)
    }

    fn files_of<'a>(&'a self, table: &'a Table) -> impl Iterator<Item = &'a String> {
        let deltas = self.deltas_of(table, table.base_epoch, u64::MAX).map(|delta| &delta.path);
        table.base_files.iter().chain(&table.deleted_files).chain(&table.iceberg_metadata).chain(deltas)
    }

    fn deltas_of(&self, table: &Table, after: u64, until: u64) -> impl Iterator<Item = &Delta> {
        let later = self.deltas.range((table.path.clone(), after + 1)..=(table.path.clone(), u64::MAX));
        later.take_while(move |((_, epoch), _)| *epoch <= until).map(|(_, delta)| delta)
    }

    /// Deltas appear in order and never change. A late copy may bring one back that a clean-up has removed.
    fn read_delta(&mut self, objects: &Objects, path: &str, folder: &str, epoch: u64) -> Checked {
        let place = (folder.to_owned(), epoch);
        let version = objects[path].version;
        match self.deltas.range(place.clone()..).next().filter(|((other, _), _)| other == folder) {
            Some((_, known)) if known.path != path => Err(format!("{path} appeared after {}", known.path)),
            Some((_, known)) if known.version != version => Err(format!("{path} was overwritten")),
            Some(_) => Ok(()),
            None => {
                let rows = parquet::delta_rows(objects, path)?;
                self.deltas.insert(place, Delta { path: path.to_owned(), version, rows });
                Ok(())
            }
        }
    }

    /// The rows of the deltas that `next` has and the last manifest had not, each with its table, in commit order.
    fn new_rows(&mut self, next: &Manifest) -> Checked<Vec<(usize, DeltaRow)>> {
        let mut rows = Vec::new();
        for (name, table) in &next.tables {
            let seen = self.manifest.tables.get(name).map_or(0, |known| known.latest_delta_epoch);
            let latest = table.latest_delta_epoch;
            if latest > 0 && !self.deltas.contains_key(&(table.path.clone(), latest)) {
                return Err(format!("delta {latest} of {name} is missing"));
            }
            let deltas = self.deltas_of(table, seen, latest);
            rows.extend(deltas.flat_map(|delta| &delta.rows).map(|row| (table_named(name), row.clone())));
        }
        rows.sort_by_key(|(_, row)| row.seq);
        for (_, row) in &rows {
            if row.seq <= std::mem::replace(&mut self.last_seq, row.seq) {
                return Err(format!("__seq did not rise at {row:?}"));
            }
        }
        Ok(rows)
    }

    fn read_base(&mut self, objects: &Objects, table: &Table) -> Checked<Contents> {
        if let Some(path) = self.files_of(table).find(|path| !objects.contains_key(*path)) {
            return Err(format!("{path} is missing"));
        }
        let mut base = Contents::new();
        for path in &table.base_files {
            let rows = match self.base_rows.entry(objects[path].version) {
                Entry::Occupied(known) => known.into_mut(),
                Entry::Vacant(new) => new.insert(parquet::base_rows(objects, path)?),
            };
            for &(key, value) in &*rows {
                if base.insert(key, value).is_some() {
                    return Err(format!("twice: key {key} in the base of {}", table.path));
                }
            }
        }
        Ok(base)
    }

    fn replay_deltas(&self, table: &Table, has_key: bool, mut rows: Contents) -> Checked<Contents> {
        let deltas =
            self.deltas_of(table, table.base_epoch, table.last_usable_epoch.unwrap_or(table.latest_delta_epoch));
        for row in deltas.flat_map(|delta| &delta.rows) {
            let replaced = match row.change {
                (key, Some(value)) => rows.insert(key, value),
                (key, None) => rows.remove(&key),
            };
            if replaced.is_some() && !has_key {
                return Err(format!("twice: {row:?} in {}, which has no key", table.path));
            }
        }
        Ok(rows)
    }
}

impl World {
    pub(super) fn read_lake(&mut self, path: &str) -> Checked {
        let objects = &self.bucket.objects;
        if let Some((folder, epoch)) = delta_at(path) {
            self.lake_reader.read_delta(objects, path, folder, epoch)
        } else if let Some(folder) = path.strip_suffix("/version-hint.text") {
            let hinted = format!("{folder}/v{}.metadata.json", String::from_utf8_lossy(&objects[path].bytes));
            if objects.contains_key(&hinted) { Ok(()) } else { Err(format!("{hinted} is hinted at, and is missing")) }
        } else if path == MANIFEST {
            let manifest = serde_json::from_slice(&objects[path].bytes);
            self.read_manifest(manifest.map_err(|cause| format!("the manifest is unreadable: {cause}"))?)
        } else {
            Ok(())
        }
    }

    fn read_manifest(&mut self, manifest: Manifest) -> Checked {
        let last = self.lake_reader.manifest.revision;
        if manifest.revision < last {
            return Err(format!("the manifest went back from revision {last} to {}", manifest.revision));
        }
        let position = parse_position(&manifest.position).ok_or("the manifest's position is unreadable")?;
        self.note(format_args!("   revision {}, at {}.{}", manifest.revision, position.log, position.index));
        let (repairs, rows): (Vec<_>, Vec<_>) =
            self.lake_reader.new_rows(&manifest)?.into_iter().partition(|(_, row)| row.is_repair);
        for (table, row) in repairs {
            let has_a_gap = self.database.log_from(0).iter().any(|commit| commit.reload == Some(table));
            if !has_a_gap && !self.audit.is_all_excused {
                return Err(format!("the log had no gap, and yet {row:?} was repaired"));
            }
            self.reach("rows repaired after a gap");
        }
        let changes = rows.chunk_by(|(_, a), (_, b)| a.position == b.position).map(|rows| self.change_in(rows));
        let changes = changes.collect::<Checked<Vec<_>>>()?;
        // Only a window's commit moves the position.
        if manifest.position != self.lake_reader.manifest.position {
            self.audit_commit(&changes, &Progress { position, ..Progress::default() });
        }
        for change in &changes {
            self.note(format_args!("   {change:?}"));
            self.audit_event(change);
        }
        manifest.tables.iter().try_for_each(|(name, table)| self.read_table(name, table))?;
        self.lake_reader.manifest = manifest;
        Ok(())
    }

    /// The write that these rows, which share a position, must be.
    fn change_in(&self, rows: &[(usize, DeltaRow)]) -> Checked<Event> {
        let (log, index) = rows[0].1.position;
        let write = self.database.writes_at(log).get(index as usize).filter(|write| {
            let expected = row_changes(write).into_iter().map(|change| (write.table, change));
            rows.iter().map(|(table, row)| (*table, row.change)).eq(expected)
        });
        let write = write.ok_or_else(|| format!("no write explains {rows:?}"))?;
        Ok(Event::Change(Position { log, index, ..Position::default() }, *write))
    }

    fn read_table(&mut self, name: &str, table: &Table) -> Checked {
        let index = table_named(name);
        let base = self.lake_reader.read_base(&self.bucket.objects, table)?;
        let rows = self.lake_reader.replay_deltas(table, self.database.tables[index].has_key(), base.clone())?;
        let before = self.sink.copies.insert(index, rows.clone()).unwrap_or_default();
        if self.bucket.last_committer == Client::Compactor {
            if rows != before {
                return Err(format!("a compaction changed {name} from {before:?} to {rows:?}"));
            }
            if self.lake_reader.manifest.tables.get(name).is_some_and(|known| known.base_epoch < table.base_epoch) {
                self.reach(if self.is_calm { "deltas folded in the calm" } else { "deltas folded in the storm" });
            }
        }
        if base.len() != table.row_count {
            return Err(format!(
                "the base of {name} has {} rows, and the manifest says {}",
                base.len(),
                table.row_count
            ));
        }
        self.audit.note_loaded(base.into_values());
        Ok(())
    }
}

/// The table's folder and the epoch, if `path` is a delta's.
fn delta_at(path: &str) -> Option<(&str, u64)> {
    let (folder, epoch) = path.strip_suffix(".parquet")?.split_once("/deltas/epoch=")?;
    Some((folder, epoch.parse().ok()?))
}

fn parse_position(text: &str) -> Option<Position> {
    let (generation, rest) = text.split_once(':')?;
    let (lsn, index) = rest.split_once(':')?;
    let Lsn(log) = lsn.parse().ok()?;
    Some(Position { generation: generation.parse().ok()?, log, index: index.parse().ok()?, token: None })
}
