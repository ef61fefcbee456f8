//! Applies a round's changes to base files, one file in memory at a time.

use std::sync::Arc;

use arrow_array::{RecordBatch, TimestampMicrosecondArray};
use roaring::RoaringTreemap;
use tidegate_core::Result;

use super::round::Round;
use crate::changes::{Fate, Hit, Pick, null_row};
use crate::columns::{FileColumn, arrow_schema};
use crate::commit::{BaseFile, Stager};
use crate::error::LakeError;
use crate::files::{Conform, Packer, StoredFile, compute, end_of_day, file_weight_for};
use crate::positions::Positions;

/// What goes to another thread and back for each file.
struct Merger {
    round: Arc<Round>,
    /// How many base rows have been found for each key, and which keys this merger has found them for.
    counts: Vec<u32>,
    found: Vec<u32>,
    live: Packer,
    deleted: Packer,
    deleted_between: Option<(i64, i64)>,
}

pub struct Rewriter {
    round: Arc<Round>,
    merger: Option<Merger>,
    stager: Stager,
    live: Vec<BaseFile>,
    deleted: Vec<BaseFile>,
}

impl Rewriter {
    pub fn new(round: Arc<Round>, mut counts: Vec<u32>) -> Self {
        let (exact, file_weight) = (round.shape.len(), file_weight_for(round.table.base_weight()));
        counts.resize(round.changes.fates.len(), 0);
        let (live, deleted) = (
            Packer::new(round.plan.columns.key_places(), exact, file_weight),
            Packer::new(Vec::new(), exact, file_weight),
        );
        let merger = Merger { round: round.clone(), counts, found: Vec::new(), live, deleted, deleted_between: None };
        Self { stager: round.stager(), round, merger: Some(merger), live: Vec::new(), deleted: Vec::new() }
    }

    /// Returns what takes the place of each of `files` that needed rewriting.
    pub async fn rewrite_each(&mut self, files: &[usize]) -> Result<Vec<(usize, Vec<BaseFile>)>> {
        let (round, mut replaced) = (self.round.clone(), Vec::new());
        for &index in files {
            let file = &round.table.base_files()[index];
            let (stored, hits) = self.search(file).await?;
            if !hits.is_empty() || self.is_outdated(file, &stored) {
                // A file that has grown a little must not leave a sliver.
                self.rewrite(file, stored, hits, 2 * file.weight).await?;
                self.merge(|merger| merger.live.close()).await?;
                replaced.push((index, std::mem::take(&mut self.live)));
            }
        }
        Ok(replaced)
    }

    /// Writes the `small` files and the rows that are new as one, unless that would change nothing. If they are all
    /// that the table has, it leaves a file even for no rows, from which readers learn the columns.
    pub async fn merge_and_append(&mut self, small: &[usize], is_all: bool) -> Result<Option<Vec<BaseFile>>> {
        let (round, mut searched) = (self.round.clone(), Vec::new());
        for file in small.iter().map(|&index| &round.table.base_files()[index]) {
            searched.push((file, self.search(file).await?));
        }
        let has_new_rows = self.merge(|merger| Ok(merger.unfound().any(|fate| fate.leaves > 0))).await?;
        let is_untouched = match &searched[..] {
            [] => !is_all,
            [(file, (stored, hits))] => hits.is_empty() && !self.is_outdated(file, stored) && (file.rows > 0 || is_all),
            _ => false,
        };
        let rewrites = has_new_rows || !is_untouched;
        for (file, (stored, hits)) in searched.into_iter().filter(|_| rewrites) {
            self.rewrite(file, stored, hits, 0).await?;
        }
        self.append_new_rows().await?;
        if rewrites && is_all && self.live.is_empty() {
            let empty = RecordBatch::new_empty(arrow_schema(&round.shape, &[]));
            self.merge(move |merger| merger.live.write(&empty).and_then(|()| merger.live.close())).await?;
        }
        Ok(rewrites.then(|| std::mem::take(&mut self.live)))
    }

    /// Writes only the changed rows. Returns the positions of those that they replace, and their files.
    pub async fn mark_and_append(&mut self) -> Result<(Positions, Vec<BaseFile>)> {
        let (round, mut dead) = (self.round.clone(), Positions::new());
        for file in round.table.base_files().iter().filter(|file| round.may_be_changed(file)) {
            let (stored, mut hits) = self.search(file).await?;
            if !hits.is_empty() {
                dead.insert(file.path.clone(), hits.iter().map(|(row, _)| row).collect());
            }
            // Unless its old values are needed, a changed row is written as if it were new.
            let is_whole = |fate: &Fate| round.has_key() && fate.leaves > 0 && !fate.needs_old_row();
            let whole: Vec<_> =
                hits.extract_if(.., |(_, fate)| is_whole(&round.changes.fates[*fate as usize])).collect();
            self.merger
                .iter_mut()
                .for_each(|merger| whole.iter().for_each(|(_, fate)| merger.counts[*fate as usize] = 0));
            if !hits.is_empty() {
                self.rewrite(file, stored, hits, 0).await?;
            }
        }
        self.append_new_rows().await.map(|()| (dead, std::mem::take(&mut self.live)))
    }

