//! Parquet files: making them from rows, and reading them back in a table's present shape.

mod buffer;
mod column;
mod conform;
mod delta;
pub mod end_of_day;
mod key;
mod load;
mod packer;
mod read;

use std::sync::Arc;

use arrow_schema::{Schema, SchemaRef};
use serde::{Deserialize, Serialize};

pub use self::buffer::RowBuffer;
pub use self::conform::{Conform, can_be_filled, exact_values};
pub use self::delta::Delta;
pub use self::key::{Bounds, Keys, display_key};
pub use self::load::LoadWriter;
pub use self::packer::{Encoded, Packer, file_weight_for, weight};
pub use self::read::StoredFile;
use crate::error::LakeError;
use crate::types::LakeType;

/// A column as one file has it. The record holds many, so it is stored as a triple.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(from = "(i32, String, LakeType)", into = "(i32, String, LakeType)")]
pub struct FileColumn {
    pub id: i32,
    pub name: String,
    pub kind: LakeType,
}

impl From<(i32, String, LakeType)> for FileColumn {
    fn from((id, name, kind): (i32, String, LakeType)) -> Self {
        Self { id, name, kind }
    }
}

impl From<FileColumn> for (i32, String, LakeType) {
    fn from(column: FileColumn) -> Self {
        (column.id, column.name, column.kind)
    }
}

impl FileColumn {
    pub fn new(id: i32, name: &str, kind: LakeType) -> Self {
        Self { id, name: name.to_owned(), kind }
    }

    /// Holds, as a JSON object of text, the values of a row that their typed columns cannot.
    pub fn exact() -> Self {
        Self::new(1, "__exact", LakeType::Text)
    }

    /// What a delta has beyond a base file, in order.
    pub fn of_changes() -> [Self; 7] {
        [
            Self::new(2, "__op", LakeType::Text),
            Self::new(3, "__epoch", LakeType::Long),
            Self::new(4, "__seq", LakeType::Long),
            Self::new(5, "__commit_time", LakeType::TimestampTz),
            Self::new(6, "__commit_position", LakeType::Long),
            Self::new(7, "__commit_index", LakeType::Long),
            Self::new(8, "__unchanged", LakeType::List(Box::new(LakeType::Text))),
        ]
    }

    /// What a file of deleted rows has beyond a base file.
    pub fn deleted_at() -> Self {
        Self::new(10, "__deleted_at", LakeType::TimestampTz)
    }
}

/// A table's columns, then `__exact`, then `own`.
pub fn arrow_schema(columns: &[FileColumn], own: &[FileColumn]) -> SchemaRef {
    let exact = FileColumn::exact();
    let all = columns.iter().chain([&exact]).chain(own);
    Arc::new(Schema::new(all.map(|column| column.kind.field(&column.name, column.id)).collect::<Vec<_>>()))
}

/// Runs encoding or decoding off the async threads.
pub async fn compute<T: Send + 'static>(
    work: impl FnOnce() -> tidegate_core::Result<T> + Send + 'static,
) -> tidegate_core::Result<T> {
    tokio::task::spawn_blocking(work).await.map_err(LakeError::encoding)?
}
