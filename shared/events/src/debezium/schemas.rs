//! Kafka Connect's schemas, as its JSON converter writes them beside each payload.

use tidegate_core::{Column, ColumnType};

use super::converter::Converter;
use super::times::Unit;
use crate::json::quoted;
use crate::properties::{BinaryMode, DecimalMode};

#[derive(Clone, Default)]
pub struct Schema {
    /// The type, and what it is made of.
    shape: String,
    optional: bool,
    name: Option<String>,
    version: Option<u8>,
    doc: Option<&'static str>,
    parameters: Vec<(&'static str, String)>,
    default: Option<String>,
}

impl Schema {
    pub fn of(kind: &str) -> Self {
        Self { shape: format!("\"type\":\"{kind}\""), ..Self::default() }
    }

    pub fn structure<'a>(fields: impl IntoIterator<Item = (&'a str, Schema)>) -> Self {
        let fields: Vec<_> = fields.into_iter().map(|(name, schema)| schema.render(Some(name))).collect();
        Self { shape: format!("\"type\":\"struct\",\"fields\":[{}]", fields.join(",")), ..Self::default() }
    }

    pub fn array(items: &Schema) -> Self {
        Self { shape: format!("\"type\":\"array\",\"items\":{}", items.render(None)), ..Self::default() }
    }

    fn map(keys: &Schema, values: &Schema) -> Self {
        let shape = format!("\"type\":\"map\",\"keys\":{},\"values\":{}", keys.render(None), values.render(None));
        Self { shape, ..Self::default() }
    }

    pub fn optional(self, optional: bool) -> Self {
        Self { optional, ..self }
    }

    pub fn named(self, name: &str, version: impl Into<Option<u8>>) -> Self {
        Self { name: Some(name.to_owned()), version: version.into(), ..self }
    }

    pub fn with(mut self, parameter: &'static str, value: impl ToString) -> Self {
        self.parameters.push((parameter, value.to_string()));
        self
    }

    pub fn default_json(self, default: Option<String>) -> Self {
        Self { default, ..self }
    }

    fn render(&self, field: Option<&str>) -> String {
        let parameters: Vec<_> =
            self.parameters.iter().map(|(name, value)| format!("\"{name}\":{}", quoted(value))).collect();
        let members = [
            ("name", self.name.as_deref().map(quoted)),
            ("version", self.version.map(|version| version.to_string())),
            ("doc", self.doc.map(quoted)),
            ("parameters", (!parameters.is_empty()).then(|| format!("{{{}}}", parameters.join(",")))),
            ("default", self.default.clone()),
            ("field", field.map(quoted)),
        ];
        let members: String =
            members.iter().filter_map(|(name, value)| Some(format!(",\"{name}\":{}", value.as_ref()?))).collect();
        format!("{{{},\"optional\":{}{members}}}", self.shape, self.optional)
    }
}

/// What goes around a payload: its schema, if those are enabled.
#[derive(Clone, Default)]
pub struct Wrapper(Option<String>);

impl Wrapper {
    pub fn new(is_enabled: bool, schema: impl FnOnce() -> Schema) -> Self {
        Self(is_enabled.then(|| format!("{{\"schema\":{},\"payload\":", schema().render(None))))
    }

    #[inline]
    pub fn around<T>(&self, out: &mut Vec<u8>, payload: impl FnOnce(&mut Vec<u8>) -> T) -> T {
        out.extend_from_slice(self.0.as_deref().unwrap_or_default().as_bytes());
        let outcome = payload(out);
        out.extend(self.0.as_ref().map(|_| b'}'));
        outcome
    }
}

pub fn required(kind: &str) -> Schema {
    Schema::of(kind)
}

pub fn optional(kind: &str) -> Schema {
    Schema::of(kind).optional(true)
}

fn logical(kind: &str, name: &str) -> Schema {
    Schema::of(kind).named(&format!("io.debezium.{name}"), 1)
}

