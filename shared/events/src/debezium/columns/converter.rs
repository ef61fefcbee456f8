//! From a column's text to its Connect value. Each column gets its converter once, from its type and the properties.

use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE};
use tidegate_core::ColumnType;
use tidegate_core::value::{self, ArrayText, Token};

use super::times::Unit;
use super::{hstore, numbers, pgvector, postgis, times};
use crate::connect::{Constant, Group, Writer};
use crate::json::JsonBuffer;
use crate::properties::{BinaryMode, DecimalMode, Properties, TimeMode};

pub enum Converter {
    Bool,
    Integer,
    Float,
    Double,
    Decimal { mode: DecimalMode, scale: Option<i16> },
    Money { mode: DecimalMode, digits: usize },
    Text,
    Uuid,
    Bytes(BinaryMode),
    OneBit,
    Bits,
    Date { as_text: bool },
    Time(Unit),
    TimeTz,
    Timestamp(Unit),
    TimestampTz { digits: u8 },
    Interval { as_text: bool },
    Point,
    Hstore { as_map: bool },
    Shape,
    Shapes,
    Vector(Box<Converter>),
    SparseVector,
    Array(Box<Converter>),
}

impl Converter {
    pub fn new(kind: &ColumnType, properties: &Properties) -> Self {
        let unit = |precision: u8, is_time: bool| match properties.times {
            TimeMode::AdaptiveTimeMicroseconds if is_time => Unit::Micros,
            TimeMode::Adaptive | TimeMode::AdaptiveTimeMicroseconds if precision <= 3 => Unit::Millis,
            TimeMode::Adaptive | TimeMode::AdaptiveTimeMicroseconds | TimeMode::Microseconds => Unit::Micros,
            TimeMode::Connect => Unit::Millis,
            TimeMode::Nanoseconds => Unit::Nanos,
            TimeMode::IsoString => Unit::Iso,
        };
        match kind {
            ColumnType::Bool => Self::Bool,
            ColumnType::Int16 | ColumnType::Int32 | ColumnType::Int64 => Self::Integer,
            ColumnType::Float32 => Self::Float,
            ColumnType::Float64 => Self::Double,
            ColumnType::Decimal { scale, .. } => Self::Decimal { mode: properties.decimals, scale: Some(*scale) },
            ColumnType::Numeric => Self::Decimal { mode: properties.decimals, scale: None },
            ColumnType::Money => Self::Money { mode: properties.decimals, digits: properties.money_digits },
            ColumnType::Uuid => Self::Uuid,
            ColumnType::Bytes => Self::Bytes(properties.binary),
            ColumnType::Bits { length: Some(1) } => Self::OneBit,
            ColumnType::Bits { .. } => Self::Bits,
            ColumnType::Date => Self::Date { as_text: properties.times == TimeMode::IsoString },
            ColumnType::Time { precision } => Self::Time(unit(*precision, true)),
            ColumnType::TimeTz => Self::TimeTz,
            ColumnType::Timestamp { precision } => Self::Timestamp(unit(*precision, false)),
            ColumnType::TimestampTz { precision } => Self::TimestampTz { digits: *precision },
            ColumnType::Interval => Self::Interval { as_text: properties.intervals_as_text },
            ColumnType::Point => Self::Point,
            ColumnType::Hstore => Self::Hstore { as_map: properties.hstore_as_map },
            ColumnType::Geometry | ColumnType::Geography => Self::Shape,
            ColumnType::Shapes(_) => Self::Shapes,
            ColumnType::Vector => Self::Vector(Box::new(Self::Double)),
            ColumnType::HalfVector => Self::Vector(Box::new(Self::Float)),
            ColumnType::SparseVector => Self::SparseVector,
            ColumnType::Array(element) => Self::Array(Box::new(Self::new(element, properties))),
            _ => Self::Text,
        }
    }

