//! `manifest.json`: what readers are told. It is derived from the commit record, and can always be written again.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize, Serializer};
use serde_json::{Value, json};
use tidegate_core::Standing;

use super::{BaseFile, Record, Table};
use crate::columns::{FileColumn, LakeColumn};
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

/// What a manifest says of the table with this key.
pub type Describe<'a> = &'a dyn Fn(&str) -> Option<Value>;

/// Describes one table at a time, because thousands of them as one tree would take more memory than a window has.
struct EachTable<'a>(&'a BTreeSet<&'a String>, Describe<'a>);

impl Serialize for EachTable<'_> {
    fn serialize<S: Serializer>(&self, output: S) -> Result<S::Ok, S::Error> {
        output.collect_map(self.0.iter().filter_map(|key| Some((key, self.1(key)?))))
    }
}

pub fn render(record: &Record) -> Vec<u8> {
    let keys = record.tables.keys().collect();
    let entry = |key: &str| record.tables.get(key).map(table_entry);
    let schema = |key: &str| record.tables.get(key).map(schema_entry);
    render_parts(record, header(record), &keys, &entry, &schema)
}

/// For a layout that says more, or lists more tables.
pub fn render_parts(
    record: &Record,
    header: Value,
    keys: &BTreeSet<&String>,
    entry: Describe<'_>,
    schema: Describe<'_>,
) -> Vec<u8> {
    #[derive(Serialize)]
    struct Manifest<'a> {
        #[serde(flatten)]
        header: Value,
        tables: EachTable<'a>,
        schemas: EachTable<'a>,
        #[serde(skip_serializing_if = "Option::is_none")]
        roles: Option<BTreeMap<&'a str, Role<'a>>>,
    }
    pretty(&Manifest { header, tables: EachTable(keys, entry), schemas: EachTable(keys, schema), roles: roles(record) })
}

#[derive(Default, Serialize)]
struct Role<'a> {
    tables: BTreeMap<&'a str, Access<'a>>,
}

#[derive(Serialize)]
#[serde(untagged)]
enum Access<'a> {
    Whole { columns: char },
    Only { columns: &'a [String] },
}

fn roles(record: &Record) -> Option<BTreeMap<&str, Role<'_>>> {
    let mut roles = BTreeMap::<_, Role>::new();
    for (table, readers) in record.origin.as_ref()?.readers.as_ref()? {
        for (role, columns) in readers.iter() {
            let access = columns.as_deref().map_or(Access::Whole { columns: '*' }, |columns| Access::Only { columns });
            roles.entry(role.as_str()).or_default().tables.insert(table, access);
        }
    }
    Some(roles)
}

pub fn pretty(manifest: &impl Serialize) -> Vec<u8> {
    [serde_json::to_vec_pretty(manifest).expect("its keys are strings"), b"\n".to_vec()].concat()
}

pub fn header(record: &Record) -> Value {
    let mut header = json!({
        "version": 1,
        "revision": record.revision,
        "updated_at": record.written_at,
        "source": { "name": record.log.pipeline },
        "position": record.log.progress.position.to_string(),
    });
    if let Some(origin) = &record.origin {
        header["source"]["kind"] = origin.kind.as_str().into();
        origin.database.iter().for_each(|database| header["source"]["database"] = database.as_str().into());
    }
    header
}

pub fn table_entry(table: &Table) -> Value {
    let shown = table.log.shown();
    let floor = table.floor();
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
    if table.log.holds_readers_back() {
        described["last_usable_epoch"] = shown.until.epoch.into();
    }
    described
}

pub fn schema_entry(table: &Table) -> Value {
    let in_deltas = table.log.layout.next_delta();
    let in_base = table.base.as_ref().map_or(&[][..], |base| &base.columns);
    let with_other_names = |own: &LakeColumn| {
        let mut described = column(own);
        for (field, others) in [("delta_name", &in_deltas[..]), ("base_name", in_base)] {
            if let Some(FileColumn { name, .. }) = others.iter().find(|it| it.id == own.id && it.name != own.name) {
                described[field] = name.as_str().into();
            }
        }
        described
    };
    let columns: Vec<_> = table.log.shown().columns.all.iter().map(with_other_names).collect();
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
        described["precision"] = precision.into();
        described["scale"] = scale.into();
    }
    if let Some(initial) = &column.initial {
        described["initial_default"] = initial.as_str().into();
    }
    described
}
