//! Deletes the files that no snapshot has, and that none can come to have.
//!
//! A file that is no later than the oldest snapshot is in a later one only if it is in that one. So only the oldest is
//! read, with those that have a name, however many there are.

use std::collections::HashSet;

use serde::{Deserialize, Serialize};
use tidegate_core::stored::Stored;
use tidegate_core::{Class, Result};

use super::contents::Contents;
use super::home::{Home, Loaded, Place};
use super::state::STATE;
use super::table_files::{METADATA, without_scheme};

/// The ending of a [`Retired`] file's name.
pub const RETIRED: &str = "-retired.json";
/// Engines read a metadata file just after they learn its name.
const MOST_OLD_METADATA_FILES: usize = 100;

/// The files of other engines that a commit of ours has dropped. Their names do not say when they may go.
#[derive(Serialize, Deserialize)]
pub struct Retired {
    pub urls: Vec<String>,
}

impl Stored for Retired {}

/// Notes the files of those of these snapshots that are other engines', which could not find them once they expire.
pub async fn retire_snapshots(Loaded { metadata, files, .. }: &Loaded, ids: &[i64]) -> Result<()> {
    for snapshot in
        ids.iter().filter_map(|id| metadata.snapshot(Some(*id))).filter(|it| !it.summary.contains_key(STATE))
    {
        let contents = match Contents::read(files, snapshot).await {
            Err(error) if error.is(Class::Damaged) => continue,
            contents => contents?,
        };
        let retired = Retired { urls: contents.urls().filter(|url| files.own(url).is_none()).cloned().collect() };
        files.put(&files.new_url(METADATA, snapshot.sequence_number, RETIRED), retired.encode()).await?;
    }
    Ok(())
}

#[derive(Default)]
pub struct Swept {
    pub files: u64,
    /// Whether a tag or a branch keeps an earlier snapshot.
    pub keeps_named_snapshots: bool,
}

pub async fn sweep(home: &dyn Home, place: Place<'_>) -> Result<Swept> {
    // Listed first, so that no file in the list can be for a commit after the next.
    let listed = home.load(place).await?.files.list().await?;
    let Loaded { metadata, files, version, .. } = home.load(place).await?;
    let (history, Some(current)) = (metadata.history(), metadata.current_snapshot()) else {
        return Ok(Swept::default());
    };
    let oldest_unnamed = history.iter().find(|snapshot| !metadata.is_named(snapshot));
    let horizon = oldest_unnamed.map_or(i64::MAX, |oldest| oldest.sequence_number).min(current.sequence_number);
    let mut in_use = HashSet::new();
    for snapshot in history.iter().filter(|it| it.sequence_number <= horizon || metadata.is_named(it)) {
        in_use.extend(Contents::read(&files, snapshot).await?.urls().map(|url| without_scheme(url).to_owned()));
    }

    let last_old_version = version.saturating_sub(history.len().min(MOST_OLD_METADATA_FILES) as u64);
    let next_sequence = metadata.last_sequence_number.saturating_add(1);
    let is_past = |url: &String| match files.own(url) {
        Some(own) => own.sequence <= horizon || own.sequence > next_sequence,
        None => url.rsplit('/').next().and_then(|name| home.version_of(name)).is_some_and(|it| it <= last_old_version),
    };
    let (notes, mut unused): (Vec<_>, Vec<_>) =
        listed.into_iter().filter(is_past).partition(|url| url.ends_with(RETIRED));
    for url in &notes {
        let Some(note) = files.store.get(&files.path(url)?).await? else { continue };
        unused.extend(Retired::decode(&note.bytes, url)?.urls);
    }
    unused.retain(|url| !in_use.contains(without_scheme(url)));
    let keeps_named_snapshots = history.iter().filter(|snapshot| metadata.is_named(snapshot)).count() > 1;
    Ok(Swept { files: files.delete(&unused).await? + files.delete(&notes).await?, keeps_named_snapshots })
}
