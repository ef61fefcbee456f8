//! Kafka Connect's schemas.

use super::constant::Constant;

#[derive(Clone, Debug)]
pub enum Type {
    Boolean,
    Int16,
    Int32,
    Int64,
    Float32,
    Float64,
    String,
    Bytes,
    Array(Box<Schema>),
    /// Its keys, and its values.
    Map(Box<Schema>, Box<Schema>),
    Struct(Vec<(String, Schema)>),
}

impl Type {
    pub fn array(items: Schema) -> Self {
        Self::Array(Box::new(items))
    }

    pub fn map(keys: Schema, values: Schema) -> Self {
        Self::Map(Box::new(keys), Box::new(values))
    }

    pub fn structure<'a>(fields: impl IntoIterator<Item = (&'a str, Schema)>) -> Self {
        Self::Struct(fields.into_iter().map(|(name, schema)| (name.to_owned(), schema)).collect())
    }

    pub fn required(self) -> Schema {
        Schema {
            kind: self,
            is_optional: false,
            name: None,
            version: None,
            doc: None,
            parameters: vec![],
            default: None,
        }
    }

    pub fn optional(self) -> Schema {
        self.required().optional(true)
    }
}

#[derive(Clone, Debug)]
pub struct Schema {
    pub kind: Type,
    pub is_optional: bool,
    pub name: Option<String>,
    pub version: Option<i32>,
    pub doc: Option<&'static str>,
    pub parameters: Vec<(&'static str, String)>,
    pub default: Option<Constant>,
}

impl Schema {
    /// A string that holds JSON.
    pub fn json_text() -> Self {
        Type::String.required().named("io.debezium.data.Json", 1)
    }

    pub fn optional(self, is_optional: bool) -> Self {
        Self { is_optional, ..self }
    }

    pub fn named(self, name: &str, version: impl Into<Option<i32>>) -> Self {
        Self { name: Some(name.to_owned()), version: version.into(), ..self }
    }

    pub fn with_doc(self, doc: &'static str) -> Self {
        Self { doc: Some(doc), ..self }
    }

    pub fn with_parameter(mut self, name: &'static str, value: impl ToString) -> Self {
        self.parameters.push((name, value.to_string()));
        self
    }

    pub fn with_default(self, default: Option<Constant>) -> Self {
        Self { default, ..self }
    }
}
