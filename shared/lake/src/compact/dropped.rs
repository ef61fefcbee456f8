//! Removing the tables that the source has dropped: first from the record, and their files once no reader needs them.

use std::collections::BTreeSet;

use chrono::{DateTime, Utc};
use futures_util::future::try_join_all;
use tidegate_core::{Result, Standing};

use super::schedule::named;
use super::settings::CompactSettings;
use crate::commit::{Edit, Ledger, Table};
use crate::retention::cutoff;

const INNER_FOLDERS: [&str; 8] =
    ["base", "base_metadata", "deltas", "deleted", "data", "metadata", "current/data", "current/metadata"];

/// Removes those whose rows are past the retention of deleted rows, and those that a purge names.
pub async fn remove(ledger: &mut Ledger, settings: &CompactSettings) -> Result<()> {
    let is_named = settings.purges && !settings.tables.is_empty();
    let expired = cutoff(settings.retention.deleted);
    let is_due = |table: &Table| {
        table.log.standing == Standing::Dropped && (is_named || table.log.dropped_at.is_some_and(|at| at <= expired))
    };
    // Another layout lists its tables by a state of its own.
    let meant = named(ledger, settings)?.into_iter().filter(|_| ledger.record.extension.is_none());
    let keys: Vec<_> = meant.map(|table| table.name.to_string()).collect();
    let remove = |edit: &mut Edit| {
        let (before, record) = (edit.record.tables.len(), &mut edit.record);
        for key in keys.iter().filter(|key| record.tables.get(*key).is_some_and(is_due)).collect::<Vec<_>>() {
            let Some(mut table) = record.tables.remove(key) else { continue };
            edit.replaced.extend(table.abandon_compaction());
            record.vacated.insert(table.folder, Utc::now());
            record.origin.iter_mut().flat_map(|origin| &mut origin.readers).for_each(|readers| _ = readers.remove(key));
        }
        record.tables.len() < before
    };
    ledger.update(remove).await.map(drop)
}

/// Deletes the files of the tables that were removed by `before`, and of those in `purged`. Returns how many.
pub async fn sweep(ledger: &mut Ledger, before: DateTime<Utc>, purged: &BTreeSet<String>) -> Result<u64> {
    let mut due = ledger.record.vacated.clone();
    due.retain(|folder, since| *since <= before || purged.contains(folder));
    if due.is_empty() {
        return Ok(0);
    }
    let (store, mut listed) = (ledger.store.clone(), Vec::new());
    for folder in due.keys() {
        let folders = INNER_FOLDERS.map(|inner| format!("{folder}/{inner}"));
        let files = try_join_all(folders.iter().map(|folder| store.list(folder))).await?;
        listed.extend(
            folders
                .iter()
                .zip(files)
                .flat_map(|(at, files)| files.into_iter().map(move |it| format!("{at}/{}", it.name))),
        );
    }
    // Another clean-up may have finished meanwhile, and what was listed may then be a new table's.
    ledger.refresh().await?;
    due.retain(|folder, since| ledger.record.vacated.get(folder) == Some(since));
    listed.retain(|path| due.contains_key(Table::folder_of(path)));
    store.delete(&listed).await?;
    let forget = |edit: &mut Edit| {
        let before = edit.record.vacated.len();
        edit.record.vacated.retain(|folder, since| due.get(folder) != Some(since));
        edit.record.vacated.len() < before
    };
    ledger.update(forget).await.map(|_| listed.len() as u64)
}
