//! Replaces a small file that publishers race to write, so that a late one never takes it back.

use tidegate_core::{BlobStore, Condition, Put, Result};

use crate::error::LakeError;

/// Each refusal is another publisher's success, and they all write this version or a later one.
pub const ATTEMPTS: usize = 5;

/// Writes what `render` makes, unless `version_in` finds `version` or a later one in the file.
pub async fn raise(
    store: &dyn BlobStore,
    path: &str,
    version: u64,
    version_in: fn(&[u8]) -> Option<u64>,
    render: impl Fn() -> Vec<u8>,
) -> Result<()> {
    for _ in 0..ATTEMPTS {
        let unchanged = match store.get(path).await? {
            Some(blob) if version_in(&blob.bytes) >= Some(version) => return Ok(()),
            Some(blob) => Condition::Version(blob.version),
            None => Condition::Absent,
        };
        if let Put::Stored { .. } = store.put_if(path, render().into(), &unchanged).await? {
            return Ok(());
        }
    }
    Err(LakeError::Moved(store.address()).into())
}
