//! A stretch of deltas, held in memory and reduced to what becomes of each key.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{RecordBatch, StringArray, new_null_array};
use arrow_select::interleave::interleave;
use futures_util::future::try_join_all;
use tidegate_core::{BlobStore, Result};
use twox_hash::XxHash3_64;

use crate::columns::{Columns, FileColumn, arrow_schema, exact_values};
use crate::commit::{CONCURRENT_REQUESTS, DeltaFile, Mark, Table, all_deltas, only_delta};
use crate::error::LakeError;
use crate::files::{DeltaBatch, Keys, StoredFile, compute, weight};

const FETCHED_AT_ONCE_BYTES: u64 = 8 << 20;
const GATHERED_AT_ONCE_BYTES: u64 = 2 << 20;
/// What a change takes beyond its values and its key.
const ROW_OVERHEAD: u64 = 96;
/// What a batch takes for each column, however few its rows.
const COLUMN_OVERHEAD: u64 = 1024;

/// A batch and a row in it. Batch 0 is the base's.
type Origin = (u32, u32);
const IN_BASE: Origin = (0, 0);

/// What becomes of one key.
pub struct Fate {
    /// Its last values, but for the columns that the server did not send then.
    row: Origin,
    unsent: Box<[(usize, Origin)]>,
    /// How many of the base's rows it replaces. With no key, equal rows share a fate.
    pub takes: u32,
    /// How many rows it leaves.
    pub leaves: u32,
    /// When it was last deleted, and last written, in microseconds.
    pub deleted_at: i64,
    pub written_at: i64,
}

impl Fate {
    pub fn has_values(&self) -> bool {
        self.row != IN_BASE
    }

    /// Whether it leaves a row that keeps a value of the one that it replaces.
    pub fn needs_old_row(&self) -> bool {
        self.leaves > 0 && self.unsent.iter().any(|(_, origin)| *origin == IN_BASE)
    }

    fn origin_of(&self, column: usize) -> Origin {
        self.unsent.iter().find(|(other, _)| *other == column).map_or(self.row, |(_, origin)| *origin)
    }
}

/// A row of the base, a changed row, or the one changed into the other.
#[derive(Clone, Copy)]
pub struct Pick<'a> {
    pub base_row: usize,
    pub fate: Option<&'a Fate>,
}

/// A row of a file, and the index of its fate.
pub type Hit = (u64, u32);

pub struct Changes {
    /// The table's columns and `__exact`.
    batches: Vec<RecordBatch>,
    /// Sorted, with one fate each.
    pub keys: Keys,
    pub fates: Vec<Fate>,
    /// A bit for each key's hash, which spares most rows the search.
    sieve: Vec<u64>,
    has_key: bool,
    /// Whether the base, and the changes before, were truncated away.
    pub empties_base: bool,
    pub until: Mark,
    row_weight: u64,
}

impl Changes {
    /// Reads the deltas between two marks, but stops after the file that fills `memory`.
    pub async fn read(
        store: &Arc<dyn BlobStore>,
        table: &Table,
        columns: &Columns,
        Range { start: after, end: until }: Range<Mark>,
        memory: u64,
    ) -> Result<Self> {
        let files = match only_delta(table, after, until) {
            Some(only) => vec![only],
            None => all_deltas(&**store, table, after, until).await?,
        };
        let (mut batches, mut reached, mut held, mut rest) = (Vec::new(), after, 0, &files[..]);
        let key = columns.identifying_places();
        while held < memory && !rest.is_empty() {
            let group = rest.split_off(..fetched_together(rest)).unwrap_or_default();
            let fetched = try_join_all(group.iter().map(|delta| StoredFile::whole(store, &delta.path))).await?;
            for (delta, file) in group.iter().zip(fetched) {
                if held >= memory {
                    break;
                }
                (reached.epoch, reached.files, reached.rows) =
                    (delta.epoch, reached.files + 1, reached.rows + file.rows());
                let (shape, wanted, key) = (delta.columns.to_vec(), columns.clone(), key.clone());
                let read = compute(move || {
                    let with_keys = |batch: DeltaBatch| (Keys::of(&batch.rows, &key, wanted.all.len()), batch);
                    Ok(DeltaBatch::read(&file, &shape, &wanted)?.into_iter().map(with_keys).collect::<Vec<_>>())
                });
                for (keys, batch) in read.await? {
                    held += weight(&batch.rows) + 2 * keys.size() as u64 + ROW_OVERHEAD * keys.len() as u64;
                    held += COLUMN_OVERHEAD * batch.rows.num_columns() as u64;
                    reached.seq = keys.len().checked_sub(1).map_or(reached.seq, |last| batch.seq(last));
                    batches.push((keys, batch));
                }
            }
        }
        if reached.epoch == until.epoch && reached != until {
            let cause = format!("its deltas up to epoch {} are not the ones that were committed", until.epoch);
            return Err(LakeError::damaged(&**store, &table.deltas_folder(), cause).into());
        }
        let (has_key, width) = (!columns.key.is_empty(), columns.all.len() + 1);
        compute(move || Self::reduce(batches, has_key, width, reached)).await
    }

