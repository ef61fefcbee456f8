//! Upkeep of data files: which are worth rewriting, and the rewrite.

use std::collections::HashSet;
use std::sync::Arc;

use arrow_array::BooleanArray;
use arrow_select::filter::filter_record_batch;
use tidegate_core::Result;

use super::draft::Draft;
use super::read::{FOOTER_GUESS, OpenFile};
use super::settings::Effort;
use super::state::Wanted;
use super::table_files::{TableFiles, damaged};
use super::write::{DataWriter, FULL};
use crate::iceberg::DataFile;

/// Small files are merged when there are this many.
const MOST_SMALL_FILES: usize = 8;
/// As a count of full files. A long rewrite would lose the race with the next window, and be wasted.
const MOST_AT_ONCE: u64 = 3;

/// What takes no time to speak of.
const QUICK_BYTES: u64 = 1 << 20;

/// The files to rewrite in the next commit.
pub fn choose(draft: &Draft, files: &TableFiles, wanted: &Wanted, effort: Effort, file_bytes: u64) -> Vec<DataFile> {
    let schema = wanted.schema();
    let has_dropped_column = |file: &DataFile| {
        let is_known = |id: i32| schema.iter().any(|it| (it.id..it.id + it.kind.field_ids()).contains(&id));
        // Iceberg's own columns, such as `_row_id`, have the highest ids.
        file.statistics.sizes.iter().any(|(id, _)| *id < i32::MAX - 200 && !is_known(*id))
    };
    let is_due = |file: &&DataFile| {
        let dead = file.rows - draft.live_rows_of(file);
        match effort {
            // At a half, rewrites write no more rows than have been replaced.
            Effort::Window => dead >= file.rows.div_ceil(2),
            Effort::Compaction { written_before } => {
                let is_old = files.own(&file.url).is_some_and(|own| own.written_at <= written_before);
                dead >= file.rows.div_ceil(2) || dead > 0 && is_old || has_dropped_column(file)
            }
            Effort::Purge => dead > 0 || has_dropped_column(file),
        }
    };
    let (mut seen, mut bytes) = (HashSet::new(), 0_u64);
    let chosen =
        draft.files.iter().filter(is_due).chain(mergeable(draft, file_bytes)).filter(|it| seen.insert(&it.url));
    let fitting = chosen.take_while(|file| {
        let has_room = bytes < MOST_AT_ONCE * file_bytes;
        bytes = bytes.saturating_add(file.bytes);
        has_room
    });
    fitting.cloned().collect()
}

pub fn is_quick(chosen: &[DataFile]) -> bool {
    chosen.iter().map(|file| file.bytes).fold(0, u64::saturating_add) <= QUICK_BYTES
}

/// A file is merged only with at least its own size of smaller ones, so a row is moved only a few times.
fn mergeable(draft: &Draft, file_bytes: u64) -> Vec<&DataFile> {
    let mut small: Vec<_> =
        draft.files.iter().filter(|file| file.bytes < file_bytes / 3 && !file.url.ends_with(FULL)).collect();
    small.sort_by_key(|file| file.bytes);
    let (mut smaller, mut count) = (0, 0);
    for (index, file) in small.iter().enumerate() {
        count = if file.bytes <= smaller { index + 1 } else { count };
        smaller += file.bytes;
    }
    small.truncate(if small.len() < MOST_SMALL_FILES { 0 } else { count });
    small
}

/// Moves the live rows of `chosen` into new files.
pub async fn rewrite(
    draft: &mut Draft,
    chosen: &[DataFile],
    files: &TableFiles,
    wanted: &Wanted,
    writer: &mut DataWriter,
) -> Result<()> {
    for file in chosen {
        let tail = if files.own(&file.url).is_some() { file.bytes } else { FOOTER_GUESS };
        let open = OpenFile::open(files, file, tail).await?;
        let conform = Arc::new(open.conform_to(&wanted.stored()));
        let dead = Arc::new(draft.dead.get(&file.url).cloned().unwrap_or_default());
        let (mut groups, mut first_position) = (open.row_groups(open.columns_for(&conform), None)?, 0);
        for group in open.footer.row_groups().iter().filter(|group| group.num_rows() > 0) {
            let batches = groups.next().await?.ok_or_else(|| damaged(&file.url, "it ends early"))?;
            let (conform, dead, url, mut position) = (conform.clone(), dead.clone(), file.url.clone(), first_position);
            let live = batches.map(move |batch| {
                let live = batch.and_then(|batch| {
                    let start = position;
                    position += batch.num_rows() as u64;
                    let is_live: BooleanArray = (start..position).map(|at| Some(!dead.contains(at))).collect();
                    conform.apply(&filter_record_batch(&batch, &is_live)?)
                });
                live.map_err(|cause| damaged(&url, cause))
            });
            writer.write(live).await?;
            first_position += group.num_rows() as u64;
        }
    }
    draft.remove_files(|_, file| chosen.iter().any(|other| other.url == file.url));
    writer.flush().await.map(|written| draft.files.extend(written))
}
