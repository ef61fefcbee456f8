//! The types that the lake stores, and their names in Arrow, Hive and the manifest.

use std::collections::HashMap;
use std::sync::Arc;

use arrow_schema::{DataType, Field, TimeUnit, extension};
use parquet::arrow::PARQUET_FIELD_ID_META_KEY;
use serde::{Deserialize, Deserializer, Serialize};
use tidegate_core::ColumnType;

const MAX_DECIMAL_DIGITS: i32 = 38;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum LakeType {
    Bool,
    Int,
    Long,
    Float,
    Double,
    Decimal {
        #[serde(deserialize_with = "digits")]
        precision: u8,
        #[serde(deserialize_with = "digits")]
        scale: u8,
    },
    Date,
    Time,
    Timestamp,
    TimestampTz,
    Uuid,
    Binary,
    Text,
    List(Box<LakeType>),
}

/// They become exponents.
fn digits<'de, D: Deserializer<'de>>(input: D) -> Result<u8, D::Error> {
    let count = Some(u8::deserialize(input)?).filter(|&count| i32::from(count) <= MAX_DECIMAL_DIGITS);
    count.ok_or_else(|| serde::de::Error::custom("a decimal has too many digits"))
}

impl LakeType {
    pub fn of(source: &ColumnType) -> Self {
        match source {
            ColumnType::Bool => Self::Bool,
            ColumnType::Int16 | ColumnType::Int32 => Self::Int,
            ColumnType::Int64 => Self::Long,
            ColumnType::Float32 => Self::Float,
            ColumnType::Float64 => Self::Double,
            &ColumnType::Decimal { precision, scale } => {
                // Parquet's scale lies between 0 and the precision; Postgres's need not.
                let (precision, scale) = (i32::from(precision), i32::from(scale));
                match (precision - scale.min(0)).max(scale) {
                    digits @ 1..=MAX_DECIMAL_DIGITS => {
                        Self::Decimal { precision: digits as u8, scale: scale.max(0) as u8 }
                    }
                    _ => Self::Text,
                }
            }
            ColumnType::Date => Self::Date,
            ColumnType::Time { .. } => Self::Time,
            ColumnType::Timestamp { .. } => Self::Timestamp,
            ColumnType::TimestampTz { .. } => Self::TimestampTz,
            ColumnType::Uuid => Self::Uuid,
            ColumnType::Bytes => Self::Binary,
            ColumnType::Array(element) => Self::List(Box::new(Self::of(element))),
            _ => Self::Text,
        }
    }

