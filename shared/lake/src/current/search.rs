//! Finds the rows that changes replace, by reading the keys of each file whose bounds allow for one. There is no index to
//! keep true, so another engine's files are searched like our own.

use std::sync::Arc;

use futures_util::{Stream, StreamExt, TryFutureExt, stream};
use roaring::RoaringTreemap;
use tidegate_core::Result;

use super::read::{FOOTER_GUESS, OpenFile};
use super::table_files::{TableFiles, damaged};
use crate::changes::{Changes, Hit};
use crate::columns::{Columns, FileColumn, LakeColumn};
use crate::files::{compute, key_of_bound};
use crate::iceberg::DataFile;

const PREFETCHED_BYTES: u64 = 32 << 20;
const MOST_PREFETCHED: u64 = 16;

pub struct Search<'a> {
    pub files: &'a TableFiles,
    pub columns: &'a Columns,
    pub changes: &'a Arc<Changes>,
}

impl Search<'_> {
    pub fn suspects(&self, files: &[DataFile]) -> Vec<DataFile> {
        files.iter().filter(|file| self.may_hold(file)).cloned().collect()
    }

    /// Each with its URL, and with its keys fetched.
    pub fn open<'a>(&'a self, suspects: &'a [DataFile]) -> impl Stream<Item = Result<(&'a String, OpenFile)>> {
        let largest_tail = suspects.iter().map(|file| self.tail_with_keys(file)).max().unwrap_or(1);
        let open = |file: &'a DataFile| {
            OpenFile::open(self.files, file, self.tail_with_keys(file)).map_ok(move |open| (&file.url, open))
        };
        let at_once = (PREFETCHED_BYTES / largest_tail).clamp(1, MOST_PREFETCHED) as usize;
        stream::iter(suspects.iter().map(open).collect::<Vec<_>>()).buffered(at_once)
    }

    /// By the bounds of the first column that tells rows apart.
    fn may_hold(&self, file: &DataFile) -> bool {
        let (columns, keys) = (self.columns, &self.changes.keys);
        let within = columns.identifying_places().first().and_then(|&place| {
            let LakeColumn { id, kind, .. } = &columns.all[place];
            let (least, greatest) = file.statistics.bounds_of_all_rows(*id)?;
            let (least, greatest) = (key_of_bound(kind, least)?, key_of_bound(kind, greatest)?);
            let is_up_to_greatest = |key: &[u8]| key < &greatest[..] || key.starts_with(&greatest);
            Some(keys.partition_point(|key| key < &least[..])..keys.partition_point(is_up_to_greatest))
        });
        self.changes.takes_any(within.unwrap_or(0..keys.len()))
    }

    fn tail_with_keys(&self, file: &DataFile) -> u64 {
        let (key, is_own) = (&self.columns.key, self.files.own(&file.url).is_some());
        let is_read = |id: &i32| is_own && (key.is_empty() || key.contains(id) || *id == FileColumn::exact().id);
        let sizes = file.statistics.sizes.iter().filter(|(id, _)| is_read(id));
        sizes.map(|(_, bytes)| *bytes as u64).fold(FOOTER_GUESS, u64::saturating_add)
    }

    /// Also returns `counts`, kept up as [`Changes::search`] says.
    pub async fn search(
        &self,
        file: &OpenFile,
        url: &str,
        dead: Option<&RoaringTreemap>,
        mut counts: Vec<u32>,
    ) -> Result<(Vec<Hit>, Vec<u32>)> {
        let conform = Arc::new(file.conform_to(&self.columns.identifying()));
        let dead = Arc::new(dead.cloned().unwrap_or_default());
        let (mut groups, mut hits, mut position) = (file.row_groups(file.columns_for(&conform), None)?, Vec::new(), 0);
        while let Some(batches) = groups.next().await? {
            let (conform, dead, changes, url) = (conform.clone(), dead.clone(), self.changes.clone(), url.to_owned());
            (hits, counts, position) = compute(move || {
                for batch in batches {
                    let keys = batch.and_then(|batch| conform.apply(&batch)).map_err(|cause| damaged(&url, cause))?;
                    hits.extend(changes.search(&keys, position, |position| !dead.contains(position), &mut counts));
                    position += keys.num_rows() as u64;
                }
                Ok((hits, counts, position))
            })
            .await?;
        }
        Ok((hits, counts))
    }
}
