//! An Iceberg table's metadata file.

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::snapshot::{Snapshot, Tallies};
use crate::columns::FileColumn;
use crate::types::LakeType;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct Metadata {
    table_uuid: String,
    location: String,
    last_sequence_number: i64,
    last_updated_ms: i64,
    last_column_id: i32,
    current_schema_id: i32,
    schemas: Vec<Schema>,
    /// Oldest first. The last is the current one.
    snapshots: Vec<Listed>,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case", tag = "type", rename = "struct")]
pub struct Schema {
    pub schema_id: i32,
    fields: Vec<Value>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
struct Listed {
    snapshot_id: i64,
    #[serde(skip_serializing_if = "Option::is_none")]
    parent_snapshot_id: Option<i64>,
    sequence_number: i64,
    timestamp_ms: i64,
    manifest_list: String,
    summary: Value,
    schema_id: i32,
}

impl Metadata {
    pub fn new(location: String) -> Self {
        Self {
            table_uuid: uuid::Uuid::new_v4().to_string(),
            location,
            last_sequence_number: 0,
            last_updated_ms: 0,
            last_column_id: 0,
            current_schema_id: 0,
            schemas: Vec::new(),
            snapshots: Vec::new(),
        }
    }

    pub fn current_snapshot(&self) -> Option<Snapshot> {
        self.snapshots.last().map(|listed| Snapshot { id: listed.snapshot_id, sequence: listed.sequence_number })
    }

    /// Makes these the current schema, and returns it.
    pub fn use_columns(&mut self, columns: &[FileColumn]) -> Schema {
        let columns = [columns, &[FileColumn::exact()]].concat();
        let field = |c: &FileColumn| json!({ "id": c.id, "name": c.name, "required": false, "type": iceberg_type(&c.kind, c.id) });
        let fields: Vec<_> = columns.iter().map(field).collect();
        self.last_column_id = columns.iter().map(|c| c.id + c.kind.field_ids() - 1).fold(self.last_column_id, i32::max);
        let schema = self.schemas.last().filter(|last| last.fields == fields).cloned().unwrap_or_else(|| {
            let schema = Schema { schema_id: self.schemas.last().map_or(0, |last| last.schema_id + 1), fields };
            self.schemas.push(schema.clone());
            schema
        });
        self.current_schema_id = schema.schema_id;
        schema
    }

    /// `epoch` is the last delta that it has taken in.
    pub fn add_snapshot(
        &mut self,
        snapshot: Snapshot,
        at: DateTime<Utc>,
        manifest_list: &str,
        files: Tallies,
        epoch: u64,
    ) {
        let Tallies { existing, added, deleted } = files;
        let operation = match (added.files, deleted.files) {
            (_, 0) => "append",
            (0, _) => "delete",
            _ => "overwrite",
        };
        let summary = json!({
            "operation": operation,
            "added-data-files": added.files.to_string(),
            "added-records": added.rows.to_string(),
            "added-files-size": added.bytes.to_string(),
            "deleted-data-files": deleted.files.to_string(),
            "deleted-records": deleted.rows.to_string(),
            "removed-files-size": deleted.bytes.to_string(),
            "total-records": existing.rows.saturating_add(added.rows).to_string(),
            "total-files-size": existing.bytes.saturating_add(added.bytes).to_string(),
            "total-data-files": (existing.files + added.files).to_string(),
            "total-delete-files": "0",
            "total-position-deletes": "0",
            "total-equality-deletes": "0",
            "tidegate.epoch": epoch.to_string(),
        });
        self.last_sequence_number = snapshot.sequence;
        self.last_updated_ms = at.timestamp_millis();
        self.snapshots.push(Listed {
            snapshot_id: snapshot.id,
            parent_snapshot_id: self.current_snapshot().map(|parent| parent.id),
            sequence_number: snapshot.sequence,
            timestamp_ms: at.timestamp_millis(),
            manifest_list: manifest_list.to_owned(),
            summary,
            schema_id: self.current_schema_id,
        });
    }

    pub fn oldest_replaced_at(&self) -> Option<DateTime<Utc>> {
        DateTime::from_timestamp_millis(self.snapshots.get(1)?.timestamp_ms)
    }

    pub fn expire(&mut self, cutoff: DateTime<Utc>) {
        let successors = self.snapshots.iter().skip(1);
        let expired = successors.take_while(|successor| successor.timestamp_ms <= cutoff.timestamp_millis()).count();
        self.snapshots.drain(..expired);
        self.schemas.retain(|schema| self.snapshots.iter().any(|snapshot| snapshot.schema_id == schema.schema_id));
        self.last_updated_ms = self.last_updated_ms.max(Utc::now().timestamp_millis());
    }

    pub fn encode(&self) -> Vec<u8> {
        let log = self
            .snapshots
            .iter()
            .map(|listed| json!({ "snapshot-id": listed.snapshot_id, "timestamp-ms": listed.timestamp_ms }));
        #[derive(Serialize)]
        struct Whole<'a> {
            #[serde(flatten)]
            fixed: Value,
            #[serde(flatten)]
            own: &'a Metadata,
        }
        let current = self.current_snapshot().map(|snapshot| snapshot.id);
        let fixed = json!({
            "format-version": 2,
            "default-spec-id": 0,
            "partition-specs": [{ "spec-id": 0, "fields": [] }],
            "last-partition-id": 999,
            "default-sort-order-id": 0,
            "sort-orders": [{ "order-id": 0, "fields": [] }],
            // Dropping the table in an engine must not delete the lake's files.
            "properties": { "gc.enabled": "false" },
            "current-snapshot-id": current,
            "refs": { "main": { "snapshot-id": current, "type": "branch" } },
            "snapshot-log": log.collect::<Vec<_>>(),
            "metadata-log": [],
        });
        serde_json::to_vec(&Whole { fixed, own: self }).expect("its keys are strings")
    }
}

fn iceberg_type(kind: &LakeType, id: i32) -> Value {
    match kind {
        LakeType::Long => "long".into(),
        LakeType::Time => "time".into(),
        LakeType::TimestampTz => "timestamptz".into(),
        LakeType::Uuid => "uuid".into(),
        LakeType::List(element) => {
            json!({ "type": "list", "element-id": id + 1, "element-required": false, "element": iceberg_type(element, id + 1) })
        }
        spelt_as_in_hive => spelt_as_in_hive.hive().into(),
    }
}
