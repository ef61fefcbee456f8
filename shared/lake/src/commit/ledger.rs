//! Commits: swap the record by conditional put, move its files into place, publish the manifest.
//!
//! The swap is the commit. Files reach a table's folder only after it, so readers may list folders, and whoever comes
//! next repeats the last two steps if the manifest is behind. Both can be repeated by anyone at any time: a copy brings
//! the same bytes, and the manifest is replaced only by a later one.
//!
//! Writing files in place and committing afterwards would save the copies, but a reader could then see rows that a
//! successor delivers again.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use chrono::{DateTime, Utc};
use futures_util::{StreamExt, TryFutureExt, TryStreamExt, stream};
use tidegate_core::stored::{Stored, unique_id};
use tidegate_core::{Blob, BlobStore, Condition, Error, Progress, Put, Result, retry};

use super::{
    Base, CONCURRENT_REQUESTS, FOLDED_FOLDER, Format, Inherited, Move, Note, REPLACED_FOLDER, Record, Stager, Table,
    manifest, time_in_name,
};
use crate::error::LakeError;

pub const RECORD_PATH: &str = "_tidegate/commit.json";
const LONG_QUEUE: usize = 32;

/// The next commit.
pub struct Edit {
    pub record: Record,
    /// Files that nothing will list any more.
    pub replaced: Vec<String>,
    folded: Vec<(String, u64)>,
    /// No earlier than the snapshots that it replaces were.
    at: DateTime<Utc>,
}

impl Edit {
    /// Switches readers to `base`, and retires all that the table's old base and unfinished work no longer need.
    pub fn replace_base(&mut self, key: &str, base: Base) {
        let Some(table) = self.record.tables.get_mut(key) else { return };
        let paths = |base: &Base| {
            let iceberg = [&base.iceberg.metadata, &base.iceberg.manifest_list, &base.iceberg.manifest];
            let files = base.files.iter().chain(&base.deleted).map(|file| &file.path);
            files.chain(iceberg).chain(&base.iceberg.hinted_metadata).cloned().collect::<Vec<_>>()
        };
        let kept: HashSet<_> = paths(&base).into_iter().collect();
        let mut old = table.base.iter().flat_map(paths).collect::<Vec<_>>();
        if table.base.as_ref().is_none_or(|old| old.iceberg.snapshot_id != base.iceberg.snapshot_id) {
            old.extend(table.abandon_compaction());
        }
        self.replaced.extend(old.into_iter().filter(|path| !kept.contains(path)));
        if base.floor.epoch > table.floor().epoch {
            self.folded.push((table.deltas_folder(), base.floor.epoch));
        }
        self.at = self.at.max(base.made_at);
        table.base = Some(base);
        table.drop_unused_shapes();
    }
}

pub struct Ledger {
    pub store: Arc<dyn BlobStore>,
    /// The last commit; its revision is 0 if there is none.
    pub record: Record,
    record_version: Condition,
    manifest_version: Condition,
    manifest_revision: u64,
    pub format: Arc<dyn Format>,
    pub inherited: Inherited,
}

impl Ledger {
    pub fn empty(store: Arc<dyn BlobStore>, format: Arc<dyn Format>) -> Self {
        Self {
            store,
            record: Record { lake_id: unique_id(), ..Record::default() },
            record_version: Condition::Absent,
            manifest_version: Condition::Absent,
            manifest_revision: 0,
            format,
            inherited: Inherited::default(),
        }
    }

    pub async fn read(store: Arc<dyn BlobStore>, format: Arc<dyn Format>) -> Result<Self> {
        let (record, manifest) = tokio::try_join!(store.get(RECORD_PATH), store.get(manifest::PATH))?;
        let mut ledger = Self::empty(store, format);
        let revision_shown = manifest.as_ref().and_then(|blob| manifest::revision(&blob.bytes));
        ledger.note_record(record)?;
        if revision_shown > Some(ledger.record.revision) {
            // A commit may have come between the two reads.
            ledger.note_record(ledger.store.get(RECORD_PATH).await?)?;
        }
        let lake = ledger.store.address();
        if ledger.record.revision == 0 && manifest.as_ref().is_some_and(|blob| !ledger.can_replace(blob)) {
            return Err(LakeError::Foreign { lake, remedy: ledger.format.remedy_for_foreign_manifest() }.into());
        }
        // Commits would pass for published, and their files would never be moved into place.
        if revision_shown > Some(ledger.record.revision) {
            return Err(LakeError::RecordIsOld { lake, path: manifest::PATH.to_owned() }.into());
        }
        ledger.note_manifest(manifest, revision_shown)?;
        Ok(ledger)
    }

    /// Fails if nothing has been committed.
    pub fn existing(self) -> Result<Self> {
        if self.record.revision == 0 { Err(LakeError::Absent(self.store.address()).into()) } else { Ok(self) }
    }

    /// The same, and it finishes a half-published commit.
    pub async fn published(self) -> Result<Self> {
        let mut ledger = self.existing()?;
        ledger.publish().await.map(|()| ledger)
    }