fn connect(kind: &str, name: &str) -> Schema {
    Schema::of(kind).named(&format!("org.apache.kafka.connect.data.{name}"), 1)
}

pub fn json_text() -> Schema {
    logical("string", "data.Json")
}

/// What a column's schema depends on, beside its type.
#[derive(Clone, Copy)]
pub struct Style {
    /// `time.precision.mode=connect`
    pub connect_times: bool,
    /// The type of a sparse vector's indexes.
    pub sparse_index: &'static str,
}

pub fn of_column(column: &Column, converter: &Converter, style: Style) -> Schema {
    // Debezium's geometry is optional even in a NOT NULL column.
    let is_optional = column.nullable || column.kind == ColumnType::Geometry;
    of_type(&column.kind, &column.type_name, converter, style).optional(is_optional)
}

fn of_type(kind: &ColumnType, type_name: &str, converter: &Converter, style: Style) -> Schema {
    let connect_times = style.connect_times;
    match (converter, kind) {
        (Converter::Array(converter), ColumnType::Array(element)) => {
            Schema::array(&of_type(element, type_name.trim_end_matches("[]"), converter, style).optional(true))
        }
        (_, ColumnType::Shapes(element)) => Schema::array(&shape(element).optional(true)),
        (Converter::Shape, _) => shape(kind),
        (_, ColumnType::Vector) => Schema::array(&required("double")).named("io.debezium.data.DoubleVector", 1),
        (_, ColumnType::HalfVector) => Schema::array(&required("float")).named("io.debezium.data.FloatVector", 1),
        (Converter::SparseVector, _) => {
            let index = required(style.sparse_index);
            let entries = Schema::map(&index, &required("double"));
            let parts = Schema::structure([("dimensions", index), ("vector", entries)]);
            Schema { doc: Some("Sparse double vector"), ..parts.named("io.debezium.data.SparseDoubleVector", 1) }
        }
        (Converter::Bool | Converter::OneBit, _) => Schema::of("boolean"),
        (Converter::Integer, ColumnType::Int16) => Schema::of("int16"),
        (Converter::Integer, ColumnType::Int32) => Schema::of("int32"),
        (Converter::Integer, _) => Schema::of("int64"),
        (Converter::Float, _) => Schema::of("float"),
        (
            Converter::Double
            | Converter::Decimal { mode: DecimalMode::Double, .. }
            | Converter::Money { mode: DecimalMode::Double, .. },
            _,
        ) => Schema::of("double"),
        (Converter::Decimal { mode: DecimalMode::Precise, .. }, ColumnType::Decimal { precision, scale }) => {
            connect("bytes", "Decimal").with("scale", scale).with("connect.decimal.precision", precision)
        }
        (Converter::Decimal { mode: DecimalMode::Precise, .. }, _) => {
            let parts = Schema::structure([("scale", required("int32")), ("value", required("bytes"))]);
            Schema { doc: Some("Variable scaled decimal"), ..parts.named("io.debezium.data.VariableScaleDecimal", 1) }
        }
        (Converter::Money { mode: DecimalMode::Precise, digits }, _) => {
            connect("bytes", "Decimal").with("scale", digits)
        }
        (Converter::Bytes(BinaryMode::Bytes), _) => Schema::of("bytes"),
        (Converter::Bits, ColumnType::Bits { length }) => {
            logical("bytes", "data.Bits").with("length", length.unwrap_or(i32::MAX as u32))
        }
        (Converter::Date { .. }, _) if connect_times => connect("int32", "Date"),
        (Converter::Time(_), _) if connect_times => connect("int32", "Time"),
        (Converter::Timestamp(_), _) if connect_times => connect("int64", "Timestamp"),
        (Converter::Date { as_text: true }, _) => logical("string", "time.IsoDate"),
        (Converter::Date { .. }, _) => logical("int32", "time.Date"),
        (Converter::Time(Unit::Millis), _) => logical("int32", "time.Time"),
        (Converter::Time(unit), _) => in_unit(*unit, "Time"),
        (Converter::Timestamp(unit), _) => in_unit(*unit, "Timestamp"),
        (Converter::TimeTz, _) => logical("string", "time.ZonedTime"),
        (Converter::TimestampTz { .. }, _) => logical("string", "time.ZonedTimestamp"),
        (Converter::Interval { as_text: true }, _) => logical("string", "time.Interval"),
        (Converter::Interval { .. }, _) => logical("int64", "time.MicroDuration"),
        (Converter::Point, _) => {
            let parts = [
                ("x", required("double")),
                ("y", required("double")),
                ("wkb", optional("bytes")),
                ("srid", optional("int32")),
            ];
            Schema {
                doc: Some("Geometry (POINT)"),
                ..Schema::structure(parts).named("io.debezium.data.geometry.Point", 1)
            }
        }
        (Converter::Hstore { as_map: true }, _) => Schema::map(&required("string"), &optional("string")),
        (_, ColumnType::Json | ColumnType::Hstore) => json_text(),
        (_, ColumnType::Uuid) => logical("string", "data.Uuid"),
        (_, ColumnType::Xml) => logical("string", "data.Xml"),
        (_, ColumnType::Enum(labels)) => logical("string", "data.Enum")
            .with("allowed", labels.iter().map(|label| label.replace(',', "\\,")).collect::<Vec<_>>().join(",")),
        _ if type_name.ends_with(".ltree") => logical("string", "data.Ltree"),
        _ if type_name == "tsvector" => logical("string", "data.Tsvector"),
        _ => Schema::of("string"),
    }
}

