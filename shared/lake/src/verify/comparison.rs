//! One table's rows from both sides, reduced to a key and a hash of each value, and what is made of them.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use arrow_array::RecordBatch;
use tidegate_core::{BlobStore, Change, Operation, Part, Result, Row, TableSchema};
use twox_hash::{XxHash3_64, XxHash3_128};

use super::range::{Cut, LakeRange, sorts_as_in_the_source};
use super::spill::{Entry, Side, Spill};
use super::verdict::{Difference, MOST_NAMED, Verdict};
use crate::columns::Columns;
use crate::commit::{DeltaFile, Table, present_deltas};
use crate::compare::{Alignment, Filter};
use crate::error::LakeError;
use crate::files::{Conform, DeltaBatch, Keys, StoredFile, compute};

/// Of a longer key, this much is kept for people, with a hash of it all.
const KEY_BYTES: usize = 200;
/// In the place of a hash.
const NOT_SENT: u64 = 0;

#[derive(Clone)]
pub struct Comparison(Arc<Shared>);

struct Shared {
    table: Table,
    source: TableSchema,
    alignment: Alignment,
    kept: Vec<Filter>,
    gathered: Mutex<Gathered>,
}

struct Gathered {
    spill: Spill,
    /// The lake's rows up to this `__seq` were truncated away.
    truncated_at: i64,
    was_truncated_since: bool,
    /// Rows outside it are passed over.
    range: LakeRange,
}

impl Comparison {
    /// `None` if the lake's rows are not in a shape that the source's can be compared with.
    pub fn new(table: &Table, source: &TableSchema, generation: u32, kept_parts: &[Part]) -> Option<Self> {
        let alignment = Alignment::new(table, source, generation, |_| true)?;
        let kept = kept_parts.iter().map(|part| Filter::at_least(part, &alignment, source)).collect();
        let gathered =
            Gathered { spill: Spill::new(), truncated_at: -1, was_truncated_since: false, range: LakeRange::default() };
        let (table, source) = (table.clone(), source.clone());
        Some(Self(Arc::new(Shared { table, source, alignment, kept, gathered: gathered.into() })))
    }

    /// The source's columns that windows have seen and left out.
    pub fn lacking_columns(&self) -> &[String] {
        &self.0.alignment.lacking
    }

    /// The key's first column, if the table can be cut between its values.
    pub fn column_to_cut(&self) -> Option<i32> {
        let Columns { all, key } = &self.0.alignment.columns;
        all.iter()
            .find(|column| key.first() == Some(&column.id) && sorts_as_in_the_source(&column.kind))
            .map(|column| column.id)
    }

    /// Drops the last of `rows`, and those that share its first key column, unless they all do.
    pub fn cut(&self, schema: &Arc<TableSchema>, rows: &mut Vec<Row>) -> Result<Option<Cut>> {
        let Alignment { key, columns, .. } = &self.0.alignment;
        let firsts = Keys::of(&self.0.alignment.convert(schema.clone(), rows)?, &key[..1], columns.all.len());
        let Some(last) = (1..firsts.len()).rfind(|&row| firsts.get(row - 1) != firsts.get(row)) else {
            return Ok(None);
        };
        rows.truncate(last);
        let source_value = schema.key_text(&rows[last - 1]).swap_remove(0);
        Ok(Some(Cut { column: columns.key[0], source_value, lake_value: firsts.get(last - 1).to_vec() }))
    }

    pub fn spilled_bytes(&self) -> u64 {
        self.0.gathered().spill.bytes
    }

    pub async fn add_source_rows(&self, schema: &Arc<TableSchema>, rows: Vec<Row>) -> Result<()> {
        let schema = schema.clone();
        self.work(move |shared| {
            shared.add(&shared.alignment.convert(schema, &rows)?, |_| (Side::Source, 0, Vec::new()))
        })
        .await
    }

    pub async fn add_lake_rows(&self, store: &Arc<dyn BlobStore>, range: &LakeRange) -> Result<()> {
        let table = &self.0.table;
        self.0.gathered().range = range.clone();
        for file in table.base_files().iter().filter(|file| range.may_share_keys_with(file.keys.as_ref())) {
            let (stored, weight) = (StoredFile::whole(store, &file.path).await?, file.weight);
            let conform = Conform::new(table.columns_of(file), &self.0.alignment.columns.all, &[]);
            let add = move |shared: &Shared| {
                stored
                    .batches(&conform, weight)?
                    .try_for_each(|batch| shared.add(&batch?, |_| (Side::Written, 0, Vec::new())))
            };
            self.work(add).await?;
        }
        self.add_deltas(store, &present_deltas(&**store, table, table.floor(), table.log.head).await?, false).await
    }

