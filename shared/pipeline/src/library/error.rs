//! The errors of a program's own target or catalog.

use tidegate_core::{ErrorKind, Fault};

/// Any error of a program's own. It ends the window; [`Pipeline::run`](crate::Pipeline::run) then tries again.
pub type BoxError = Box<dyn std::error::Error + Send + Sync>;

#[derive(Debug, thiserror::Error)]
#[error("{part} failed: {cause}. Nothing is lost; the next window tries again")]
pub struct PlugFailed {
    pub part: &'static str,
    pub cause: BoxError,
}

impl Fault for PlugFailed {
    fn kind(&self) -> ErrorKind {
        ErrorKind::Transient
    }
}
