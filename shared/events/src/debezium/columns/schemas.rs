//! The Connect schema of each type of column.

use tidegate_core::{Column, ColumnType};

use super::converter::Converter;
use super::times::Unit;
use crate::connect::{Schema, Type};
use crate::properties::{BinaryMode, DecimalMode};

/// What a column's schema depends on, beside its type.
#[derive(Clone, Copy)]
pub struct Style {
    /// `time.precision.mode=connect`
    pub connect_times: bool,
    pub sparse_index: SparseIndex,
}

/// The type of a sparse vector's indexes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum SparseIndex {
    /// Debezium's.
    Int16,
    Int32,
}

pub fn logical(kind: Type, name: &str) -> Schema {
    kind.required().named(&format!("io.debezium.{name}"), 1)
}

fn connect(kind: Type, name: &str) -> Schema {
    kind.required().named(&format!("org.apache.kafka.connect.data.{name}"), 1)
}

pub fn binary_type(mode: BinaryMode) -> Type {
    if mode == BinaryMode::Bytes { Type::Bytes } else { Type::String }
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
            Type::array(of_type(element, type_name.trim_end_matches("[]"), converter, style).optional(true)).required()
        }
        (_, ColumnType::Shapes(element)) => Type::array(shape(element).optional(true)).required(),
        (Converter::Shape, _) => shape(kind),
        (_, ColumnType::Vector) => logical(Type::array(Type::Float64.required()), "data.DoubleVector"),
        (_, ColumnType::HalfVector) => logical(Type::array(Type::Float32.required()), "data.FloatVector"),
        (Converter::SparseVector, _) => {
            let index = if style.sparse_index == SparseIndex::Int16 { Type::Int16 } else { Type::Int32 }.required();
            let entries = Type::map(index.clone(), Type::Float64.required()).required();
            let parts = Type::structure([("dimensions", index), ("vector", entries)]);
            logical(parts, "data.SparseDoubleVector").with_doc("Sparse double vector")
        }
        (Converter::Bool | Converter::OneBit, _) => Type::Boolean.required(),
        (Converter::Integer, ColumnType::Int16) => Type::Int16.required(),
        (Converter::Integer, ColumnType::Int32) => Type::Int32.required(),
        (Converter::Integer, _) => Type::Int64.required(),
        (Converter::Float, _) => Type::Float32.required(),
        (
            Converter::Double
            | Converter::Decimal { mode: DecimalMode::Double, .. }
            | Converter::Money { mode: DecimalMode::Double, .. },
            _,
        ) => Type::Float64.required(),
        (Converter::Decimal { mode: DecimalMode::Precise, .. }, ColumnType::Decimal { precision, scale }) => {
            connect(Type::Bytes, "Decimal")
                .with_parameter("scale", scale)
                .with_parameter("connect.decimal.precision", precision)
        }
        (Converter::Decimal { mode: DecimalMode::Precise, .. }, _) => {
            let parts = Type::structure([("scale", Type::Int32.required()), ("value", Type::Bytes.required())]);
            logical(parts, "data.VariableScaleDecimal").with_doc("Variable scaled decimal")
        }
        (Converter::Money { mode: DecimalMode::Precise, digits }, _) => {
            connect(Type::Bytes, "Decimal").with_parameter("scale", digits)
        }
        (Converter::Bytes(BinaryMode::Bytes), _) => Type::Bytes.required(),
        (Converter::Bits, ColumnType::Bits { length }) => {
            logical(Type::Bytes, "data.Bits").with_parameter("length", length.unwrap_or(i32::MAX as u32))
        }
        (Converter::Date { .. }, _) if connect_times => connect(Type::Int32, "Date"),
        (Converter::Time(_), _) if connect_times => connect(Type::Int32, "Time"),
        (Converter::Timestamp(_), _) if connect_times => connect(Type::Int64, "Timestamp"),
        (Converter::Date { as_text: true }, _) => logical(Type::String, "time.IsoDate"),
        (Converter::Date { .. }, _) => logical(Type::Int32, "time.Date"),
        (Converter::Time(Unit::Millis), _) => logical(Type::Int32, "time.Time"),
        (Converter::Time(unit), _) => in_unit(*unit, "Time"),
        (Converter::Timestamp(unit), _) => in_unit(*unit, "Timestamp"),
        (Converter::TimeTz, _) => logical(Type::String, "time.ZonedTime"),
        (Converter::TimestampTz { .. }, _) => logical(Type::String, "time.ZonedTimestamp"),
        (Converter::Interval { as_text: true }, _) => logical(Type::String, "time.Interval"),
        (Converter::Interval { .. }, _) => logical(Type::Int64, "time.MicroDuration"),
        (Converter::Point, _) => {
            let parts = [
                ("x", Type::Float64.required()),
                ("y", Type::Float64.required()),
                ("wkb", Type::Bytes.optional()),
                ("srid", Type::Int32.optional()),
            ];
            logical(Type::structure(parts), "data.geometry.Point").with_doc("Geometry (POINT)")
        }
        (Converter::Hstore { as_map: true }, _) => {
            Type::map(Type::String.required(), Type::String.optional()).required()
        }
        (_, ColumnType::Json | ColumnType::Hstore) => Schema::json_text(),
        (_, ColumnType::Uuid) => logical(Type::String, "data.Uuid"),
        (_, ColumnType::Xml) => logical(Type::String, "data.Xml"),
        (_, ColumnType::Enum(labels)) => logical(Type::String, "data.Enum").with_parameter(
            "allowed",
            labels.iter().map(|label| label.replace(',', "\\,")).collect::<Vec<_>>().join(","),
        ),
        _ if type_name.ends_with(".ltree") => logical(Type::String, "data.Ltree"),
        _ if type_name == "tsvector" => logical(Type::String, "data.Tsvector"),
        _ => Type::String.required(),
    }
}

fn shape(kind: &ColumnType) -> Schema {
    let name = if *kind == ColumnType::Geography { "Geography" } else { "Geometry" };
    let parts = Type::structure([("wkb", Type::Bytes.required()), ("srid", Type::Int32.optional())]);
    logical(parts, &format!("data.geometry.{name}")).with_doc(name)
}

fn in_unit(unit: Unit, name: &str) -> Schema {
    match unit {
        Unit::Millis => logical(Type::Int64, &format!("time.{name}")),
        Unit::Micros => logical(Type::Int64, &format!("time.Micro{name}")),
        Unit::Nanos => logical(Type::Int64, &format!("time.Nano{name}")),
        Unit::Iso => logical(Type::String, &format!("time.Iso{name}")),
    }
}