    async fn append_new_rows(&mut self) -> Result<()> {
        let mut next = Some(0);
        while let Some(from) = next {
            next = self.merge(move |merger| merger.append(from)).await?;
        }
        self.merge(|merger| merger.live.close()).await
    }

    pub fn last_deleted_at(&self) -> Option<i64> {
        Some(self.merger.as_ref()?.deleted_between?.1)
    }

    /// Copies files of deleted rows, which have the round's columns, into its own.
    pub async fn take_in_deleted(&mut self, files: &[BaseFile]) -> Result<()> {
        for file in files {
            let (stored, file) = (StoredFile::whole(&self.round.store, &file.path).await?, file.clone());
            let copy = move |merger: &mut Merger| {
                let conform =
                    Conform::new(&merger.round.shape, &merger.round.plan.columns.all, &[FileColumn::deleted_at()]);
                file.deleted_between.into_iter().flat_map(<[i64; 2]>::from).for_each(|at| merger.note_deletion(at));
                stored.batches(&conform, file.weight)?.try_for_each(|batch| merger.deleted.write(&batch?))
            };
            self.merge(copy).await?;
        }
        Ok(())
    }

    /// Returns the files of deleted rows, and the keys whose rows it found.
    pub async fn close(mut self) -> Result<(Vec<BaseFile>, Vec<u32>, Stager)> {
        let found = self.merge(|merger| merger.deleted.close().map(|()| std::mem::take(&mut merger.found))).await?;
        Ok((self.deleted, found, self.stager))
    }

    /// Whether it must be rewritten though no change touches it.
    fn is_outdated(&self, file: &BaseFile, stored: &StoredFile) -> bool {
        self.round.is_outdated(file) || end_of_day::is_in_file(&stored.footer)
    }

    fn dead_in(&self, file: &BaseFile) -> RoaringTreemap {
        self.round.dead.get(&file.path).cloned().unwrap_or_default()
    }

    async fn search(&mut self, file: &BaseFile) -> Result<(StoredFile, Vec<Hit>)> {
        let round = &self.round;
        let stored = StoredFile::open(&round.store, &file.path, file.bytes).await?;
        if stored.rows() != file.rows {
            return Err(stored.damaged(format!("it has {} rows, and was written with {}", stored.rows(), file.rows)));
        }
        if !round.may_be_changed(file) {
            return Ok((stored, Vec::new()));
        }
        let conform = Conform::new(round.table.columns_of(file), &round.plan.columns.identifying(), &[]);
        let (keys, weight) = (stored.clone().fetch_for(&conform).await?, file.weight);
        let dead = self.dead_in(file);
        let search = move |merger: &mut Merger| merger.search(keys.batches(&conform, weight)?, &dead);
        Ok((stored, self.merge(search).await?))
    }

    async fn rewrite(&mut self, file: &BaseFile, stored: StoredFile, hits: Vec<Hit>, least_weight: u64) -> Result<()> {
        let conform = Conform::new(self.round.table.columns_of(file), &self.round.plan.columns.all, &[]);
        let (stored, weight) = (stored.fetch_for(&conform).await?, file.weight);
        let file_weight = file_weight_for(self.round.table.base_weight()).max(least_weight);
        let dead = self.dead_in(file);
        let rewrite = move |merger: &mut Merger| {
            let (mut hits, mut first_row) = (&hits[..], 0);
            merger.live.file_weight = file_weight;
            for batch in stored.batches(&conform, weight)? {
                let batch = batch?;
                let end = first_row + batch.num_rows() as u64;
                let own = hits.split_off(..hits.partition_point(|(row, _)| *row < end)).unwrap_or_default();
                merger.apply(&batch, own, std::mem::replace(&mut first_row, end), &dead)?;
            }
            Ok(())
        };
        self.merge(rewrite).await
    }

