//! The traits that adapters implement.

mod blobs;
mod catalog;
mod checkpoints;
mod source;
mod target;

pub use blobs::{Blob, BlobStore, Condition, Put};
pub use catalog::{Catalog, CatalogColumn, CatalogTable, CatalogUpdate};
pub use checkpoints::{CheckpointStore, Lease, LeaseLost, Save, StoredCheckpoint};
pub use source::{
    Capture, CapturedTable, ChangeStream, Discovered, Durable, History, Rows, Source, StreamRequest, TableReader,
};
pub use target::{Recovered, Target};

/// Who is asking: the pipeline, its checkpoint, and the lease under which it acts.
#[derive(Clone, Debug)]
pub struct Claim {
    pub pipeline: String,
    pub owner: String,
    pub epoch: u64,
    /// It is taking the place of another pipeline, whose writers must be fenced too.
    pub adopts: bool,
}
