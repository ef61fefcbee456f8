//! The traits that adapters implement.

mod blobs;
mod catalog;
mod checkpoints;
mod claim;
mod heartbeat;
mod iceberg;
mod mirror;
mod repairer;
mod source;
mod target;
mod transform;
mod transformed;

pub use blobs::{Blob, BlobStore, Condition, Listed, Put};
pub use catalog::{Catalog, CatalogColumn, CatalogObject, CatalogTable, CatalogUpdate};
pub use checkpoints::{CheckpointStore, Lease, LeaseLost, Save, StoredCheckpoint};
pub use claim::{Adoption, Claim, Stamp};
pub use heartbeat::HeartbeatAction;
pub use iceberg::{Owner, PointerCatalog, RestCatalog, RestKind, RestTable};
pub use mirror::{Holding, Mirror, OpenRanges, Present, RangeId, RangeTarget, RangeWriter, Standing};
pub use repairer::{Compared, Repaired, Repairer, Stretch};
pub use source::{
    Capture, CapturedTable, ChangeStream, ChangedPart, Discovered, Divergence, Drift, Durable, Gauge, History,
    KeyRange, Lineage, LogStart, Observer, PartChange, Removal, RowRequest, Rows, Scope, Source, SourceConnector,
    StreamRequest, TableReader, TableSize,
};
pub use target::{Delivery, Held, Pending, Receipt, Target, Topics};
pub use transform::{Look, Step, Transform};
pub use transformed::transformed;