    fn reduce(read: Vec<(Keys, DeltaBatch)>, has_key: bool, width: usize, until: Mark) -> Result<Self> {
        let (mut order, mut empties_base) = (Vec::new(), false);
        for (number, (keys, batch)) in (1..).zip(&read) {
            for row in 0..keys.len() {
                order.push((number, row as u32));
                if batch.operation(row) == b'T' {
                    (order, empties_base) = (Vec::new(), true);
                }
            }
        }
        let key = |&(batch, row): &Origin| read[batch as usize - 1].0.get(row as usize);
        order.sort_unstable_by(|a, b| key(a).cmp(key(b)).then(a.cmp(b)));
        let (mut keys, mut fates) = (Keys::default(), Vec::new());
        for history in order.chunk_by(|a, b| key(a) == key(b)) {
            let mut fate = Fate {
                row: IN_BASE,
                unsent: Box::default(),
                takes: has_key.into(),
                leaves: 0,
                deleted_at: 0,
                written_at: 0,
            };
            for &origin in history {
                let (batch, row) = (&read[origin.0 as usize - 1].1, origin.1 as usize);
                if batch.operation(row) == b'D' {
                    fate.takes += u32::from(!has_key && fate.leaves == 0);
                    fate.leaves = fate.leaves.saturating_sub(1);
                    fate.deleted_at = batch.commit_time(row);
                } else {
                    fate.unsent =
                        batch.unsent(row).into_iter().map(|column| (column, fate.origin_of(column))).collect();
                    fate.written_at = batch.commit_time(row);
                    (fate.row, fate.leaves) = (origin, if has_key { 1 } else { fate.leaves + 1 });
                }
            }
            keys.push(key(&history[0]));
            fates.push(fate);
        }
        let places: Vec<_> = (0..width).collect();
        let batches = read.iter().map(|(_, batch)| batch.rows.project(&places)).collect::<Result<Vec<_>, _>>();
        let batches = batches.map_err(LakeError::encoding)?;
        let row_weight =
            batches.iter().map(weight).sum::<u64>() / batches.iter().map(|b| b.num_rows() as u64).sum::<u64>().max(1);
        let mut sieve = vec![0; keys.len().next_power_of_two()];
        for (word, bit) in keys.iter().map(|key| place_in_sieve(key, keys.len().next_power_of_two())) {
            sieve[word] |= bit;
        }
        Ok(Self { batches, keys, fates, sieve, has_key, empties_base, until, row_weight })
    }

    /// Whether any of these fates replaces a row.
    pub fn takes_any(&self, fates: Range<usize>) -> bool {
        self.fates.get(fates).is_some_and(|fates| fates.iter().any(|fate| fate.takes > 0))
    }

    /// The rows that the changes replace. `rows` has the identifying columns and `__exact`, and starts at `first_row` of
    /// its file. `counts` says how many rows have been found for each fate, and is kept up.
    pub fn search(
        &self,
        rows: &RecordBatch,
        first_row: u64,
        is_live: impl Fn(u64) -> bool,
        counts: &mut [u32],
    ) -> Vec<Hit> {
        let (width, mut near, mut hits) = (rows.num_columns() - 1, 0, Vec::new());
        for (row, key) in (first_row..).zip(Keys::of(rows, &(0..width).collect::<Vec<_>>(), width).iter()) {
            let Some(index) = self.find(key, &mut near) else { continue };
            if (self.has_key || counts[index] < self.fates[index].takes) && is_live(row) {
                counts[index] += 1;
                hits.push((row, index as u32));
            }
        }
        hits
    }

