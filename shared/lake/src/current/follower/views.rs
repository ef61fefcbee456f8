//! Points the catalog's views at the current tables' snapshots.

use tidegate_core::stored::digest;
use tidegate_core::{Catalog, Result};

use super::Follower;
use crate::catalog::{self, CurrentTables};
use crate::commit::Record;
use crate::current::settings::IcebergCatalog;
use crate::sql::Pinned;

impl Follower {
    /// Tells `catalog` of the lake's other tables and its views, unless it has been told just that and not `always`.
    pub async fn register(&mut self, record: &Record, catalog: &dyn Catalog, always: bool) -> Result<(usize, usize)> {
        let mut current = CurrentTables::default();
        let tables = record.tables.values().filter(|_| matches!(self.settings.catalog, IcebergCatalog::Pointers(_)));
        for (table, wanted) in tables.filter_map(|table| Some((table, self.wanted(record, table)?))) {
            let name = self.name_of(table);
            let followed = self.progress.tables.get(&table.folder).filter(|followed| followed.name == name);
            // The deltas past the snapshot must be among those that the lake keeps, and fit its columns.
            let usable = followed.and_then(|followed| followed.reached.as_ref()).filter(|(reached, _)| {
                reached.has_shape_of(&wanted.goal)
                    && (table.floor().epoch..=wanted.goal.mark.epoch).contains(&reached.mark.epoch)
            });
            let pinned = usable.map(|(reached, id)| Pinned {
                snapshot_id: *id,
                epoch: reached.mark.epoch,
                columns: wanted.columns.in_files(),
            });
            current.pinned.extend(pinned.map(|pinned| (table.folder.clone(), pinned)));
            current.names.push(name);
        }
        current.names.extend(self.progress.tables.values().map(|followed| followed.name.clone()));
        let update = catalog::describe(record, &self.root, &current);
        let told = Some(digest(serde_json::json!([catalog.address(), update.tables]).to_string().as_bytes()));
        if self.progress.registered == told && !always {
            return Ok((update.tables.len(), 0));
        }
        let written = catalog.register(&update).await?;
        self.progress.registered = told;
        Ok((update.tables.len(), written))
    }
}
