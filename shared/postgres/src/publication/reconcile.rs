//! Keeping our own two publications in step with the selection.

use std::collections::HashSet;

use tidegate_core::SkippedTable;

use super::{Choice, Publication, Survey};
use crate::catalog::Listed;
use crate::connection::{Sql, identifier, qualified};
use crate::error::{Doing, LOCK_NOT_AVAILABLE, PostgresResult, QUERY_CANCELED};

pub const NOT_OWNED: &str = "the role does not own it, so cannot publish it";
/// Longer than deadlock_timeout, after which autovacuum gives way.
const LONG_WAIT: &str = "1500ms";
const SHORT_WAIT: &str = "50ms";
const MOST_LONG_WAITS: usize = 2;

pub struct Reconciler<'a> {
    pub sql: &'a Sql,
    pub survey: &'a Survey,
    pub via_root: bool,
    /// Names each partition as well as its table, so that one that is detached misses no change.
    pub names_partitions: bool,
    /// For a server that loses a table's changes if it joins beside an open writer.
    pub shuts_out_writers: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Alteration {
    Drop,
    Add,
    AddWithoutWriters,
}

impl Reconciler<'_> {
    /// Makes them hold the chosen tables and no others. Returns those that could not be added yet, and whether any
    /// of them is only locked.
    pub async fn reconcile(&self, publications: &[Publication]) -> PostgresResult<(Vec<SkippedTable>, bool)> {
        let kinds = publications.iter().zip([Choice::Capture, Choice::AppendOnly]);
        let kinds = kinds.map(|(it, kind)| (it, kind, it.members.iter().copied().collect::<HashSet<_>>()));
        let kinds: Vec<_> = kinds.collect();
        // All drops come first: a table that lost its key fails the application's updates until it is out.
        for (publication, kind, members) in &kinds {
            if publication.via_root != self.via_root {
                let (name, via_root) = (identifier(&publication.name), self.via_root);
                let statement = format!("ALTER PUBLICATION {name} SET (publish_via_partition_root = {via_root})");
                self.sql.batch_execute(&statement).await.doing("altering a publication")?;
            }
            let is_unwanted = |table: &&Listed| members.contains(&table.oid) && self.choice(table) != Some(kind);
            let unwanted: Vec<_> = self.survey.listed.iter().filter(is_unwanted).collect();
            for table in self.alter(publication, Alteration::Drop, &unwanted).await? {
                tracing::warn!("{} could not be unpublished yet, because it is locked", table.name);
            }
        }
        let (mut postponed, mut any_locked) = (Vec::new(), false);
        for (publication, kind, members) in &kinds {
            let is_missing = |table: &&Listed| self.choice(table) == Some(kind) && !members.contains(&table.oid);
            let missing = self.survey.listed.iter().filter(is_missing);
            let (tables, mut partitions): (Vec<_>, Vec<_>) =
                missing.partition(|it| self.survey.choice(it.oid).is_some());
            let (owned, foreign): (Vec<_>, Vec<_>) = tables.into_iter().partition(|table| table.is_owned);
            let adding = if self.shuts_out_writers { Alteration::AddWithoutWriters } else { Alteration::Add };
            let locked = self.alter(publication, adding, &owned).await?;
            let left_out: HashSet<_> = locked.iter().chain(&foreign).map(|table| table.oid).collect();
            partitions.retain(|part| part.is_owned && part.ancestors.iter().all(|oid| !left_out.contains(oid)));
            self.alter(publication, Alteration::Add, &partitions).await?;
            any_locked |= !locked.is_empty();
            for table in locked {
                let blocker = self.survey.blocker(table.oid).map(|it| format!(" by {it}")).unwrap_or_default();
                postponed
                    .push(SkippedTable::new(&table.name, format!("it is locked{blocker}; a later window will add it")));
            }
            postponed.extend(foreign.iter().map(|table| SkippedTable::new(&table.name, NOT_OWNED)));
        }
        Ok((postponed, any_locked))
    }

    /// For a publication that is someone else's. Returns whether a table was locked, and so is left for a later look.
    pub async fn add(&self, publication: &Publication, tables: &[&Listed]) -> PostgresResult<bool> {
        self.alter(publication, Alteration::Add, tables).await.map(|locked| !locked.is_empty())
    }

    fn choice(&self, table: &Listed) -> Option<&Choice> {
        let above = table.ancestors.iter().filter(|_| table.is_logged && !table.is_partitioned);
        // A named table cannot be made unlogged, so no doubt of that kind leaves an append-only one stale.
        let is_named = |choice: &&Choice| self.names_partitions || **choice == Choice::AppendOnly;
        self.survey.choice(table.oid).or_else(|| above.filter_map(|oid| self.survey.choice(*oid)).find(is_named))
    }

    /// Returns the tables that were locked. The `ALTER`'s own lock stops no reads or writes.
    async fn alter<'a>(
        &self,
        publication: &Publication,
        alteration: Alteration,
        tables: &[&'a Listed],
    ) -> PostgresResult<Vec<&'a Listed>> {
        let (name, verb) = (identifier(&publication.name), if alteration == Alteration::Drop { "DROP" } else { "ADD" });
        let (mut locked, free): (Vec<&Listed>, Vec<&Listed>) =
            tables.iter().partition(|it| self.survey.blocker(it.oid).is_some());
        // Writers must never wait for one table while we wait for another.
        let mut groups: Vec<_> =
            free.chunks(if alteration == Alteration::AddWithoutWriters { 1 } else { 100 }).rev().collect();
        let mut waits = 0;
        while let Some(group) = groups.pop() {
            let list: Vec<_> = group.iter().map(|table| format!("ONLY {}", qualified(&table.name))).collect();
            let wait = if waits < MOST_LONG_WAITS { LONG_WAIT } else { SHORT_WAIT };
            let mut statement =
                format!("SET LOCAL lock_timeout = '{wait}'; ALTER PUBLICATION {name} {verb} TABLE {}", list.join(", "));
            if let (Alteration::AddWithoutWriters, [table]) = (alteration, group) {
                // Shorter than deadlock_timeout, so that no writer is ever taken for a deadlock's victim.
                let (only, table) = (if table.is_partitioned { "" } else { "ONLY" }, qualified(&table.name));
                statement +=
                    &format!("; SET LOCAL statement_timeout = '500ms'; LOCK TABLE {only} {table} IN SHARE MODE");
            }
            match self.sql.batch_execute(&statement).await.doing(&format!("altering publication {name}")) {
                Err(error) if error.has_code(LOCK_NOT_AVAILABLE) || error.has_code(QUERY_CANCELED) => {
                    waits += 1;
                    // One table must not keep the others out.
                    if group.len() > 1 { groups.extend(group.chunks(1).rev()) } else { locked.extend(group) }
                }
                outcome => outcome?,
            }
        }
        Ok(locked)
    }
}
