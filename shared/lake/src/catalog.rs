//! The lake as a catalog describes it: per table, its change log and its base.

use tidegate_core::{CatalogColumn, CatalogTable, CatalogUpdate};

use crate::layout::LakeColumn;
use crate::record::Record;

pub fn describe(record: &Record, root: &str) -> CatalogUpdate {
    let mut tables = Vec::new();
    for (source_table, table) in &record.tables {
        let mut add = |suffix: &str, folder: String, columns: Vec<LakeColumn>| {
            let column =
                |column: LakeColumn| CatalogColumn { name: column.name.to_lowercase(), hive_type: column.kind.hive() };
            tables.push(CatalogTable {
                name: format!("{}__{suffix}", table.catalog_name),
                source_table: source_table.clone(),
                location: format!("{root}/{folder}/"),
                columns: columns.into_iter().map(column).collect(),
            });
        };
        let own = [LakeColumn::exact()].into_iter().chain(LakeColumn::of_changes());
        add("changes", table.deltas_folder(), table.layout.all_columns().into_iter().chain(own).collect());
        if let Some(base) = &table.base {
            add(
                "base",
                table.load_folder(base.load),
                base.columns.iter().cloned().chain([LakeColumn::exact()]).collect(),
            );
        }
    }
    CatalogUpdate { lake: root.to_owned(), lake_id: record.lake_id.clone(), revision: record.revision, tables }
}
