//! What happened to a table that the log never shows, found by comparing the catalog between two windows.
//!
//! A catalog that looks the same may have changed and changed back, so this compares ids, files and the transactions that
//! wrote its rows, not only what those rows say.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use tidegate_core::stored::{Unreadable, read_whole};
use tidegate_core::{CapturedTable, Column, Divergence, Drift, TableRecord, TableSchema};

use super::gained_types::{may_have_been_relabelled, may_have_been_reshaped};
use super::unlogged::may_have_been_unlogged;
use crate::catalog::{Attribute, Composite, Partition, attached_with_rows, find_partition, reads_the_same};
use crate::connection::Sql;
use crate::error::{PostgresError, PostgresResult};
use crate::look::Look;
use crate::publication::{Published, Revision};
use crate::state::State;
use crate::wal::make_lasting;

/// What changes in the catalog when a table's rows are written anew, come to read differently, or bypass the log.
///
/// Version 0.1 stored only the fields down to `partitions`. Where the others are empty, they prove nothing.
#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Storage {
    file: u32,
    /// As of when the log was last read to its end, like the columns that a window remembers.
    highest_column: i16,
    /// Each published column's number, and a value that `ALTER COLUMN … TYPE` changes even when the type stays.
    revisions: Vec<(i16, u32)>,
    key_collations: Vec<u32>,
    /// The ids and texts of its enums' labels.
    labels: Vec<(u32, String)>,
    pub partitions: Vec<Partition>,
    /// One for each of `labels`.
    label_revisions: Vec<u32>,
    composites: Vec<Composite>,
    key_marks: Vec<u32>,
    publication: Option<Revision>,
}

impl Storage {
    pub fn read(stored: &serde_json::Value, table: &TableSchema) -> PostgresResult<Self> {
        match read_whole(stored, &format!("`storage` in the checkpoint's record of table {}", table.name), &[]) {
            Err(newer @ Unreadable::UnknownField { .. }) => Err(PostgresError::Unreadable(newer)),
            outcome => Ok(outcome.unwrap_or_default()),
        }
    }

    pub fn of(Published { table, schema, revision, .. }: &Published) -> serde_json::Value {
        let published =
            || table.attributes.iter().filter(|a| schema.columns.iter().any(|column| column.number == a.number));
        let labels: BTreeSet<_> = published().flat_map(|attribute| &attribute.nested.labels).collect();
        let composites: BTreeSet<_> = published().flat_map(|attribute| &attribute.nested.composites).collect();
        serde_json::json!(Self {
            file: table.file,
            highest_column: table.highest_column,
            revisions: published().map(|attribute| (attribute.number, attribute.revision)).collect(),
            key_collations: table.key_attributes().map(|a| a.collation).collect(),
            labels: labels.iter().map(|label| (label.id, label.text.clone())).collect(),
            partitions: table.partitions.clone(),
            label_revisions: labels.iter().map(|label| label.revision).collect(),
            composites: composites.into_iter().copied().collect(),
            key_marks: table.key_marks(),
            publication: Some(*revision),
        })
    }
}

