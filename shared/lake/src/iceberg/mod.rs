//! Iceberg's file formats, versions 2 and 3. Nothing here reads or writes a store.

mod avro;
pub mod manifest;
pub mod manifest_list;
mod metadata;
mod next_snapshot;
pub mod puffin;
mod schema;
mod snapshot;
mod statistics;

pub use self::manifest::{Content, DataFile, Entry, Status};
pub use self::metadata::{Metadata, Update};
pub use self::next_snapshot::{NextSnapshot, Operation};
pub use self::schema::Schema;
pub use self::snapshot::Snapshot;
pub use self::statistics::Statistics;
