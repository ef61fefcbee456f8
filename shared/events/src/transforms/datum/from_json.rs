//! JSON text as a struct, for an outbox's payload or a logical message.

use std::fmt;

use serde::de::{Deserialize, Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;
use tidegate_core::limits::DEEPEST_DOCUMENT;

use super::{Datum, Origin, check_distinct};
use crate::connect::{Adjustment, Layout};

/// What becomes of a member that is null, and so has no type.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Nulls {
    LeftOut,
    Kept,
}

#[derive(Clone, Copy, Debug)]
pub struct JsonReader {
    pub nulls: Nulls,
    pub names: Adjustment,
}

impl JsonReader {
    /// The error says why it has no schema, and quotes no value.
    pub fn layout<S>(self, text: &str, name: Option<&str>) -> Result<Layout<S>, String> {
        let whole = serde_json::from_str::<&RawValue>(text).map_err(not_json)?;
        if !whole.get().starts_with(['{', '[']) {
            return Err("it is neither a JSON object nor an array".to_owned());
        }
        self.datum(whole, 0)?.into_layout(name, Origin::Json)
    }

    /// The members of an object, each as it is written.
    pub fn members(text: &str) -> Result<Vec<(String, &RawValue)>, String> {
        serde_json::from_str::<Members<'_>>(text).map(|members| members.0).map_err(not_json)
    }

    /// From raw text, because serde's own reading of a number may be off in its last digit.
    fn datum(self, value: &RawValue, depth: usize) -> Result<Datum, String> {
        if depth > DEEPEST_DOCUMENT {
            return Err(format!("it is nested more than {DEEPEST_DOCUMENT} levels deep"));
        }
        let text = value.get();
        Ok(match text.bytes().next() {
            Some(b'{') => self.object(text, depth)?,
            Some(b'[') => self.array(text, depth)?,
            Some(b'"') => Datum::String(serde_json::from_str(text).map_err(not_json)?),
            Some(b'n') => Datum::Null,
            Some(letter @ (b't' | b'f')) => Datum::Boolean(letter == b't'),
            _ => number(text).ok_or("it has a number that neither 64 bits nor a double can hold")?,
        })
    }

    fn array(self, text: &str, depth: usize) -> Result<Datum, String> {
        let items = serde_json::from_str::<Vec<&RawValue>>(text).map_err(not_json)?;
        let items: Vec<_> = items.into_iter().map(|item| self.datum(item, depth + 1)).collect::<Result<_, _>>()?;
        let mut kinds = items.iter().filter(|item| !matches!(item, Datum::Null)).map(std::mem::discriminant);
        match kinds.next().is_none_or(|first| kinds.all(|kind| kind == first)) {
            true => Ok(Datum::Array(items)),
            false => Err("an array in it holds values of several types".to_owned()),
        }
    }

    fn object(self, text: &str, depth: usize) -> Result<Datum, String> {
        let mut fields = Vec::new();
        for (name, value) in Self::members(text)? {
            match self.datum(value, depth + 1)? {
                Datum::Null if self.nulls == Nulls::LeftOut => {}
                Datum::Array(items) if items.is_empty() => {}
                datum => fields.push((self.names.field_name(&name), datum)),
            }
        }
        check_distinct(&fields).map(|()| Datum::Struct(fields))
    }
}

fn number(text: &str) -> Option<Datum> {
    match text.contains(['.', 'e', 'E']) {
        true => text.parse().ok().filter(|value: &f64| value.is_finite()).map(Datum::Double),
        false => text.parse().map(Datum::Int32).or_else(|_| text.parse().map(Datum::Int64)).ok(),
    }
}

/// serde's own message may quote the text.
fn not_json(error: serde_json::Error) -> String {
    format!("it is not the JSON that was expected, at line {} and column {}", error.line(), error.column())
}

/// In their order, which a map would lose.
struct Members<'a>(Vec<(String, &'a RawValue)>);

impl<'de> Deserialize<'de> for Members<'de> {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        input.deserialize_map(Members(Vec::new()))
    }
}

impl<'de> Visitor<'de> for Members<'de> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some(member) = map.next_entry()? {
            self.0.push(member);
        }
        Ok(self)
    }
}