pub async fn drift(
    sql: &Sql,
    earlier: &TableRecord,
    now: &CapturedTable,
    key: &[&Attribute],
    state: &State,
) -> PostgresResult<Drift> {
    if earlier.storage == now.storage && earlier.schema == now.schema {
        return Ok(Drift { storage: now.storage.clone(), ..Drift::default() });
    }
    // The target must not follow DDL that a crash or a failover could still undo.
    make_lasting(sql, &state.slot).await?;
    let last_look = state.last_look.as_ref();
    let was = Storage::read(&earlier.storage, &earlier.schema)?;
    let is = Storage::read(&now.storage, &now.schema)?;
    let mut altered = changed_column(&earlier.schema.columns, &now.schema.columns, &was, &is)
        .or_else(|| changed_values(&was, &is).map(str::to_owned));
    if altered.is_none() {
        altered = gained_type_was_altered(sql, &was, &is, last_look).await?.map(str::to_owned);
    }
    // A load goes on after the text of a key, which may now be that of another key or of none.
    let is_rewritten = |a: &Attribute| altered.is_some() && !was.revisions.contains(&(a.number, a.revision));
    let is_reordered = was.key_collations != is.key_collations
        || key.iter().any(|a| is_rewritten(a) || !a.nested.reads_as_with(&was.labels, &was.composites));
    let attached = attached_with_rows(sql, &was.partitions, &is.partitions).await?;
    let divergence = if let Some(cause) = missed_changes(&earlier.schema, &now.schema, &was, &is) {
        Some(Divergence::Missed(cause.to_owned()))
    } else if !attached.is_empty() {
        Some(Divergence::Missed("a partition was attached with rows".to_owned()))
    } else if may_have_been_unlogged(sql, &with_new_files(now.schema.id, &was, &is), last_look).await? {
        let cause = altered.unwrap_or_else(|| "it was rewritten, and may have been unlogged".to_owned());
        Some(match is_newly_retyped(&earlier.schema, &now.schema, &was, &is) {
            true => Divergence::Rewritten(cause),
            false => Divergence::Missed(cause),
        })
    } else {
        altered.map(Divergence::Altered)
    };
    let storage = serde_json::json!(Storage { highest_column: was.highest_column, ..is });
    Ok(Drift { divergence, is_reordered, attached, storage })
}

fn missed_changes(earlier: &TableSchema, now: &TableSchema, was: &Storage, is: &Storage) -> Option<&'static str> {
    let key = |table: &TableSchema| table.key_columns().map(|c| (c.number, c.type_id, c.type_modifier)).collect();
    let [old_key, new_key]: [Vec<_>; 2] = [earlier, now].map(key);
    let has_lost_its_index = !was.key_marks.is_empty() && was.key_marks.iter().all(|mark| !is.key_marks.contains(mark));
    if has_lost_its_index && old_key == new_key {
        return Some("its key was dropped and made again, and two rows may have shared a key meanwhile");
    }
    if was.partitions.iter().any(|old| find_partition(&is.partitions, old.id).is_some_and(|now| now.link != old.link)) {
        return Some("a partition was detached and attached again");
    }
    // A record's schema keeps its key until the log is read to its end, but its storage is as the last window saw it.
    let was_seen_without = was.key_collations.is_empty() && !is.key_collations.is_empty();
    if (old_key.is_empty() || was_seen_without) && !new_key.is_empty() {
        return Some("it has gained a key, which its earlier changes did not go by");
    }
    let (was, is) = was.publication.zip(is.publication)?;
    is.is_unexplained_since(&was).then_some("its publication was altered, and may have left out changes for a while")
}

/// Whether a column has had a change of type since the last look, of the kind that rewrites the table.
fn is_newly_retyped(earlier: &TableSchema, now: &TableSchema, was: &Storage, is: &Storage) -> bool {
    let type_in =
        |table: &TableSchema, number| table.columns.iter().find(|it| it.number == number).map(|it| it.type_id);
    let mut revised = is.revisions.iter().filter(|revision| !was.revisions.contains(revision));
    revised.any(|&(number, _)| {
        type_in(earlier, number).zip(type_in(now, number)).is_some_and(|(was, is)| !reads_the_same(was, is))
    })
}

/// The table, or those of its partitions, whose file is not the one that they had.
fn with_new_files(table: u32, was: &Storage, is: &Storage) -> Vec<u32> {
    // A table's first file has the table's id.
    let file_before = |id| find_partition(&was.partitions, id).map_or(id, |old| old.file);
    let parts = is.partitions.iter().filter(|part| part.file != 0 && part.file != file_before(part.id));
    parts.map(|part| part.id).chain((was.file != is.file).then_some(table)).collect()
}

