//! The positions of deleted rows: reading them in either form, and writing as few files of them as is cheap.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::Int64Type;
use arrow_array::{ArrayRef, Int64Array, RecordBatch, StringArray};
use arrow_schema::Schema;
use futures_util::{StreamExt, TryStreamExt, stream};
use parquet::arrow::ProjectionMask;
use roaring::RoaringTreemap;
use tidegate_core::Result;

use super::read::OpenFile;
use super::table_files::{DATA, TableFiles, damaged};
use super::write::properties;
use crate::error::LakeError;
use crate::files::{compute, writer_with};
use crate::iceberg::{Content, DataFile, puffin};
use crate::positions::{self, Positions, without};
use crate::types::LakeType;

const FILES_AT_ONCE: usize = 8;
/// Readers pay for each file. Up to this many positions there is one; beyond, each is several times the next.
const ALWAYS_MERGED: u64 = 250_000;
const GROWTH: u64 = 4;
const POSITIONS_AT_ONCE: usize = 8192;

pub struct DeleteFile {
    pub file: DataFile,
    positions: Positions,
}

pub fn union<'a>(files: impl IntoIterator<Item = &'a DeleteFile>) -> Positions {
    positions::union(files.into_iter().map(|file| &file.positions))
}

pub async fn read(files: &TableFiles, listed: Vec<DataFile>) -> Result<Vec<DeleteFile>> {
    let mut by_url = BTreeMap::<_, Vec<_>>::new();
    listed.into_iter().for_each(|file| by_url.entry(file.url.clone()).or_default().push(file));
    let reads: Vec<_> = by_url.into_values().map(|parts| read_parts(files, parts)).collect();
    stream::iter(reads).buffered(FILES_AT_ONCE).try_concat().await
}

/// Many vectors may share a file.
async fn read_parts(files: &TableFiles, mut parts: Vec<DataFile>) -> Result<Vec<DeleteFile>> {
    if let Some(file) = parts.pop_if(|file| file.vector.is_none()) {
        return Ok(vec![DeleteFile { positions: read_parquet(files, &file).await?, file }]);
    }
    let (url, bytes) = (parts[0].url.clone(), files.get(&parts[0].url).await?);
    let part = |file: DataFile| {
        let vector = file.vector.as_ref()?;
        Some(DeleteFile { positions: [(vector.data_url.clone(), puffin::read(&bytes, vector)?)].into(), file })
    };
    parts.into_iter().map(part).collect::<Option<_>>().ok_or_else(|| damaged(&url, "a vector cannot be read"))
}

async fn read_parquet(files: &TableFiles, file: &DataFile) -> Result<Positions> {
    let open = OpenFile::open(files, file, file.bytes).await?;
    let columns = ProjectionMask::columns(open.footer.file_metadata().schema_descr(), ["file_path", "pos"]);
    let (mut groups, mut all) = (open.row_groups(columns, None)?, Positions::new());
    while let Some(batches) = groups.next().await? {
        let url = file.url.clone();
        all = compute(move || {
            for batch in batches {
                let batch = batch.map_err(|cause| damaged(&url, cause))?;
                add_positions(&batch, &mut all).ok_or_else(|| damaged(&url, "it has no positions"))?;
            }
            Ok(all)
        })
        .await?;
    }
    Ok(all)
}

fn add_positions(batch: &RecordBatch, all: &mut Positions) -> Option<()> {
    let urls = batch.column_by_name("file_path")?.as_string_opt::<i32>()?;
    let positions = batch.column_by_name("pos")?.as_primitive_opt::<Int64Type>()?.values();
    let mut start = 0;
    while start < positions.len() {
        let url = urls.value(start);
        let end = (start..positions.len()).find(|&row| urls.value(row) != url).unwrap_or(positions.len());
        all.entry(url.to_owned()).or_default().extend(positions[start..end].iter().map(|&position| position as u64));
        start = end;
    }
    Some(())
}

/// Returns the delete files that say just `dead`: those of `earlier` that can stay, and a new one for the rest.
pub async fn write(
    files: &TableFiles,
    sequence: i64,
    as_vectors: bool,
    earlier: &[DeleteFile],
    dead: &Positions,
) -> Result<Vec<DataFile>> {
    let can_stay = |old: &&DeleteFile| match as_vectors {
        true => old.file.vector.is_some() && old.positions.iter().all(|(url, known)| dead.get(url) == Some(known)),
        false => old.positions.keys().all(|url| dead.contains_key(url)),
    };
    let mut kept: Vec<_> = earlier.iter().filter(can_stay).collect();
    let mut new_rows = positions::count(&without(dead, &union(kept.iter().copied())));
    if new_rows > 0 && !as_vectors {
        kept.sort_by_key(|old| std::cmp::Reverse(old.file.rows));
        while let Some(old) = kept.pop_if(|old| old.file.rows <= ALWAYS_MERGED.max(GROWTH * new_rows)) {
            new_rows += old.file.rows;
        }
    }
    let new = without(dead, &union(kept.iter().copied()));
    let mut listed: Vec<_> = kept.iter().map(|old| old.file.clone()).collect();
    if !new.is_empty() {
        let url = files.new_url(DATA, sequence, if as_vectors { "-deletes.puffin" } else { "-deletes.parquet" });
        let file = DataFile { url: url.clone(), content: Content::Positions, ..DataFile::default() };
        let (bytes, parts) =
            compute(move || if as_vectors { Ok(vectors(file, &new)) } else { rows(file, &new) }).await?;
        files.put(&url, bytes).await?;
        listed.extend(parts);
    }
    Ok(listed)
}

fn vectors(file: DataFile, deleted: &Positions) -> (Vec<u8>, Vec<DataFile>) {
    let (bytes, vectors) = puffin::write(&deleted.iter().collect::<Vec<_>>());
    let part = |(vector, positions): (_, &RoaringTreemap)| DataFile {
        rows: positions.len(),
        bytes: bytes.len() as u64,
        vector: Some(vector),
        ..file.clone()
    };
    let parts = vectors.into_iter().zip(deleted.values()).map(part).collect();
    (bytes, parts)
}

fn rows(file: DataFile, deleted: &Positions) -> Result<(Vec<u8>, Vec<DataFile>)> {
    let fields = [LakeType::Text.field("file_path", 2_147_483_546), LakeType::Long.field("pos", 2_147_483_545)];
    let schema = Arc::new(Schema::new(fields.map(|field| field.with_nullable(false)).to_vec()));
    // Readers skip by a path's bounds, which are useless when cut short.
    let properties = properties(usize::MAX).set_column_dictionary_enabled("pos".into(), false);
    let mut writer = writer_with(schema.clone(), properties.set_statistics_truncate_length(None))?;
    for (url, positions) in deleted {
        let mut positions = positions.iter().map(|position| position as i64).peekable();
        while positions.peek().is_some() {
            let some = Int64Array::from_iter_values(positions.by_ref().take(POSITIONS_AT_ONCE));
            let urls = StringArray::from_iter_values(std::iter::repeat_n(url, some.len()));
            let columns: Vec<ArrayRef> = vec![Arc::new(urls), Arc::new(some)];
            let batch = RecordBatch::try_new(schema.clone(), columns).map_err(LakeError::encoding)?;
            writer.write(&batch).map_err(LakeError::encoding)?;
        }
    }
    let (bytes, rows) = (writer.into_inner().map_err(LakeError::encoding)?, positions::count(deleted));
    let file = DataFile { rows, bytes: bytes.len() as u64, ..file };
    Ok((bytes, vec![file]))
}
