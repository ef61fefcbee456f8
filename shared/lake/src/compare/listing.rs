//! A table's files as they really are. The audit trusts no size or bound that the record has for them.

use std::collections::HashMap;
use std::sync::Arc;

use arrow_array::{RecordBatch, new_null_array};
use arrow_schema::DataType;
use arrow_select::concat::concat;
use futures_util::{StreamExt, TryStreamExt, stream};
use parquet::arrow::arrow_reader::statistics::StatisticsConverter;
use parquet::arrow::parquet_to_arrow_schema;
use parquet::file::metadata::ParquetMetaData;
use tidegate_core::{BlobStore, Result};

use crate::columns::{FileColumn, LakeColumn};
use crate::commit::{CONCURRENT_REQUESTS, Mark, Table, all_deltas};
use crate::error::LakeError;
use crate::files::{Conform, Keys, StoredFile};
use crate::types::LakeType;

/// A column's least and greatest values in a file, in the form of keys.
pub type Extent = (Vec<u8>, Vec<u8>);

pub struct File {
    pub path: String,
    pub bytes: u64,
    pub shape: Vec<FileColumn>,
    pub weight: u64,
    pub is_delta: bool,
}

/// Oldest first.
pub async fn list(store: &dyn BlobStore, table: &Table) -> Result<Vec<File>> {
    let folder = table.base_folder();
    let listed = if table.base_files().is_empty() { Vec::new() } else { store.list(&folder).await? };
    let sizes: HashMap<_, _> = listed.into_iter().map(|file| (format!("{folder}/{}", file.name), file.bytes)).collect();
    let mut files = Vec::new();
    for file in table.base_files() {
        let bytes = *sizes.get(&file.path).ok_or_else(|| LakeError::missing(store, &file.path))?;
        let shape = table.columns_of(file).to_vec();
        files.push(File { path: file.path.clone(), bytes, shape, weight: file.weight, is_delta: false });
    }
    files.extend(deltas(store, table, table.floor()).await?);
    Ok(files)
}

pub async fn deltas(store: &dyn BlobStore, table: &Table, after: Mark) -> Result<Vec<File>> {
    let deltas = all_deltas(store, table, after, table.log.head).await?.into_iter();
    Ok(deltas
        .map(|it| File { path: it.path, bytes: it.bytes, shape: it.columns.to_vec(), weight: 0, is_delta: true })
        .collect())
}

/// What the footers of one table's files say, kept from one turn to the next.
#[derive(Default)]
pub struct KnownBounds {
    columns: Vec<LakeColumn>,
    /// By path.
    files: HashMap<String, Footer>,
}

struct Footer {
    file_bytes: u64,
    rows: u64,
    /// For each column, if it has no NULL and its order is the keys'.
    extents: Vec<Option<Extent>>,
}

impl KnownBounds {
    pub(super) async fn learn(
        &mut self,
        store: &Arc<dyn BlobStore>,
        files: &[File],
        columns: Vec<LakeColumn>,
    ) -> Result<()> {
        let mut known = if self.columns == columns { std::mem::take(&mut self.files) } else { HashMap::new() };
        let still_there = |file: &File| known.remove_entry(&file.path).filter(|(_, it)| it.file_bytes == file.bytes);
        self.files = files.iter().filter_map(still_there).collect();
        self.columns = columns;
        let columns = &self.columns;
        let read = async |file: &File| {
            let stored = StoredFile::open(store, &file.path, file.bytes).await?;
            let extents = columns.iter().map(|column| extent(&stored.footer, &file.shape, column)).collect();
            Result::<_>::Ok((file.path.clone(), Footer { file_bytes: file.bytes, rows: stored.rows(), extents }))
        };
        let reads: Vec<_> = files.iter().filter(|file| !self.files.contains_key(&file.path)).map(read).collect();
        let learnt: Vec<_> = stream::iter(reads).buffer_unordered(CONCURRENT_REQUESTS).try_collect().await?;
        self.files.extend(learnt);
        Ok(())
    }

    pub(super) fn rows(&self, file: &File) -> u64 {
        self.files.get(&file.path).map_or(0, |footer| footer.rows)
    }

    /// `column` is an index into those that it has learnt.
    pub(super) fn of(&self, file: &File, column: usize) -> Option<&Extent> {
        self.files.get(&file.path)?.extents.get(column)?.as_ref()
    }
}

fn extent(footer: &ParquetMetaData, shape: &[FileColumn], column: &LakeColumn) -> Option<Extent> {
    let stored = column.find_in(shape)?;
    let is_unordered = matches!(stored.kind, LakeType::Float | LakeType::Double | LakeType::List(_));
    if is_unordered || column.kind == LakeType::Text && stored.kind != column.kind {
        return None;
    }
    let (leaves, groups) = (footer.file_metadata().schema_descr(), footer.row_groups());
    let schema = parquet_to_arrow_schema(leaves, None).ok()?;
    let statistics = StatisticsConverter::try_new(&stored.name, &schema, leaves).ok()?;
    let statistics = statistics.with_missing_null_counts_as_zero(false);
    let ends = concat(&[&statistics.row_group_mins(groups).ok()?, &statistics.row_group_maxes(groups).ok()?]).ok()?;
    if ends.null_count() > 0 || statistics.row_group_null_counts(groups).ok()?.iter().any(|nulls| nulls != Some(0)) {
        return None;
    }
    let exact = (FileColumn::exact().name, new_null_array(&DataType::Utf8, ends.len()));
    let batch = RecordBatch::try_from_iter([(stored.name.clone(), ends), exact]).ok()?;
    let keys = Keys::of(&Conform::new(shape, std::slice::from_ref(column), &[]).apply(&batch).ok()?, &[0], 1);
    Some((keys.iter().min()?.to_vec(), keys.iter().max()?.to_vec()))
}
