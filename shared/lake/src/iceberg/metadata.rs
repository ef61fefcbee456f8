//! A table's metadata file, and the changes to it in the form that a REST catalog takes.

use std::collections::BTreeMap;

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::schema::Schema;
use super::snapshot::Snapshot;
use crate::columns::FileColumn;

/// What another engine has added stays in `rest`, and is written back.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct Metadata {
    pub format_version: u8,
    pub table_uuid: String,
    pub location: String,
    pub last_sequence_number: i64,
    last_updated_ms: i64,
    last_column_id: i32,
    pub current_schema_id: i32,
    schemas: Vec<Schema>,
    partition_specs: Vec<Value>,
    #[serde(default)]
    pub properties: BTreeMap<String, String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    current_snapshot_id: Option<i64>,
    #[serde(default)]
    refs: BTreeMap<String, Value>,
    #[serde(default)]
    snapshots: Vec<Snapshot>,
    #[serde(default)]
    snapshot_log: Vec<Value>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub next_row_id: Option<i64>,
    #[serde(flatten)]
    rest: Map<String, Value>,
}

#[derive(Clone, Serialize)]
#[serde(tag = "action", rename_all = "kebab-case", rename_all_fields = "kebab-case")]
pub enum Update {
    UpgradeFormatVersion {
        format_version: u8,
    },
    AddSchema {
        schema: Schema,
        last_column_id: i32,
    },
    /// -1 is the one that was just added.
    SetCurrentSchema {
        schema_id: i32,
    },
    AddSnapshot {
        snapshot: Snapshot,
    },
    SetSnapshotRef {
        ref_name: &'static str,
        r#type: &'static str,
        snapshot_id: i64,
    },
    RemoveSnapshots {
        snapshot_ids: Vec<i64>,
    },
    SetProperties {
        updates: BTreeMap<String, String>,
    },
}

impl Metadata {
    /// It has no schema yet.
    pub fn new(location: String, may_delete_files: bool) -> Self {
        let empty = json!({
            "format-version": 2,
            "table-uuid": uuid::Uuid::new_v4().to_string(),
            "location": location,
            "last-sequence-number": 0,
            "last-updated-ms": 0,
            "last-column-id": 0,
            "current-schema-id": 0,
            "schemas": [],
            "default-spec-id": 0,
            "partition-specs": [{ "spec-id": 0, "fields": [] }],
            "last-partition-id": 999,
            "default-sort-order-id": 0,
            "sort-orders": [{ "order-id": 0, "fields": [] }],
            "properties": { "gc.enabled": may_delete_files.to_string() },
            "metadata-log": [],
        });
        serde_json::from_value(empty).expect("it has every field")
    }

    pub fn encode(&self) -> Vec<u8> {
        serde_json::to_vec(self).expect("its keys are strings")
    }

    pub fn schema(&self) -> Option<&Schema> {
        self.schemas.iter().find(|schema| schema.schema_id == self.current_schema_id)
    }

    pub fn snapshot(&self, id: Option<i64>) -> Option<&Snapshot> {
        self.snapshots.iter().find(|snapshot| Some(snapshot.snapshot_id) == id)
    }

    pub fn current_snapshot(&self) -> Option<&Snapshot> {
        self.snapshot(self.current_snapshot_id)
    }

    /// Oldest first. A catalog may list them in any order.
    pub fn history(&self) -> Vec<&Snapshot> {
        let mut snapshots: Vec<_> = self.snapshots.iter().collect();
        snapshots.sort_by_key(|snapshot| snapshot.sequence_number);
        snapshots
    }

    /// Whether it is current, or a tag or a branch names it.
    pub fn is_named(&self, snapshot: &Snapshot) -> bool {
        let id = snapshot.snapshot_id;
        self.current_snapshot_id == Some(id) || self.refs.values().any(|named| named["snapshot-id"] == id)
    }

    pub fn unpartitioned_spec(&self) -> Option<i32> {
        let spec = self.partition_specs.iter().find(|spec| spec["fields"] == json!([]))?;
        spec["spec-id"].as_i64()?.try_into().ok()
    }

