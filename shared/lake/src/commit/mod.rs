//! The commit record, how it is swapped, and what is derived from it for readers.

mod base;
mod deltas;
mod format;
mod ledger;
pub mod manifest;
mod mark;
mod raise;
mod record;
mod retired;
mod stager;

pub use self::base::{Base, BaseFile, Compaction, Deferred, Iceberg, Load, LoadRange, Outcome, Step, shape_id};
pub use self::deltas::{DeltaFile, all_deltas, only_delta, present_deltas};
pub use self::format::{Format, Inherited};
pub use self::ledger::{Edit, Ledger, RECORD_PATH};
pub use self::mark::Mark;
pub use self::raise::raise;
pub use self::record::{BaseState, LoadHead, Log, Move, Origin, Readers, Record, Run, Table, TableLog};
pub use self::retired::{FOLDED_FOLDER, Note, REPLACED_FOLDER, time_in_name};
pub use self::stager::{CONCURRENT_REQUESTS, STAGING_FOLDER, Stager};
