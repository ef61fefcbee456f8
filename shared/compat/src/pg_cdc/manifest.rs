//! What pg-cdc's manifest has beyond the lake's own, and the manifest in each table's folder.

use futures_util::{StreamExt, TryStreamExt, stream};
use serde_json::{Value, json};
use tidegate_core::{BlobStore, Result};
use tidegate_lake::extension::{CONCURRENT_REQUESTS, Record, manifest, raise};

use super::state::State;

/// Go's zero time.
const NEVER: &str = "0001-01-01T00:00:00Z";

pub struct Manifest<'a> {
    record: &'a Record,
    pub state: State,
}

impl<'a> Manifest<'a> {
    /// `None` if the lake is not in this format.
    pub fn of(record: &'a Record) -> Result<Option<Self>> {
        Ok(State::of(record)?.map(|state| Self { record, state }))
    }

    pub fn render(&self) -> Vec<u8> {
        // It lists some tables that the lake does not hold.
        let others = self.state.exports.keys().chain(self.state.description.excluded.keys());
        let keys = self.record.tables.keys().chain(others).collect();
        manifest::render_parts(self.record, self.header(), &keys, &|key| self.entry(key), &|key| self.schema(key))
    }

    pub fn tables_changed_since(&self, before: &Manifest<'_>) -> Vec<String> {
        let differs = |key: &&String| {
            !before.record.tables.contains_key(*key)
                || before.entry(key) != self.entry(key)
                || before.schema(key) != self.schema(key)
        };
        self.record.tables.keys().filter(differs).cloned().collect()
    }

    /// Writes the manifests of the tables that the last commit changed.
    pub async fn publish_tables(&self, store: &dyn BlobStore) -> Result<()> {
        let writes: Vec<_> = self.state.changed.iter().map(|key| self.publish_table(store, key)).collect();
        stream::iter(writes).buffer_unordered(CONCURRENT_REQUESTS).try_collect().await
    }

    async fn publish_table(&self, store: &dyn BlobStore, key: &str) -> Result<()> {
        let Some(table) = self.record.tables.get(key) else { return Ok(()) };
        let path = format!("{}/{}", table.folder, manifest::PATH);
        raise(store, &path, self.record.revision, manifest::revision, || self.render_table(key)).await
    }

    /// As if the lake had only this table. Grants are left out, or each change of one would rewrite them all.
    fn render_table(&self, key: &str) -> Vec<u8> {
        let mut own = self.header();
        own["tables"][key] = self.entry(key).into();
        own["schemas"][key] = self.schema(key).into();
        manifest::pretty(&own)
    }

    fn header(&self) -> Value {
        let State { description, init_lsn, init_timestamp, last_compacted_at, .. } = &self.state;
        let mut header = manifest::header(self.record);
        let source = &mut header["source"];
        source["name"] = json!(description.slot);
        source["postgres_version"] = json!(description.postgres_version);
        source["init_lsn"] = json!(init_lsn);
        source["init_timestamp"] = json!(init_timestamp);
        header["compaction"] = json!({ "last_compacted_at": last_compacted_at.map_or(json!(NEVER), |at| json!(at)) });
        if let Some(retention) = &description.tombstone_retention {
            header["compaction"]["tombstone_retention"] = retention.as_str().into();
        }
        header
    }

    fn entry(&self, key: &str) -> Option<Value> {
        table_entry(&self.state, key, self.record.tables.get(key).map(manifest::table_entry))
    }

    fn schema(&self, key: &str) -> Option<Value> {
        schema_entry(&self.state, key, self.record.tables.get(key).map(manifest::schema_entry))
    }
}

/// `own` is the lake's entry for the table, if it holds it.
fn table_entry(state: &State, key: &str, own: Option<Value>) -> Option<Value> {
    let export = state.exports.get(key);
    let excluded = state.description.excluded.get(key);
    let inherited = || Some(export?.inherited.as_ref()?.0.clone());
    let empty = || excluded.map(|_| json!({ "path": "", "base_epoch": 0, "latest_delta_epoch": 0 }));
    let mut entry = own.or_else(inherited).or_else(empty)?;
    if let Some(last) = inherited().and_then(|earlier| earlier["latest_delta_epoch"].as_u64()) {
        entry["latest_delta_epoch"] = last.max(entry["latest_delta_epoch"].as_u64().unwrap_or(0)).into();
    }
    // These readers start from the exported file, and know of no state between two bases.
    match export {
        Some(export) => {
            entry["base_epoch"] = export.epoch.into();
            entry["row_count"] = export.rows.into();
            if entry["status"] == "loading" || entry["status"] == "reloading" {
                entry["status"] = "active".into();
            }
        }
        None => entry["base_epoch"] = 0.into(),
    }
    if export.is_none() && entry["base_version"].as_u64() > Some(0) {
        entry["status"] = "loading".into();
    }
    if let Some(reason) = excluded {
        entry["status"] = "excluded".into();
        entry["reason"] = reason.as_str().into();
    }
    if let Some(tags) = state.description.tags.get(key) {
        entry["tags"] = json!(tags);
    }
    Some(entry)
}

fn schema_entry(state: &State, key: &str, own: Option<Value>) -> Option<Value> {
    let Some(mut schema) = own else { return Some(state.exports.get(key)?.inherited.as_ref()?.1.clone()) };
    for column in schema["columns"].as_array_mut().into_iter().flatten() {
        let name = data_type(column["pg_type"].as_str().unwrap_or_default());
        if name == "json" || name == "jsonb" {
            column["parquet_type"] = "JSON".into();
        }
        column["pg_type"] = name.into();
    }
    Some(schema)
}

/// As information_schema names a type: without its modifiers.
fn data_type(name: &str) -> String {
    match name.split_once('(').and_then(|(start, rest)| Some((start, rest.split_once(')')?.1))) {
        _ if name.ends_with("[]") => "ARRAY".to_owned(),
        Some((start, end)) => format!("{start}{end}"),
        None => name.to_owned(),
    }
}
