//! `manifest.json`: what readers are told. It is derived from the commit record, and can always be written again.

use serde::Deserialize;
use serde_json::{Map, Value, json};

use crate::layout::LakeColumn;
use crate::record::{Record, Table};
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

pub fn render(record: &Record) -> Vec<u8> {
    let each_table = |describe: fn(&Table) -> Value| -> Map<_, _> {
        record.tables.iter().map(|(name, table)| (name.clone(), describe(table))).collect()
    };
    let manifest = json!({
        "version": 1,
        "revision": record.revision,
        "updated_at": record.written_at,
        "source": { "name": record.pipeline },
        "position": record.progress.position.to_string(),
        "tables": each_table(table),
        "schemas": each_table(|table| json!({
            "version": table.layout.version,
            "columns": table.layout.columns.iter().map(column).collect::<Vec<_>>(),
        })),
    });
    format!("{manifest:#}\n").into_bytes()
}

fn table(table: &Table) -> Value {
    let layout = &table.layout;
    let key = layout.key.iter().filter_map(|id| layout.columns.iter().find(|column| column.id == *id));
    json!({
        "status": if table.base.is_none() && table.loading.is_some() { "loading" } else { "active" },
        "path": table.folder,
        "primary_key": key.map(|column| &column.name).collect::<Vec<_>>(),
        "schema_version": layout.version,
        "base_epoch": table.base.as_ref().map_or(0, |base| base.floor_epoch),
        "base_seq": table.base.as_ref().map_or(0, |base| base.floor_seq),
        "base_files": table.base.iter().flat_map(|base| &base.files).map(|file| &file.path).collect::<Vec<_>>(),
        "row_count": table.base_rows(),
        "latest_delta_epoch": table.latest_delta_epoch,
    })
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
    described
}
