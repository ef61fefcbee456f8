//! The guarantees, checked against the database's own log and rows. Nothing here trusts a position or a checkpoint.

use std::collections::{BTreeSet, HashSet};
use std::time::Duration;

use tidegate_core::{Class, Error, ErrorKind, Position, Progress, Report, Result, Status};

use crate::database::{Write, is_filtered_out};
use crate::scenario::Kind;
use crate::target::Event;
use crate::world::World;

#[derive(Default)]
pub struct Audit {
    /// Where the first slot was made.
    pub log_starts: Option<u64>,
    /// Tables whose changes a person has chosen to do without. Their rows must still converge.
    pub excused: BTreeSet<usize>,
    pub is_all_excused: bool,
    /// A full resync has begun and not succeeded, so the slot may be gone.
    pub expects_a_gap: bool,
    changes: HashSet<u64>,
    loaded_values: HashSet<u64>,
    /// By table, load and key.
    loaded_keys: BTreeSet<(usize, u64, u64)>,
    last_change: Option<Position>,
    last_commit: Progress,
}

impl Audit {
    /// The values in a lake's base, which may have come with a load.
    pub fn note_loaded(&mut self, values: impl Iterator<Item = u64>) {
        self.loaded_values.extend(values);
    }
}

/// A window, as whoever started it saw it.
pub struct Attempt {
    pub process: usize,
    pub log_end_at_start: u64,
    pub allowed: Option<Duration>,
    pub took: Duration,
}

/// Whether the window has said why it cannot go on, and that one with no deadline can.
pub fn asks_for_more_time(error: &Error) -> bool {
    error.is(Class::NeedsMoreTime) && error.kind() == ErrorKind::Stop
}

impl World {
    fn is_exactly_once(&self) -> bool {
        self.scenario.kind != Kind::Stdout
    }

    fn is_wanted(&self, key: u64) -> bool {
        !(self.scenario.has_filter && is_filtered_out(key))
    }

    /// Nothing twice, nothing out of order. Call before the event is applied.
    pub fn audit_event(&mut self, event: &Event) {
        let is_twice = match event {
            Event::Change(position, write) => {
                let last = self.audit.last_change.replace(position.clone());
                let is_twice = !self.audit.changes.insert(write.id);
                if !is_twice && self.is_exactly_once() && last.is_some_and(|last| last >= *position) {
                    self.violate(format_args!("out of order: {event:?}"));
                }
                is_twice || self.holds_keyless_row(write.table, write.id)
            }
            &Event::Row { table, load, key, value } => {
                if self.audit.changes.contains(&value) {
                    self.reach("a row that arrived as a change and in a load");
                }
                self.audit.loaded_values.insert(value);
                let is_in_consumer = self.holds_keyless_row(table, value);
                !self.audit.loaded_keys.insert((table, load, key)) || is_in_consumer
            }
            Event::Truncate { .. } => return self.reach("a keyless table loaded again"),
        };
        match is_twice {
            true if self.is_exactly_once() => self.violate(format_args!("twice: {event:?}")),
            true => self.reach("a repeat on stdout"),
            false => {}
        }
    }

    fn holds_keyless_row(&self, table: usize, value: u64) -> bool {
        let copy = self.sink.copies.get(&table).filter(|_| !self.database.tables[table].has_key());
        copy.is_some_and(|copy| copy.contains_key(&value))
    }

    /// An atomic target's commit never goes back, and splits only a transaction that has the commit to itself.
    pub fn audit_commit(&mut self, events: &[Event], progress: &Progress) {
        let last = std::mem::replace(&mut self.audit.last_commit, progress.clone());
        if progress.position < last.position || progress.backfill.load < last.backfill.load {
            self.violate(format_args!("a commit went back from {last:?} to {progress:?}"));
        }
        if progress.position.index > 0 {
            self.reach("a transaction split");
            if events.iter().any(|event| matches!(event, Event::Change(at, _) if at.log < progress.position.log)) {
                self.violate(format_args!("a transaction was split without need, at {}", progress.position));
            }
        }
    }

    /// The first write before `lsn` that the target lacks. A keyless table's may come with a load instead.
    fn first_missing(&self, lsn: u64, counts_keyless: bool) -> Option<Write> {
        let Self { audit, database, .. } = self;
        let commits = database.log_from(audit.log_starts?).iter().take_while(|commit| commit.lsn < lsn);
        let is_missing = |write: &Write| match database.tables[write.table].has_key() {
            _ if audit.changes.contains(&write.id) => false,
            _ if write.new_key.or(write.old_key).is_some_and(|key| !self.is_wanted(key)) => false,
            _ if audit.is_all_excused || audit.excused.contains(&write.table) => false,
            true => true,
            false => counts_keyless && !audit.loaded_values.contains(&write.id),
        };
        commits.flat_map(|commit| &commit.writes).copied().find(is_missing)
    }

    /// Nothing lost: the source may forget only what the target holds.
    pub fn audit_acknowledgement(&mut self, lsn: u64) {
        if let Some(write) = self.first_missing(lsn, false) {
            self.violate(format_args!("acknowledged {lsn}, and the target lacks {write:?}"));
        }
    }

    /// A window ends in time, tells the truth, and calls for a person only when it needs one.
    pub fn audit_window(&mut self, attempt: &Attempt, outcome: &Result<Report>) {
        let life = &self.lives[attempt.process];
        let (was_frozen, is_superseded) = (life.was_frozen, life.epoch < self.store.epoch);
        if was_frozen && is_superseded {
            self.reach("a window that woke after its successor");
        }
        if !was_frozen && attempt.allowed.is_some_and(|allowed| attempt.took > allowed) {
            self.violate(format_args!("#{} overran its deadline: it took {:?}", attempt.process, attempt.took));
        }
        match outcome {
            Ok(report) if report.differing_rows > 0 => {
                self.violate(format_args!("#{} audited wrongly: {:?}", attempt.process, report.warnings))
            }
            Ok(report) if report.compared_rows > 0 => self.reach("rows compared with the source"),
            _ => {}
        }
        match outcome {
            Ok(report) if report.status == Status::CaughtUp => {
                if let Some(write) = self.first_missing(attempt.log_end_at_start, true) {
                    self.violate(format_args!("#{} said that it had caught up, without {write:?}", attempt.process));
                }
            }
            Ok(_) => {}
            Err(error) if asks_for_more_time(error) => self.reach("a window too short for its work"),
            Err(error) if matches!(error.kind(), ErrorKind::Transient | ErrorKind::Conflict) => {}
            // One that could not reach the store to learn that it was superseded has judged by an old checkpoint.
            Err(_) if is_superseded => {}
            Err(error) if error.is(Class::Gap) && self.audit.expects_a_gap => {}
            Err(error) => self.violate(format_args!("#{} raised a false alarm: {error}", attempt.process)),
        }
    }

    /// Once caught up, with nothing written since: a reader of the target has the database's rows.
    pub fn audit_convergence(&mut self) {
        let differing = self.database.tables.iter().enumerate().find_map(|(index, table)| {
            let copy = self.sink.copies.get(&index).cloned().unwrap_or_default();
            let has_arrived = |value| self.audit.changes.contains(value) || self.audit.loaded_values.contains(value);
            let mut rows = table.rows.clone();
            rows.retain(|key, _| self.is_wanted(*key));
            let is_equal = if self.is_exactly_once() { copy == rows } else { rows.values().all(has_arrived) };
            (!is_equal).then(|| format!("t{index} has not converged: it is {rows:?}, and its copy {copy:?}"))
        });
        differing.into_iter().for_each(|violation| self.violate(violation));
    }
}
