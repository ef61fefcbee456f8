//! The errors of a program's own target or catalog.

use tidegate_core::{Error, fault};

/// Any error of a program's own. It ends the window; [`Pipeline::run`](crate::Pipeline::run) then tries again.
pub type BoxError = Box<dyn std::error::Error + Send + Sync>;

pub fn plug_failed(part: &str, cause: &BoxError) -> Error {
    fault!("library.plug_failed", Transient, "{part} failed: {cause}", "Nothing is lost; the next window tries again")
}
