//! Turns a finished draft into a snapshot's files, and into the updates that commit it.

use std::collections::HashSet;

use futures_util::future::try_join_all;
use tidegate_core::Result;
use tidegate_core::stored::Stored;

use super::contents::Contents;
use super::deletes::{self, DeleteFile};
use super::draft::Draft;
use super::home::{Loaded, Place};
use super::state::STATE;
use super::sweep::{RETIRED, Retired};
use super::table_files::METADATA;
use crate::files::compute;
use crate::iceberg::{NextSnapshot, Operation, Update};

/// What the table's current snapshot holds.
#[derive(Default)]
pub struct Earlier {
    pub contents: Contents,
    pub deletes: Vec<DeleteFile>,
}

/// Returns the snapshot's id too.
pub async fn prepare(
    place: Place<'_>,
    Loaded { metadata, files, .. }: &Loaded,
    earlier: Earlier,
    draft: Draft,
    operation: Operation,
    format_version: u8,
) -> Result<(i64, Vec<Update>)> {
    // Iceberg has no way back to an earlier version.
    let upgrade = (format_version > metadata.format_version).then_some(Update::UpgradeFormatVersion { format_version });
    let mut updates: Vec<_> = upgrade.into_iter().chain(metadata.use_columns(place.columns)).collect();
    let (next, state, sequence) = (metadata.clone().with(&updates), draft.state(), draft.parent.next_sequence);
    let mut listed = draft.files;
    listed.extend(deletes::write(files, sequence, next.format_version >= 3, &earlier.deletes, &draft.dead).await?);

    let kept: HashSet<_> = listed.iter().map(|file| &file.url).collect();
    let of_others = earlier.contents.urls().filter(|url| files.own(url).is_none() && !kept.contains(url));
    let retired = Retired { urls: of_others.cloned().collect() };
    let urls = ["-list.avro", "-m0.avro", "-m1.avro"].map(|ending| files.new_url(METADATA, sequence, ending));
    let (id, summary) = (fastrand::i64(1..), state.summary());
    let (mut encoded, make_current) = compute(move || {
        let timestamp_ms = next.next_timestamp_ms();
        NextSnapshot { metadata: &next, id, sequence, timestamp_ms, operation, summary, urls }
            .encode(&earlier.contents.entries, listed)
    })
    .await?;
    if !retired.urls.is_empty() {
        encoded.push((files.new_url(METADATA, sequence, RETIRED), retired.encode().into()));
    }
    let (urls, contents): (Vec<_>, Vec<_>) = encoded.into_iter().unzip();
    try_join_all(urls.iter().zip(contents).map(|(url, bytes)| files.put(url, bytes))).await?;

    let mut properties = place.ownership();
    properties.insert(STATE.to_owned(), state.encode());
    updates.extend(make_current);
    updates.push(Update::SetProperties { updates: properties });
    Ok((id, updates))
}
