//! `version-hint.text`, by which a reader that has only a table's folder finds its latest Iceberg metadata.
//!
//! It is written while a commit is published, after the file that it names and before the manifest. So whoever finishes
//! a dead writer's commit writes it too, and no clean-up runs while it names a replaced file.

use tidegate_core::{BlobStore, Condition, Put, Result};

use crate::error::LakeError;

/// Each refusal is another publisher's success, and they all write this version or a later one.
const ATTEMPTS: usize = 5;

/// Where such readers look for this version's metadata.
pub fn metadata_path(table_folder: &str, version: u64) -> String {
    format!("{table_folder}/metadata/v{version}.metadata.json")
}

/// The table's folder and the version, if `path` is a [`metadata_path`].
pub fn version_at(path: &str) -> Option<(&str, u64)> {
    let (folder, version) = path.strip_suffix(".metadata.json")?.rsplit_once("/metadata/v")?;
    Some((folder, version.parse().ok()?))
}

/// Never lowers it, however late it is called.
pub async fn raise(store: &dyn BlobStore, table_folder: &str, version: u64) -> Result<()> {
    let path = format!("{table_folder}/metadata/version-hint.text");
    for _ in 0..ATTEMPTS {
        let current = store.get(&path).await?;
        let hinted = current.as_ref().and_then(|blob| std::str::from_utf8(&blob.bytes).ok()?.parse::<u64>().ok());
        if hinted >= Some(version) {
            return Ok(());
        }
        let unchanged = current.map_or(Condition::Absent, |blob| Condition::Version(blob.version));
        if let Put::Stored { .. } = store.put_if(&path, version.to_string().into(), &unchanged).await? {
            return Ok(());
        }
    }
    Err(LakeError::Moved(store.address()).into())
}
