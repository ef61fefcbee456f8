//! Removes what has been redundant for longer than it is to be kept.
//!
//! The order is what makes it safe: list what is due, commit that nothing may use it any more, tell the catalog, check
//! that what remains is whole, and only then delete.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::time::Duration;

use chrono::{DateTime, TimeDelta, Utc};
use tidegate_core::stored::Stored;
use tidegate_core::{BlobStore, Result};

use crate::commit::{BaseFile, FOLDED_FOLDER, Ledger, Note, REPLACED_FOLDER, STAGING_FOLDER, Table, time_in_name};
use crate::error::LakeError;
use crate::iceberg;

/// A folder's own temporary files are not covered by the cut-off, and a write takes far less than this.
const TEMPORARY_FILE_SECONDS: i64 = 600;
/// The rest wait for the next run.
const NOTES_AT_ONCE: usize = 500;

/// How long things are kept once they are redundant. `None` is for ever.
#[derive(Clone, Copy, Debug)]
pub struct Retention {
    /// Replaced files, their snapshots, and abandoned staging files.
    pub replaced: Option<Duration>,
    /// Folded deltas.
    pub changes: Option<Duration>,
    /// Deleted rows.
    pub deleted: Option<Duration>,
}

pub fn cutoff(kept_for: Option<Duration>) -> DateTime<Utc> {
    let kept_for = kept_for.and_then(|duration| TimeDelta::from_std(duration).ok());
    kept_for.and_then(|delta| Utc::now().checked_sub_signed(delta)).unwrap_or(DateTime::<Utc>::MIN_UTC)
}

pub struct Due {
    /// Oldest first.
    notes: Vec<(String, Note)>,
    staged: Vec<String>,
}

impl Due {
    /// Commits that nothing needs what it returns.
    pub async fn release(ledger: &mut Ledger, retention: &Retention) -> Result<Self> {
        // Expiring retires files too, which no retention at all lets go in this same run.
        expire(ledger, cutoff(retention.replaced), cutoff(retention.deleted)).await?;
        let (store, replaced_before) = (ledger.store.clone(), cutoff(retention.replaced));
        let mut notes = due_notes(&*store, REPLACED_FOLDER, replaced_before).await?;
        notes.extend(due_notes(&*store, FOLDED_FOLDER, cutoff(retention.changes)).await?);
        ledger.refresh().await?;
        expire(ledger, replaced_before, cutoff(retention.deleted)).await?;

        let (before, now) = (replaced_before.timestamp(), Utc::now().timestamp());
        let is_abandoned = |name: &String| {
            let before = if name.ends_with(".staged") { before } else { before.min(now - TEMPORARY_FILE_SECONDS) };
            time_in_name(name).is_some_and(|staged_at| staged_at < before)
        };
        let listed =
            store.list(STAGING_FOLDER).await?.into_iter().map(|file| format!("{STAGING_FOLDER}/{}", file.name));
        let staged: Vec<_> = listed.filter(is_abandoned).collect();
        if let Some(newest) = staged.iter().filter_map(|path| time_in_name(path)).max() {
            // Always a commit, because only that proves that no earlier one is still waiting to move these files.
            ledger
                .update(|edit| {
                    edit.record.staging_cutoff = edit.record.staging_cutoff.max(newest + 1);
                    true
                })
                .await?;
        }
        Ok(Self { notes, staged })
    }

