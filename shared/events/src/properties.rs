//! Debezium's properties, by their own names and with their own defaults, except that schemas are off.

use std::collections::BTreeMap;

use regex_lite::{Regex, RegexBuilder};
use tidegate_core::text::did_you_mean;
use tidegate_core::{SnapshotMode, TableName};

use crate::codecs::Codecs;
use crate::codecs::json::Json;
use crate::transforms::Transform;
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
    pub snapshot: Option<SnapshotMode>,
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
    key_schemas: bool,
    value_schemas: bool,
    header_schemas: bool,
    /// `source.snapshot` for a change. It is "false" only by way of the default that the converter puts for null.
    pub(crate) not_a_snapshot: Option<&'static str>,
    pub(crate) transforms: Vec<Transform>,
    key_columns: Vec<(Regex, Vec<String>)>,
}

/// Takes properties off a list as they are asked for, so that what is left over is unknown.
struct Reader {
    given: BTreeMap<String, String>,
    known: Vec<String>,
}

impl Reader {
    fn text(&mut self, name: &str) -> Option<String> {
        self.known.push(name.to_owned());
        self.given.remove(name)
    }

    /// The first choice is the default.
    fn choice<T: Copy>(&mut self, name: &str, choices: &[(&str, T)]) -> Result<T, String> {
        let Some(given) = self.text(name) else { return Ok(choices[0].1) };
        let chosen = choices.iter().find(|(spelling, _)| spelling.eq_ignore_ascii_case(&given));
        chosen.map(|(_, value)| *value).ok_or_else(|| {
            let spellings: Vec<_> = choices.iter().map(|(spelling, _)| *spelling).collect();
            format!("{name} cannot be `{given}`; tidegate supports {}", spellings.join(", "))
        })
    }

    fn switch(&mut self, name: &str, default: bool) -> Result<bool, String> {
        let [off, on] = [("false", false), ("true", true)];
        self.choice(name, &if default { [on, off] } else { [off, on] })
    }
}

impl Properties {
    /// Of two with the same name, the first wins. The error names the property.
    pub fn parse(given: &[(String, String)]) -> Result<Self, String> {
        use {BinaryMode as B, DecimalMode as D, TimeMode as T};
        let mut reader = Reader { given: given.iter().rev().cloned().collect(), known: Vec::new() };
        let r = &mut reader;
        let (initial, never) = (Some(SnapshotMode::Initial), Some(SnapshotMode::Never));
        let (whole_documents, pre_images) = r.choice(
            "capture.mode",
            &[
                ("change_streams_update_full", (true, false)),
                ("change_streams", (false, false)),
                ("change_streams_with_pre_image", (false, true)),
                ("change_streams_update_full_with_pre_image", (true, true)),
            ],
        )?;
        let post_images_only = r.choice("capture.mode.full.update.type", &[("lookup", false), ("post_image", true)])?;
        let properties = Self {
            whole_documents,
            pre_images,
            post_images_only,
            native_events: false,
            topic_prefix: r.text("topic.prefix"),
            snapshot: match r.given.contains_key("snapshot.mode") {
                true => r.choice("snapshot.mode", &[("initial", initial), ("no_data", never), ("never", never)])?,
                false => r.text("snapshot.mode").and(None),
            },
            via_partition_root: r.switch("publish.via.partition.root", false)?,
            decimals: r.choice(
                "decimal.handling.mode",
                &[("precise", D::Precise), ("double", D::Double), ("string", D::String)],
            )?,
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
            )?,
            binary: r.choice(
                "binary.handling.mode",
                &[("bytes", B::Bytes), ("base64", B::Base64), ("base64-url-safe", B::Base64UrlSafe), ("hex", B::Hex)],
            )?,
            intervals_as_text: r.choice("interval.handling.mode", &[("numeric", false), ("string", true)])?,
            hstore_as_map: r.choice("hstore.handling.mode", &[("json", false), ("map", true)])?,
            money_digits: r.choice("money.fraction.digits", &[("2", 2), ("0", 0), ("1", 1), ("3", 3), ("4", 4)])?,
            tombstones: r.switch("tombstones.on.delete", true)?,
            placeholder: placeholder(r.text("unavailable.value.placeholder"))?,
            skipped: skipped(r.text("skipped.operations"))?,
            transaction_metadata: r.switch("provide.transaction.metadata", false)?,
            key_schemas: r.switch("key.converter.schemas.enable", false)?,
            value_schemas: r.switch("value.converter.schemas.enable", false)?,
            header_schemas: r.switch("header.converter.schemas.enable", false)?,
            not_a_snapshot: (!r.given.contains_key("value.converter.replace.null.with.default")).then_some("false"),
            transforms: transforms(r)?,
            key_columns: key_columns(&r.text("message.key.columns").unwrap_or_default())?,
        };
        // These have only one value that tidegate can honour.
        r.choice("plugin.name", &[("pgoutput", ())])?;
        for part in ["key", "value"] {
            r.choice(&format!("{part}.converter"), &[("org.apache.kafka.connect.json.JsonConverter", ())])?;
            r.choice(&format!("{part}.converter.replace.null.with.default"), &[("false", ())])?;
        }
        match reader.given.keys().next() {
            Some(name) => Err(format!(
                "there is no property `{name}`.{}",
                did_you_mean(name, reader.known.iter().map(String::as_str))
            )),
            None => Ok(properties),
        }
    }

    /// Fails for those that only Postgres's events support.
    pub fn check_for_documents(&self) -> Result<(), String> {
        match self.key_schemas || self.value_schemas || !self.transforms.is_empty() || !self.key_columns.is_empty() {
            true => Err("MongoDB's events have no schemas, transforms or message.key.columns".to_owned()),
            false => Ok(()),
        }
    }

    pub(crate) fn codecs(&self) -> Codecs<Json> {
        let [key, value, header] = [self.key_schemas, self.value_schemas, self.header_schemas].map(Json::new);
        Codecs { key, value, header }
    }

    /// Whether values are bare rows, which have no way to tell of a truncate.
    pub(crate) fn flattens(&self) -> bool {
        self.transforms.iter().any(|transform| matches!(transform, Transform::Flatten(_)))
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

fn transforms(reader: &mut Reader) -> Result<Vec<Transform>, String> {
    const CLASS: &str = "io.debezium.transforms.ExtractNewRecordState";
    let Some(alias) = reader.text("transforms") else { return Ok(Vec::new()) };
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
    )?;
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
    Ok(vec![Transform::Flatten(Flatten { deletes, added_fields })])
}
