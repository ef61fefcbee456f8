//! The Parquet lake: per table, base files and append-only deltas, described by a manifest.

mod buffer;
mod catalog;
mod column;
mod current;
mod delta;
mod error;
mod layout;
mod ledger;
mod manifest;
mod names;
mod record;
mod stager;
mod target;
mod types;

pub use current::current_rows_sql;
pub use ledger::{TableSummary, catalog_update, summarize};
pub use target::Lake;
