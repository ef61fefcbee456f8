//! Gives each table that is due a turn.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use chrono::Utc;
use futures_util::{StreamExt, stream};
use tidegate_core::window::before;
use tidegate_core::{Class, Error, ErrorKind, Result};
use tokio::sync::Mutex;

use super::Follower;
use crate::commit::{Record, Table};
use crate::current::home::Place;
use crate::current::job::{Job, Turn};
use crate::current::progress::Followed;
use crate::current::settings::{Effort, TABLES_AT_ONCE, TimeLimit};
use crate::current::state::{Goal, Wanted};

/// After this many, the catalog is taken to be down, and the other tables wait for the next pass.
const MOST_FAILURES_IN_A_ROW: usize = 8;

/// What a pass has left undone.
#[derive(Default)]
pub struct Pass {
    /// The tables that were due, and need another turn.
    pub unfinished: Vec<String>,
    /// When the next table that is waiting out its freshness will be due.
    pub next_due: Option<Instant>,
    pub failure: Option<Error>,
}

impl Follower {
    /// One turn for each table that `is_meant`, and is due. A failure of one is kept to it, and returned in the pass.
    pub async fn pass(
        &mut self,
        record: &Record,
        effort: Effort,
        limit: &TimeLimit,
        is_meant: impl Fn(&Table) -> bool,
    ) -> Pass {
        let mut pass = Pass::default();
        let tables: Vec<_> = record.tables.values().filter_map(|it| Some((it, self.wanted(record, it)?))).collect();
        let mut misnamed = BTreeMap::new();
        let is_in_time =
            before(limit.deadline.map(Into::into), self.follow_names(record, &tables, &mut misnamed)).await.is_some();
        let mut due = Vec::new();
        for (table, wanted) in tables.iter().filter(|(table, _)| is_meant(table)) {
            let name = self.name_of(table);
            let new = Followed { name: name.clone(), named_at: record.revision, ..Followed::default() };
            let followed = self.progress.tables.entry(table.folder.clone()).or_insert(new);
            if followed.name != name && !followed.is_known_at(record.revision) {
                continue;
            }
            let trails = !followed.satisfies(&wanted.goal);
            followed.behind_since = trails.then(|| followed.behind_since.unwrap_or(record.written_at));
            match wait_for_freshness(followed, &wanted.goal, self.settings.freshness)
                .filter(|_| effort == Effort::Window)
            {
                _ if !trails && effort == Effort::Window => {}
                Some(wait) => pass.next_due = pass.next_due.into_iter().chain(Instant::now().checked_add(wait)).min(),
                None => due.push((followed.error.is_some(), followed.behind_since, *table, wanted)),
            }
        }
        due.sort_by_key(|&(has_failed, behind_since, ..)| (has_failed, behind_since));
        let due: Vec<_> = due.into_iter().map(|(.., table, wanted)| (table, wanted)).collect();
        let (held, ready): (Vec<_>, Vec<_>) =
            due.iter().copied().partition(|(table, _)| misnamed.contains_key(&table.folder));
        let mut turns = if is_in_time { self.take_turns(record, &ready, effort, limit).await } else { Vec::new() };
        turns.extend(held.iter().map(|(table, _)| (*table, Err(misnamed[&table.folder].clone()))));
        pass.failure = misnamed.into_values().next();
        let mut unfinished: BTreeMap<_, _> = due.iter().map(|(it, _)| (&it.folder, &it.name)).collect();
        for (table, turn) in turns {
            let followed = self.progress.tables.entry(table.folder.clone()).or_default();
            followed.error = turn.as_ref().err().map(Error::to_string);
            match turn {
                Ok(Turn { reached, has_committed, has_more }) => {
                    followed.reached = reached.map(|(state, id)| (state.reached, id)).or(followed.reached.take());
                    followed.committed_at = has_committed.then(Utc::now).or(followed.committed_at);
                    if !has_more {
                        followed.behind_since = None;
                        unfinished.remove(&table.folder);
                    }
                }
                Err(error) => _ = pass.failure.get_or_insert(error.about(&table.name)),
            }
        }
        Pass { unfinished: unfinished.values().map(ToString::to_string).collect(), ..pass }
    }

