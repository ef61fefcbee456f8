//! `manifest.json`: what readers are told. It is derived from the commit record, and can always be written again.

use serde::{Deserialize, Serialize, Serializer};
use serde_json::{Value, json};
use tidegate_core::Standing;

use super::{BaseFile, Record, Table};
use crate::layout::LakeColumn;
use crate::types::LakeType;

pub const PATH: &str = "manifest.json";

/// The revision of the record that a manifest was made from.
pub fn revision(bytes: &[u8]) -> Option<u64> {
    #[derive(Deserialize)]
    struct Header {
        revision: u64,
    }
    serde_json::from_slice::<Header>(bytes).ok().map(|header| header.revision)
}

/// Describes one table at a time, because thousands of them as one tree would take more memory than a window has.
struct EachTable<'a>(&'a Record, fn(&Table) -> Value);

impl Serialize for EachTable<'_> {
    fn serialize<S: Serializer>(&self, output: S) -> Result<S::Ok, S::Error> {
        output.collect_map(self.0.tables.iter().map(|(name, table)| (name, self.1(table))))
    }
}

pub fn render(record: &Record) -> Vec<u8> {
    #[derive(Serialize)]
    struct Manifest<'a> {
        #[serde(flatten)]
        header: Value,
        tables: EachTable<'a>,
        schemas: EachTable<'a>,
    }
    let header = json!({
        "version": 1,
        "revision": record.revision,
        "updated_at": record.written_at,
        "source": { "name": record.log.pipeline },
        "position": record.log.progress.position.to_string(),
    });
    let manifest = Manifest { header, tables: EachTable(record, table), schemas: EachTable(record, schema) };
    [serde_json::to_vec_pretty(&manifest).expect("its keys are strings"), b"\n".to_vec()].concat()
}

fn table(table: &Table) -> Value {
    let (shown, floor) = (table.log.shown(), table.floor());
    let paths = |files: &[BaseFile]| files.iter().map(|file| file.path.clone()).collect::<Vec<_>>();
    let key: Vec<_> = shown.columns.key_places().into_iter().map(|place| &shown.columns.all[place].name).collect();
    let mut described = json!({
        "status": table.status(),
        "path": table.folder,
        "primary_key": key,
        "schema_version": table.log.layout.version,
        "base_version": table.base.as_ref().map_or(0, |base| base.version),
        "base_epoch": floor.epoch,
        "base_seq": floor.seq,
        "base_files": paths(table.base_files()),
        "deleted_files": paths(table.deleted_files()),
        "row_count": table.base_rows(),
        "latest_delta_epoch": table.log.head.epoch,
        "iceberg_metadata": table.base.as_ref().map(|base| &base.iceberg.metadata),
    });
    if let Standing::Stale(reason) = &table.log.standing {
        described["reason"] = reason.as_str().into();
    }
    if table.log.is_frozen() {
        described["last_usable_epoch"] = shown.until.epoch.into();
    }
    described
}

fn schema(table: &Table) -> Value {
    let columns: Vec<_> = table.log.shown().columns.all.iter().map(column).collect();
    json!({ "version": table.log.layout.version, "columns": columns })
}

fn column(column: &LakeColumn) -> Value {
    let mut described = json!({
        "name": column.name,
        "source_name": column.source_name,
        "field_id": column.id,
        "pg_type": column.source_type,
        "parquet_type": column.kind.manifest_name(),
        "nullable": column.nullable,
    });
    if let LakeType::Decimal { precision, scale } = column.kind {
        (described["precision"], described["scale"]) = (precision.into(), scale.into());
    }
    if let Some(initial) = &column.initial {
        described["initial_default"] = initial.as_str().into();
    }
    described
}
