//! Parquet files: making them from rows, and reading them back in a table's present shape.

mod buffer;
mod column;
mod conform;
mod delta;
mod delta_batch;
pub mod end_of_day;
mod key;
mod key_text;
mod packer;
pub mod plain;
mod read;

pub use self::buffer::RowBuffer;
pub use self::conform::{Conform, can_be_filled};
pub use self::delta::Delta;
pub use self::delta_batch::DeltaBatch;
pub use self::key::{Bounds, Keys, NULL_KEY, key_of_bound};
pub use self::key_text::{display_key, has_stand_in, is_stand_in, key_texts};
pub use self::packer::{Encoded, Packer, file_weight_for, properties_for, weight, writer_with};
pub use self::read::{StoredFile, fetch};
use crate::error::LakeError;

/// Runs encoding or decoding off the async threads.
pub async fn compute<T: Send + 'static>(
    work: impl FnOnce() -> tidegate_core::Result<T> + Send + 'static,
) -> tidegate_core::Result<T> {
    tokio::task::spawn_blocking(work).await.map_err(LakeError::encoding)?
}