    /// What makes these its current columns.
    pub fn use_columns(&self, columns: &[FileColumn]) -> Vec<Update> {
        let next_id = self.schemas.iter().map(|schema| schema.schema_id.saturating_add(1)).max().unwrap_or(0);
        let schema = Schema::new(next_id, columns, self.schema());
        if self.schema().is_some_and(|current| current.has_fields_of(&schema)) {
            return Vec::new();
        }
        if let Some(known) = self.schemas.iter().find(|known| known.has_fields_of(&schema)) {
            return vec![Update::SetCurrentSchema { schema_id: known.schema_id }];
        }
        let ids = columns.iter().map(|column| column.id + column.kind.field_ids() - 1);
        let last_column_id = ids.fold(self.last_column_id, i32::max);
        vec![Update::AddSchema { schema, last_column_id }, Update::SetCurrentSchema { schema_id: -1 }]
    }

    /// What removes the snapshots that had been replaced by `cutoff`, and the oldest beyond `most`.
    pub fn expire(&self, cutoff: DateTime<Utc>, most: usize) -> Option<Update> {
        let history = self.history();
        let is_old = |pair: &&[&Snapshot]| pair[1].timestamp_ms <= cutoff.timestamp_millis();
        let expired = history.windows(2).take_while(is_old).count().max(history.len().saturating_sub(most));
        let unnamed = history[..expired].iter().filter(|snapshot| !self.is_named(snapshot));
        let snapshot_ids: Vec<_> = unnamed.map(|snapshot| snapshot.snapshot_id).collect();
        (!snapshot_ids.is_empty()).then_some(Update::RemoveSnapshots { snapshot_ids })
    }

    /// A time for the next snapshot that no earlier one has, whatever their writers' clocks said.
    pub fn next_timestamp_ms(&self) -> i64 {
        Utc::now().timestamp_millis().max(self.last_updated_ms.saturating_add(1))
    }

    /// As a REST catalog would.
    pub fn with(mut self, updates: &[Update]) -> Self {
        for update in updates.iter().cloned() {
            self.apply(update);
        }
        self
    }

    fn apply(&mut self, update: Update) {
        match update {
            Update::UpgradeFormatVersion { format_version } => {
                self.format_version = format_version;
                self.next_row_id.get_or_insert(0);
            }
            Update::AddSchema { schema, last_column_id } => {
                self.schemas.push(schema);
                self.last_column_id = last_column_id;
            }
            Update::SetCurrentSchema { schema_id } => {
                let added = self.schemas.last().filter(|_| schema_id == -1);
                self.current_schema_id = added.map_or(schema_id, |schema| schema.schema_id);
            }
            Update::AddSnapshot { snapshot } => {
                self.last_sequence_number = snapshot.sequence_number;
                self.last_updated_ms = snapshot.timestamp_ms;
                self.next_row_id = self.next_row_id.map(|next| next.saturating_add(snapshot.added_rows.unwrap_or(0)));
                self.snapshots.push(snapshot);
            }
            Update::SetSnapshotRef { ref_name, r#type, snapshot_id } => {
                self.current_snapshot_id = Some(snapshot_id);
                self.refs.insert(ref_name.to_owned(), json!({ "snapshot-id": snapshot_id, "type": r#type }));
                self.snapshot_log.push(json!({ "snapshot-id": snapshot_id, "timestamp-ms": self.last_updated_ms }));
            }
            Update::RemoveSnapshots { snapshot_ids } => self.remove_snapshots(&snapshot_ids),
            Update::SetProperties { updates } => self.properties.extend(updates),
        }
    }

    fn remove_snapshots(&mut self, ids: &[i64]) {
        let is_removed = |entry: &Value| entry["snapshot-id"].as_i64().is_some_and(|id| ids.contains(&id));
        self.snapshots.retain(|snapshot| !ids.contains(&snapshot.snapshot_id));
        // A log with a hole in it would give the wrong snapshot for a time.
        let kept_from = self.snapshot_log.iter().rposition(is_removed).map_or(0, |last| last + 1);
        self.snapshot_log.drain(..kept_from);
        for statistics in ["statistics", "partition-statistics"] {
            if let Some(Value::Array(files)) = self.rest.get_mut(statistics) {
                files.retain(|file| !is_removed(file));
            }
        }
        let is_used = |id| id == self.current_schema_id || self.snapshots.iter().any(|it| it.schema_id == Some(id));
        self.schemas.retain(|schema| is_used(schema.schema_id));
        self.last_updated_ms = self.last_updated_ms.max(Utc::now().timestamp_millis());
    }
}
