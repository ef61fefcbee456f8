//! The lake as a catalog describes it: per table, its change log, an Iceberg table over its base, and a view of both.

use tidegate_core::{CatalogColumn, CatalogObject, CatalogTable, CatalogUpdate, Standing};

use crate::columns::FileColumn;
use crate::commit::{Record, Table};
use crate::sql::{self, BASE, CHANGES, MICROS};
use crate::types::LakeType;

pub fn describe(record: &Record, root: &str) -> CatalogUpdate {
    let tables = record.tables.iter().flat_map(|(key, table)| objects(key, table, root)).collect();
    CatalogUpdate { lake: root.to_owned(), lake_id: record.lake_id.clone(), revision: record.revision, tables }
}

fn objects(key: &str, table: &Table, root: &str) -> Vec<CatalogTable> {
    let object = |suffix: &str, object, columns: &[FileColumn], hive_type: fn(&LakeType) -> String| {
        let column = |column: &FileColumn| CatalogColumn {
            name: column.name.to_lowercase(),
            hive_type: hive_type(&column.kind),
        };
        let name = format!("{}{suffix}", table.catalog_name);
        let columns = columns.iter().map(column).collect();
        CatalogTable { name, source_table: key.to_owned(), object, columns }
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
    let (sql, shown, types) = sql::view(table);
    objects.push(object("", CatalogObject::View { sql, types }, &shown, LakeType::hive_of_value));
    objects
}