    /// Notes the keys that deltas have changed since the comparison began. Returns false if they cannot all be read.
    pub async fn excuse_deltas(&self, store: &Arc<dyn BlobStore>, latest: &Table) -> Result<bool> {
        let (then, now) = (&self.0.table.log, &latest.log);
        let files = present_deltas(&**store, latest, then.head, now.head).await?;
        let is_whole = files.len() as u64 == now.head.files - then.head.files;
        let is_same =
            !now.is_frozen() && now.standing == then.standing && now.layout.columns.key == then.layout.columns.key;
        self.add_deltas(store, &files, true).await.map(|()| is_whole && is_same)
    }

    pub async fn excuse_changes(&self, changes: impl Iterator<Item = &Change>) -> Result<()> {
        let mut runs = Vec::<(Arc<TableSchema>, Vec<Row>)>::new();
        for change in changes {
            let rows = match &change.operation {
                Operation::Insert(row) | Operation::Delete(row) => vec![row.clone()],
                Operation::Update { before, after } => before.iter().chain([after]).cloned().collect(),
                Operation::Truncate => Vec::new(),
            };
            self.0.gathered().was_truncated_since |= rows.is_empty();
            match runs.last_mut().filter(|(schema, _)| Arc::ptr_eq(schema, &change.table)) {
                Some((_, run)) => run.extend(rows),
                None => runs.push((change.table.clone(), rows)),
            }
        }
        self.work(|shared| {
            let mut runs = runs.into_iter();
            runs.try_for_each(|(schema, rows)| {
                shared.add(&shared.alignment.convert(schema, &rows)?, |_| (Side::Excused, 0, Vec::new()))
            })
        })
        .await
    }

    pub async fn judge(&self) -> Result<Verdict> {
        self.work(|shared| {
            let mut verdict = Verdict { table: shared.table.name.to_string(), ..Verdict::default() };
            let Gathered { spill, truncated_at, was_truncated_since, .. } = &mut *shared.gathered();
            let mut named = Vec::new();
            let judged = spill.for_each_key(&mut |entries| {
                let is_excused = *was_truncated_since || entries.iter().any(|entry| entry.side == Side::Excused);
                if let Some((kind, columns)) = shared.judge_key(entries, *truncated_at, is_excused, &mut verdict) {
                    named.push((entries[0].key.to_vec(), kind, columns));
                }
                if named.len() > 2 * MOST_NAMED {
                    named.sort();
                    named.truncate(MOST_NAMED);
                }
            });
            judged.map_err(LakeError::from)?;
            named.sort();
            let keys: Vec<_> = named.iter().map(|(key, ..)| &key[..]).collect();
            if verdict.missing + verdict.extra + verdict.altered <= keys.len().min(MOST_NAMED) as u64 {
                verdict.part = shared.alignment.part_with(&shared.source, &keys).unwrap_or_default();
            }
            let difference = |(key, kind, columns): (Vec<u8>, &str, _)| Difference {
                kind: kind.to_owned(),
                key: shared.alignment.describe(&key[..key.len().min(KEY_BYTES)]),
                columns,
            };
            Ok(Verdict { differences: named.into_iter().take(MOST_NAMED).map(difference).collect(), ..verdict })
        })
        .await
    }

    async fn add_deltas(&self, store: &Arc<dyn BlobStore>, files: &[DeltaFile<'_>], excuses: bool) -> Result<()> {
        for delta in files {
            let (stored, shape) = (StoredFile::whole(store, &delta.path).await?, delta.columns.to_vec());
            let add = move |shared: &Shared| {
                DeltaBatch::read(&stored, &shape, &shared.alignment.columns)?
                    .iter()
                    .try_for_each(|batch| shared.add_delta(batch, excuses))
            };
            self.work(add).await?;
        }
        Ok(())
    }

    async fn work<T: Send + 'static>(&self, work: impl FnOnce(&Shared) -> Result<T> + Send + 'static) -> Result<T> {
        let shared = self.0.clone();
        compute(move || work(&shared)).await
    }
}

impl Shared {
    fn gathered(&self) -> MutexGuard<'_, Gathered> {
        self.gathered.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn add_delta(&self, batch: &DeltaBatch, excuses: bool) -> Result<()> {
        if let Some(row) = (0..batch.rows.num_rows()).rfind(|&row| batch.operation(row) == b'T') {
            let mut gathered = self.gathered();
            if excuses { gathered.was_truncated_since = true } else { gathered.truncated_at = batch.seq(row) }
        }
        self.add(&batch.rows, |row| match batch.operation(row) {
            _ if excuses => (Side::Excused, 0, Vec::new()),
            b'D' => (Side::Deleted, batch.seq(row), Vec::new()),
            _ => (Side::Written, batch.seq(row), batch.unsent(row)),
        })
    }

