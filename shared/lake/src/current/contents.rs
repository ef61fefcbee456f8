//! The files of a snapshot.

use futures_util::{StreamExt, TryStreamExt, stream};
use tidegate_core::Result;

use super::table_files::{TableFiles, damaged};
use crate::files::compute;
use crate::iceberg::manifest::{self, Inherited};
use crate::iceberg::{DataFile, Entry, Snapshot, manifest_list};

const MANIFESTS_AT_ONCE: usize = 8;

#[derive(Default)]
pub struct Contents {
    /// The URLs of its list and its manifests.
    manifests: Vec<String>,
    pub entries: Vec<Entry>,
}

impl Contents {
    pub async fn read(files: &TableFiles, snapshot: &Snapshot) -> Result<Self> {
        let url = &snapshot.manifest_list;
        let listed = manifest_list::read(&files.get(url).await?).ok_or_else(|| damaged(url, "it cannot be read"))?;
        let reads: Vec<_> = listed.iter().map(|(url, inherited)| entries(files, url, *inherited)).collect();
        let entries = stream::iter(reads).buffered(MANIFESTS_AT_ONCE).try_concat().await?;
        Ok(Self { manifests: listed.into_iter().map(|(url, _)| url).chain([url.clone()]).collect(), entries })
    }

    pub fn data_files(&self) -> Vec<DataFile> {
        self.entries.iter().filter(|entry| entry.is_data()).map(|entry| entry.file.clone()).collect()
    }

    pub fn delete_files(&self) -> Vec<DataFile> {
        self.entries.iter().filter(|entry| !entry.is_data()).map(|entry| entry.file.clone()).collect()
    }

    pub fn urls(&self) -> impl Iterator<Item = &String> {
        self.manifests.iter().chain(self.entries.iter().map(|entry| &entry.file.url))
    }
}

async fn entries(files: &TableFiles, url: &str, inherited: Inherited) -> Result<Vec<Entry>> {
    let bytes = files.get(url).await?;
    let entries = compute(move || Ok(manifest::read(&bytes, inherited))).await?;
    entries.ok_or_else(|| damaged(url, "it cannot be read, or lists a kind of file that tidegate does not write"))
}
