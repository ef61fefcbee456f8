//! What a program can plug into a pipeline. These types are promised; the ports behind them are not.

mod catalog;
mod change;
mod stream;
mod target;

use tidegate_core::{ErrorKind, Fault};

pub use self::catalog::{Catalog, CatalogTable, Definition};
pub use self::change::{Change, Operation, Row, Value};
pub use self::stream::{Batch, Changes};
pub use self::target::Target;

/// Any error of a program's own. It ends the window; [`Pipeline::run`](crate::Pipeline::run) then tries again.
pub type BoxError = Box<dyn std::error::Error + Send + Sync>;

#[derive(Debug, thiserror::Error)]
#[error("{part} failed: {cause}. Nothing is lost; the next window tries again")]
struct PlugFailed {
    part: &'static str,
    cause: BoxError,
}

impl Fault for PlugFailed {
    fn kind(&self) -> ErrorKind {
        ErrorKind::Transient
    }
}