    /// How many rows to [gather](Self::gather) at once.
    pub fn rows_at_once(&self) -> usize {
        (GATHERED_AT_ONCE_BYTES / self.row_weight.max(1)).clamp(1, 8192) as usize
    }

    /// The index of `key`'s fate. `near` is where the last search ended, which is all that a sorted file needs.
    #[inline]
    fn find(&self, key: &[u8], near: &mut usize) -> Option<usize> {
        let (word, bit) = place_in_sieve(key, self.sieve.len());
        if self.sieve[word] & bit == 0 {
            return None;
        }
        let fits =
            |at: usize| (at == 0 || self.keys.get(at - 1) < key) && (at == self.keys.len() || key <= self.keys.get(at));
        if !fits(*near) {
            *near = self.keys.partition_point(|other| other < key);
        }
        (*near < self.keys.len() && self.keys.get(*near) == key).then_some(*near)
    }

    /// One row for each pick, in `base`'s columns.
    pub fn gather(&self, base: &RecordBatch, picks: &[Pick<'_>]) -> Result<RecordBatch> {
        let locate = |pick: &Pick<'_>, origin: Origin| match origin {
            IN_BASE => (0, pick.base_row),
            (batch, row) => (batch as usize, row as usize),
        };
        let mut places: Vec<_> =
            picks.iter().map(|pick| locate(pick, pick.fate.map_or(IN_BASE, |fate| fate.row))).collect();
        let patched = picks.iter().enumerate().filter_map(|(index, pick)| Some((index, pick, pick.fate?)));
        let patched: Vec<_> = patched.filter(|(.., fate)| !fate.unsent.is_empty()).collect();
        let (mut columns, exact) = (Vec::new(), base.num_columns() - 1);
        let sources = |column| {
            [base].into_iter().chain(&self.batches).map(|batch| batch.column(column).as_ref()).collect::<Vec<_>>()
        };
        for column in 0..=exact {
            patched.iter().for_each(|(index, pick, fate)| places[*index] = locate(pick, fate.origin_of(column)));
            columns.push(interleave(&sources(column), &places).map_err(LakeError::encoding)?);
        }
        // A value that was not sent may be one that an earlier row's `__exact` holds.
        let (schema, exacts) = (base.schema(), sources(exact));
        if !patched.is_empty() && exacts.iter().any(|array| array.null_count() < array.len()) {
            let mut texts: Vec<_> =
                columns[exact].as_string::<i32>().iter().map(|json| json.map(str::to_owned)).collect();
            for (index, pick, fate) in patched {
                let mut values: BTreeMap<_, _> = exact_values(texts[index].as_deref().unwrap_or_default());
                for (column, origin) in &fate.unsent {
                    let (batch, row) = locate(pick, *origin);
                    values.extend(
                        exact_values(exacts[batch].as_string::<i32>().value(row))
                            .remove_entry(schema.field(*column).name()),
                    );
                }
                texts[index] = serde_json::to_string(&values).ok().filter(|_| !values.is_empty());
            }
            columns[exact] = Arc::new(StringArray::from(texts));
        }
        Ok(RecordBatch::try_new(schema, columns).map_err(LakeError::encoding)?)
    }
}

/// Stands for the old row of a key that had none.
pub fn null_row(columns: &[FileColumn]) -> Result<RecordBatch> {
    let schema = arrow_schema(columns, &[]);
    let nulls = schema.fields().iter().map(|field| new_null_array(field.data_type(), 1)).collect();
    Ok(RecordBatch::try_new(schema, nulls).map_err(LakeError::encoding)?)
}

/// `words` is a power of two.
#[inline]
fn place_in_sieve(key: &[u8], words: usize) -> (usize, u64) {
    let hash = XxHash3_64::oneshot(key);
    ((hash >> 6) as usize & (words - 1), 1 << (hash & 63))
}

fn fetched_together(files: &[DeltaFile<'_>]) -> usize {
    let mut bytes = 0;
    let fitting = files.iter().take(CONCURRENT_REQUESTS).take_while(|file| {
        bytes += file.bytes;
        bytes <= FETCHED_AT_ONCE_BYTES
    });
    fitting.count().max(1)
}
