//! A MongoDB document as a struct.

use bson::RawBsonRef;
use tidegate_core::limits::DEEPEST_DOCUMENT;
use tidegate_core::value::Dialect;

use super::{Datum, Origin, check_distinct, shape};
use crate::connect::{Adjustment, Layout};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Arrays {
    Typed,
    /// With fields `_0`, `_1` and so on, whose types may differ.
    Structs,
    /// One that no schema can describe is Extended JSON: within the value itself, or else as a string.
    TypedOrJson {
        is_embedded: bool,
    },
}

#[derive(Clone, Copy, Debug)]
pub struct BsonReader {
    pub arrays: Arrays,
    pub names: Adjustment,
    /// Debezium passes keys and updated fields through relaxed JSON, where a small long becomes an int.
    pub narrows: bool,
}

impl BsonReader {
    pub const PLAIN: Self = Self { arrays: Arrays::Typed, names: Adjustment::None, narrows: false };

    pub fn narrowing(self, narrows: bool) -> Self {
        Self { narrows, ..self }
    }

    /// The error says why it has no schema, and quotes no value.
    pub fn layout<S>(self, members: &[(&str, RawBsonRef<'_>)], name: Option<&str>) -> Result<Layout<S>, String> {
        Ok(self.structure(members, 0)?.into_layout(name, Origin::Bson)?.optional(false))
    }

    /// Nothing, unless it is a document.
    pub fn members(value: RawBsonRef<'_>) -> Result<Vec<(&str, RawBsonRef<'_>)>, String> {
        let members = value.as_document().into_iter().flatten();
        members.map(|member| member.map(|(name, value)| (name.as_str(), value)).map_err(malformed)).collect()
    }

    fn structure(self, members: &[(&str, RawBsonRef<'_>)], depth: usize) -> Result<Datum, String> {
        let mut fields = Vec::new();
        for (name, value) in members.iter().filter(|(_, value)| *value != RawBsonRef::Undefined) {
            fields.push((self.names.field_name(name), self.datum(*value, depth + 1)?));
        }
        check_distinct(&fields).map(|()| Datum::Struct(fields))
    }

    fn datum(self, value: RawBsonRef<'_>, depth: usize) -> Result<Datum, String> {
        if depth > DEEPEST_DOCUMENT {
            return Err(format!("it is nested more than {DEEPEST_DOCUMENT} levels deep"));
        }
        Ok(match value {
            RawBsonRef::Null | RawBsonRef::Undefined => Datum::Null,
            RawBsonRef::Boolean(value) => Datum::Boolean(value),
            RawBsonRef::Int32(value) => Datum::Int32(value),
            RawBsonRef::Int64(value) if self.narrows => value.try_into().map_or(Datum::Int64(value), Datum::Int32),
            RawBsonRef::Int64(value) => Datum::Int64(value),
            RawBsonRef::Double(value) => Datum::Double(value),
            RawBsonRef::String(text) | RawBsonRef::JavaScriptCode(text) | RawBsonRef::Symbol(text) => {
                Datum::String(text.to_owned())
            }
            RawBsonRef::ObjectId(id) => Datum::String(id.to_hex()),
            RawBsonRef::Decimal128(number) => Datum::String(number.to_string()),
            RawBsonRef::Binary(binary) => Datum::Bytes(binary.bytes.to_vec()),
            RawBsonRef::DateTime(time) => Datum::Timestamp(time.timestamp_millis()),
            RawBsonRef::Timestamp(stamp) => Datum::Timestamp(i64::from(stamp.time) * 1000),
            RawBsonRef::RegularExpression(regex) => Datum::Regex(regex.pattern.to_string(), regex.options.to_string()),
            RawBsonRef::Document(_) => self.structure(&Self::members(value)?, depth)?,
            RawBsonRef::Array(items) => {
                let items = items.into_iter().map(|item| self.datum(item.map_err(malformed)?, depth + 1));
                let items: Vec<_> = items.collect::<Result<_, _>>()?;
                match self.arrays {
                    Arrays::Typed => Datum::Array(items),
                    Arrays::TypedOrJson { is_embedded } => match shape::of(&Vec::from_iter(&items), None, Origin::Bson)
                    {
                        Ok(_) => Datum::Array(items),
                        Err(_) => {
                            let json = Dialect::RELAXED.render(value).ok_or_else(|| malformed(()))?;
                            if is_embedded { Datum::Json(json) } else { Datum::String(json) }
                        }
                    },
                    Arrays::Structs if items.is_empty() => Datum::NoItems,
                    Arrays::Structs => Datum::Struct((0..).map(|index: u32| format!("_{index}")).zip(items).collect()),
                }
            }
            // Debezium has no type for these, and fails.
            RawBsonRef::JavaScriptCodeWithScope(_)
            | RawBsonRef::DbPointer(_)
            | RawBsonRef::MinKey
            | RawBsonRef::MaxKey => Datum::String(Dialect::RELAXED.render(value).ok_or_else(|| malformed(()))?),
        })
    }
}

fn malformed<E>(_: E) -> String {
    "its BSON is malformed, or has a string that is not UTF-8".to_owned()
}
