//! The options that say how a pipeline is watched.

use super::{Options, switch};
use crate::error::ConfigError;

#[derive(Clone)]
pub struct Monitoring {
    pub writes_metrics: bool,
}

impl Monitoring {
    pub(super) fn check(options: &Options) -> Result<Self, ConfigError> {
        Ok(Self { writes_metrics: options.parse("metrics", switch)?.unwrap_or(true) })
    }
}
