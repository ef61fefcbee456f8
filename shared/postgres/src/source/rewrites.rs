//! What happened to a table that the log never shows, found by comparing the catalog between two windows.
//!
//! A catalog that looks the same may have changed and changed back, so this compares ids, files and the transactions that
//! wrote its rows, not only what those rows say.

use tidegate_core::{CapturedTable, Column, Divergence, Drift, Keeps, TableRecord, TableSchema};
use tokio_postgres::types::Type;

use super::gained_types::{may_have_been_relabelled, may_have_been_reshaped};
use super::parts::changed_parts;
use super::storage::Storage;
use super::unlogged::{has_kept_its_rows, may_have_been_unlogged};
use crate::catalog::{Attribute, Composite, Partition, attached_with_rows, find_partition, reads_the_same};
use crate::connection::Sql;
use crate::error::PostgresResult;
use crate::look::Look;
use crate::state::State;
use crate::wal::make_lasting;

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
    let new_files = with_new_files(now.schema.id, &was, &is);
    let (changed, doubted_columns) =
        changed_columns(&earlier.schema.columns, &now.schema.columns, &was, &is, &new_files);
    let mut altered = changed.or_else(|| changed_values(&was, &is).map(str::to_owned));
    if altered.is_none() && may_have_a_strangers_default(&now.schema, &was, &is) {
        altered = Some("it has gained both a column and a partition with a default of its own".to_owned());
    }
    if altered.is_none() && was_rewritten_by_ddl(sql, &was, &is, &new_files, last_look).await? {
        altered = Some("ALTER TABLE has rewritten its rows".to_owned());
    }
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
    } else if (altered.is_some() || is.partitions.is_empty())
        && may_have_been_unlogged(sql, &new_files, last_look).await?
    {
        let cause = altered.unwrap_or_else(|| "it was rewritten, and may have been unlogged".to_owned());
        Some(match is_newly_retyped(&earlier.schema, &now.schema, &was, &is) {
            true => Divergence::Rewritten(cause),
            false => Divergence::Missed(cause),
        })
    } else {
        altered.map(Divergence::Altered)
    };
    // DDL that rewrites the whole table accounts for its partitions' new files. It may hide a truncate, though, whose rows
    // were to be kept.
    let is_accounted_for = divergence.is_some() && has_only_new_files(&was, &is) && earlier.keeps != Keeps::Partitions;
    let new_files = if is_accounted_for { &[] } else { &new_files[..] };
    // Across a break, a row that is older than the last look proves nothing.
    let look_before = last_look.filter(|_| now.continues(earlier));
    let parts = changed_parts(sql, &was, &is, &attached, new_files, look_before).await?;
    let departed = was.partitions.iter().map(|it| it.id).filter(|id| find_partition(&is.partitions, *id).is_none());
    let departed = departed.collect();
    let storage = serde_json::json!(Storage { highest_column: was.highest_column, ..is });
    Ok(Drift { divergence, parts, doubted_columns, is_reordered, attached, departed, storage })
}

