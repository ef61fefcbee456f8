//! The two forms in which Kafka Connect writes a source connector's offsets.

use serde::Deserialize;
use serde_json::Value;

#[derive(Deserialize)]
pub struct Entry {
    /// Absent where it is not known.
    #[serde(skip)]
    pub connector: Option<String>,
    partition: Value,
    pub offset: Value,
}

impl Entry {
    /// From the REST API's `{"offsets": [{"partition": …, "offset": …}]}`.
    pub fn listed(json: &[u8], connector: Option<&str>) -> Option<Vec<Self>> {
        #[derive(Deserialize)]
        struct Listed {
            offsets: Vec<Entry>,
        }
        let listed: Listed = serde_json::from_slice(json.strip_prefix(b"\xEF\xBB\xBF").unwrap_or(json)).ok()?;
        let present = listed.offsets.into_iter().filter(|entry| !entry.offset.is_null());
        Some(present.map(|entry| Self { connector: connector.map(str::to_owned), ..entry }).collect())
    }

    /// From a key `[CONNECTOR, PARTITION]` and its value. Old workers put each into a `payload`.
    pub fn stored(key: &[u8], value: &[u8]) -> Option<Self> {
        let bare = |json: &[u8]| {
            let value: Value = serde_json::from_slice(json).ok()?;
            Some(value.get("payload").cloned().unwrap_or(value))
        };
        let (connector, partition) = serde_json::from_value(bare(key)?).ok()?;
        Some(Self { connector: Some(connector), partition, offset: bare(value).filter(Value::is_object)? })
    }

    /// The connector's `topic.prefix`.
    pub fn server(&self) -> Option<&str> {
        self.partition.get("server").or(self.partition.get("server_id"))?.as_str()
    }

    pub fn is_of_shard(&self) -> bool {
        self.partition.get("rs").is_some()
    }

    pub fn is_in_incremental_snapshot(&self) -> bool {
        self.offset.get("incremental_snapshot_collections").is_some()
    }
}
