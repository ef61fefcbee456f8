//! Keeps the catalog's names in step with the lake's.

use std::collections::{BTreeMap, HashMap};

use tidegate_core::{Error, Result};

use super::Follower;
use crate::commit::{Record, Table};
use crate::current::home::Place;
use crate::current::progress::Followed;
use crate::current::state::Wanted;

/// For one table of several that each want another's name.
const ASIDE: &str = "_moving";

impl Follower {
    /// Removes the tables that are gone and renames others, each once the name that it wants has been given up. Each
    /// table that cannot have its name goes to `failed`, by folder.
    pub(super) async fn follow_names(
        &mut self,
        record: &Record,
        tables: &[(&Table, Wanted)],
        failed: &mut BTreeMap<String, Error>,
    ) {
        let by_folder: HashMap<_, _> = tables.iter().map(|it| (&it.0.folder, it)).collect();
        let wanted_names: HashMap<_, _> = tables.iter().map(|(it, _)| (&it.folder, self.name_of(it))).collect();
        let mut moving = Vec::new();
        for (folder, followed) in &mut self.progress.tables {
            if followed.is_known_at(record.revision) && wanted_names.get(folder) != Some(&followed.name) {
                (followed.reached, followed.named_at) = (None, record.revision);
                moving.push((folder.clone(), followed.name.clone()));
            }
        }
        if moving.is_empty() {
            return;
        }
        // After a kill, nothing may be believed of these tables, even if the source's renames are undone.
        let saved = self.save().await;
        let mut kept_names: HashMap<String, Error> = HashMap::new();
        while !moving.is_empty() {
            let can_go =
                |(folder, _): &(String, String)| moving.iter().all(|it| wanted_names.get(folder) != Some(&it.1));
            let next = moving.iter().position(can_go);
            let is_in_the_way =
                |(_, name): &(String, String)| moving.iter().any(|it| wanted_names.get(&it.0) == Some(name));
            let (folder, old_name) = moving.remove(next.or(moving.iter().position(is_in_the_way)).unwrap_or(0));
            let name = next.map_or(Some(format!("{old_name}{ASIDE}")), |_| wanted_names.get(&folder).cloned());
            let obstacle = saved.as_ref().err().or(name.as_ref().and_then(|name| kept_names.get(name)));
            let outcome = match (obstacle, name.as_deref().zip(by_folder.get(&folder))) {
                (Some(error), _) => Err(error.clone()),
                (None, Some((name, now))) => self.rename(record, &old_name, name, now).await,
                (None, None) => self.remove(record, &old_name, &folder).await,
            };
            match outcome {
                Ok(()) => moving.extend(name.filter(|_| next.is_none()).map(|aside| (folder, aside))),
                Err(error) => {
                    kept_names.insert(old_name, error.clone());
                    failed.insert(folder, error);
                }
            }
        }
        for (folder, name) in wanted_names {
            failed.extend(kept_names.get(&name).map(|error| (folder.clone(), error.clone())));
        }
    }

    async fn rename(&mut self, record: &Record, from: &str, name: &str, now: &(&Table, Wanted)) -> Result<()> {
        let (folder, source_table, columns) = (&now.0.folder, &now.0.name.to_string(), &now.1.schema());
        self.home.rename(from, Place { name, folder, source_table, owner: self.owner(record), columns }).await?;
        let renamed = Followed { name: name.to_owned(), named_at: record.revision, ..Followed::default() };
        self.progress.tables.insert(folder.clone(), renamed);
        Ok(())
    }

    async fn remove(&mut self, record: &Record, name: &str, folder: &str) -> Result<()> {
        self.home.remove(Place { name, folder, source_table: "", owner: self.owner(record), columns: &[] }).await?;
        self.store.blobs.delete(&[self.progress.draft_path(&*self.store.blobs, folder)]).await?;
        self.progress.tables.remove(folder);
        Ok(())
    }
}
