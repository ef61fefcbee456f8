//! One table's turn: load it, bring a draft to what the lake has, and commit that.

use std::ops::RangeInclusive;
use std::time::{Duration, Instant};

use chrono::{DateTime, TimeDelta, Utc};
use tidegate_core::stored::Stored;
use tidegate_core::{Class, Result, retry};
use tokio::sync::Mutex;

use super::apply::Applier;
use super::commit::{self, Earlier};
use super::contents::Contents;
use super::draft::{Draft, Parent};
use super::home::{Home, Loaded, Place};
use super::settings::{Effort, IcebergSettings, TimeLimit};
use super::state::{State, Wanted};
use super::table_files::{OwnFile, TableFiles};
use super::write::DataWriter;
use super::{deletes, sweep, tidy};
use crate::columns::FileColumn;
use crate::commit::Table;
use crate::error::LakeError;
use crate::iceberg::{Metadata, Operation, Update};
use crate::lake_store::LakeStore;
use crate::retention::cutoff;

/// A table with much to do then saves its draft, and lets the others have their turns.
const TURN: RangeInclusive<Duration> = Duration::from_secs(10)..=Duration::from_secs(60);
/// Within those bounds. A large table's draft is too large to save after each step.
const STEPS_IN_A_TURN: u32 = 20;
const TIME_FOR_REWRITES: Duration = Duration::from_secs(20);
/// Each is in every metadata file, and Glue's REST endpoint takes 20 MB at most.
const MOST_SNAPSHOTS: usize = 1500;
/// Below these, a table's work takes so little memory that it runs beside others'.
const LIGHT_BYTES: u64 = 1 << 20;
const LIGHT_CHANGES: u64 = 1000;

pub struct Job<'a> {
    pub store: &'a LakeStore,
    pub home: &'a dyn Home,
    pub settings: &'a IcebergSettings,
    pub table: &'a Table,
    pub wanted: &'a Wanted,
    pub place: Place<'a>,
    pub draft_path: String,
    pub effort: Effort,
    pub limit: &'a TimeLimit,
    pub heavy_work: &'a Mutex<()>,
    /// Whether the table's own files have proved unreadable, so that it starts from the base.
    pub is_damaged: bool,
}

pub struct Turn {
    /// What the table holds now, and in which snapshot. Absent while a draft is unfinished.
    pub reached: Option<(State, i64)>,
    pub has_committed: bool,
    pub has_more: bool,
}