fn shape(kind: &ColumnType) -> Schema {
    let name = if *kind == ColumnType::Geography { "Geography" } else { "Geometry" };
    let parts = Schema::structure([("wkb", required("bytes")), ("srid", optional("int32"))]);
    Schema { doc: Some(name), ..parts.named(&format!("io.debezium.data.geometry.{name}"), 1) }
}

fn in_unit(unit: Unit, name: &str) -> Schema {
    match unit {
        Unit::Millis => logical("int64", &format!("time.{name}")),
        Unit::Micros => logical("int64", &format!("time.Micro{name}")),
        Unit::Nanos => logical("int64", &format!("time.Nano{name}")),
        Unit::Iso => logical("string", &format!("time.Iso{name}")),
    }
}

/// The `source` block: the fields that all connectors have, then `own`.
pub fn source(name: &str, own: Vec<(&'static str, Schema)>) -> Schema {
    let snapshots = "true,first,first_in_data_collection,last_in_data_collection,last,false,incremental";
    let shared = [
        ("version", required("string")),
        ("connector", required("string")),
        ("name", required("string")),
        ("ts_ms", required("int64")),
        (
            "snapshot",
            logical("string", "data.Enum")
                .optional(true)
                .with("allowed", snapshots)
                .default_json(Some(quoted("false"))),
        ),
        ("db", required("string")),
        ("sequence", optional("string")),
        ("ts_us", optional("int64")),
        ("ts_ns", optional("int64")),
    ];
    Schema::structure(shared.into_iter().chain(own)).named(name, 1)
}

pub fn postgres_source() -> Schema {
    let own = vec![
        ("schema", required("string")),
        ("table", required("string")),
        ("txId", optional("int64")),
        ("lsn", optional("int64")),
        ("xmin", optional("int64")),
        ("origin", optional("string")),
        ("origin_lsn", optional("int64")),
    ];
    source("io.debezium.connector.postgresql.Source", own)
}

pub fn transaction_block() -> Schema {
    let fields =
        [("id", required("string")), ("total_order", required("int64")), ("data_collection_order", required("int64"))];
    Schema::structure(fields).optional(true).named("event.block", 1)
}
