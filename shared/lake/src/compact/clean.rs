//! Removes what has been redundant for longer than it is to be kept.
//!
//! The order is what makes it safe: list what is due, commit that nothing may use it any more, tell the catalog, check
//! that what remains is whole, and only then delete.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ops::RangeInclusive;

use chrono::{DateTime, Utc};
use futures_util::{StreamExt, TryStreamExt, stream};
use tidegate_core::stored::Stored;
use tidegate_core::{BlobStore, Result};

use crate::base_table;
use crate::commit::{
    Base, BaseFile, FOLDED_FOLDER, Ledger, Note, REPLACED_FOLDER, Record, STAGING_FOLDER, Table, time_in_name,
};
use crate::error::LakeError;
use crate::retention::{Retention, cutoff};

/// A folder's own temporary files are not covered by the cut-off, and a write takes far less than this.
const TEMPORARY_FILE_SECONDS: i64 = 600;
/// The rest wait for the next run.
const NOTES_AT_ONCE: usize = 500;
const AT_ONCE: usize = 32;

pub struct Due {
    /// Oldest first, each with its own path unless it also tells of files that stay.
    notes: Vec<(Option<String>, Note)>,
    staged: Vec<String>,
    more: bool,
}

impl Due {
    /// Commits that nothing needs what it returns. `purged` are the folders of the tables that keep nothing; the other
    /// tables are then left alone.
    pub async fn release(ledger: &mut Ledger, retention: &Retention, purged: Option<BTreeSet<String>>) -> Result<Self> {
        let (is_meant, most) = (
            |path: &str| purged.as_ref().is_none_or(|folders| folders.contains(Table::folder_of(path))),
            if purged.is_some() { usize::MAX } else { NOTES_AT_ONCE },
        );
        // A purge goes by no clock, since the writer's may have been ahead of ours.
        let cutoff = |kept_for| if purged.is_some() { DateTime::<Utc>::MAX_UTC } else { cutoff(kept_for) };
        // Expiring retires files too, which no retention at all lets go in this same run.
        expire(ledger, cutoff(retention.replaced), cutoff(retention.deleted), is_meant).await?;
        let (store, replaced_before) = (ledger.store.clone(), cutoff(retention.replaced));
        let mut notes = due_notes(&*store, REPLACED_FOLDER, replaced_before, most).await?;
        notes.extend(due_notes(&*store, FOLDED_FOLDER, cutoff(retention.changes), most).await?);
        let mut more = notes.len() >= most;
        ledger.refresh().await?;
        let left = expire(ledger, replaced_before, cutoff(retention.deleted), is_meant).await?;
        more |= purged.is_some() && !left.is_empty();
        notes.retain(|(_, note)| {
            !note.paths.iter().any(|path| left.iter().any(|folder| folder == Table::folder_of(path)))
        });
        let narrow = |(path, mut note): (String, Note)| {
            let size = |note: &Note| note.paths.len() + note.deltas.len();
            let whole = size(&note);
            note.paths.retain(|path| is_meant(path));
            note.deltas.retain(|(folder, _)| is_meant(folder));
            (size(&note) > 0 || whole == 0).then(|| ((size(&note) == whole).then_some(path), note))
        };
        let mut notes: Vec<_> = notes.into_iter().filter_map(narrow).collect();
        spare_files_in_use(notes.iter_mut().map(|(_, note)| note), &ledger.record);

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
        Ok(Self { notes, staged, more })
    }

    /// Returns how many files it deleted, and whether `is_late` stopped it. Each note goes right after its files, so
    /// every run gets somewhere.
    pub async fn delete(self, ledger: &mut Ledger, is_late: impl Fn() -> bool) -> Result<(u64, bool)> {
        // What is about to go may be all that a damaged file can be mended from.
        let paths = self
            .notes
            .iter()
            .flat_map(|(_, note)| note.paths.iter().chain(note.deltas.iter().map(|(folder, _)| folder)));
        let folders: BTreeSet<_> = paths.map(|path| Table::folder_of(path)).collect();
        check_bases(ledger, |table| folders.contains(&table.folder[..])).await?;

        let store = &*ledger.store;
        store.delete(&self.staged).await?;
        let first = ledger.inherited.last_epoch.map_or(0, |epoch| epoch + 1);
        let mut count = self.staged.len();
        for (index, (path, note)) in self.notes.iter().enumerate() {
            if index > 0 && is_late() {
                return Ok((count as u64, true));
            }
            let deletes: Vec<_> =
                note.deltas.iter().map(|(folder, last)| delete_deltas(store, folder, first..=*last)).collect();
            count +=
                stream::iter(deletes).buffer_unordered(AT_ONCE).try_collect::<Vec<_>>().await?.iter().sum::<usize>();
            store.delete(&note.paths).await?;
            store.delete(path.as_slice()).await?;
            count += note.paths.len();
        }
        Ok((count as u64, self.more))
    }
}

/// A note may be of a commit that a restore has undone, and epochs are then used again.
fn spare_files_in_use<'a>(notes: impl Iterator<Item = &'a mut Note>, record: &Record) {
    let bases: HashMap<_, _> =
        record.tables.values().filter_map(|table| Some((&table.folder[..], table.base.as_ref()?))).collect();
    let base_at = |path: &str| bases.get(Table::folder_of(path)).copied();
    for note in notes {
        for (folder, last) in &mut note.deltas {
            *last = base_at(folder).map_or(0, |base| base.floor.epoch).min(*last);
        }
    }
}