    /// `about` gives each row's side, its `__seq` and the places of the values that it lacks.
    fn add(&self, batch: &RecordBatch, about: impl Fn(usize) -> (Side, i64, Vec<usize>)) -> Result<()> {
        let exact = self.alignment.columns.all.len();
        let hashes_of = |&place: &usize| {
            Keys::of(batch, &[place], exact).iter().map(|value| XxHash3_64::oneshot(value).max(1)).collect()
        };
        let (keys, hashes) = (
            Keys::of(batch, &self.alignment.key, exact),
            self.alignment.values.iter().map(hashes_of).collect::<Vec<Vec<_>>>(),
        );
        let kept: Vec<_> = self.kept.iter().map(|part| part.holds(&self.alignment, batch, true)).collect();
        let (mut gathered, mut short_key, mut values) = (self.gathered(), Vec::new(), Vec::new());
        for (row, mut key) in keys.iter().enumerate() {
            if !gathered.range.holds(key) {
                continue;
            }
            let (side, seq, unsent) = about(row);
            if key.len() > KEY_BYTES {
                short_key.clear();
                short_key.extend(key[..KEY_BYTES].iter().chain(&XxHash3_128::oneshot(key).to_le_bytes()));
                key = &short_key;
            }
            values.clear();
            for (place, hashes) in
                self.alignment.values.iter().zip(&hashes).filter(|_| matches!(side, Side::Source | Side::Written))
            {
                values.extend(if unsent.contains(place) { NOT_SENT } else { hashes[row] }.to_le_bytes());
            }
            gathered.spill.push(&Entry { key, side, seq, values: &values }).map_err(LakeError::from)?;
            if side == Side::Written && kept.iter().any(|holds| holds[row]) {
                gathered.spill.push(&Entry { key, side: Side::Kept, seq, values: &[] }).map_err(LakeError::from)?;
            }
        }
        Ok(())
    }

    /// Counts one key's rows, and says how they differ if they do. `entries` are in the order of `__seq`.
    fn judge_key(
        &self,
        entries: &[Entry<'_>],
        truncated_at: i64,
        is_excused: bool,
        verdict: &mut Verdict,
    ) -> Option<(&'static str, Vec<String>)> {
        let (has_key, mut in_lake, mut values) =
            (!self.alignment.columns.key.is_empty(), 0u64, vec![NOT_SENT; self.alignment.values.len()]);
        for entry in entries.iter().filter(|entry| entry.seq > truncated_at) {
            match entry.side {
                // The base must have a key only once.
                Side::Written => in_lake = if has_key && entry.seq > 0 { in_lake.max(1) } else { in_lake + 1 },
                Side::Deleted => in_lake = if has_key { 0 } else { in_lake.saturating_sub(1) },
                Side::Source | Side::Excused | Side::Kept => continue,
            }
            values
                .iter_mut()
                .zip(entry.hashes())
                .filter(|(_, hash)| *hash != NOT_SENT)
                .for_each(|(value, hash)| *value = hash);
        }
        let in_source: Vec<_> = entries.iter().filter(|entry| entry.side == Side::Source).collect();
        (verdict.source_rows, verdict.lake_rows) =
            (verdict.source_rows + in_source.len() as u64, verdict.lake_rows + in_lake);
        let compared = in_source
            .first()
            .filter(|_| in_lake > 0)
            .into_iter()
            .flat_map(|entry| entry.hashes())
            .zip(&values)
            .zip(&self.alignment.values);
        let altered = compared
            .filter(|((hash, value), _)| hash != *value)
            .map(|(_, place)| self.alignment.columns.all[*place].source_name.clone());
        let (columns, gap) = (altered.collect::<Vec<_>>(), in_lake.abs_diff(in_source.len() as u64));
        let (kind, count) = match in_lake.cmp(&(in_source.len() as u64)) {
            std::cmp::Ordering::Equal if columns.is_empty() => return None,
            std::cmp::Ordering::Greater if entries.iter().any(|entry| entry.side == Side::Kept) => return None,
            _ if is_excused => ("changing", &mut verdict.changing),
            std::cmp::Ordering::Equal => ("altered", &mut verdict.altered),
            std::cmp::Ordering::Less => ("missing", &mut verdict.missing),
            std::cmp::Ordering::Greater => ("extra", &mut verdict.extra),
        };
        *count += gap.max(1);
        (!is_excused).then_some((kind, columns))
    }
}
