//! JSON and BSON as Connect's values, each with the schema that Debezium would infer for it.

mod from_bson;
mod from_json;
mod shape;

pub use self::from_bson::{Arrays, BsonReader};
pub use self::from_json::{JsonReader, Nulls};
pub use self::shape::timestamp_schema;
use crate::connect::{Constant, Layout};

pub enum Datum {
    Null,
    Boolean(bool),
    Int32(i32),
    Int64(i64),
    Double(f64),
    String(String),
    Bytes(Vec<u8>),
    /// As in [`Constant::embed_json`].
    Json(String),
    /// In milliseconds since 1970.
    Timestamp(i64),
    Array(Vec<Datum>),
    Struct(Vec<(String, Datum)>),
    /// An empty array as a struct. Unlike an empty document's, its schema has a name.
    NoItems,
    /// A pattern and its options.
    Regex(String, String),
}

/// Where the two kinds of input get different schemas.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Origin {
    Json,
    Bson,
}

impl Datum {
    /// A struct keeps its fields apart, for later transforms. The error says where values differ in type.
    fn into_layout<S>(self, name: Option<&str>, origin: Origin) -> Result<Layout<S>, String> {
        let (fields, is_named) = match self {
            Self::Struct(fields) if fields.is_empty() => (fields, origin == Origin::Json),
            Self::Struct(fields) => (fields, true),
            Self::NoItems => (Vec::new(), true),
            _ => {
                let schema = shape::of(&[&self], name, origin)?;
                let constant = Constant::of(|out| shape::write(out, &self, &schema));
                return Ok(Layout::constant(schema, constant));
            }
        };
        let field = |(field, datum): (String, Self)| {
            let layout = datum.into_layout(Some(&shape::inner_name(name, &field, origin)), origin)?;
            Ok((field, layout))
        };
        let mut layout = Layout::record(fields.into_iter().map(field).collect::<Result<_, String>>()?).optional(true);
        layout.heading_mut().name = name.filter(|_| is_named).map(str::to_owned);
        Ok(layout)
    }
}

/// Fails for a name that two fields have, as they may once their names are adjusted.
fn check_distinct(fields: &[(String, Datum)]) -> Result<(), String> {
    let mut seen = std::collections::HashSet::new();
    match fields.iter().find(|(name, _)| !seen.insert(name)) {
        Some((name, _)) => Err(format!("it would have two fields named `{name:.200}`")),
        None => Ok(()),
    }
}