async fn delete_deltas(store: &dyn BlobStore, folder: &str, epochs: RangeInclusive<u64>) -> Result<usize> {
    let listed = store.list(folder).await?.into_iter();
    let folded = listed
        .filter_map(|file| Some((Table::epoch_of(&file.name).filter(|epoch| epochs.contains(epoch))?, file.name)));
    let paths: Vec<_> = folded.collect::<BTreeMap<_, _>>().values().map(|name| format!("{folder}/{name}")).collect();
    store.delete(&paths).await.map(|()| paths.len())
}

/// Fails unless each base file of these tables is there at its full size.
pub async fn check_bases(ledger: &mut Ledger, is_meant: impl Fn(&Table) -> bool) -> Result<()> {
    loop {
        let tables = ledger.record.tables.values().filter(|table| is_meant(table));
        let checks: Vec<_> = tables.map(|table| check_files(&*ledger.store, table)).collect();
        let outcome = stream::iter(checks).buffer_unordered(AT_ONCE).try_collect().await;
        match outcome {
            Ok(()) => return Ok(()),
            Err(error) => ledger.refresh_or_fail(error, &is_meant).await?,
        }
    }
}

async fn check_files(store: &dyn BlobStore, table: &Table) -> Result<()> {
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

async fn due_notes(
    store: &dyn BlobStore,
    folder: &str,
    cutoff: DateTime<Utc>,
    most: usize,
) -> Result<Vec<(String, Note)>> {
    let listed = if cutoff == DateTime::<Utc>::MIN_UTC { Vec::new() } else { store.list(folder).await? };
    let dated =
        listed.into_iter().filter_map(|file| Some((time_in_name(&file.name)?, format!("{folder}/{}", file.name))));
    let due: BTreeSet<_> = dated.filter(|(at, _)| *at <= cutoff.timestamp_millis()).collect();
    let reads: Vec<_> = due.into_iter().take(most).map(|(_, path)| read_note(store, path)).collect();
    Ok(stream::iter(reads).buffered(AT_ONCE).try_collect::<Vec<_>>().await?.into_iter().flatten().collect())
}

/// `None` if another clean-up has dealt with it.
async fn read_note(store: &dyn BlobStore, path: String) -> Result<Option<(String, Note)>> {
    let Some(blob) = store.get(&path).await? else { return Ok(None) };
    let note = Note::decode(&blob.bytes, &format!("{}/{path}", store.address()))?;
    Ok(Some((path, note)))
}

/// Drops the snapshots replaced by the one time, and the files of rows deleted by the other. Returns the folders of the
/// tables that changed meanwhile, whose snapshots it therefore left.
async fn expire(
    ledger: &mut Ledger,
    replaced: DateTime<Utc>,
    deleted: DateTime<Utc>,
    is_meant: impl Fn(&str) -> bool,
) -> Result<Vec<String>> {
    let is_kept = |file: &BaseFile| file.deleted_between.is_none_or(|(_, last)| last > deleted.timestamp_micros());
    let is_due = |base: &&Base| {
        base.iceberg.oldest_replaced_at.is_some_and(|at| at <= replaced) || !base.deleted.iter().all(is_kept)
    };
    let staged: Vec<_> = loop {
        let tables = ledger.record.tables.values().filter(|table| is_meant(&table.folder));
        let due = tables.filter_map(|table| Some((table, table.base.as_ref().filter(is_due)?)));
        let stage = |(table, base): (&Table, &Base)| {
            let (store, mut stager, table, version) =
                (ledger.store.clone(), ledger.stager(), table.clone(), base.version);
            let base =
                Base { deleted: base.deleted.iter().filter(|file| is_kept(file)).cloned().collect(), ..base.clone() };
            async move {
                let base = base_table::expire(&store, &table, base, replaced, &mut stager).await?;
                Result::<_>::Ok((table.name.to_string(), table.folder, version, base, stager.finish().await?))
            }
        };
        let stagings: Vec<_> = due.map(stage).collect();
        match stream::iter(stagings).buffer_unordered(AT_ONCE).try_collect().await {
            Ok(staged) => break staged,
            Err(error) => ledger.refresh_or_fail(error, |table| is_meant(&table.folder)).await?,
        }
    };
    let (mut left, mut unused) = (Vec::new(), Vec::new());
    let commit = ledger.update(|edit| {
        (left, unused) = (Vec::new(), Vec::new());
        for (key, folder, version, base, moves) in &staged {
            let table = edit.record.tables.get(key).filter(|table| table.folder == *folder);
            let now = table.and_then(|table| table.base.as_ref());
            if now.is_some_and(|base| base.version == *version) {
                edit.replace_base(key, base.clone());
                edit.record.moves.extend(moves.iter().cloned());
            } else {
                left.extend(now.is_none_or(|base| is_due(&base)).then(|| folder.clone()));
                unused.extend(moves.iter().cloned());
            }
        }
        !edit.record.moves.is_empty()
    });
    commit.await?;
    ledger.discard(&unused).await;
    Ok(left)
}
