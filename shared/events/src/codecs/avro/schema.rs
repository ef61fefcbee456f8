//! The Avro schema of a Connect schema, as Confluent's converter spells it.
//!
//! A registry gives a known schema its old id, so even the order of the properties matters.

use std::collections::{HashMap, HashSet};

use super::defaults;
use super::shape::{Null, are_map_keys};
use crate::codecs::error::CodecError;
use crate::codecs::java::{self, Logical};
use crate::codecs::json::{JsonWriter, write_schema};
use crate::codecs::numeric::Decimals;
use crate::connect::{Schema, Type};
use crate::json::JsonBuffer;

/// Of a decimal whose schema states none.
const DEFAULT_PRECISION: i64 = 64;

#[derive(Clone, Copy, Debug)]
pub struct Dialect {
    /// Of records that have no name.
    pub namespace: &'static str,
    /// Whether it has the `connect.*` properties, from which a sink restores the Connect schema.
    pub has_metadata: bool,
}

pub fn spell(schema: &Schema, dialect: Dialect) -> Result<String, CodecError> {
    let mut speller = Speller { out: Vec::new(), dialect, defined: HashMap::new(), unnamed: Vec::new() };
    speller.schema(schema, "")?;
    Ok(String::from_utf8_lossy(&speller.out).into_owned())
}

/// The full name of a struct's record, if it is the outermost.
pub fn record_name(schema: &Schema, dialect: Dialect) -> Option<String> {
    let unnamed = || format!("{}.ConnectDefault", dialect.namespace);
    matches!(schema.kind, Type::Struct(_)).then(|| schema.name.clone().unwrap_or_else(unnamed))
}

/// By Java's rule, which allows the letters of any script.
pub fn is_legal(name: &str) -> bool {
    let starts_well = name.chars().next().is_some_and(|first| first.is_alphabetic() || first == '_');
    starts_well && name.chars().all(|character| character.is_alphanumeric() || character == '_')
}

struct Speller<'a> {
    out: Vec<u8>,
    dialect: Dialect,
    /// By full name. A record is defined once, and only named from then on.
    defined: HashMap<String, &'a Schema>,
    /// The fingerprints of the structs that have no name, which are numbered.
    unnamed: Vec<Vec<u8>>,
}

impl<'a> Speller<'a> {
    /// `namespace` is that of the record around it.
    fn schema(&mut self, schema: &'a Schema, namespace: &str) -> Result<(), CodecError> {
        let (opening, ending) = match Null::of(schema) {
            Null::First => ("[\"null\",", "]"),
            Null::Second => ("[", ",\"null\"]"),
            Null::Forbidden | Null::Outside => ("", ""),
        };
        self.out.raw(opening);
        match &schema.kind {
            Type::Boolean => self.primitive("boolean", schema),
            Type::Int16 | Type::Int32 => self.primitive("int", schema),
            Type::Int64 => self.primitive("long", schema),
            Type::Float32 => self.primitive("float", schema),
            Type::Float64 => self.primitive("double", schema),
            Type::String => self.primitive("string", schema),
            Type::Bytes => self.primitive("bytes", schema),
            Type::Array(items) => self.collection("array", "items", schema, |it| it.schema(items, namespace))?,
            Type::Map(keys, values) if are_map_keys(keys) => {
                self.collection("map", "values", schema, |it| it.schema(values, namespace))?;
            }
            Type::Map(keys, values) => self.collection("array", "items", schema, |it| {
                let name = schema.name.clone().unwrap_or_else(|| format!("{}.MapEntry", it.dialect.namespace));
                let mark = if schema.name.is_some() { ",\"connect.internal.type\":\"MapEntry\"" } else { "" };
                it.record(&name, schema, [("key", &**keys), ("value", &**values)], namespace, |it| it.out.raw(mark))
            })?,
            Type::Struct(fields) => {
                let name = schema.name.clone().unwrap_or_else(|| self.name_for(schema));
                let fields = fields.iter().map(|(name, field)| (name.as_str(), field));
                self.record(&name, schema, fields, namespace, |it| it.properties(schema))?;
            }
        }
        self.out.raw(ending);
        Ok(())
    }

    fn primitive(&mut self, name: &str, schema: &Schema) {
        let start = self.out.len();
        self.out.raw("{\"type\":");
        self.out.string(name);
        let bare = self.out.len();
        self.properties(schema);
        if self.out.len() == bare {
            self.out.truncate(start);
            self.out.string(name);
        } else {
            self.out.push(b'}');
        }
    }

    fn collection(
        &mut self,
        name: &str,
        parts: &str,
        schema: &Schema,
        spell_part: impl FnOnce(&mut Self) -> Result<(), CodecError>,
    ) -> Result<(), CodecError> {
        self.out.formatted(format_args!("{{\"type\":\"{name}\",\"{parts}\":"));
        spell_part(self)?;
        self.properties(schema);
        self.out.push(b'}');
        Ok(())
    }