fn changed_values(was: &Storage, is: &Storage) -> Option<&'static str> {
    let is_relabelled = |(index, (id, text)): (usize, &(u32, String))| {
        let Ok(now) = is.labels.binary_search_by_key(id, |label| label.0) else { return false };
        is.labels[now].1 != *text
            || was.label_revisions.get(index).is_some_and(|it| Some(it) != is.label_revisions.get(now))
    };
    let is_reshaped = |old: &Composite| is.composites.iter().any(|now| now.relation == old.relation && now != old);
    let is_intact = |old: &Partition| {
        find_partition(&is.partitions, old.id).is_some_and(|it| (it.file, it.link) == (old.file, old.link))
    };
    let is_new_and_rewritten =
        |it: &Partition| find_partition(&was.partitions, it.id).is_none() && ![0, it.id].contains(&it.file);
    // TRUNCATE, VACUUM FULL and CLUSTER also give a table a new file, but they leave its columns alone.
    if was.file != is.file && is.revisions.iter().any(|revision| !was.revisions.contains(revision)) {
        Some("ALTER TABLE has rewritten its rows")
    } else if was.labels.iter().enumerate().any(is_relabelled) {
        Some("a label of an enum was renamed")
    } else if was.composites.iter().any(is_reshaped) {
        Some("a composite type within it has gained or lost an attribute")
    } else if !was.partitions.iter().all(is_intact) || is.partitions.iter().any(is_new_and_rewritten) {
        Some("a partition was detached, dropped, truncated or rewritten")
    } else {
        None
    }
}

async fn gained_type_was_altered(
    sql: &Sql,
    was: &Storage,
    is: &Storage,
    last_look: Option<&Look>,
) -> PostgresResult<Option<&'static str>> {
    let Some(last) = last_look else { return Ok(None) };
    let is_new_label = |id: &u32| was.labels.binary_search_by_key(id, |label| label.0).is_err();
    let labels: Vec<_> = is.labels.iter().map(|label| label.0).filter(is_new_label).collect();
    let is_new_composite = |id: &u32| was.composites.iter().all(|old| old.relation != *id);
    let composites: Vec<_> = is.composites.iter().map(|it| it.relation).filter(is_new_composite).collect();
    Ok(if may_have_been_relabelled(sql, &labels, last).await? {
        Some("it has gained an enum, and a label of that may have been renamed since")
    } else if may_have_been_reshaped(sql, &composites, last).await? {
        Some("it has gained a composite type, which may have gained or lost an attribute since")
    } else {
        None
    })
}

fn changed_column(earlier: &[Column], now: &[Column], was: &Storage, is: &Storage) -> Option<String> {
    let added = now.iter().filter(|column| column.number > was.highest_column).count();
    let have_come_and_gone = usize::try_from(is.highest_column - was.highest_column).is_ok_and(|new| new > added);
    let is_dropped = |old: &Column| now.iter().all(|column| column.number != old.number);
    now.iter().find_map(|column| {
        let same = earlier.iter().find(|other| other.number == column.number);
        // The log names columns without numbering them, so it cannot tell apart two that had one name. And the catalog
        // forgets what a dropped one was last called.
        let may_have_had_it =
            |old: &Column| old.name == column.name || is_dropped(old) && old.type_id == column.type_id;
        let is_newly_named = same.is_none_or(|same| same.name != column.name);
        let cause = if is_newly_named && (have_come_and_gone || earlier.iter().any(may_have_had_it)) {
            "may have the name of an earlier column"
        } else if same.is_some_and(|same| !reads_the_same(same.type_id, column.type_id)) {
            "has changed its type"
        } else if column.number <= was.highest_column
            && was.revisions.iter().all(|(number, _)| *number != column.number)
        {
            "was not published before"
        } else {
            return None;
        };
        Some(format!("column \"{}\" {cause}", column.name))
    })
}