    /// The lake as it is now, published.
    pub async fn reopen(&self) -> Result<Self> {
        Self::read(self.store.clone(), self.format.clone()).await?.published().await
    }

    pub async fn refresh(&mut self) -> Result<()> {
        let fresh = self.reopen().await?;
        if fresh.record.lake_id != self.record.lake_id {
            return Err(LakeError::Moved(self.store.address()).into());
        }
        *self = fresh;
        Ok(())
    }

    /// For a file that seems damaged: another compaction may have replaced its base, and removed it. This reads the
    /// record again, and returns `error` only if the tables that are meant still have the same bases.
    pub async fn refresh_or_fail(&mut self, error: Error, is_meant: impl Fn(&Table) -> bool) -> Result<()> {
        let states = |record: &Record| -> Vec<_> {
            record.tables.values().filter(|table| is_meant(table)).map(Table::base_state).collect()
        };
        let before = states(&self.record);
        if self.refresh().await.is_err() || states(&self.record) == before { Err(error) } else { Ok(()) }
    }

    /// Prepares for the first commit, unless there has been one.
    pub async fn start(&mut self, at: &Progress) -> Result<()> {
        if self.record.revision == 0 {
            self.format.start(&*self.store, &mut self.record, at).await?;
            self.inherited = self.format.accept(&self.record, &self.store.address())?;
        }
        Ok(())
    }

    /// `name` is `schema.table`, or just the table if only one schema has it.
    pub fn find(&self, name: &str) -> Result<&Table> {
        let tables = &self.record.tables;
        let named: Vec<_> = tables.values().filter(|table| table.name.name == name).collect();
        let live: Vec<_> = named.iter().copied().filter(|table| table.status() != "dropped").collect();
        match (tables.get(name), &named[..], &live[..]) {
            (Some(table), ..) | (None, &[table], _) | (None, _, &[table]) => Ok(table),
            _ => Err(LakeError::NoSuchTable { lake: self.store.address(), table: name.to_owned() }.into()),
        }
    }

    pub fn stager(&self) -> Stager {
        Stager::new(self.store.clone(), self.record.staging_cutoff)
    }

    pub fn edit(&self) -> Edit {
        let record = Record { moves: Vec::new(), ..self.record.clone() };
        Edit { record, replaced: Vec::new(), folded: Vec::new(), at: Utc::now() }
    }

    /// Commits what `apply` does to the latest record, as often as others get in first. Returns false, having changed
    /// nothing, once `apply` does: its work is then no longer wanted, or has been committed already.
    pub async fn update(&mut self, mut apply: impl FnMut(&mut Edit) -> bool + Send) -> Result<bool> {
        let mut backoff = retry::COMMIT_RACE.start();
        for attempt in 0.. {
            let mut edit = self.edit();
            if !apply(&mut edit) {
                break;
            }
            if self.try_commit(edit).await? {
                return Ok(true);
            }
            if attempt > 0 {
                backoff.pause().await;
                self.refresh().await?;
            }
        }
        Ok(false)
    }

    /// Commits `base`, unless anything has happened to the table since it was `table`.
    pub async fn replace_base_of(&mut self, table: &Table, base: &Base, moves: &[Move]) -> Result<()> {
        let key = table.name.to_string();
        let commit = self.update(|edit| {
            let now = edit.record.tables.get(&key);
            let is_unchanged = now.is_some_and(|now| now.log == table.log && now.base_state() == table.base_state());
            if is_unchanged {
                edit.replace_base(&key, base.clone());
                edit.record.moves = moves.to_vec();
            }
            is_unchanged
        });
        if commit.await? { Ok(()) } else { Err(LakeError::Moved(self.store.address()).into()) }
    }

    /// Returns false if the record has changed since it was read, in which case it has been read again.
    pub async fn try_commit(&mut self, edit: Edit) -> Result<bool> {
        let Edit { record: mut next, replaced, folded, at } = edit;
        if next.moves.iter().any(|file| time_in_name(&file.staged) < Some(next.staging_cutoff)) {
            return Err(LakeError::StagedTooLongAgo(self.store.address()).into());
        }
        let mut stager = Stager::new(self.store.clone(), next.staging_cutoff);
        let notes = [
            (REPLACED_FOLDER, Note { paths: replaced, deltas: vec![] }),
            (FOLDED_FOLDER, Note { paths: vec![], deltas: folded }),
        ];
        for (folder, note) in notes.iter().filter(|(_, note)| note.paths.len() + note.deltas.len() > 0) {
            stager
                .stage_bytes(format!("{folder}/{}-{}.json", at.timestamp_millis(), unique_id()), note.encode().into())
                .await?;
        }
        let notes = stager.finish().await?;
        next.moves.extend(notes.clone());

        self.format.note_commit(&self.record, &mut next)?;
        next.revision = self.record.revision_for(&next.log);
        next.write_id = unique_id();
        next.written_at = Utc::now();
        if let Put::Stored { version } =
            self.store.put_if(RECORD_PATH, next.encode().into(), &self.record_version).await?
        {
            self.record = next;
            self.record_version = Condition::Version(version);
            return self.publish().await.map(|()| true);
        }
        let write_id = next.write_id.clone();
        drop(next);
        self.refresh().await?;
        self.discard(&notes).await;
        Ok(self.record.write_id == write_id)
    }

