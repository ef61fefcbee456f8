//! Remembering the end of what has been read, to find it again in a server's log.
//!
//! A server whose files were put back from a copy keeps its identifier, its timeline and its slot, and soon grows past
//! our position with other changes. Its slot is then behind us, as it also is after a crash. Only the log between the two
//! can tell which it was.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use serde::{Deserialize, Serialize};
use tidegate_core::{Lsn, Position};

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Commit {
    pub lsn: u64,
    pub xid: u32,
    pub time: i64,
}

/// Of the transactions that commit from `from` up to `until`, the server sent `commit` and no other.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct LastRead {
    pub from: u64,
    pub until: u64,
    pub commit: Option<Commit>,
}

impl LastRead {
    pub fn ends_after(&self, confirmed: Lsn) -> bool {
        confirmed.0 < self.until
    }
}

/// Shared by a source and its streams, which read ahead of what has been committed.
#[derive(Clone)]
pub struct Trail(Arc<Mutex<Steps>>);

struct Steps {
    settled: LastRead,
    ahead: VecDeque<Commit>,
}

/// Every transaction that commits before this has been read, at least in part.
fn end_of(position: &Position) -> u64 {
    position.log.saturating_add(u64::from(position.index > 0))
}

impl Trail {
    /// The target may be ahead of the checkpoint, by transactions of which nothing is remembered.
    pub fn new(stored: Option<LastRead>, resume: &Position) -> Self {
        let until = end_of(resume);
        let settled =
            stored.filter(|last| last.until == until).unwrap_or(LastRead { from: until, until, commit: None });
        Self(Arc::new(Mutex::new(Steps { settled, ahead: VecDeque::new() })))
    }

    fn steps(&self) -> MutexGuard<'_, Steps> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// A new stream may send again what an earlier one had read ahead.
    pub fn push(&self, commit: Commit) {
        let ahead = &mut self.steps().ahead;
        if ahead.back().is_none_or(|last| last.lsn < commit.lsn) {
            ahead.push_back(commit);
        }
    }

    pub fn up_to(&self, position: &Position) -> LastRead {
        let Steps { settled, ahead } = &mut *self.steps();
        settled.until = end_of(position);
        while let Some(commit) = ahead.pop_front_if(|commit| commit.lsn < settled.until) {
            settled.from = commit.lsn;
            settled.commit = Some(commit);
        }
        *settled
    }
}
