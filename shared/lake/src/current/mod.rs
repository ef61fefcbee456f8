//! Each table's current rows as an Iceberg table, which follows the committed deltas.
//!
//! A snapshot's summary says which deltas it holds. The follower reads the later ones, finds the rows that they replace
//! in that snapshot, and commits new rows and position deletes on condition that the snapshot is still current. So it
//! needs no lease, can be repeated at any time, builds on another engine's compaction, and never holds up the source.
//!
//! The table has files of its own. Sharing the base's would let another engine's clean-up delete them.

mod apply;
mod beside;
mod commit;
mod contents;
mod deletes;
mod draft;
mod examine;
mod follower;
mod home;
mod job;
mod progress;
mod read;
mod search;
mod settings;
mod state;
mod sweep;
mod table_files;
mod tidy;
mod upkeep;
mod write;

pub use self::beside::{Commits, Following, follow_commits};
pub use self::examine::examine_rest_tables;
pub use self::follower::{Follower, IcebergStatus};
pub use self::progress::Progress;
pub use self::settings::{Effort, IcebergCatalog, IcebergSettings, TimeLimit};
pub use self::upkeep::{Upkeep, register};
