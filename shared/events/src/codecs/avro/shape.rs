//! As much of a schema as it takes to write a value in Avro's binary encoding.

use crate::connect::{Schema, Type};

pub struct Shape {
    pub kind: Kind,
    pub null: Null,
}

pub enum Kind {
    Boolean,
    Integer {
        least: i64,
        most: i64,
    },
    Float,
    Double,
    String,
    Bytes,
    /// With no length before them.
    RawBytes,
    Array(Box<Shape>),
    Map(Box<Shape>),
    Record(Vec<Shape>),
    /// No value fits it.
    Nothing,
}

/// Where null is in the value's union.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Null {
    Forbidden,
    First,
    /// A union's default is of its first type.
    Second,
    /// There is no union: a null leaves the whole key or value out.
    Outside,
}

impl Shape {
    pub const NOTHING: Self = Self { kind: Kind::Nothing, null: Null::Forbidden };

    pub fn of(schema: &Schema) -> Self {
        Self { kind: Kind::of(&schema.kind), null: Null::of(schema) }
    }
}

impl Null {
    pub fn of(schema: &Schema) -> Self {
        match schema.is_optional {
            false => Self::Forbidden,
            true if schema.default.is_some() => Self::Second,
            true => Self::First,
        }
    }

    /// What comes before a value that is not null: its index in the union.
    #[inline]
    pub fn mark_present(self, out: &mut Vec<u8>) {
        match self {
            Self::First => out.push(2),
            Self::Second => out.push(0),
            Self::Forbidden | Self::Outside => {}
        }
    }
}

impl Kind {
    pub fn of(kind: &Type) -> Self {
        let integer = |bits: u32| Self::Integer { least: i64::MIN >> (64 - bits), most: i64::MAX >> (64 - bits) };
        match kind {
            Type::Boolean => Self::Boolean,
            Type::Int16 => integer(16),
            Type::Int32 => integer(32),
            Type::Int64 => integer(64),
            Type::Float32 => Self::Float,
            Type::Float64 => Self::Double,
            Type::String => Self::String,
            Type::Bytes => Self::Bytes,
            Type::Array(items) => Self::Array(Box::new(Shape::of(items))),
            Type::Map(keys, values) if are_map_keys(keys) => Self::Map(Box::new(Shape::of(values))),
            Type::Map(keys, values) => {
                let pair = Self::Record(vec![Shape::of(keys), Shape::of(values)]);
                Self::Array(Box::new(Shape { kind: pair, null: Null::Forbidden }))
            }
            Type::Struct(fields) => Self::Record(fields.iter().map(|(_, field)| Shape::of(field)).collect()),
        }
    }
}

/// With any other keys, a map is an array of records.
pub fn are_map_keys(keys: &Schema) -> bool {
    matches!(keys.kind, Type::String) && !keys.is_optional
}
