//! Debezium's properties, by their own names and with their own defaults, except that schemas are off.

mod columns;
mod fields;
mod lists;
mod naming;
mod replication;
mod requests;
mod topics;

use tidegate_core::{Expression, NameLists, TableLists, TableName};

use self::columns::ColumnRules;
pub(crate) use self::columns::Mapping;
pub(crate) use self::fields::FieldRule;
pub(crate) use self::naming::Naming;
pub use self::replication::{Autocreate, ReplicaIdentity, Replication};
pub use self::requests::{Heartbeats, Requests, Snapshots};
#[cfg(feature = "kafka")]
pub(crate) use self::topics::TopicLayout;
pub use self::topics::TopicSettings;
use crate::codecs::converters::Converters;
use crate::property_reader::{Reader, Review};
use crate::transforms::{Chain, Shortcuts};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DecimalMode {
    Precise,
    Double,
    String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TimeMode {
    Adaptive,
    AdaptiveTimeMicroseconds,
    Connect,
    IsoString,
    Microseconds,
    Nanoseconds,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BinaryMode {
    Bytes,
    Base64,
    Base64UrlSafe,
    Hex,
}

#[derive(Clone, Debug)]
pub struct Properties {
    pub topic_prefix: Option<String>,
    pub requests: Requests,
    pub replication: Replication,
    pub topics: TopicSettings,
    pub converters: Converters,
    pub lists: TableLists,
    /// Of properties that are taken, but may not do what their author expects.
    pub warnings: Vec<String>,
    pub(crate) naming: Naming,
    pub(crate) message_prefixes: NameLists,
    pub via_partition_root: bool,
    /// For MongoDB: whether an update has its whole document, and whether events have the one before.
    pub whole_documents: bool,
    pub pre_images: bool,
    /// That document is never looked up.
    pub post_images_only: bool,
    /// MongoDB's own change events in place of Debezium's. No property sets this.
    pub native_events: bool,
    pub(crate) decimals: DecimalMode,
    pub(crate) times: TimeMode,
    pub(crate) binary: BinaryMode,
    pub(crate) intervals_as_text: bool,
    pub(crate) hstore_as_map: bool,
    pub(crate) money_digits: usize,
    pub(crate) tombstones: bool,
    pub(crate) placeholder: Vec<u8>,
    /// Letters of `op`.
    pub(crate) skipped: Vec<String>,
    pub(crate) transaction_metadata: bool,
    pub(crate) columns: ColumnRules,
    pub(crate) fields: Vec<FieldRule>,
    pub(crate) transforms: Chain,
    /// Whether a payload can stand in the value as JSON, with no schema to call it a string.
    embeds_json: bool,
    key_columns: Vec<(Expression, Vec<String>)>,
}

impl Properties {
    /// Of two with the same name, the first wins. The error names the property.
    pub fn parse(given: &[(String, String)]) -> Result<Self, String> {
        let mut reader = Reader::new(given);
        let properties = Self::read(&mut reader);
        reader.finish().into_result().map(|warnings| Self { warnings, ..properties })
    }

    /// What is wrong with them, for a caller that can do without the unknown ones.
    pub fn review(given: &[(String, String)]) -> Review {
        let mut reader = Reader::new(given);
        Self::read(&mut reader);
        reader.finish()
    }

    fn read(r: &mut Reader) -> Self {
        use {BinaryMode as B, DecimalMode as D, TimeMode as T};
        let embeds_json = !r.is("value.converter.schemas.enable", "true");
        let requests = Requests::read(r);
        let (whole_documents, pre_images) = r.choice(
            "capture.mode",
            &[
                ("change_streams_update_full", (true, false)),
                ("change_streams", (false, false)),
                ("change_streams_with_pre_image", (false, true)),
                ("change_streams_update_full_with_pre_image", (true, true)),
            ],
        );
        let post_images_only = r.choice("capture.mode.full.update.type", &[("lookup", false), ("post_image", true)]);
        Self {
            embeds_json,
            whole_documents,
            pre_images,
            post_images_only,
            native_events: false,
            topic_prefix: r.text("topic.prefix"),
            lists: lists::read(r, requests.signal_table.clone()),
            requests,
            replication: Replication::read(r),
            topics: TopicSettings::read(r),
            converters: Converters::read(r),
            naming: Naming::read(r),
            message_prefixes: r.lists("message.prefix"),
            columns: ColumnRules::read(r),
            fields: FieldRule::read_all(r),
            warnings: Vec::new(),
            via_partition_root: r.switch("publish.via.partition.root", false),
            decimals: r.choice(
                "decimal.handling.mode",
                &[("precise", D::Precise), ("double", D::Double), ("string", D::String)],
            ),
            times: r.choice(
                "time.precision.mode",
                &[
                    ("adaptive", T::Adaptive),
                    ("adaptive_time_microseconds", T::AdaptiveTimeMicroseconds),
                    ("connect", T::Connect),
                    ("isostring", T::IsoString),
                    ("microseconds", T::Microseconds),
                    ("nanoseconds", T::Nanoseconds),
                ],
            ),
            binary: r.choice(
                "binary.handling.mode",
                &[("bytes", B::Bytes), ("base64", B::Base64), ("base64-url-safe", B::Base64UrlSafe), ("hex", B::Hex)],
            ),
            intervals_as_text: r.choice("interval.handling.mode", &[("numeric", false), ("string", true)]),
            hstore_as_map: r.choice("hstore.handling.mode", &[("json", false), ("map", true)]),
            money_digits: r.choice("money.fraction.digits", &[("2", 2), ("0", 0), ("1", 1), ("3", 3), ("4", 4)]),
            tombstones: r.switch("tombstones.on.delete", true),
            placeholder: r
                .parse("unavailable.value.placeholder", placeholder)
                .unwrap_or(b"__debezium_unavailable_value".into()),
            skipped: r.parse("skipped.operations", skipped).unwrap_or_else(|| vec!["t".to_owned()]),
            transaction_metadata: r.switch("provide.transaction.metadata", false),
            transforms: Chain::read(r),
            key_columns: r.parse("message.key.columns", key_columns).unwrap_or_default(),
        }
    }

    /// Their transforms run before those of `transforms`.
    pub fn with_shortcuts(self, shortcuts: &Shortcuts) -> Self {
        Self { transforms: self.transforms.after(shortcuts, self.embeds_json), ..self }
    }

    pub fn routes(&self) -> bool {
        self.transforms.routes()
    }

    pub fn has_outbox(&self) -> bool {
        self.transforms.has_outbox()
    }

    /// Whether values are bare rows, which have no way to tell of a truncate.
    pub(crate) fn flattens(&self) -> bool {
        self.transforms.drops_envelopes()
    }

    pub fn sends_truncates(&self) -> bool {
        (self.native_events || !self.skipped.iter().any(|letter| letter == "t")) && !self.flattens()
    }

    pub(crate) fn key_columns_of(&self, table: &TableName) -> Option<&[String]> {
        let name = table.unquoted();
        self.key_columns.iter().find(|(pattern, _)| pattern.matches(&name)).map(|(_, columns)| &columns[..])
    }
}

fn placeholder(text: &str) -> Result<Vec<u8>, String> {
    let Some(hex) = text.strip_prefix("hex:") else { return Ok(text.into()) };
    let mut bytes = Vec::new();
    tidegate_core::value::hex(hex.as_bytes(), &mut bytes).ok_or("what follows `hex:` is not hex")?;
    Ok(bytes)
}

fn skipped(list: &str) -> Result<Vec<String>, String> {
    let letter = |operation: &str| match operation.trim() {
        letter @ ("c" | "u" | "d" | "t") => Ok(letter.to_owned()),
        "none" | "" => Ok(String::new()),
        other => Err(format!("it cannot hold `{other}`; use c, u, d, t or none")),
    };
    list.split(',').map(letter).collect()
}

/// `schema.table:column,column;…`, where the table is a regular expression.
fn key_columns(text: &str) -> Result<Vec<(Expression, Vec<String>)>, String> {
    let entry = |entry: &str| {
        let (table, columns) = entry.rsplit_once(':').ok_or("write it as schema.table:column,column;…")?;
        let columns = columns.split(',').map(|column| column.trim().to_owned()).collect();
        Ok((Expression::ignoring_case(table.trim())?, columns))
    };
    text.split(';').filter(|entry| !entry.trim().is_empty()).map(entry).collect()
}
