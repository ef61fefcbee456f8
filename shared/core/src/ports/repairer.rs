//! Comparing a mirror's rows with the source's, and putting right those that differ.

use std::time::Duration;

use async_trait::async_trait;
use tokio::time::Instant;

use super::source::Observer;
use crate::{CompareCursor, Differences, Pace, Position, Result, TableName, TableRecord, Task};

/// One turn at one task.
pub struct Stretch<'a> {
    /// With the table as it is now.
    pub record: &'a TableRecord,
    pub task: &'a Task,
    pub from: &'a CompareCursor,
    pub source: &'a dyn Observer,
    pub pace: &'a Pace,
    /// As in [`RowRequest`](super::RowRequest).
    pub patience: Duration,
    /// When to stop reading the source.
    pub until: Option<Instant>,
}

pub struct Compared {
    /// Of the source.
    pub rows: u64,
    /// `None` at the task's end.
    pub next: Option<CompareCursor>,
    /// Some rows differ, perhaps only because the source is ahead.
    pub has_suspects: bool,
}

#[derive(Clone, Copy, Default)]
pub struct Repaired {
    pub written: u64,
    pub removed: u64,
    /// Otherwise the stretch must be compared again.
    pub is_finished: bool,
}

/// The window calls `compare`. If there are suspects, it commits all that the log had by then, and calls `confirm`, and
/// after that perhaps `repair`. Nothing may be uncommitted at any of those calls.
#[async_trait]
pub trait Repairer: Send {
    /// Compares the last commit with the source as it is now. Safe to cancel.
    async fn compare(&mut self, stretch: &Stretch<'_>) -> Result<Compared>;

    /// The suspects that no change since explains. `None` if that cannot be told, and the stretch must be compared again.
    async fn confirm(&mut self) -> Result<Option<Differences>>;

    /// Writes what removes those differences, for the next commit. Like a load's rows, these enter the stream `at` the
    /// window's position, and later changes replay over them.
    ///
    /// Readers see none of a part's repairs before [`end_task`](Self::end_task). They see a whole table's at each commit.
    async fn repair(&mut self, stretch: &Stretch<'_>, at: &Position) -> Result<Repaired>;

    /// For the next commit. After the last task the table is current.
    fn end_task(&mut self, table: &TableName, is_last: bool);
}
