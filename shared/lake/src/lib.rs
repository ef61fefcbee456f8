//! The Parquet lake: per table, a base and append-only deltas, described by a manifest, and the current rows in Iceberg.

mod base_table;
mod catalog;
mod changes;
mod columns;
mod commit;
mod compact;
mod compare;
mod current;
mod error;
mod files;
#[cfg(test)]
mod fuzz;
mod iceberg;
mod lake_store;
mod layout;
mod names;
mod positions;
mod retention;
mod sql;
mod summary;
mod target;
mod types;
mod verify;
mod whole_base;

pub use compact::{CompactSettings, Compacted, StepId, compact, compact_step};
pub use current::{
    Commits, Following, IcebergCatalog, IcebergSettings, IcebergStatus, TimeLimit, examine_rest_tables, follow_commits,
    register,
};
pub use lake_store::LakeStore;
pub use retention::Retention;
pub use sql::{Dialect, current_rows_sql};
pub use summary::{TableSummary, lake_id, last_stamp, summarize};
pub use target::{Lake, Ranges, ReadGrants, SourceDescription};
pub use verify::{Agreement, Difference, Verdict, Verification, VerifySettings, verify};

/// All that another layout may use of the lake. It implements [`Format`](extension::Format) and
/// [`Extension`](extension::Extension), and is given to the lake in a [`LakeStore`].
pub mod extension {
    pub use crate::commit::{
        BaseState, CONCURRENT_REQUESTS, Edit, Format, Inherited, Ledger, Move, RECORD_PATH, Record, Table, manifest,
        raise,
    };
    pub use crate::compact::fold_tables;
    pub use crate::error::LakeError;
    pub use crate::lake_store::{After, Extension};
    pub use crate::whole_base::whole_base;
}
