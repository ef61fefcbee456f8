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

mod allocator;
mod config;
mod doctor;
mod error;
mod inspect;
mod logging;
mod pipeline;
mod secrets;
mod wiring;

pub use config::Options;
pub use error::Error;
pub use pipeline::Pipeline;
pub use tidegate_core::{Lag, Report, SkippedTable, Status};

/// What tidegate's own entry points need beyond the library. It may change in any release.
#[doc(hidden)]
pub mod internal {
    pub use crate::allocator::tune_allocator;
    pub use crate::config::{OPTIONS, OptionSpec, Shape};
    pub use tidegate_core::{Finding, Severity};

    pub use crate::doctor::Diagnosis;
    pub use crate::inspect::{Inspect, PipelineStatus, TableStatus};
    pub use crate::logging::{LogFormat, start_logging};
}
