//! A table with no catalog. Creating `metadata/v<N>.metadata.json` is the commit, as for Iceberg's own `HadoopTables`.
//! `version-hint.text` is raised afterwards, by the writer or by whoever comes next.

use std::sync::Arc;

use async_trait::async_trait;
use tidegate_core::{BlobStore, Condition, Put, Result};

use super::{Home, Loaded, Place, leading_number, new_metadata, read_metadata};
use crate::commit::raise;
use crate::iceberg::Update;

pub struct Folder(pub Arc<dyn BlobStore>);

fn metadata_path(folder: &str, version: u64) -> String {
    format!("{folder}/metadata/v{version}.metadata.json")
}

fn hint_path(folder: &str) -> String {
    format!("{folder}/metadata/version-hint.text")
}

fn version_in(hint: &[u8]) -> Option<u64> {
    std::str::from_utf8(hint).ok()?.trim().parse::<u32>().ok().map(u64::from)
}

impl Folder {
    async fn has(&self, folder: &str, version: u64) -> Result<bool> {
        Ok(self.0.get_range(&metadata_path(folder, version), 0..1).await?.is_some())
    }

    async fn hint(&self, folder: &str) -> Result<Option<u64>> {
        Ok(self.0.get(&hint_path(folder)).await?.and_then(|blob| version_in(&blob.bytes)))
    }

    async fn raise_hint(&self, folder: &str, version: u64) -> Result<()> {
        raise(&*self.0, &hint_path(folder), version, version_in, || version.to_string().into()).await
    }

    /// The latest version, and whether there is such a file.
    async fn latest(&self, folder: &str) -> Result<(u64, bool)> {
        let hint = self.hint(folder).await?;
        if let Some(hint) = hint
            && tokio::try_join!(self.has(folder, hint), self.has(folder, hint + 1))? == (true, false)
        {
            return Ok((hint, true));
        }
        let listed = self.0.list(&format!("{folder}/metadata")).await?;
        let latest = listed.iter().filter_map(|file| self.version_of(&file.name)).max();
        if let Some(latest) = latest.filter(|_| latest >= hint) {
            return self.raise_hint(folder, latest).await.map(|()| (latest, true));
        }
        // Some engines take the file with the highest number, and version 0.1 has left the base's here.
        Ok((listed.iter().filter_map(|file| leading_number(&file.name)).chain(hint).max().unwrap_or(0), false))
    }
}

#[async_trait]
impl Home for Folder {
    fn address(&self) -> String {
        self.0.address()
    }

    fn name_of(&self, _: &str, folder: &str) -> String {
        format!("{}/{folder}", self.0.address())
    }

    fn has_plain_types(&self) -> bool {
        false
    }

    fn keeps_dropped_tables(&self) -> bool {
        true
    }

    fn version_of(&self, file_name: &str) -> Option<u64> {
        version_in(file_name.strip_prefix('v')?.strip_suffix(".metadata.json")?.as_bytes())
    }

    async fn load(&self, place: Place<'_>) -> Result<Loaded> {
        let (folder, location) = (place.folder, self.name_of("", place.folder));
        let (version, exists) = self.latest(folder).await?;
        let found =
            if exists { read_metadata(&*self.0, &metadata_path(folder, version), &location).await? } else { None };
        // An engine's search for orphans would find the base and the deltas here.
        let metadata = found.unwrap_or_else(|| new_metadata(&location, version, false));
        Ok(Loaded {
            metadata,
            files: place.files(&self.0, format!("{folder}/"), &location),
            version,
            is_of_another_folder: false,
            pointer: None,
        })
    }

    async fn commit(&self, place: Place<'_>, loaded: &Loaded, updates: &[Update]) -> Result<bool> {
        let (version, bytes) = (loaded.version + 1, loaded.metadata.clone().with(updates).encode());
        if self.0.put_if(&metadata_path(place.folder, version), bytes.into(), &Condition::Absent).await? == Put::Refused
        {
            return Ok(false);
        }
        self.raise_hint(place.folder, version).await?;
        // A writer that wakes late may have taken a name that the clean-up had freed.
        Ok(self.hint(place.folder).await? == Some(version))
    }

    /// A table keeps its folder.
    async fn rename(&self, _: &str, _: Place<'_>) -> Result<()> {
        Ok(())
    }

    /// Its files go with the rest of its folder.
    async fn remove(&self, _: Place<'_>) -> Result<()> {
        Ok(())
    }
}
