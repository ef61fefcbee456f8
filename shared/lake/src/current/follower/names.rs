//! Keeps the catalog's names in step with the lake's.

use std::collections::{BTreeMap, HashMap};

use tidegate_core::{Error, Result};

use super::Follower;
use crate::commit::{Record, Table};
use crate::current::home::Place;
use crate::current::progress::Followed;
use crate::current::state::Wanted;

impl Follower {
    /// Removes the tables that are gone and renames others, each once the name that it wants has been given up. Each
    /// failure goes to `failed`, by folder.
    pub(super) async fn follow_names(
        &mut self,
        record: &Record,
        tables: &[(&Table, Wanted)],
        failed: &mut BTreeMap<String, Error>,
    ) {
        let by_folder: HashMap<_, _> = tables.iter().map(|it| (&it.0.folder, it)).collect();
        // A record that is older than a table knows nothing of its name.
        let is_known =
            |followed: &Followed| followed.reached.as_ref().is_none_or(|(it, _)| it.revision <= record.revision);
        let known = self.progress.tables.iter().filter(|(_, followed)| is_known(followed));
        let mut names: Vec<_> = known.map(|(folder, followed)| (folder.clone(), followed.name.clone())).collect();
        names.retain(|(folder, name)| by_folder.get(folder).is_none_or(|(table, _)| !self.has_name(table, name)));
        while !names.is_empty() {
            let is_free = |table: &Table| !names.iter().any(|(_, name)| self.has_name(table, name));
            let can_go = |(folder, _): &(String, String)| by_folder.get(folder).is_none_or(|(table, _)| is_free(table));
            let (folder, old_name) = names.swap_remove(names.iter().position(can_go).unwrap_or(0));
            if let Err(error) = self.follow_name(record, &folder, &old_name, by_folder.get(&folder).copied()).await {
                failed.insert(folder, error);
            }
        }
    }

    async fn follow_name(
        &mut self,
        record: &Record,
        folder: &str,
        old_name: &str,
        now: Option<&(&Table, Wanted)>,
    ) -> Result<()> {
        let place = Place { name: old_name, folder, source_table: "", owner: self.owner(record), columns: &[] };
        let Some((table, wanted)) = now else {
            self.home.remove(place).await?;
            self.store.blobs.delete(&[self.progress.draft_path(&*self.store.blobs, folder)]).await?;
            self.progress.tables.remove(folder);
            return Ok(());
        };
        let name = self.home.name_of(&table.catalog_name, folder);
        let (source_table, columns) = (&table.name.to_string(), &wanted.schema());
        self.home.rename(old_name, Place { name: &name, source_table, columns, ..place }).await?;
        // It is loaded again, in case it could not be moved.
        self.progress.tables.insert(folder.to_owned(), Followed { name, ..Followed::default() });
        Ok(())
    }
}