    async fn take_turns<'a>(
        &self,
        record: &Record,
        due: &[(&'a Table, &Wanted)],
        effort: Effort,
        limit: &TimeLimit,
    ) -> Vec<(&'a Table, Result<Turn>)> {
        let (heavy_work, mut turns, mut failures) = (&Mutex::new(()), Vec::new(), 0);
        let mut pending = Vec::new();
        for &(table, wanted) in due {
            pending.push(async move { (table, self.turn(record, table, wanted, effort, limit, heavy_work).await) });
        }
        let mut running = stream::iter(pending).buffer_unordered(TABLES_AT_ONCE);
        while failures < MOST_FAILURES_IN_A_ROW
            && let Some(Some((table, turn))) = before(limit.deadline.map(Into::into), running.next()).await
        {
            failures =
                if turn.as_ref().is_err_and(|error| error.kind() == ErrorKind::Transient) { failures + 1 } else { 0 };
            turns.push((table, turn));
        }
        turns
    }

    /// A file that seems damaged may only have been replaced, so the lake is read again before the table is given up.
    async fn turn(
        &self,
        record: &Record,
        table: &Table,
        wanted: &Wanted,
        effort: Effort,
        limit: &TimeLimit,
        heavy_work: &Mutex<()>,
    ) -> Result<Turn> {
        let (name, source_table) = (self.name_of(table), table.name.to_string());
        let (lake, columns) = (&self.store.blobs, wanted.schema());
        let job = Job {
            store: &self.store,
            home: &*self.home,
            settings: &self.settings,
            table,
            wanted,
            place: Place {
                name: &name,
                folder: &table.folder,
                source_table: &source_table,
                owner: self.owner(record),
                columns: &columns,
            },
            draft_path: self.progress.draft_path(&**lake, &table.folder),
            effort,
            limit,
            heavy_work,
            is_damaged: false,
        };
        match job.run().await {
            Err(error) if error.is(Class::Damaged) => {}
            outcome => return outcome,
        }
        let record = &self.store.open().await?.record;
        let now = record.tables.get(&source_table).filter(|now| now.folder == table.folder);
        let Some((table, wanted)) = now.and_then(|now| Some((now, self.wanted(record, now)?))) else {
            return Ok(Turn { reached: None, has_committed: false, has_more: false });
        };
        let place = Place { owner: self.owner(record), columns: &wanted.schema(), ..job.place };
        let job = Job { table, wanted: &wanted, place, ..job };
        match job.run().await {
            Err(error) if error.is(Class::Damaged) => {
                let turn = Job { is_damaged: true, ..job }.run().await?;
                let reached = self.progress.tables.get(&table.folder).and_then(|followed| followed.reached.as_ref());
                let is_overtaken = reached.is_some_and(|(reached, _)| reached.mark.epoch < table.floor().epoch);
                let cause =
                    if is_overtaken { "it has fallen behind the clean-up, or is damaged" } else { error.cause() };
                tracing::warn!("the rows of {name} are being written again, because {cause}");
                Ok(turn)
            }
            outcome => outcome,
        }
    }
}

/// `None` if the table is due. Only changes of rows wait: a load or a new column does not.
fn wait_for_freshness(followed: &Followed, wanted: &Goal, freshness: Duration) -> Option<Duration> {
    followed.reached.as_ref().filter(|(reached, _)| reached.has_shape_of(wanted))?;
    let since = followed.committed_at.into_iter().chain(followed.behind_since).min()?;
    freshness.checked_sub((Utc::now() - since).to_std().ok()?).filter(|wait| !wait.is_zero())
}
