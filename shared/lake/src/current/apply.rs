//! The steps that bring a draft to its goal: copying a file of the base, and applying a round of deltas.

use std::sync::Arc;

use arrow_array::{ArrayRef, RecordBatch, TimestampMicrosecondArray};
use arrow_schema::SchemaRef;
use futures_util::TryStreamExt;
use tidegate_core::{BlobStore, Result};

use super::draft::Draft;
use super::read::OpenFile;
use super::search::Search;
use super::state::Wanted;
use super::table_files::{TableFiles, damaged};
use super::write::DataWriter;
use crate::changes::{Changes, Hit, Pick, null_row};
use crate::columns::{LakeColumn, arrow_schema};
use crate::commit::Table;
use crate::error::LakeError;
use crate::files::{Conform, StoredFile};

pub struct Applier<'a> {
    pub lake: &'a Arc<dyn BlobStore>,
    pub table: &'a Table,
    pub wanted: &'a Wanted,
    pub files: &'a TableFiles,
    pub writer: DataWriter,
    pub memory: u64,
}

impl Applier<'_> {
    /// After a step, some rows may be only in the writer.
    pub async fn step(&mut self, draft: &mut Draft) -> Result<()> {
        let Some(file) = draft.uncopied.pop() else { return self.apply_round(draft).await };
        let shape = draft.shapes.get(&file.shape).map_or(&[][..], Vec::as_slice);
        let conform = Conform::new(shape, &self.wanted.columns.all, &[]);
        let batches = StoredFile::whole(self.lake, &file.path).await?.batches(conform, file.weight)?;
        let (schema, at) = (self.schema(), draft.least_changed_at);
        self.writer.write(batches.map(move |rows| with_times(&schema, rows?, std::iter::repeat(at)))).await
    }

    pub async fn flush(&mut self, draft: &mut Draft) -> Result<()> {
        self.writer.flush().await.map(|files| draft.files.extend(files))
    }

    fn schema(&self) -> SchemaRef {
        arrow_schema(&self.wanted.stored().iter().map(LakeColumn::in_file).collect::<Vec<_>>(), &[])
    }

    async fn apply_round(&mut self, draft: &mut Draft) -> Result<()> {
        self.flush(draft).await?;
        let (columns, deltas) = (&self.wanted.columns, draft.applied..draft.goal.mark);
        let changes = Arc::new(Changes::read(self.lake, self.table, columns, deltas, self.memory).await?);
        if changes.empties_base {
            draft.remove_files(|_, _| true);
        }
        let search = Search { files: self.files, columns, changes: &changes };
        let suspects = search.suspects(&draft.files);
        let mut opened = search.open(&suspects);

        let (mut counts, mut is_written) = (vec![0; changes.fates.len()], vec![false; changes.fates.len()]);
        while let Some((url, file)) = opened.try_next().await? {
            let mut hits;
            (hits, counts) = search.search(&file, url, draft.dead.get(url), counts).await?;
            if !hits.is_empty() {
                draft.dead.entry(url.clone()).or_default().extend(hits.iter().map(|(position, _)| position));
            }
            hits.retain(|&(_, fate)| {
                changes.fates[fate as usize].needs_old_row() && !std::mem::replace(&mut is_written[fate as usize], true)
            });
            if !hits.is_empty() {
                self.write_over_old_rows(&file, url, &changes, hits, draft.least_changed_at).await?;
            }
        }
        self.write_the_rest(&changes, is_written, draft.least_changed_at).await?;

        let written = changes.fates.iter().filter(|fate| fate.leaves > 0);
        let times = written.map(|fate| fate.written_at.max(draft.least_changed_at));
        draft.latest_changed_at = times.fold(draft.latest_changed_at, i64::max);
        draft.applied = changes.until;
        draft.remove_files(|draft, file| draft.live_rows_of(file) == 0);
        Ok(())
    }

    /// For changes that left a TOASTed value out.
    async fn write_over_old_rows(
        &mut self,
        file: &OpenFile,
        url: &str,
        changes: &Arc<Changes>,
        hits: Vec<Hit>,
        least_time: i64,
    ) -> Result<()> {
        let conform = Arc::new(file.conform_to(&self.wanted.columns.all));
        let (positions, fates): (Vec<_>, Vec<_>) = hits.into_iter().unzip();
        let mut groups = file.row_groups(file.columns_for(&conform), Some(&positions))?;
        let mut fates = fates.into_iter();
        while let Some(batches) = groups.next().await? {
            for batch in batches {
                let old = batch.and_then(|batch| conform.apply(&batch)).map_err(|cause| damaged(url, cause))?;
                let own: Vec<_> = (0..old.num_rows()).zip(fates.by_ref().map(|fate| fate as usize)).collect();
                let (schema, changes) = (self.schema(), changes.clone());
                self.writer
                    .write(std::iter::once_with(move || new_rows(&schema, &changes, &old, &own, least_time)))
                    .await?;
            }
        }
        Ok(())
    }

    async fn write_the_rest(&mut self, changes: &Arc<Changes>, is_written: Vec<bool>, least_time: i64) -> Result<()> {
        let left = changes.fates.iter().enumerate().filter(|(index, _)| !is_written[*index]);
        let rows: Vec<_> =
            left.flat_map(|(index, fate)| std::iter::repeat_n((0, index), fate.leaves as usize)).collect();
        let (schema, changes, nulls) = (self.schema(), changes.clone(), null_row(&self.wanted.columns.in_files())?);
        let at_once = changes.rows_at_once();
        let batches = (0..rows.len()).step_by(at_once).map(move |start| {
            new_rows(&schema, &changes, &nulls, &rows[start..rows.len().min(start + at_once)], least_time)
        });
        self.writer.write(batches).await
    }
}

/// One for each pair of a row in `old` and the index of a fate.
fn new_rows(
    schema: &SchemaRef,
    changes: &Changes,
    old: &RecordBatch,
    pairs: &[(usize, usize)],
    least_time: i64,
) -> Result<RecordBatch> {
    let picks: Vec<_> =
        pairs.iter().map(|&(base_row, fate)| Pick { base_row, fate: Some(&changes.fates[fate]) }).collect();
    let times = pairs.iter().map(|&(_, fate)| changes.fates[fate].written_at.max(least_time));
    with_times(schema, changes.gather(old, &picks)?, times)
}

fn with_times(schema: &SchemaRef, rows: RecordBatch, times: impl Iterator<Item = i64>) -> Result<RecordBatch> {
    let (_, mut columns, count) = rows.into_parts();
    let times: ArrayRef = Arc::new(TimestampMicrosecondArray::from_iter_values(times.take(count)).with_timezone("UTC"));
    columns.insert(columns.len() - 1, times);
    Ok(RecordBatch::try_new(schema.clone(), columns).map_err(LakeError::encoding)?)
}
