//! What a pipeline refuses to go past. Each limit is in docs/limits.md.

use crate::{Error, Fault, fault};

/// Every window reads each table's description, and holds them all.
const MOST_TABLES: usize = 50_000;
/// Of documents and arrays within each other. MongoDB 8.0 cannot be set to allow more than 250.
pub const DEEPEST_DOCUMENT: usize = 256;
/// Postgres's own.
pub const MOST_ARRAY_DIMENSIONS: usize = 6;
/// Postgres's own, before and after the point together. Converting a number takes time by the square of this.
pub const MOST_DIGITS: usize = 131_072 + 16_383;

#[derive(Debug, thiserror::Error)]
#[error("{}", self.to_error())]
pub struct TooManyTables(usize);

impl Fault for TooManyTables {
    fn to_error(&self) -> Error {
        let Self(count) = self;
        fault!(
            "limits.too_many_tables",
            Config,
            "{count} tables are selected, and a pipeline takes at most {MOST_TABLES}, partitions included",
            "Nothing is lost; narrow --tables or --exclude, and give the rest to pipelines with another --id"
        )
    }
}

/// Call before the tables are described or published.
pub fn check_table_count(count: usize) -> Result<(), TooManyTables> {
    if count > MOST_TABLES { Err(TooManyTables(count)) } else { Ok(()) }
}
