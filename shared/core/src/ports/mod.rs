//! The traits that adapters implement.

mod blobs;
mod catalog;
mod checkpoints;
mod mirror;
mod source;
mod target;

pub use blobs::{Blob, BlobStore, Condition, Listed, Put};
pub use catalog::{Catalog, CatalogColumn, CatalogObject, CatalogTable, CatalogUpdate};
pub use checkpoints::{CheckpointStore, Lease, LeaseLost, Save, StoredCheckpoint};
pub use mirror::{Holding, Mirror, OpenRanges, Present, RangeId, RangeTarget, RangeWriter, Standing};
pub use source::{
    Capture, CapturedTable, ChangeStream, Discovered, Divergence, Drift, Durable, Gauge, History, KeyRange, Lineage,
    Observer, Rows, Scope, Source, StreamRequest, TableReader, TableSize,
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