    /// Returns how many files it deleted.
    pub async fn delete(self, ledger: &Ledger) -> Result<u64> {
        let (store, mut last_epochs) = (&*ledger.store, BTreeMap::new());
        for (folder, epoch) in self.notes.iter().flat_map(|(_, note)| &note.deltas) {
            last_epochs.entry(folder).and_modify(|last| *last = std::cmp::max(*last, *epoch)).or_insert(*epoch);
        }
        let replaced: Vec<_> = self.notes.iter().flat_map(|(_, note)| &note.paths).cloned().collect();
        // What is about to go may be all that a damaged file can be mended from.
        let folders: BTreeSet<_> =
            replaced.iter().chain(last_epochs.keys().copied()).filter_map(|path| path.split('/').next()).collect();
        for table in ledger.record.tables.values().filter(|table| folders.contains(&table.folder[..])) {
            check_files(store, table).await?;
        }
        let mut count = replaced.len() + self.staged.len();
        for (folder, last) in last_epochs {
            let listed = store.list(folder).await?.into_iter();
            let folded = listed
                .filter_map(|file| Some((Table::epoch_of(&file.name).filter(|epoch| *epoch <= last)?, file.name)));
            let paths: Vec<_> =
                folded.collect::<BTreeMap<_, _>>().values().map(|name| format!("{folder}/{name}")).collect();
            store.delete(&paths).await?;
            count += paths.len();
        }
        store.delete(&[replaced, self.staged].concat()).await?;
        store.delete(&self.notes.into_iter().map(|(path, _)| path).collect::<Vec<_>>()).await?;
        Ok(count as u64)
    }
}

/// Fails unless each of the table's base files is there at its full size.
pub async fn check_files(store: &dyn BlobStore, table: &Table) -> Result<()> {
    for (folder, files) in [(table.base_folder(), table.base_files()), (table.deleted_folder(), table.deleted_files())]
    {
        let listed = if files.is_empty() { Vec::new() } else { store.list(&folder).await? };
        let sizes: HashMap<_, _> =
            listed.into_iter().map(|file| (format!("{folder}/{}", file.name), file.bytes)).collect();
        for BaseFile { path, bytes, .. } in files {
            match sizes.get(path) {
                None => return Err(LakeError::missing(store, path).into()),
                Some(size) if size != bytes => {
                    return Err(LakeError::damaged(
                        store,
                        path,
                        format!("it has {size} bytes, and was written with {bytes}"),
                    )
                    .into());
                }
                Some(_) => {}
            }
        }
    }
    Ok(())
}

async fn due_notes(store: &dyn BlobStore, folder: &str, cutoff: DateTime<Utc>) -> Result<Vec<(String, Note)>> {
    let listed = if cutoff == DateTime::<Utc>::MIN_UTC { Vec::new() } else { store.list(folder).await? };
    let dated =
        listed.into_iter().filter_map(|file| Some((time_in_name(&file.name)?, format!("{folder}/{}", file.name))));
    let mut notes = Vec::new();
    for (_, path) in dated
        .filter(|(at, _)| *at <= cutoff.timestamp_millis())
        .collect::<BTreeSet<_>>()
        .into_iter()
        .take(NOTES_AT_ONCE)
    {
        if let Some(blob) = store.get(&path).await? {
            let note = Note::decode(&blob.bytes, &format!("{}/{path}", store.address()))?;
            notes.push((path, note));
        }
    }
    Ok(notes)
}

/// Drops the snapshots replaced by the one time, and the files of rows deleted by the other.
async fn expire(ledger: &mut Ledger, replaced: DateTime<Utc>, deleted: DateTime<Utc>) -> Result<()> {
    let is_kept = |file: &BaseFile| file.deleted_between.is_none_or(|(_, last)| last > deleted.timestamp_micros());
    loop {
        let (mut edit, mut stager, mut has_changed) = (ledger.edit(), ledger.stager(), false);
        for (key, table) in &ledger.record.tables {
            let has_old_snapshot =
                table.base.iter().filter_map(|base| base.iceberg.oldest_replaced_at).any(|at| at <= replaced);
            let Some(mut base) =
                table.base.as_ref().filter(|base| has_old_snapshot || !base.deleted.iter().all(is_kept)).cloned()
            else {
                continue;
            };
            base.deleted.retain(is_kept);
            edit.replace_base(key, iceberg::expire(&ledger.store, table, base, replaced, &mut stager).await?);
            has_changed = true;
        }
        let moves = stager.finish().await?;
        edit.record.moves = moves.clone();
        if !has_changed || ledger.try_commit(edit).await? {
            return Ok(());
        }
        ledger.discard(&moves).await;
    }
}