fn missed_changes(earlier: &TableSchema, now: &TableSchema, was: &Storage, is: &Storage) -> Option<&'static str> {
    let key = |table: &TableSchema| table.key_columns().map(|c| (c.number, c.type_id, c.type_modifier)).collect();
    let [old_key, new_key]: [Vec<_>; 2] = [earlier, now].map(key);
    let has_lost_its_index = !was.key_marks.is_empty() && was.key_marks.iter().all(|mark| !is.key_marks.contains(mark));
    if has_lost_its_index && old_key == new_key {
        return Some("its key was dropped and made again, and two rows may have shared a key meanwhile");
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

/// A partitioned table has no default for its older rows, so that is taken from any one partition.
fn may_have_a_strangers_default(now: &TableSchema, was: &Storage, is: &Storage) -> bool {
    let has_joined =
        |it: &Partition| find_partition(&was.partitions, it.id).map_or(!it.was_born_there, |old| old.link != it.link);
    now.columns.iter().any(|column| column.number > was.highest_column && column.initial.is_some())
        && is.partitions.iter().any(has_joined)
}

fn has_only_new_files(was: &Storage, is: &Storage) -> bool {
    was.partitions.iter().all(|old| old.file == 0 || find_partition(&is.partitions, old.id) != Some(old))
}

/// TRUNCATE, VACUUM FULL and CLUSTER also give a table a new file. They leave its columns alone, except that the last two
/// clear the default that the catalog keeps for older rows. That is no loss once the target has the column.
async fn was_rewritten_by_ddl(
    sql: &Sql,
    was: &Storage,
    is: &Storage,
    new_files: &[u32],
    last_look: Option<&Look>,
) -> PostgresResult<bool> {
    let has_revised_column = is.revisions.iter().any(|revision| !was.revisions.contains(revision));
    let has_new_column = is.revisions.iter().any(|(number, _)| *number > was.highest_column);
    match new_files.first().filter(|_| (has_revised_column || has_new_column) && has_only_new_files(was, is)) {
        Some(table) => Ok(has_new_column || !has_kept_its_rows(sql, *table, last_look).await?),
        None => Ok(false),
    }
}

fn changed_values(was: &Storage, is: &Storage) -> Option<&'static str> {
    let is_relabelled = |(index, (id, text)): (usize, &(u32, String))| {
        let Ok(now) = is.labels.binary_search_by_key(id, |label| label.0) else { return false };
        is.labels[now].1 != *text
            || was.label_revisions.get(index).is_some_and(|it| Some(it) != is.label_revisions.get(now))
    };
    let is_reshaped = |old: &Composite| is.composites.iter().any(|now| now.relation == old.relation && now != old);
    if was.labels.iter().enumerate().any(is_relabelled) {
        Some("a label of an enum was renamed")
    } else if was.composites.iter().any(is_reshaped) {
        Some("a composite type within it has gained or lost an attribute")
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

/// Why the log does not explain a column's values, and the new columns of which only the log can tell that.
fn changed_columns(
    earlier: &[Column],
    now: &[Column],
    was: &Storage,
    is: &Storage,
    new_files: &[u32],
) -> (Option<String>, Vec<String>) {
    let added = now.iter().filter(|column| column.number > was.highest_column).count();
    let have_come_and_gone = usize::try_from(is.highest_column - was.highest_column).is_ok_and(|new| new > added);
    let is_dropped = |old: &Column| now.iter().all(|column| column.number != old.number);
    // Postgres gives a timestamp its zone without a rewrite only where that zone is UTC.
    let keeps_values = |was: u32, is: u32| {
        reads_the_same(was, is) || (was, is) == (Type::TIMESTAMP.oid(), Type::TIMESTAMPTZ.oid()) && new_files.is_empty()
    };
    let mut doubted = Vec::new();
    let changed = now.iter().find_map(|column| {
        let same = earlier.iter().find(|other| other.number == column.number);
        // The log names columns without numbering them, so it cannot tell apart two that had one name. And the catalog
        // forgets what a dropped one was last called.
        let is_newly_named = same.is_none_or(|same| same.name != column.name);
        let had_it = is_newly_named && earlier.iter().any(|old| old.name == column.name);
        let may_have_had_it = is_newly_named
            && (have_come_and_gone || earlier.iter().any(|old| is_dropped(old) && old.type_id == column.type_id));
        let cause = if had_it || may_have_had_it && same.is_some() {
            "may have the name of an earlier column"
        } else if same.is_some_and(|same| !keeps_values(same.type_id, column.type_id)) {
            "has changed its type"
        } else if column.number <= was.highest_column
            && was.revisions.iter().all(|(number, _)| *number != column.number)
        {
            "was not published before"
        } else {
            doubted.extend(may_have_had_it.then(|| column.name.clone()));
            return None;
        };
        Some(format!("column \"{}\" {cause}", column.name))
    });
    (changed, doubted)
}
