//! `version-hint.text`, by which a reader that has only a table's folder finds its latest Iceberg metadata.
//!
//! It is written while a commit is published, after the file that it names and before the manifest. So whoever finishes
//! a dead writer's commit writes it too, and no clean-up runs while it names a replaced file.

use tidegate_core::{BlobStore, Result};

/// Where such readers look for this version's metadata.
pub fn metadata_path(table_folder: &str, version: u64) -> String {
    format!("{table_folder}/metadata/v{version}.metadata.json")
}

/// The table's folder and the version, if `path` is a [`metadata_path`].
pub fn version_at(path: &str) -> Option<(&str, u64)> {
    let (folder, version) = path.strip_suffix(".metadata.json")?.rsplit_once("/metadata/v")?;
    Some((folder, version.parse().ok()?))
}

pub fn path(table_folder: &str) -> String {
    format!("{table_folder}/metadata/version-hint.text")
}

pub fn version_in(bytes: &[u8]) -> Option<u64> {
    std::str::from_utf8(bytes).ok()?.parse().ok()
}

/// Never lowers it, however late it is called.
pub async fn raise(store: &dyn BlobStore, table_folder: &str, version: u64) -> Result<()> {
    super::raise(store, &path(table_folder), version, version_in, || version.to_string().into()).await
}
