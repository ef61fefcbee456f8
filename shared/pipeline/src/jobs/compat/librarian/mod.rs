//! Standing in for Librarian's commands.

mod replicator;
mod schema;
mod snapshot;
mod stats;

pub use self::replicator::{replicate, serve_health};
pub use self::schema::fields_of;
pub use self::snapshot::Snapshot;
