//! A lake that pg-cdc's readers can use: its manifest, a manifest per table, and each base as one file.
//!
//! It is an ordinary lake underneath. Its own base files lie in `_parts/`, because those readers take the last-named
//! file in `base/` for the whole table.

mod export;
mod manifest;
mod state;
mod take_over;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use async_trait::async_trait;
use tidegate_core::{BlobStore, Progress, Result, fault};
use tidegate_lake::LakeStore;
use tidegate_lake::extension::{self, After, Extension, Format, Inherited, Ledger, RECORD_PATH, Record};

use self::manifest::Manifest;
pub use self::state::Description;
use self::state::State;

/// For all that opens a lake and is not configured for this format. It keeps the format up if the lake's record has it.
pub fn any_lake(blobs: Arc<dyn BlobStore>) -> LakeStore {
    LakeStore { blobs, extension: Arc::new(PgCdc::default()) }
}

/// Starts the lake in this format, taking over what pg-cdc may have left there. It refuses a lake of another format.
pub fn own_lake(blobs: Arc<dyn BlobStore>, description: Description) -> LakeStore {
    LakeStore { blobs, extension: Arc::new(PgCdc { takes_over: true, description: Some(description) }) }
}

/// Whether the place is empty, or is still pg-cdc's.
pub async fn awaits_take_over(blobs: Arc<dyn BlobStore>) -> Result<bool> {
    let store = LakeStore { blobs, extension: Arc::new(PgCdc { takes_over: true, description: None }) };
    Ok(store.read().await?.record.revision == 0)
}

/// Catches up on what a killed window or compaction has left undone.
pub async fn export_pending(blobs: Arc<dyn BlobStore>) -> Result<()> {
    export::after_commit(&mut any_lake(blobs).open().await?, false).await
}

#[derive(Default)]
struct PgCdc {
    /// Whether pg-cdc's manifest is accepted where there is no record yet.
    takes_over: bool,
    /// Only a window that is configured for this format has it.
    description: Option<Description>,
}

#[async_trait]
impl Format for PgCdc {
    fn accept(&self, record: &Record, address: &str) -> Result<Inherited> {
        match State::decode(record, &format!("{address}/{RECORD_PATH}"))? {
            Some(state) => Ok(take_over::inherited(&state)),
            None if self.description.is_some() => Err(fault!(
                "lake.not_for_pg_cdc",
                Stop,
                "the lake at {address} was not started in pg-cdc's format",
                "Use its own configuration, or an empty --target"
            )),
            None => Ok(Inherited::default()),
        }
    }

    fn can_replace(&self, record: &Record, manifest: &[u8]) -> bool {
        (self.takes_over || record.extension.is_some()) && take_over::is_manifest(manifest)
    }

    fn remedy_for_foreign_manifest(&self) -> &'static str {
        take_over::REMEDY
    }

    async fn start(&self, store: &dyn BlobStore, record: &mut Record, at: &Progress) -> Result<()> {
        if self.takes_over { take_over::take_over(store, record, at).await } else { Ok(()) }
    }

    fn note_window(&self, next: &mut Record, loaded: &[&str]) -> Result<()> {
        let Some(mut state) = State::of(next)? else { return Ok(()) };
        let exported = loaded.iter().filter(|key| state.exports.contains_key(**key));
        state.reloaded.extend(exported.map(|key| key.to_string()));
        if let Some(description) = &self.description {
            state.description = description.clone();
        }
        state.store_in(next);
        Ok(())
    }

    fn note_commit(&self, last: &Record, next: &mut Record) -> Result<()> {
        let (Some(before), Some(after)) = (Manifest::of(last)?, Manifest::of(next)?) else { return Ok(()) };
        let changed = after.tables_changed_since(&before);
        State { changed, ..after.state }.store_in(next);
        Ok(())
    }

    async fn publish(&self, store: &dyn BlobStore, record: &Record) -> Result<Vec<u8>> {
        let Some(manifest) = Manifest::of(record)? else { return Ok(extension::manifest::render(record)) };
        manifest.publish_tables(store).await?;
        Ok(manifest.render())
    }
}

#[async_trait]
impl Extension for PgCdc {
    async fn export(&self, ledger: &mut Ledger, after: After) -> Result<()> {
        match after {
            After::WindowCommit { has_deadline } => export::after_commit(ledger, has_deadline).await,
            After::Compaction => export::after_compaction(ledger).await,
        }
    }
}
