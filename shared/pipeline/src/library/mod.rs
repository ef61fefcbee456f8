//! What a program can plug into a pipeline. These types are promised; the ports behind them are not.

mod catalog;
mod change;
mod error;
mod stream;
mod target;

pub use self::catalog::{Catalog, CatalogTable, Definition};
pub use self::change::{Change, Operation, Row, Value};
pub use self::stream::{Batch, Changes};
pub use self::target::Target;

pub use self::error::BoxError;
