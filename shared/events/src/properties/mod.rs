//! Debezium's properties, by their own names and with their own defaults, except that schemas are off.

mod naming;
mod reader;
mod replication;
mod requests;
mod topics;

use regex_lite::{Regex, RegexBuilder};
use tidegate_core::{NameLists, TableLists, TableName};

use self::naming::Naming;
pub(crate) use self::reader::Reader;
pub use self::replication::*;
pub use self::requests::*;
pub use self::topics::*;
use crate::codecs::converters::Converters;
use crate::debezium::Names;
use crate::transforms::Chain;
use crate::transforms::flatten::{Deletes, Flatten};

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
    transforms: Chain,
    key_columns: Vec<(Regex, Vec<String>)>,
}

impl Properties {
    /// Of two with the same name, the first wins. The error names the property.
    pub fn parse(given: &[(String, String)]) -> Result<Self, String> {
        use {BinaryMode as B, DecimalMode as D, TimeMode as T};
        let mut reader = Reader::new(given);
        let r = &mut reader;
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
        let properties = Self {
            whole_documents,
            pre_images,
            post_images_only,
            native_events: false,
            topic_prefix: r.text("topic.prefix"),
            requests: Requests::read(r),
            replication: Replication::read(r),
            topics: TopicSettings::read(r),
            converters: Converters::read(r),
            naming: Naming { delimiter: ".".into() },
            lists: Default::default(),
            message_prefixes: Default::default(),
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
            placeholder: placeholder(r.text("unavailable.value.placeholder"))?,
            skipped: skipped(r.text("skipped.operations"))?,
            transaction_metadata: r.switch("provide.transaction.metadata", false),
            transforms: Chain(transforms(r)?),
            key_columns: key_columns(&r.text("message.key.columns").unwrap_or_default())?,
        };
        reader.finish().map(|warnings| Self { warnings, ..properties })
    }

    pub(crate) fn chain(&self, _names: &Names) -> Chain {
        self.transforms.clone()
    }

    /// Whether values are bare rows, which have no way to tell of a truncate.
    pub(crate) fn flattens(&self) -> bool {
        self.transforms.0.is_some()
    }

    pub fn sends_truncates(&self) -> bool {
        (self.native_events || !self.skipped.iter().any(|letter| letter == "t")) && !self.flattens()
    }

    pub(crate) fn key_columns_of(&self, table: &TableName) -> Option<&[String]> {
        let name = format!("{}.{}", table.schema, table.name);
        self.key_columns.iter().find(|(pattern, _)| pattern.is_match(&name)).map(|(_, columns)| &columns[..])
    }
}

fn placeholder(given: Option<String>) -> Result<Vec<u8>, String> {
    let text = given.unwrap_or_else(|| "__debezium_unavailable_value".to_owned());
    let Some(hex) = text.strip_prefix("hex:") else { return Ok(text.into_bytes()) };
    let mut bytes = Vec::new();
    tidegate_core::value::hex(hex.as_bytes(), &mut bytes).ok_or("unavailable.value.placeholder is not hex")?;
    Ok(bytes)
}

fn skipped(given: Option<String>) -> Result<Vec<String>, String> {
    let letter = |operation: &str| match operation.trim() {
        letter @ ("c" | "u" | "d" | "t") => Ok(letter.to_owned()),
        "none" | "" => Ok(String::new()),
        other => Err(format!("skipped.operations cannot hold `{other}`; use c, u, d, t or none")),
    };
    given.as_deref().unwrap_or("t").split(',').map(letter).collect()
}

/// `schema.table:column,column;…`, where the table is a regular expression.
fn key_columns(text: &str) -> Result<Vec<(Regex, Vec<String>)>, String> {
    let entry = |entry: &str| {
        let (table, columns) =
            entry.rsplit_once(':').ok_or("write message.key.columns as schema.table:column,column;…")?;
        let table = table.trim();
        // A counted repeat is compiled once for each count.
        let pattern = RegexBuilder::new(&format!("(?i)^(?:{table})$"))
            .size_limit((128 << 10) + 400 * table.len())
            .build()
            .map_err(|_| format!("message.key.columns: `{table}` is not a regular expression, or repeats too often"))?;
        Ok((pattern, columns.split(',').map(|column| column.trim().to_owned()).collect()))
    };
    text.split(';').filter(|entry| !entry.trim().is_empty()).map(entry).collect()
}

fn transforms(reader: &mut Reader) -> Result<Option<Flatten>, String> {
    const CLASS: &str = "io.debezium.transforms.ExtractNewRecordState";
    let Some(alias) = reader.text("transforms") else { return Ok(None) };
    let name = |key: &str| format!("transforms.{alias}.{key}");
    if reader.text(&name("type")).as_deref() != Some(CLASS) {
        return Err(format!(
            "only one transform is supported; set transforms=unwrap and transforms.unwrap.type={CLASS}"
        ));
    }
    let deletes = reader.choice(
        &name("delete.tombstone.handling.mode"),
        &[
            ("tombstone", Deletes::Tombstone),
            ("drop", Deletes::Drop),
            ("rewrite", Deletes::Rewrite),
            ("rewrite-with-tombstone", Deletes::RewriteWithTombstone),
        ],
    );
    let prefix = reader.text(&name("add.fields.prefix")).unwrap_or_else(|| "__".to_owned());
    let field = |text: &str| {
        let (path, renamed) = text.split_once(':').unwrap_or((text, text));
        let field = match (path, path.trim_start_matches("source.")) {
            ("op" | "ts_ms", _) => vec![path.to_owned()],
            (_, name @ ("ts_ms" | "db" | "schema" | "table" | "name" | "lsn" | "txId")) => {
                vec!["source".to_owned(), name.to_owned()]
            }
            _ => {
                return Err(format!(
                    "add.fields cannot hold `{path}`; use op, ts_ms, source.ts_ms, db, schema, table, name, lsn or txId"
                ));
            }
        };
        Ok((format!("{prefix}{}", renamed.replace('.', "_")), field))
    };
    let fields = reader.text(&name("add.fields")).unwrap_or_default();
    let added_fields =
        fields.split(',').map(str::trim).filter(|text| !text.is_empty()).map(field).collect::<Result<_, _>>()?;
    Ok(Some(Flatten { deletes, added_fields }))
}
