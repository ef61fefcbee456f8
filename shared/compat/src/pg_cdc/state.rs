//! What this format keeps in the commit record.

use std::collections::{BTreeMap, BTreeSet};

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tidegate_core::Result;
use tidegate_core::stored::read_whole;
use tidegate_lake::extension::{RECORD_PATH, Record};

/// What the manifest says that only the source and the configuration know.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Description {
    pub slot: String,
    pub postgres_version: String,
    pub tags: BTreeMap<String, Vec<String>>,
    /// With the reason.
    pub excluded: BTreeMap<String, String>,
    /// Such as `720h`; absent if deleted rows are kept for ever.
    pub tombstone_retention: Option<String>,
}

/// This format's part of the commit record.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct State {
    pub description: Description,
    pub init_lsn: String,
    pub init_timestamp: DateTime<Utc>,
    pub last_compacted_at: Option<DateTime<Utc>>,
    /// The highest epoch that pg-cdc itself wrote, if it wrote here. No delta up to it is ever removed.
    pub inherited_epoch: Option<u64>,
    /// Each table's file in `base/`, whoever wrote it.
    pub exports: BTreeMap<String, Export>,
    /// The tables that a load has repaired since their readers last had to read the base.
    pub reloaded: BTreeSet<String>,
    /// The tables whose own manifests this commit changes.
    pub changed: Vec<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Export {
    pub epoch: u64,
    pub rows: u64,
    /// Absent for a file of pg-cdc's.
    pub path: Option<String>,
    /// pg-cdc's entry and schema for the table, which stand until the lake has its own.
    pub inherited: Option<(Value, Value)>,
}

impl State {
    /// `None` if the lake is not in this format.
    pub fn of(record: &Record) -> Result<Option<Self>> {
        Self::decode(record, RECORD_PATH)
    }

    /// `object` names the record in an error.
    pub fn decode(record: &Record, object: &str) -> Result<Option<Self>> {
        let Some(stored) = &record.extension else { return Ok(None) };
        Ok(Some(read_whole(&mut serde_json::Deserializer::from_str(stored.get()), object, &[])?))
    }

    pub fn store_in(&self, record: &mut Record) {
        record.extension = Some(serde_json::value::to_raw_value(self).expect("its keys are strings"));
    }
}
