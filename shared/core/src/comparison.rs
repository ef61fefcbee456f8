//! What a table's record says of comparing its rows in the source with those in a mirror: repairs, and the audit.

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};

use crate::Part;

/// The kinds of difference that count.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Sought {
    /// Rows that only the source has.
    pub missing: bool,
    /// Rows that only the mirror has.
    pub extra: bool,
    pub altered: bool,
}

impl Sought {
    pub const ALL: Self = Self { missing: true, extra: true, altered: true };
    pub const EXTRA: Self = Self { missing: false, extra: true, altered: false };
    pub const MISSING: Self = Self { missing: true, extra: false, altered: false };
}

/// Rows to compare.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Task {
    pub part: Part,
    pub sought: Sought,
}

impl Task {
    pub const WHOLE: Self = Self { part: Part(Vec::new()), sought: Sought::ALL };
}

/// How far a task has come. Only the mirror reads it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct CompareCursor {
    /// The source goes on after this key.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub in_source: Option<Vec<String>>,
    /// The mirror has been compared up to this key, in its own order and form.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub in_mirror: Option<String>,
    /// All the source's rows have been compared, and only the search for extra rows is left.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_read_source: bool,
}

/// The work that will make a table equal to its source again. Its changes are delivered meanwhile.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Repair {
    pub cause: String,
    pub tasks: Vec<Task>,
    /// In the first task.
    pub cursor: CompareCursor,
    /// It waits until the log has been read to here, or older changes would undo it.
    pub not_before: u64,
    pub compared_rows: u64,
}

impl Repair {
    pub fn add(&mut self, task: Task) {
        if task == Task::WHOLE {
            self.tasks = vec![task];
            self.cursor = CompareCursor::default();
            return;
        }
        let begun = usize::from(self.cursor != CompareCursor::default());
        let mut waiting = self.tasks.iter_mut().skip(begun);
        if !waiting.any(|other| other.sought == task.sought && other.part.absorb(&task.part)) {
            self.tasks.push(task);
        }
    }
}

/// Rows that differ, and that no write explains.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Differences {
    pub missing: u64,
    pub extra: u64,
    pub altered: u64,
    /// The first few, such as `missing (id)=(7)`.
    pub named: Vec<String>,
    /// It holds them all. It is the whole table if they are many.
    pub part: Part,
    /// What is wrong with a file, if that has ended the comparison. It counts as one row.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub damage: Option<String>,
}

impl Differences {
    pub const MOST_NAMED: usize = 10;
    /// So many keys fit a table's record with room to spare.
    pub const MOST_KEYS_IN_PART: u64 = 100;

    pub fn rows(&self) -> u64 {
        self.missing.saturating_add(self.extra).saturating_add(self.altered).max(self.damage.is_some().into())
    }

    pub fn add(&mut self, more: Self) {
        if self.rows() == 0 || more.rows() == 0 {
            *self = std::cmp::max_by_key(std::mem::take(self), more, Self::rows);
            return;
        }
        self.missing = self.missing.saturating_add(more.missing);
        self.extra = self.extra.saturating_add(more.extra);
        self.altered = self.altered.saturating_add(more.altered);
        self.damage = self.damage.take().or(more.damage);
        self.named.extend(more.named);
        self.named.truncate(Self::MOST_NAMED);
        if self.rows() > Self::MOST_KEYS_IN_PART || self.part.0.len() != more.part.0.len() {
            self.part = Part::default();
        }
        self.part.0.iter_mut().zip(&more.part.0).for_each(|(own, more)| own.extend(more));
    }
}

impl std::fmt::Display for Differences {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Self { missing, extra, altered, named, damage, .. } = self;
        if let Some(damage) = damage {
            return write!(f, "that {damage}");
        }
        let rest = if self.rows() > named.len() as u64 { ", …" } else { "" };
        write!(f, "{missing} missing, {extra} extra and {altered} altered rows: {}{rest}", named.join(", "))
    }
}

/// One reading of a whole table by the audit.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Pass {
    pub started_at: DateTime<Utc>,
    pub cursor: CompareCursor,
    pub compared_rows: u64,
    /// Those that it has not repaired.
    pub found: Differences,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Audit {
    /// When the last pass that has ended began.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub checked_at: Option<DateTime<Utc>>,
    /// Each row has been seen to be equal at some moment since then.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub proven_at: Option<DateTime<Utc>>,
    /// What the last pass found and did not repair.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub found: Option<Differences>,
    /// Why the last attempt could not compare it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub obstacle: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pass: Option<Pass>,
}

impl Audit {
    pub(crate) fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// Those that are known and not repaired.
    pub fn differences(&self) -> Option<&Differences> {
        let so_far = self.pass.as_ref().map(|pass| &pass.found);
        self.found.iter().chain(so_far).filter(|found| found.rows() > 0).max_by_key(|found| found.rows())
    }

    /// For a table whose rows are all read again. What was found, and the cursor, no longer hold.
    pub(crate) fn outdated(&self) -> Self {
        Self { proven_at: self.proven_at, ..Self::default() }
    }
}
