//! Where a pipeline stands in its source's log and in its backfill.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

/// The next thing to read: everything that sorts before it has been read.
///
/// Row LSNs cannot serve, because the rows of a `COPY` share one and they go backwards between transactions.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Position {
    /// Raised by a full resync, after which the log may be another one.
    pub generation: u32,
    /// A commit LSN, or between transactions the LSN at which reading goes on.
    pub log: u64,
    /// How many of that transaction's changes have been read, counted before any filter.
    pub index: u64,
    /// For MongoDB, where `log` is a cluster time: the least resume token of that time that has not been read.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub token: Option<Arc<str>>,
}

impl Position {
    pub fn between_transactions(generation: u32, log: u64) -> Self {
        Self { generation, log, index: 0, token: None }
    }
}

impl fmt::Display for Position {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}:{}", self.generation, Lsn(self.log), self.index)
    }
}

/// A Postgres log sequence number, written as Postgres writes it: `0/16B3748`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Lsn(pub u64);

impl fmt::Display for Lsn {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:X}/{:X}", self.0 >> 32, self.0 as u32)
    }
}

impl FromStr for Lsn {
    type Err = std::num::ParseIntError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (high, low) = text.split_once('/').unwrap_or((text, ""));
        Ok(Self(u64::from(u32::from_str_radix(high, 16)?) << 32 | u64::from(u32::from_str_radix(low, 16)?)))
    }
}

/// How far the backfill has come. Loads are numbered and run in order, so one cursor speaks for all tables. A load that
/// must let others go ahead gets a later number, and keeps its own place in its table's record.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct BackfillCursor {
    /// Every load with a lower number is finished.
    pub load: u64,
    /// The key of the last row that this load has delivered.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub after: Option<Vec<String>>,
}

impl BackfillCursor {
    pub fn finished(load: u64) -> Self {
        Self { load: load + 1, after: None }
    }
}

/// What a target stores in the same commit as its data.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Progress {
    pub position: Position,
    pub backfill: BackfillCursor,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_lsn_reads_and_prints_as_postgres_does() {
        assert_eq!("16/B374D848".parse(), Ok(Lsn(0x16_B374_D848)));
        assert_eq!(Lsn(0x1_0000_000A).to_string(), "1/A");
        for bad in ["", "16", "/", "1/100000000", "x/1"] {
            assert!(bad.parse::<Lsn>().is_err(), "{bad}");
        }
    }

    #[test]
    fn a_later_generation_sorts_after_any_lsn() {
        assert!(Position { generation: 1, log: 900, index: 7, token: None } < Position::between_transactions(2, 1));
    }
}
