//! `base/base_N.parquet`: a table's rows as of epoch N, the deleted ones with their `__deleted_at`.
//!
//! A reader takes a new base only if its epoch is past every delta that the reader has applied. So after a load, the
//! deltas are folded in first, and the file gets an epoch that no delta has.

use chrono::Utc;
use tidegate_core::Result;
use tidegate_lake::extension::{BaseState, Edit, Ledger, Move, Record, Table, fold_tables, whole_base};

use super::state::{Export, State};

/// A file is made in memory, and a window with a deadline has little of that and of time.
const MOST_BYTES_IN_A_SHORT_WINDOW: u64 = 24 << 20;
/// Added to a window's commit id by each commit that takes an epoch, so that a window in mid-write starts again.
const EPOCH_TAKEN: char = '+';

/// A staged file.
struct Written {
    key: String,
    made_from: BaseState,
    takes_epoch: bool,
    export: Export,
}

/// For a window that has just committed. Its ledger moves on only if no other window has committed since.
pub async fn after_commit(ledger: &mut Ledger, has_deadline: bool) -> Result<()> {
    let Some(state) = State::of(&ledger.record)? else { return Ok(()) };
    let mut keys = Vec::new();
    for (key, table) in unexported(&ledger.record, &state) {
        let bytes: u64 = table.base_files().iter().map(|file| file.bytes).sum();
        if has_deadline && bytes > MOST_BYTES_IN_A_SHORT_WINDOW {
            tracing::warn!("{} is too large for a window to export; run `tidegate init`", table.name);
        } else {
            keys.push(key.clone());
        }
    }
    if keys.is_empty() {
        return Ok(());
    }
    let reloaded = keys.iter().filter(|key| state.reloaded.contains(*key)).cloned().collect();
    let mut latest = fold_tables(ledger.reopen().await?, reloaded).await?;
    export(&mut latest, |key| keys.contains(key), false).await?;
    let window_commit = |ledger: &Ledger| ledger.record.log.commit_id.trim_end_matches(EPOCH_TAKEN).to_owned();
    if window_commit(&latest) == window_commit(ledger) {
        *ledger = latest;
    }
    Ok(())
}

pub async fn after_compaction(ledger: &mut Ledger) -> Result<()> {
    export(ledger, |_| true, true).await
}

/// The tables whose base is newer than its file.
fn unexported<'a>(record: &'a Record, state: &State) -> Vec<(&'a String, &'a Table)> {
    let is_behind = |(key, table): &(&String, &Table)| match state.reloaded.contains(*key) {
        true => !table.log.lacks_rows && !table.log.is_frozen(),
        false => {
            table.base.is_some() && state.exports.get(*key).is_none_or(|export| export.epoch < table.floor().epoch)
        }
    };
    record.tables.iter().filter(is_behind).collect()
}

async fn export(ledger: &mut Ledger, is_wanted: impl Fn(&String) -> bool, has_compacted: bool) -> Result<()> {
    let Some(state) = State::of(&ledger.record)? else { return Ok(()) };
    let mut stager = ledger.stager();
    let mut written = Vec::new();
    for (key, table) in unexported(&ledger.record, &state) {
        let takes_epoch = state.reloaded.contains(key);
        if !is_wanted(key) || takes_epoch && table.floor() != table.log.head {
            continue;
        }
        let epoch = if takes_epoch { ledger.record.log.last_epoch + 1 } else { table.floor().epoch };
        let path = format!("{}/base/base_{epoch:06}.parquet", table.folder);
        stager.stage_bytes(path.clone(), whole_base(&ledger.store, table).await?).await?;
        let export = Export { epoch, rows: table.base_rows(), path: Some(path), inherited: None };
        written.push(Written { key: key.clone(), made_from: table.base_state(), takes_epoch, export });
    }
    let moves = stager.finish().await?;
    let commit = ledger.update(|edit| {
        // A ledger holds no record whose state cannot be read.
        let Ok(Some(mut state)) = State::of(&edit.record) else { return false };
        for (written, file) in written.iter().zip(&moves) {
            written.add_if_current(file, edit, &mut state);
        }
        state.last_compacted_at = has_compacted.then(Utc::now).or(state.last_compacted_at);
        state.store_in(&mut edit.record);
        !edit.record.moves.is_empty()
    });
    commit.await.map(drop)
}

impl Written {
    fn add_if_current(&self, file: &Move, edit: &mut Edit, state: &mut State) {
        let Self { key, made_from, takes_epoch, export } = self;
        let Record { tables, log, moves, .. } = &mut edit.record;
        let Some(table) = tables.get_mut(key) else { return };
        if *takes_epoch {
            let is_current =
                table.base_state() == *made_from && table.floor() == table.log.head && table.compaction.is_none();
            let Some(base) = table.base.as_mut().filter(|_| is_current && state.reloaded.remove(key)) else { return };
            base.version += 1;
            base.floor.epoch = export.epoch;
            table.log.head.epoch = export.epoch;
            log.last_epoch = log.last_epoch.max(export.epoch);
            log.commit_id.push(EPOCH_TAKEN);
        } else if state.exports.get(key).is_some_and(|known| known.epoch >= export.epoch) {
            return;
        }
        edit.replaced.extend(state.exports.insert(key.clone(), export.clone()).and_then(|old| old.path));
        moves.push(file.clone());
    }
}
