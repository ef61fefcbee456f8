//! The lake as a catalog describes it: per table, its change log, an Iceberg table over its base, and a view of its rows.

use std::collections::HashMap;

use tidegate_core::{CatalogColumn, CatalogObject, CatalogTable, CatalogUpdate, Standing};

use crate::columns::FileColumn;
use crate::commit::{Record, Table};
use crate::sql::{self, BASE, CHANGES, MICROS, Pinned};
use crate::types::LakeType;

/// The Iceberg tables of current rows that the same catalog has. They are committed one by one, not registered.
#[derive(Default)]
pub struct CurrentTables {
    pub names: Vec<String>,
    /// By folder, the snapshots that views can start from.
    pub pinned: HashMap<String, Pinned>,
}

pub fn describe(record: &Record, root: &str, current: &CurrentTables) -> CatalogUpdate {
    let objects = |(key, table): (&String, &Table)| objects(key, table, root, current.pinned.get(&table.folder));
    CatalogUpdate {
        lake: root.to_owned(),
        lake_id: record.lake_id.clone(),
        revision: record.revision,
        tables: record.tables.iter().flat_map(objects).collect(),
        spared: current.names.clone(),
    }
}

pub fn catalog_columns(columns: &[FileColumn], hive_type: fn(&LakeType) -> String) -> Vec<CatalogColumn> {
    columns.iter().map(|it| CatalogColumn { name: it.name.to_lowercase(), hive_type: hive_type(&it.kind) }).collect()
}

fn objects(key: &str, table: &Table, root: &str, pinned: Option<&Pinned>) -> Vec<CatalogTable> {
    let object = |suffix: &str, object, columns: &[FileColumn], hive_type: fn(&LakeType) -> String| {
        let name = format!("{}{suffix}", table.catalog_name);
        CatalogTable { name, source_table: key.to_owned(), object, columns: catalog_columns(columns, hive_type) }
    };
    let logged =
        [table.log.layout.logged_columns(), vec![FileColumn::exact()], FileColumn::of_changes().to_vec()].concat();
    let deltas = CatalogObject::Parquet { location: format!("{root}/{}/", table.deltas_folder()) };
    let mut objects = vec![object(CHANGES, deltas.clone(), &logged, LakeType::hive)];
    let columns = table.log.shown().columns;
    if table.log.standing == Standing::Dropped || table.is_incomplete() || columns.all.is_empty() {
        return objects;
    }
    if sql::needs_micros(&columns) {
        objects.push(object(MICROS, deltas, &logged, |kind| kind.hive().replace("timestamp", "bigint")));
    }
    if let Some(base) = &table.base {
        let location = format!("{root}/{}", table.folder);
        let metadata = format!("{root}/{}", base.iceberg.metadata);
        let columns = [base.columns.clone(), vec![FileColumn::exact()]].concat();
        objects.push(object(BASE, CatalogObject::Iceberg { location, metadata }, &columns, LakeType::hive_of_value));
    }
    let (sql, shown, types) = sql::view(table, root, pinned);
    objects.push(object("", CatalogObject::View { sql, types }, &shown, LakeType::hive_of_value));
    objects
}
