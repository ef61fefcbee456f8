//! Stands in for `aws.rs` in a build without that feature.

use tidegate_core::Result;
use tidegate_governance::Reconciliation;

use crate::config::Config;
use crate::stores::aws::unsupported;

pub async fn caller() -> Result<String> {
    unsupported()
}

pub async fn diff(_: &Config) -> Result<Reconciliation> {
    unsupported()
}

pub use diff as sync;