    /// `None` for text that the type cannot have.
    #[inline]
    pub fn write(&self, out: &mut impl Writer, text: &[u8]) -> Option<()> {
        match self {
            Self::Text | Self::Uuid => out.string(std::str::from_utf8(text).ok()?),
            Self::Integer => out.digits(value::integer(text)?, text),
            Self::Bool => out.boolean(value::boolean(text)?),
            Self::Float => out.float(value::float(text)?),
            Self::Double => out.double(value::float(text)?),
            Self::Decimal { mode, scale } => numbers::decimal(out, text, *mode, *scale)?,
            Self::Money { mode, digits } => numbers::money(out, text, *mode, *digits)?,
            Self::Bytes(mode) => {
                let mut bytes = Vec::new();
                value::bytes(text, &mut bytes)?;
                binary(out, &bytes, *mode);
            }
            Self::OneBit => out.boolean(text == b"1"),
            Self::Bits => numbers::bits(out, text)?,
            Self::Date { as_text } => times::date(out, text, *as_text)?,
            Self::Time(unit) => times::time(out, text, *unit)?,
            Self::TimeTz => times::time_with_zone(out, text)?,
            Self::Timestamp(unit) => times::timestamp(out, text, *unit, None)?,
            Self::TimestampTz { digits } => times::timestamp(out, text, Unit::Iso, Some(*digits))?,
            Self::Interval { as_text } => times::interval(out, text, *as_text)?,
            Self::Point => postgis::point(out, text)?,
            Self::Hstore { as_map: true } => hstore::map(out, text)?,
            Self::Hstore { as_map: false } => hstore::json_text(out, text)?,
            Self::Shape => postgis::shape(out, text)?,
            Self::Shapes => Self::Shape.write_array(out, &postgis::with_commas(text))?,
            Self::Vector(number) => pgvector::dense(out, text, |out, text| number.write(out, text))?,
            Self::SparseVector => pgvector::sparse(out, text)?,
            Self::Array(element) => element.write_array(out, text)?,
        }
        Some(())
    }

    fn write_array(&self, out: &mut impl Writer, text: &[u8]) -> Option<()> {
        for (index, token) in ArrayText::new(text)?.enumerate() {
            if index > 0 && token != Token::Close {
                out.item();
            }
            match token {
                Token::Open => out.open(Group::Array),
                Token::Close => out.close(Group::Array),
                Token::Null => out.null(),
                Token::Element(element) => self.write(out, &element)?,
                Token::Malformed => return None,
            }
        }
        Some(())
    }

    pub fn has_sparse_vectors(&self) -> bool {
        match self {
            Self::Array(element) => element.has_sparse_vectors(),
            _ => matches!(self, Self::SparseVector),
        }
    }

    pub fn constant(&self, text: &str) -> Option<Constant> {
        Constant::try_of(|out| self.write(out, text.as_bytes()))
    }

    /// What stands for a NOT NULL column that an old row does not have.
    pub fn zero(&self) -> Option<Constant> {
        let text = match self {
            Self::Array(_) | Self::Shapes => "{}",
            Self::Shape => postgis::EMPTY_COLLECTION,
            Self::Vector(_) => "[]",
            Self::SparseVector => "{}/0",
            Self::Bool => "f",
            Self::Text | Self::Uuid | Self::Bits | Self::Hstore { .. } => "",
            Self::Bytes(_) => "\\x",
            Self::Date { .. } => "1970-01-01",
            Self::Time(_) | Self::Interval { .. } => "00:00:00",
            Self::TimeTz => "00:00:00+00",
            Self::Timestamp(_) => "1970-01-01 00:00:00",
            Self::TimestampTz { .. } => return Some("1970-01-01T00:00:00Z".into()),
            Self::Point => "(0,0)",
            _ => "0",
        };
        self.constant(text)
    }
}

pub fn binary(out: &mut impl Writer, bytes: &[u8], mode: BinaryMode) {
    match mode {
        BinaryMode::Bytes => out.bytes(bytes),
        BinaryMode::Base64 => out.plain_string(|text| text.base64(&BASE64_STANDARD, bytes)),
        BinaryMode::Base64UrlSafe => out.plain_string(|text| text.base64(&BASE64_URL_SAFE, bytes)),
        BinaryMode::Hex => out.string(&faster_hex::hex_string(bytes)),
    }
}
