//! Configures and runs tidegate pipelines.
//!
//! ```no_run
//! # async fn example() -> Result<(), tidegate_pipeline::Error> {
//! use tidegate_pipeline::{Options, Pipeline};
//!
//! let options = Options::new().with("source", "postgres://app@localhost/shop")?.with("target", "./lake")?;
//! let report = Pipeline::new(options).await?.drain().await?;
//! println!("{} changes", report.changes);
//! # Ok(())
//! # }
//! ```
//!
//! | To | Use |
//! |---|---|
//! | run a pipeline inside a program | [`Pipeline::drain`], [`Pipeline::run`] |
//! | read changes and acknowledge them | [`Pipeline::changes`] |
//! | deliver to a store of one's own | [`Target`], [`Pipeline::with_target`] |
//! | describe a lake in a catalog of one's own | [`Catalog`], [`Pipeline::with_catalog`] |

mod allocator;
mod compat;
mod config;
mod connectors;
mod error;
mod jobs;
mod library;
mod options;
mod pipeline;
mod stores;

pub use error::Error;
pub use library::{Batch, BoxError, Catalog, CatalogTable, Change, Changes, Definition, Operation, Row, Target, Value};
pub use options::Options;
pub use pipeline::Pipeline;
pub use tidegate_core::{Lag, Report, SkippedTable, Status};

/// What tidegate's own entry points need beyond the library. It may change in any release.
#[doc(hidden)]
pub mod internal {
    pub use crate::allocator::tune_allocator;
    pub use crate::jobs::access::{Access, Edit, Edited};
    pub use crate::options::{OPTIONS, OptionSpec, Shape};
    pub use tidegate_core::{Class, Discovered, Fault, Finding, Severity, fault};

    pub use crate::jobs::compat::{librarian, run_with_foreign_routes};
    pub use crate::jobs::doctor::Diagnosis;
    pub use crate::jobs::health::{Health, span_of};
    pub use crate::jobs::inspect::Inspect;
    pub use crate::jobs::invocation::Invocation;
    pub use crate::jobs::lake::{CompactReport, LakeJobs, VerifyReport};
    pub use crate::jobs::logging::{LogFormat, error_line, start_logging};
    pub use crate::jobs::monitor::*;
    pub use crate::jobs::resync::ResyncRequest;
    pub use crate::jobs::roles::{Columns, Roles};
    pub use crate::jobs::scale_out::ScaleOut;
    pub use crate::jobs::scheduled::BesideSchedule;
    pub use crate::jobs::status::{PipelineStatus, RecentWindows};
    pub use crate::jobs::table_status::TableStatus;
    #[cfg(feature = "aws")]
    pub use tidegate_aws::{Aws, AwsError};
    pub use tidegate_core::{Meter, Reading};
    pub use tidegate_governance::{Audit, Described, Reconciliation};
    pub use tidegate_lake::{Agreement, Dialect, Verdict, Verification};
}
