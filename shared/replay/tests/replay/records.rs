//! Events in the form in which they are compared, by the rules of `tests/harness/corpus.py`.
//!
//! The order of fields counts, and 1 differs from 1.0. Of a field that varies between runs, only the type counts.

use std::fmt;

use serde::de::{MapAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

const VARYING_IN_VALUE: &[&str] = &["ts_ms", "ts_us", "ts_ns", "__lsn", "__source_ts_ms"];
const VARYING_IN_SOURCE: &[&str] = &["ts_ms", "ts_us", "ts_ns", "version", "lsn", "txId", "sequence"];

/// `serde_json::Value` would sort the fields, and round some numbers.
#[derive(Debug, PartialEq)]
pub enum Json {
    Null,
    Bool(bool),
    Integer(String),
    Float(String),
    Text(String),
    Array(Vec<Json>),
    Object(Vec<(String, Json)>),
}

impl Json {
    pub fn parse(text: &str) -> Self {
        serde_json::from_str(text).unwrap_or_else(|error| panic!("{error} in {text}"))
    }

    /// With the varying fields of this record replaced by the names of their types.
    pub fn steady(mut self) -> Self {
        let is_transaction = self.field("topic").is_some_and(|topic| *topic == Self::Text("tg.transaction".into()));
        if is_transaction {
            self.payload("key").blur(&["id"]);
            self.payload("value").blur(&["id", "ts_ms"]);
        } else {
            let value = self.payload("value");
            value.blur(VARYING_IN_VALUE);
            value.field("source").into_iter().for_each(|source| source.blur(VARYING_IN_SOURCE));
            value.field("transaction").into_iter().for_each(|transaction| transaction.blur(&["id"]));
        }
        self
    }

    fn fields(&mut self) -> &mut [(String, Self)] {
        if let Self::Object(fields) = self { fields } else { &mut [] }
    }

    fn field(&mut self, name: &str) -> Option<&mut Self> {
        self.fields().iter_mut().find(|field| field.0 == name).map(|field| &mut field.1)
    }

    fn payload(&mut self, part: &str) -> &mut Self {
        let part = self.field(part).unwrap();
        let has_schema = part.fields().iter().map(|field| &field.0).eq(["schema", "payload"]);
        if has_schema { part.field("payload").unwrap() } else { part }
    }

    fn blur(&mut self, names: &[&str]) {
        for (_, value) in self.fields().iter_mut().filter(|field| names.contains(&field.0.as_str())) {
            *value = Self::Text(value.python_type().to_owned());
        }
    }

    /// The corrected records of a case with a quirk come with these names in them.
    fn python_type(&self) -> &'static str {
        match self {
            Self::Null => "NoneType",
            Self::Bool(_) => "bool",
            Self::Integer(_) => "int",
            Self::Float(_) => "float",
            Self::Text(_) => "str",
            Self::Array(_) => "list",
            Self::Object(_) => "dict",
        }
    }
}

impl<'de> Deserialize<'de> for Json {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        let text = <&RawValue>::deserialize(input)?.get();
        Ok(match text.as_bytes()[0] {
            b'n' => Self::Null,
            b't' | b'f' => Self::Bool(text == "true"),
            b'"' => Self::Text(serde_json::from_str(text).unwrap()),
            b'[' => Self::Array(serde_json::from_str(text).unwrap()),
            b'{' => Self::Object(serde_json::Deserializer::from_str(text).deserialize_map(InOrder).unwrap()),
            _ if text.contains(['.', 'e', 'E']) => Self::Float(format!("{:?}", text.parse::<f64>().unwrap())),
            _ => Self::Integer(text.to_owned()),
        })
    }
}

struct InOrder;

impl<'de> Visitor<'de> for InOrder {
    type Value = Vec<(String, Json)>;

    fn expecting(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut fields: A) -> Result<Self::Value, A::Error> {
        std::iter::from_fn(|| fields.next_entry().transpose()).collect()
    }
}

#[test]
fn records_differ_by_order_type_and_last_digit_but_not_by_time_or_spelling() {
    let record = |value: &str| Json::parse(&format!(r#"{{"topic":"t","key":null,"value":{{{value}}}}}"#)).steady();
    assert_eq!(record(r#""ts_ms":1,"a":1.0E10,"b":"\u00f1""#), record(r#""ts_ms":2,"a":10000000000.0,"b":"ñ""#));
    let different = [
        (r#""a":1,"b":2"#, r#""b":2,"a":1"#),
        (r#""a":1"#, r#""a":1.0"#),
        (r#""a":0.1"#, r#""a":0.10000000000000002"#),
        (r#""ts_ms":1"#, r#""ts_ms":null"#),
        (r#""after":{"ts_ms":1}"#, r#""after":{"ts_ms":2}"#),
    ];
    for (one, other) in different {
        assert_ne!(record(one), record(other));
    }
}