    /// Runs `work` off the async threads, and stages the files that it has filled.
    async fn merge<T: Send + 'static>(
        &mut self,
        work: impl FnOnce(&mut Merger) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let mut merger = self.merger.take().ok_or_else(|| LakeError::encoding("an earlier file failed"))?;
        let (done, mut merger) = compute(move || Ok((work(&mut merger)?, merger))).await?;
        let Round { table, shape, .. } = &*self.round;
        for file in std::mem::take(&mut merger.live.full) {
            self.live.push(self.stager.stage_base(&table.base_folder(), shape, file).await?);
        }
        for file in std::mem::take(&mut merger.deleted.full) {
            let file = self.stager.stage_base(&table.deleted_folder(), shape, file).await?;
            self.deleted.push(BaseFile { deleted_between: merger.deleted_between, ..file });
        }
        self.merger = Some(merger);
        Ok(done)
    }
}

impl Merger {
    fn search(&mut self, keys: impl Iterator<Item = Result<RecordBatch>>, dead: &RoaringTreemap) -> Result<Vec<Hit>> {
        let (mut hits, mut first_row) = (Vec::new(), 0);
        for batch in keys {
            let batch = batch?;
            hits.extend(self.round.changes.search(&batch, first_row, |row| !dead.contains(row), &mut self.counts));
            first_row += batch.num_rows() as u64;
        }
        self.found.extend(hits.iter().map(|(_, fate)| fate));
        Ok(hits)
    }

    fn apply(&mut self, batch: &RecordBatch, hits: &[Hit], first_row: u64, dead: &RoaringTreemap) -> Result<()> {
        if hits.is_empty() && dead.is_empty() && !self.round.defers {
            return self.live.write(batch);
        }
        let round = self.round.clone();
        let (mut live, mut deleted, mut hits) =
            (Vec::with_capacity(batch.num_rows()), Vec::new(), hits.iter().peekable());
        for base_row in 0..batch.num_rows() {
            let fate = hits
                .next_if(|(row, _)| *row == first_row + base_row as u64)
                .map(|(_, index)| &round.changes.fates[*index as usize]);
            if fate.is_none() && (round.defers || dead.contains(first_row + base_row as u64)) {
                continue;
            }
            // With no key, a row that is found is one that was deleted, whatever equal rows were inserted.
            let is_deleted = fate.is_some_and(|fate| fate.leaves == 0 || !round.has_key());
            if is_deleted { &mut deleted } else { &mut live }.push(Pick { base_row, fate });
        }
        self.write(batch, &live, deleted)
    }

    /// The fates that leave something beyond the base rows found for them.
    fn unfound(&self) -> impl Iterator<Item = &Fate> {
        let fates = self.round.changes.fates.iter().zip(&self.counts);
        fates.filter(|(_, found)| **found == 0 || !self.round.has_key()).map(|(fate, _)| fate)
    }

    /// Writes some of the new rows, starting at the fate with index `from`, and returns where to go on.
    fn append(&mut self, from: usize) -> Result<Option<usize>> {
        let round = self.round.clone();
        let (fates, most) = (&round.changes.fates, round.changes.rows_at_once());
        let (mut live, mut deleted, end) = (Vec::new(), Vec::new(), fates.len().min(from + most));
        for (fate, _) in
            fates[from..end].iter().zip(&self.counts[from..]).filter(|(_, found)| **found == 0 || !round.has_key())
        {
            let pick = Pick { base_row: 0, fate: Some(fate) };
            live.extend(std::iter::repeat_n(pick, fate.leaves as usize));
            deleted.extend((fate.leaves == 0 && fate.has_values()).then_some(pick));
        }
        self.live.file_weight = file_weight_for(round.table.base_weight());
        self.write(&null_row(&round.shape)?, &live, deleted)?;
        Ok((end < fates.len()).then_some(end))
    }

    fn write(&mut self, base: &RecordBatch, live: &[Pick<'_>], mut deleted: Vec<Pick<'_>>) -> Result<()> {
        let (round, deleted_at) = (self.round.clone(), |pick: &Pick<'_>| pick.fate.map_or(0, |fate| fate.deleted_at));
        if !live.is_empty() {
            self.live.write(&round.changes.gather(base, live)?)?;
        }
        deleted.retain(|pick| deleted_at(pick) > round.deleted_since);
        if deleted.is_empty() {
            return Ok(());
        }
        deleted.iter().for_each(|pick| self.note_deletion(deleted_at(pick)));
        let mut columns = round.changes.gather(base, &deleted)?.columns().to_vec();
        columns.push(Arc::new(
            TimestampMicrosecondArray::from_iter_values(deleted.iter().map(deleted_at)).with_timezone("UTC"),
        ));
        let rows = RecordBatch::try_new(arrow_schema(&round.shape, &[FileColumn::deleted_at()]), columns);
        self.deleted.write(&rows.map_err(LakeError::encoding)?)
    }

    fn note_deletion(&mut self, at: i64) {
        self.deleted_between =
            Some(self.deleted_between.map_or((at, at), |(first, last)| (first.min(at), last.max(at))));
    }
}
