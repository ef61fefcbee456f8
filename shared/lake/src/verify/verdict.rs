//! What is found of one table.

use serde::{Deserialize, Serialize};

use tidegate_core::Part;

use crate::commit::Table;

pub const MOST_NAMED: usize = 100;

/// In the order in which one outweighs another.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Agreement {
    #[default]
    Equal,
    NotCompared,
    Different,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Verdict {
    pub table: String,
    pub status: Agreement,
    pub source_rows: u64,
    pub lake_rows: u64,
    /// Rows that the lake lacks, that the source lacks, and that have other values.
    pub missing: u64,
    pub extra: u64,
    pub altered: u64,
    /// Rows that differ because they were written during the comparison.
    pub changing: u64,
    /// The first of them.
    pub differences: Vec<Difference>,
    pub notes: Vec<String>,
    /// It holds the rows that differ, if they are few. Otherwise it is the whole table.
    #[serde(skip)]
    pub part: Part,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Difference {
    /// `missing`, `extra` or `altered`.
    pub kind: String,
    /// Such as `(id)=(7)`. With no key, the whole row.
    pub key: String,
    pub columns: Vec<String>,
}

impl Verdict {
    pub(super) fn not_compared(table: &Table, reason: &str) -> Self {
        let (table, notes) = (table.name.to_string(), vec![reason.to_owned()]);
        Self { table, status: Agreement::NotCompared, notes, ..Self::default() }
    }

    pub fn has_differences(&self) -> bool {
        self.missing + self.extra + self.altered > 0
    }

    /// With what was found in the table's next range of keys.
    pub(super) fn followed_by(mut self, mut next: Self) -> Self {
        let part = match (self.has_differences(), next.has_differences()) {
            (true, true) => Part::default(),
            (true, false) => self.part.clone(),
            (false, _) => next.part,
        };
        next.notes.retain(|note| !self.notes.contains(note));
        self.notes.extend(next.notes);
        self.differences.extend(next.differences);
        self.differences.truncate(MOST_NAMED);
        Self {
            table: next.table,
            part,
            status: self.status.max(next.status),
            source_rows: self.source_rows.saturating_add(next.source_rows),
            lake_rows: self.lake_rows.saturating_add(next.lake_rows),
            missing: self.missing.saturating_add(next.missing),
            extra: self.extra.saturating_add(next.extra),
            altered: self.altered.saturating_add(next.altered),
            changing: self.changing.saturating_add(next.changing),
            ..self
        }
    }
}