impl Job<'_> {
    /// A commit that was refused, or whose reply was lost, is never sent again: the table itself then says what is left.
    pub async fn run(&self) -> Result<Turn> {
        let mut races = retry::ICEBERG_COMMIT.start();
        loop {
            let loaded = self.home.load(self.place).await?;
            if loaded.is_of_another_folder && !self.still_has_its_name().await? {
                return Ok(Turn { reached: None, has_committed: false, has_more: false });
            }
            if let Some(turn) = self.attempt(&loaded).await? {
                return Ok(turn);
            }
            if races.is_spent() {
                return Err(LakeError::Contended(format!("{} in {}", self.place.name, self.home.address())).into());
            }
            races.pause().await;
        }
    }

    /// The name may have passed to another table since this job's record was read.
    async fn still_has_its_name(&self) -> Result<bool> {
        let is_it = |now: &Table| (&now.folder, &now.catalog_name) == (&self.table.folder, &self.table.catalog_name);
        Ok(self.store.open().await?.record.tables.values().any(is_it))
    }

    /// `None` if the table may have changed since it was loaded.
    async fn attempt(&self, loaded: &Loaded) -> Result<Option<Turn>> {
        let (metadata, goal) = (&loaded.metadata, &self.wanted.goal);
        let state = State::of(metadata);
        let snapshot_id = metadata.current_snapshot().map(|snapshot| snapshot.snapshot_id);
        let unchanged = Turn { reached: state.clone().zip(snapshot_id), has_committed: false, has_more: false };
        let satisfied = state.as_ref().filter(|state| state.reached.satisfies(goal));
        // Upkeep by a record that is older than the table would take its columns back.
        if satisfied.is_some_and(|it| self.effort == Effort::Window || !it.reached.has_shape_of(goal)) {
            return Ok(Some(unchanged));
        }
        let (earlier, saved) = tokio::try_join!(self.earlier(loaded), self.store.blobs.get(&self.draft_path))?;
        let has_saved_draft = saved.is_some();
        let saved = saved.and_then(|blob| Draft::decode(&blob.bytes, &self.draft_path).ok()).filter(|draft| {
            let is_sound = !self.is_damaged || draft.base_version == Some(self.table.base_state().version.unwrap_or(0));
            let leads_to_goal = draft.goal.has_shape_of(goal) && draft.goal.revision <= goal.revision;
            // A table that was dropped and made again may be at the same place, without the draft's files.
            let is_for_it = snapshot_id.is_some() || draft.files.iter().all(|it| loaded.files.own(&it.url).is_some());
            is_sound && leads_to_goal && is_for_it && draft.parent == Parent::of(metadata)
        });
        let mut draft = saved.unwrap_or_else(|| self.new_draft(metadata, state.as_ref(), &earlier));
        let is_rewrite =
            satisfied.is_some_and(|it| it.changed_at == draft.latest_changed_at) && draft.has_reached_goal();

        let Some(has_rewritten) = self.work_on(&mut draft, loaded).await? else {
            self.store.blobs.put(&self.draft_path, draft.encode().into()).await?;
            return Ok(Some(Turn { reached: None, has_committed: false, has_more: true }));
        };
        if !self.has_its_files(&draft, &loaded.files).await? {
            return self.store.blobs.delete(std::slice::from_ref(&self.draft_path)).await.map(|()| None);
        }
        let turn = if is_rewrite && !has_rewritten && metadata.use_columns(self.place.columns).is_empty() {
            let Some(expiry) = self.expiry(loaded).await? else { return self.finish(unchanged, has_saved_draft).await };
            self.home.commit(self.place, loaded, &[expiry]).await?.then_some(unchanged)
        } else {
            let operation = if is_rewrite { Operation::Rewrite } else { Operation::Change };
            let has_more = !draft.goal.satisfies(goal) || self.effort != Effort::Window;
            let (state, version) = (draft.state(), self.settings.format_version);
            let (id, mut updates) = commit::prepare(self.place, loaded, earlier, draft, operation, version).await?;
            // Judged by the old metadata, so the parent stays for a view that still names it.
            updates.extend(self.expiry(loaded).await?);
            let has_committed = self.home.commit(self.place, loaded, &updates).await?;
            has_committed.then_some(Turn { reached: Some((state, id)), has_committed, has_more })
        };
        let Some(turn) = turn else { return Ok(None) };
        self.finish(turn, has_saved_draft).await
    }

    async fn finish(&self, turn: Turn, has_saved_draft: bool) -> Result<Option<Turn>> {
        if has_saved_draft {
            self.store.blobs.delete(std::slice::from_ref(&self.draft_path)).await?;
        }
        Ok(Some(turn))
    }

    async fn expiry(&self, loaded: &Loaded) -> Result<Option<Update>> {
        let replaced_by = match self.effort {
            Effort::Purge => DateTime::<Utc>::MAX_UTC,
            _ if self.home.maintains_tables() => return Ok(None),
            _ => cutoff(self.settings.keep_replaced),
        };
        let most = if self.settings.keep_replaced.is_some() { MOST_SNAPSHOTS } else { usize::MAX };
        let expiry = loaded.metadata.expire(replaced_by, most);
        if let Some(Update::RemoveSnapshots { snapshot_ids }) =
            expiry.as_ref().filter(|_| !self.home.maintains_tables())
        {
            sweep::retire_snapshots(loaded, snapshot_ids).await?;
        }
        Ok(expiry)
    }

    /// Another engine's clean-up takes the files of a draft that has waited long for orphans.
    async fn has_its_files(&self, draft: &Draft, files: &TableFiles) -> Result<bool> {
        let has_waited = |own: OwnFile| {
            own.sequence == draft.parent.next_sequence && Utc::now() - own.written_at > TimeDelta::hours(1)
        };
        for file in draft.files.iter().filter(|file| files.own(&file.url).is_some_and(has_waited)) {
            if files.store.get_range(&files.path(&file.url)?, 0..1).await?.is_none() {
                return Ok(false);
            }
        }
        Ok(true)
    }

    async fn earlier(&self, Loaded { metadata, files, .. }: &Loaded) -> Result<Earlier> {
        let Some(snapshot) = metadata.current_snapshot() else { return Ok(Earlier::default()) };
        let contents = match Contents::read(files, snapshot).await {
            Err(error) if self.is_damaged && error.is(Class::Damaged) => Contents::default(),
            contents => contents?,
        };
        if !self.is_damaged && self.effort != Effort::Window && !self.home.maintains_tables() {
            files.check_own(contents.entries.iter().map(|entry| &entry.file).collect()).await?;
        }
        let listed = if self.is_damaged { Vec::new() } else { contents.delete_files() };
        Ok(Earlier { deletes: deletes::read(files, listed).await?, contents })
    }

    fn new_draft(&self, metadata: &Metadata, state: Option<&State>, earlier: &Earlier) -> Draft {
        let (goal, has_snapshot) = (&self.wanted.goal, metadata.current_snapshot().is_some());
        let mut is_tampered = state.is_none() && has_snapshot;
        if let Some(state) = state.filter(|state| self.can_go_on_from(state, metadata, earlier)) {
            let goal = if state.reached.revision > goal.revision { &state.reached } else { goal };
            let (files, dead) = (earlier.contents.data_files(), deletes::union(&earlier.deletes));
            let draft = Draft::after(Parent::of(metadata), goal.clone(), state, files, dead);
            is_tampered = draft.live_rows() != state.rows;
            if !is_tampered {
                return draft;
            }
        }
        if is_tampered {
            tracing::warn!(
                "another engine has changed the rows of {}, so they are being written again",
                self.place.name
            );
        }
        // What the table showed before is unknown, but it was hardly later than this.
        let lately = if has_snapshot { Utc::now() + TimeDelta::seconds(1) } else { DateTime::UNIX_EPOCH };
        let changed_at = state.map_or(lately.timestamp_micros(), |state| state.changed_at);
        Draft::anew(Parent::of(metadata), goal.clone(), self.table, changed_at)
    }

    fn can_go_on_from(&self, State { reached, .. }: &State, metadata: &Metadata, earlier: &Earlier) -> bool {
        let (columns, goal) = (&self.wanted.columns.all, &self.wanted.goal);
        // Engines show NULL for a column that a file lacks.
        let new = columns.iter().filter(|column| column.id > reached.last_field_id);
        let needs_values = new.into_iter().any(|column| column.initial.is_some() || !column.former_ids.is_empty());
        // `__exact` goes by name, and a name that a column has lost may pass to another.
        let mut old = metadata.schema().into_iter().flat_map(|schema| &schema.fields);
        let has_rename =
            old.any(|old| !self.place.columns.iter().any(|now| (now.id, &now.name) == (old.id, &old.name)));
        let mut data = earlier.contents.entries.iter().filter(|entry| entry.is_data());
        let misnames_exact = has_rename && data.any(|entry| !entry.file.statistics.is_all_null(FileColumn::exact().id));
        let is_within = reached.mark.epoch <= goal.mark.epoch || reached.revision > goal.revision;
        !self.is_damaged && reached.origin == goal.origin && is_within && !needs_values && !misnames_exact
    }

    /// Returns whether it has rewritten any file for upkeep, or `None` if its turn ended before the goal.
    async fn work_on(&self, draft: &mut Draft, Loaded { files, .. }: &Loaded) -> Result<Option<bool>> {
        let sizes = draft.files.iter().map(|file| file.bytes).chain(draft.uncopied.iter().map(|file| file.weight));
        let changes = draft.goal.mark.rows.saturating_sub(draft.applied.rows);
        let is_light = sizes.fold(0, u64::saturating_add) < LIGHT_BYTES && changes < LIGHT_CHANGES;
        let _alone = if is_light { None } else { Some(self.heavy_work.lock().await) };

        let Self { store: LakeStore { blobs: lake, .. }, table, wanted, settings, .. } = *self;
        let file_bytes = settings.file_bytes();
        let writer = DataWriter::new(files, draft.parent.next_sequence, wanted, file_bytes);
        let mut applier = Applier { lake, table, wanted, files, writer, memory: settings.round_memory() };
        let (started, mut longest) = (Instant::now(), None);
        // The first step is always taken, so that every turn gets somewhere.
        let has_time = |longest: Option<Duration>| {
            longest.is_none_or(|longest| {
                started.elapsed() < (STEPS_IN_A_TURN * longest).clamp(*TURN.start(), *TURN.end())
                    && self.limit.allows(3 * longest)
            })
        };
        while !draft.has_reached_goal() && has_time(longest) {
            let step_started = Instant::now();
            applier.step(draft).await?;
            longest = longest.max(Some(step_started.elapsed()));
        }
        applier.flush(draft).await?;
        if !draft.has_reached_goal() {
            return Ok(None);
        }
        let is_wanted = self.effort == Effort::Purge || !self.home.maintains_tables();
        let chosen = if is_wanted { tidy::choose(draft, files, wanted, self.effort, file_bytes) } else { Vec::new() };
        // A rewrite that the deadline cut off would take the window's changes with it.
        if self.effort == Effort::Window && !tidy::is_quick(&chosen) && !self.limit.allows(TIME_FOR_REWRITES) {
            return Ok(Some(false));
        }
        tidy::rewrite(draft, &chosen, files, wanted, &mut applier.writer).await?;
        Ok(Some(!chosen.is_empty()))
    }
}