    /// Call only for files that no commit can still be waiting to move.
    pub async fn discard(&self, moves: &[Move]) {
        let staged: Vec<_> = moves.iter().map(|file| file.staged.clone()).collect();
        if let Err(error) = self.store.delete(&staged).await {
            tracing::warn!("staged files were left for `tidegate compact` to remove: {error}");
        }
    }

    /// Makes the last commit visible, if it is not yet.
    pub async fn publish(&mut self) -> Result<()> {
        if self.manifest_revision >= self.record.revision {
            return Ok(());
        }
        if let Err(error) = self.move_files().await {
            // Someone else may have finished this long ago, and its files have been cleaned up since.
            self.read_manifest().await?;
            return if self.manifest_revision >= self.record.revision { Ok(()) } else { Err(error) };
        }
        let rendered = bytes::Bytes::from(self.format.publish(&*self.store, &self.record).await?);
        let mut attempts = 0..super::raise::ATTEMPTS;
        while self.manifest_revision < self.record.revision {
            attempts.next().ok_or_else(|| LakeError::Moved(self.store.address()))?;
            match self.store.put_if(manifest::PATH, rendered.clone(), &self.manifest_version).await? {
                Put::Stored { version } => {
                    self.manifest_version = Condition::Version(version);
                    self.manifest_revision = self.record.revision;
                }
                Put::Refused => self.read_manifest().await?,
            }
        }
        self.discard(&self.record.moves).await;
        Ok(())
    }

    /// A table's deltas appear in order, so a reader that remembers its last epoch misses none.
    async fn move_files(&self) -> Result<()> {
        let mut folders = BTreeMap::<_, Vec<_>>::new();
        for file in &self.record.moves {
            let queue = file.path.rsplit_once("/epoch=").map_or(&file.path[..], |(folder, _)| folder);
            // What names other files, or lets them be deleted, must not be seen before they are.
            let is_late = file.path.ends_with(".json");
            folders.entry((is_late, queue)).or_default().push(file.clone());
        }
        let late = folders.split_off(&(true, ""));
        for queues in [folders, late] {
            let moves: Vec<_> = queues
                .into_iter()
                .map(|((_, queue), files)| {
                    move_in_order(self.store.clone(), files).map_err(|error| self.about_path(error, queue))
                })
                .collect();
            stream::iter(moves).buffer_unordered(CONCURRENT_REQUESTS).try_collect::<()>().await?;
        }
        Ok(())
    }

    fn about_path(&self, error: Error, path: &str) -> Error {
        match self.record.tables.values().find(|table| table.folder == Table::folder_of(path)) {
            Some(table) => error.about(&table.name),
            None => error,
        }
    }

    fn can_replace(&self, manifest: &Blob) -> bool {
        self.format.can_replace(&self.record, &manifest.bytes)
    }

    fn note_record(&mut self, blob: Option<Blob>) -> Result<()> {
        let (Some(blob), address) = (blob, self.store.address()) else { return Ok(()) };
        self.record = Record::decode(&blob.bytes, &format!("{address}/{RECORD_PATH}"))?;
        self.record_version = Condition::Version(blob.version);
        self.inherited = self.format.accept(&self.record, &address)?;
        Ok(())
    }

    async fn read_manifest(&mut self) -> Result<()> {
        let blob = self.store.get(manifest::PATH).await?;
        let revision = blob.as_ref().and_then(|blob| manifest::revision(&blob.bytes));
        self.note_manifest(blob, revision)
    }

    fn note_manifest(&mut self, blob: Option<Blob>, revision: Option<u64>) -> Result<()> {
        let damaged = || LakeError::DamagedManifest(self.store.address());
        (self.manifest_revision, self.manifest_version) = match blob {
            Some(blob) => {
                let revision = revision.or_else(|| self.can_replace(&blob).then_some(0));
                (revision.ok_or_else(damaged)?, Condition::Version(blob.version))
            }
            None => (0, Condition::Absent),
        };
        Ok(())
    }
}

async fn move_in_order(store: Arc<dyn BlobStore>, mut files: Vec<Move>) -> Result<()> {
    // So many may take more than one window, and each must get further than the last.
    if let Some((folder, _)) = files.get(LONG_QUEUE).and_then(|file| file.path.rsplit_once('/')) {
        let in_place: HashSet<_> =
            store.list(folder).await?.iter().map(|file| format!("{folder}/{}", file.name)).collect();
        files.retain(|file| !in_place.contains(&file.path));
    }
    for Move { staged, path } in files {
        // A clean-up deletes notes without a commit.
        let is_note = [REPLACED_FOLDER, FOLDED_FOLDER].iter().any(|folder| path.starts_with(folder));
        if !store.copy(&staged, &path).await? && !is_note {
            return Err(LakeError::CommittedFileGone { lake: store.address(), path, staged }.into());
        }
    }
    Ok(())
}
