//! The current tables of one lake in one catalog.

mod names;
mod pass;
mod status;
mod views;

use std::collections::BTreeSet;
use std::sync::Arc;

use tidegate_core::stored::Stored;
use tidegate_core::{Class, Owner, Result, Standing};

pub use self::pass::Pass;
pub use self::status::IcebergStatus;
use super::home::{self, Home, Place};
use super::progress::{Followed, Progress};
use super::settings::IcebergSettings;
use super::state::Wanted;
use super::sweep::{Swept, sweep};
use crate::commit::{Record, Table};
use crate::lake_store::LakeStore;

pub struct Follower {
    store: LakeStore,
    root: String,
    home: Arc<dyn Home>,
    settings: IcebergSettings,
    progress: Progress,
    /// As it was last read or saved.
    saved: String,
}

impl Follower {
    /// It knows nothing until it has [read](Self::read).
    pub fn new(store: LakeStore, settings: IcebergSettings) -> Self {
        let home = home::of(&settings.catalog, &store.blobs);
        Self { root: store.blobs.address(), store, home, settings, progress: Progress::default(), saved: String::new() }
    }

    /// Takes in what others have done. Returns whether any window has used this catalog.
    pub async fn read(&mut self, record: &Record) -> Result<bool> {
        let (lake, home) = (&*self.store.blobs, self.home.address());
        let found = Progress::read(lake, &record.lake_id, &home).await?;
        self.saved = found.as_ref().map(Stored::encode).unwrap_or_default();
        self.progress = found.unwrap_or_else(|| Progress::new(lake, &record.lake_id, &home));
        Ok(!self.saved.is_empty())
    }

    pub fn address(&self) -> &str {
        &self.progress.home
    }

    pub fn snapshots(&self) -> BTreeSet<i64> {
        self.progress.tables.values().filter_map(|followed| Some(followed.reached.as_ref()?.1)).collect()
    }

    fn has_name(&self, table: &Table, name: &str) -> bool {
        self.name_of(table) == name
    }

    /// What the table is to be called in its catalog.
    fn name_of(&self, table: &Table) -> String {
        self.home.name_of(&table.catalog_name, &table.folder)
    }

    pub fn has_name_of(&self, table: &Table) -> bool {
        self.progress.tables.get(&table.folder).is_some_and(|followed| self.has_name(table, &followed.name))
    }

    fn wanted(&self, record: &Record, table: &Table) -> Option<Wanted> {
        let is_listed = table.log.standing != Standing::Dropped || self.home.keeps_dropped_tables();
        Wanted::of(record, table, self.home.has_plain_types(), self.settings.format_version).filter(|_| is_listed)
    }

    fn owner<'a>(&'a self, record: &'a Record) -> Owner<'a> {
        Owner { lake: &self.root, lake_id: &record.lake_id, revision: record.revision }
    }

    pub async fn save(&mut self) -> Result<()> {
        let encoded = self.progress.encode();
        if encoded != self.saved {
            self.progress.save(&*self.store.blobs).await?;
            self.saved = encoded;
        }
        Ok(())
    }

    pub async fn sweep(&self, record: &Record, table: &Table) -> Result<Swept> {
        let followed = self.progress.tables.get(&table.folder).filter(|it| it.reached.is_some() && it.error.is_none());
        let Some(Followed { name, .. }) = followed.filter(|_| !self.home.maintains_tables()) else {
            return Ok(Swept::default());
        };
        let place = Place { name, folder: &table.folder, source_table: "", owner: self.owner(record), columns: &[] };
        match sweep(&*self.home, place).await {
            // Another clean-up has got further, or an old snapshot is damaged, and will expire.
            Err(error) if error.is(Class::Damaged) => {
                tracing::warn!("the unused files of {name} stay for now: {}", error.cause());
                Ok(Swept::default())
            }
            outcome => outcome,
        }
    }
}