    /// Whether it has all of `other`'s values, stored in the same way.
    pub fn holds(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Decimal { precision, scale }, Self::Decimal { precision: fewer, scale: same }) => {
                precision >= fewer && scale == same
            }
            (Self::List(element), Self::List(other)) => element.holds(other),
            _ => self == other,
        }
    }

    /// Whether `earlier`'s values can be read as those that Postgres makes of them when it changes a column to this type.
    pub fn takes(&self, earlier: &Self) -> bool {
        let has_room = |digits: u8, places: u8| match *self {
            Self::Decimal { precision, scale } => scale >= places && precision.saturating_sub(scale) >= digits,
            _ => false,
        };
        match *earlier {
            _ if self.common_with(earlier).as_ref() == Some(self) => true,
            Self::Timestamp => *self == Self::TimestampTz,
            Self::Int => matches!(self, Self::Text | Self::Double) || has_room(10, 0),
            Self::Long => *self == Self::Text || has_room(19, 0),
            Self::Decimal { precision, scale } => has_room(precision.saturating_sub(scale), scale),
            _ => false,
        }
    }

    /// Whether a value has the same key under both types.
    pub fn keys_like(&self, earlier: &Self) -> bool {
        self.holds(earlier) || matches!((earlier, self), (Self::Int, Self::Long) | (Self::Timestamp, Self::TimestampTz))
    }

    /// The type as which engines can read files of both.
    pub fn common_with(&self, other: &Self) -> Option<Self> {
        match (self, other) {
            (Self::Int, Self::Long) | (Self::Long, Self::Int) => Some(Self::Long),
            (Self::Float, Self::Double) | (Self::Double, Self::Float) => Some(Self::Double),
            _ if self.holds(other) => Some(self.clone()),
            _ => other.holds(self).then(|| other.clone()),
        }
    }

    /// Whether the source's type has values that it cannot hold, which go to `__exact`.
    pub fn has_misfits(&self) -> bool {
        matches!(self, Self::Decimal { .. } | Self::Time | Self::Timestamp | Self::TimestampTz | Self::List(_))
    }

    /// Itself, unless it is a list.
    pub fn element(&self) -> &Self {
        if let Self::List(element) = self { element } else { self }
    }

    /// A list's element takes the id after its own.
    pub fn field_ids(&self) -> i32 {
        if matches!(self, Self::List(_)) { 2 } else { 1 }
    }

    pub fn field(&self, name: &str, id: i32) -> Field {
        let data_type = match self {
            Self::Bool => DataType::Boolean,
            Self::Int => DataType::Int32,
            Self::Long => DataType::Int64,
            Self::Float => DataType::Float32,
            Self::Double => DataType::Float64,
            &Self::Decimal { precision, scale } => DataType::Decimal128(precision, scale as i8),
            Self::Date => DataType::Date32,
            Self::Time => DataType::Time64(TimeUnit::Microsecond),
            Self::Timestamp => DataType::Timestamp(TimeUnit::Microsecond, None),
            Self::TimestampTz => DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into())),
            Self::Uuid => DataType::FixedSizeBinary(16),
            Self::Binary => DataType::Binary,
            Self::Text => DataType::Utf8,
            Self::List(element) => DataType::List(Arc::new(element.field("element", id + 1))),
        };
        let metadata = HashMap::from([(PARQUET_FIELD_ID_META_KEY.to_owned(), id.to_string())]);
        let field = Field::new(name, data_type, true).with_metadata(metadata);
        if *self == Self::Uuid { field.with_extension_type(extension::Uuid) } else { field }
    }

    /// Hive has no time and no UUID, so those are named by what the file physically holds.
    pub fn hive(&self) -> String {
        match self {
            Self::Bool => "boolean".into(),
            Self::Int => "int".into(),
            Self::Long | Self::Time => "bigint".into(),
            Self::Float => "float".into(),
            Self::Double => "double".into(),
            Self::Decimal { precision, scale } => format!("decimal({precision},{scale})"),
            Self::Date => "date".into(),
            Self::Timestamp | Self::TimestampTz => "timestamp".into(),
            Self::Uuid | Self::Binary => "binary".into(),
            Self::Text => "string".into(),
            Self::List(element) => format!("array<{}>", element.hive()),
        }
    }

    /// For an engine that gets the value from Iceberg or a view, and so sees a time or a UUID as such.
    pub fn hive_of_value(&self) -> String {
        match self {
            Self::Time | Self::Uuid => "string".into(),
            Self::List(element) => format!("array<{}>", element.hive_of_value()),
            _ => self.hive(),
        }
    }

    pub fn manifest_name(&self) -> &'static str {
        match self {
            Self::Bool => "BOOLEAN",
            Self::Int => "INT32",
            Self::Long => "INT64",
            Self::Float => "FLOAT",
            Self::Double => "DOUBLE",
            Self::Decimal { .. } => "DECIMAL",
            Self::Date => "DATE",
            Self::Time => "TIME_MICROS",
            Self::Timestamp | Self::TimestampTz => "TIMESTAMP_MICROS",
            Self::Uuid => "UUID",
            Self::Binary => "BYTE_ARRAY",
            Self::Text => "UTF8",
            Self::List(_) => "LIST",
        }
    }
}
