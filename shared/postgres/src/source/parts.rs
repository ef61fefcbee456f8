//! The partitions whose rows have left a table, or joined it, without a word in the log.

use tidegate_core::{ChangedPart, Divergence, PartChange};

use super::storage::Storage;
use super::unlogged::{has_kept_its_rows, may_have_been_unlogged, was_truncated};
use crate::catalog::{find_partition, part_of};
use crate::connection::Sql;
use crate::error::PostgresResult;
use crate::look::Look;

pub async fn changed_parts(
    sql: &Sql,
    was: &Storage,
    is: &Storage,
    attached: &[u32],
    new_files: &[u32],
    last_look: Option<&Look>,
) -> PostgresResult<Vec<ChangedPart>> {
    let mut parts = Vec::new();
    let mut add = |id, storage: &Storage, change, divergence: fn(String) -> Divergence, cause: &str| {
        let (part, is_exact) = part_of(id, &storage.partitions, &storage.bounds);
        parts.push(ChangedPart { part, is_exact, change, divergence: divergence(format!("a partition was {cause}")) });
    };
    for &id in attached {
        add(id, is, PartChange::Arrived, Divergence::Missed, "attached with rows");
    }
    for old in &was.partitions {
        let now = find_partition(&is.partitions, old.id);
        let has_come_back = now.is_some_and(|now| now.link != old.link);
        if has_come_back {
            add(old.id, is, PartChange::Arrived, Divergence::Missed, "detached and attached again");
        }
        let [rows_then, rows_now] = [was, is].map(|it| move || part_of(old.id, &it.partitions, &it.bounds).0);
        if now.is_none() || has_come_back && rows_then() != rows_now() {
            add(old.id, was, PartChange::Left, Divergence::Altered, "detached or dropped");
        }
    }
    for &id in new_files.iter().filter(|id| find_partition(&is.partitions, **id).is_some() && !attached.contains(id)) {
        if was_truncated(sql, id).await? {
            add(id, is, PartChange::Emptied, Divergence::Altered, "truncated");
        } else if has_kept_its_rows(sql, id, last_look).await? {
            continue;
        } else if may_have_been_unlogged(sql, &[id], last_look).await? {
            add(id, is, PartChange::Rewritten, Divergence::Missed, "rewritten, and may have been unlogged");
        } else {
            add(id, is, PartChange::Rewritten, Divergence::Altered, "truncated or rewritten");
        }
    }
    Ok(parts)
}