    fn name_for(&mut self, unnamed: &Schema) -> String {
        let own = fingerprint(unnamed);
        let index = self.unnamed.iter().position(|known| *known == own).unwrap_or_else(|| {
            self.unnamed.push(own);
            self.unnamed.len() - 1
        });
        let number = if index == 0 { String::new() } else { (index + 1).to_string() };
        format!("{}.ConnectDefault{number}", self.dialect.namespace)
    }

    fn record(
        &mut self,
        full_name: &str,
        schema: &'a Schema,
        fields: impl IntoIterator<Item = (&'a str, &'a Schema)>,
        outer_namespace: &str,
        spell_properties: impl FnOnce(&mut Self),
    ) -> Result<(), CodecError> {
        let (namespace, name) = full_name.rsplit_once('.').unwrap_or(("", full_name));
        if !is_legal(name) {
            let property = "schema.name.adjustment.mode";
            return Err(CodecError::IllegalName { kind: "record", name: full_name.to_owned(), property });
        }
        if let Some(earlier) = self.defined.insert(full_name.to_owned(), schema) {
            if fingerprint(earlier) != fingerprint(schema) {
                return Err(CodecError::NameTwice { kind: "record", name: full_name.to_owned() });
            }
            self.out.inner_string(if namespace == outer_namespace { name } else { full_name });
            return Ok(());
        }
        self.out.raw("{\"type\":\"record\"");
        self.label("name").inner_string(name);
        if namespace != outer_namespace {
            self.label("namespace").inner_string(namespace);
        }
        self.label("fields").push(b'[');
        let mut names = HashSet::new();
        for (name, field) in fields {
            self.out.raw(if names.is_empty() { "" } else { "," });
            if !names.insert(name) {
                return Err(CodecError::NameTwice { kind: "field", name: name.to_owned() });
            }
            self.field(name, field, namespace)?;
        }
        self.out.push(b']');
        spell_properties(self);
        self.out.push(b'}');
        Ok(())
    }

    fn field(&mut self, name: &str, schema: &'a Schema, namespace: &str) -> Result<(), CodecError> {
        if !is_legal(name) {
            let property = "field.name.adjustment.mode";
            return Err(CodecError::IllegalName { kind: "field", name: name.to_owned(), property });
        }
        self.out.raw("{\"name\":");
        self.out.inner_string(name);
        self.label("type");
        self.schema(schema, namespace)?;
        match &schema.default {
            Some(default) => defaults::write_for_field(self.label("default"), &schema.kind, default),
            None if schema.is_optional => self.label("default").raw("null"),
            None => {}
        }
        self.out.push(b'}');
        Ok(())
    }

    fn properties(&mut self, schema: &Schema) {
        let logical = Logical::of(schema);
        if let Some(Logical::Decimal { scale }) = logical {
            self.label("scale").integer(scale);
            let precision = java::parameter(schema, "connect.decimal.precision");
            self.label("precision").integer(precision.unwrap_or(DEFAULT_PRECISION));
        }
        if self.dialect.has_metadata {
            self.metadata(schema);
        }
        let Some(logical) = logical else { return };
        self.label("logicalType").string(match logical {
            Logical::Decimal { .. } => "decimal",
            Logical::Date => "date",
            Logical::Time => "time-millis",
            Logical::Timestamp => "timestamp-millis",
        });
    }

    fn metadata(&mut self, schema: &Schema) {
        schema.doc.iter().for_each(|doc| self.label("connect.doc").inner_string(doc));
        schema.version.iter().for_each(|version| self.label("connect.version").integer(*version));
        for (index, (name, value)) in schema.parameters.iter().enumerate() {
            self.out.raw(if index == 0 { ",\"connect.parameters\":{" } else { "," });
            self.out.inner_string(name);
            self.out.push(b':');
            self.out.inner_string(value);
        }
        self.out.raw(if schema.parameters.is_empty() { "" } else { "}" });
        schema.default.iter().for_each(|default| defaults::write(self.label("connect.default"), &schema.kind, default));
        schema.name.iter().for_each(|name| self.label("connect.name").inner_string(name));
        if matches!(schema.kind, Type::Int16) {
            self.label("connect.type").string("int16");
        }
    }

    /// Starts a member that is not its object's first.
    fn label(&mut self, name: &str) -> &mut Vec<u8> {
        [",\"", name, "\":"].into_iter().for_each(|text| self.out.raw(text));
        &mut self.out
    }
}

/// Equal for schemas that differ at most in whether they are optional.
fn fingerprint(schema: &Schema) -> Vec<u8> {
    let mut text = Vec::new();
    write_schema(&mut JsonWriter(&mut text), &schema.clone().optional(false), None, Decimals::Base64);
    text
}
