//! A column's default, as far as Debezium can tell it from the catalog's expression.

use tidegate_core::{Column, ColumnType};

use super::converter::Converter;
use crate::connect::Constant;
use crate::properties::DecimalMode;

/// A call such as `now()` has no one value, and Debezium puts a zero of the type in its place.
pub fn default_of(column: &Column, converter: &Converter) -> Option<Constant> {
    let expression = column.default.as_deref()?;
    let is_call = expression.ends_with(')') && !expression.starts_with('\'') || expression.starts_with("CURRENT_");
    match (&column.kind, literal(expression)) {
        // It is a struct, and Connect cannot read a schema that has a default for one.
        _ if matches!(converter, Converter::Decimal { mode: DecimalMode::Precise, scale: None }) => None,
        (ColumnType::Array(_) | ColumnType::Bytes | ColumnType::Point | ColumnType::Hstore, _) => None,
        (ColumnType::Geometry | ColumnType::Geography | ColumnType::Shapes(_), _) => None,
        (ColumnType::Vector | ColumnType::HalfVector | ColumnType::SparseVector, _) => None,
        (_, Some(text)) => converter.constant(&text),
        (_, None) if !is_call => None,
        (ColumnType::Uuid, None) => converter.constant("00000000-0000-0000-0000-000000000000"),
        (ColumnType::Json, None) => converter.constant("{}"),
        (ColumnType::TimestampTz { .. }, None) => converter.constant("1970-01-01 00:00:00+00"),
        _ => converter.zero(),
    }
}

/// The text of `3`, `true` or `'it''s'::text`.
fn literal(expression: &str) -> Option<String> {
    match expression {
        "true" | "false" => Some(expression[..1].to_owned()),
        _ if expression.bytes().all(|byte| byte.is_ascii_digit() || byte == b'.') => Some(expression.to_owned()),
        _ => Some(expression.strip_prefix('\'')?.rsplit_once("'::")?.0.replace("''", "'")),
    }
}
