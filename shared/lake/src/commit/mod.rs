//! The commit record, how it is swapped, and what is derived from it for readers.

mod base;
pub mod catalog;
mod deltas;
mod ledger;
pub mod manifest;
mod record;
mod retired;
mod stager;
pub mod version_hint;

pub use self::base::{Base, BaseFile, Compaction, Iceberg, Load, LoadRange, Outcome, Step, shape_id};
pub use self::deltas::{DeltaFile, all_deltas, present_deltas};
pub use self::ledger::{CONCURRENT_REQUESTS, Edit, Ledger};
pub use self::record::{LoadHead, Log, Mark, Move, Origin, Readers, Record, Run, Table, TableLog};
pub use self::retired::{FOLDED_FOLDER, Note, REPLACED_FOLDER, time_in_name};
pub use self::stager::{STAGING_FOLDER, Stager};
