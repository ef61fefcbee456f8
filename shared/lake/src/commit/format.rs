//! How commits are shown to readers. The defaults are the lake's own layout.

use std::collections::BTreeMap;

use async_trait::async_trait;
use tidegate_core::{BlobStore, Progress, Result};

use super::{Record, manifest};

/// What another tool had written where the lake was started.
#[derive(Default)]
pub struct Inherited {
    /// By table. The table keeps its folder, and no other table gets it.
    pub folders: BTreeMap<String, String>,
    /// No delta up to this epoch is ever removed.
    pub last_epoch: Option<u64>,
}

/// Another layout keeps its state in [`Record::extension`]. Any writer may have to finish any other's commit, so an
/// implementation must go by that state, and not by how its own process was configured.
#[async_trait]
pub trait Format: Send + Sync {
    /// Called on every record that is read. It fails if this format cannot keep the lake at `address` up.
    fn accept(&self, record: &Record, address: &str) -> Result<Inherited>;

    /// Whether this manifest, which no lake wrote, may be replaced.
    fn can_replace(&self, _record: &Record, _manifest: &[u8]) -> bool {
        false
    }

    /// What to tell a user whose target has a manifest that may not be replaced.
    fn remedy_for_foreign_manifest(&self) -> &'static str {
        "Use an empty --target"
    }

    /// Prepares the record for a new lake's first commit. The source is this pipeline's by then.
    async fn start(&self, _store: &dyn BlobStore, _record: &mut Record, _at: &Progress) -> Result<()> {
        Ok(())
    }

    /// Adds to a window's commit, in which loads replace the bases of the tables `loaded`.
    fn note_window(&self, _next: &mut Record, _loaded: &[&str]) -> Result<()> {
        Ok(())
    }

    /// Adds to every commit, just before it is made.
    fn note_commit(&self, _last: &Record, _next: &mut Record) -> Result<()> {
        Ok(())
    }

    /// Writes what must be in place before the manifest, and returns the manifest. Anyone may repeat it at any time.
    async fn publish(&self, _store: &dyn BlobStore, record: &Record) -> Result<Vec<u8>> {
        Ok(manifest::render(record))
    }
}
