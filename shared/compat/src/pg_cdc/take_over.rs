//! Starting a lake where pg-cdc may have left one. Its files all stay, and the epochs go on from its last.

use std::collections::BTreeMap;

use chrono::{DateTime, Utc};
use serde::Deserialize;
use serde_json::Value;
use tidegate_core::{BlobStore, Condition, Lsn, Progress, Result};
use tidegate_lake::extension::{Inherited, LakeError, Record, Table, manifest};

use super::state::{Export, State};

/// pg-cdc's manifest is the one file that has to be replaced.
const KEPT_MANIFEST: &str = "_tidegate/pg-cdc-manifest.json";

pub const REMEDY: &str =
    "Use an empty --target, or, if it is pg-cdc's, take it over with `tidegate init` and its pg-cdc.yml";

#[derive(Deserialize)]
struct Manifest {
    source: Source,
    tables: BTreeMap<String, Value>,
    #[serde(default)]
    schemas: BTreeMap<String, Value>,
    #[serde(default)]
    compaction: Value,
}

#[derive(Deserialize)]
struct Source {
    init_lsn: String,
    init_timestamp: DateTime<Utc>,
}

pub fn is_manifest(bytes: &[u8]) -> bool {
    serde_json::from_slice::<Manifest>(bytes).is_ok() && manifest::revision(bytes).is_none()
}

pub fn inherited(state: &State) -> Inherited {
    let folder =
        |(key, export): (&String, &Export)| Some((key.clone(), folder_of(&export.inherited.as_ref()?.0)?.to_owned()));
    Inherited { folders: state.exports.iter().filter_map(folder).collect(), last_epoch: state.inherited_epoch }
}

/// Prepares the first commit. Call it only once the slot is free, because until then pg-cdc may write.
pub async fn take_over(store: &dyn BlobStore, record: &mut Record, start: &Progress) -> Result<()> {
    let mut state =
        State { init_lsn: Lsn(start.position.log).to_string(), init_timestamp: Utc::now(), ..State::default() };
    if let Some(blob) = store.get(manifest::PATH).await? {
        let found: Manifest = serde_json::from_slice(&blob.bytes)
            .map_err(|_| LakeError::Foreign { lake: store.address(), remedy: REMEDY })?;
        store.put_if(KEPT_MANIFEST, blob.bytes, &Condition::Absent).await?;
        state.init_lsn = found.source.init_lsn;
        state.init_timestamp = found.source.init_timestamp;
        state.last_compacted_at = Deserialize::deserialize(&found.compaction["last_compacted_at"]).ok();
        let mut last = 0;
        for (key, entry) in found.tables.into_iter().filter(|(_, entry)| entry["status"] == "active") {
            let number = |name: &str| entry[name].as_u64().unwrap_or(0);
            last = last.max(number("base_epoch")).max(number("latest_delta_epoch"));
            // It writes a file before the manifest that tells of it.
            for (folder, part) in
                folder_of(&entry).into_iter().flat_map(|folder| [(folder, "deltas"), (folder, "base")])
            {
                let listed = store.list(&format!("{folder}/{part}")).await?;
                last = listed
                    .iter()
                    .filter_map(|file| Table::epoch_of(&file.name).or(base_epoch_of(&file.name)))
                    .fold(last, u64::max);
            }
            let epoch = number("base_epoch");
            let rows = number("row_count");
            let schema = found.schemas.get(&key).cloned();
            state
                .exports
                .insert(key, Export { epoch, rows, path: None, inherited: Some((entry, schema.unwrap_or_default())) });
        }
        state.inherited_epoch = Some(last);
        record.log.last_epoch = last;
    }
    state.store_in(record);
    Ok(())
}

/// Where pg-cdc has kept the table, if that is a plain folder of the lake.
fn folder_of(entry: &Value) -> Option<&str> {
    entry["path"]
        .as_str()
        .filter(|path| !path.is_empty() && !path.contains(['/', '\\']) && !path.starts_with(['.', '_']))
}

fn base_epoch_of(file_name: &str) -> Option<u64> {
    file_name.strip_prefix("base_")?.strip_suffix(".parquet")?.parse().ok()
}
