//! Debezium's `CloudEventsConverter`, in JSON: the `source` block becomes attributes, and the rows become `data`.

use tidegate_core::Result;

use super::error::CodecError;
use super::json::{self, Json};
use super::text::{self, Style};
use super::{Written, java};
use crate::connect::{Layout, Type, Values};
use crate::json::JsonBuffer;

pub struct CloudEvents {
    data: Json,
    has_extensions: bool,
}

pub struct Plan<S> {
    /// Each part's label, and its value.
    id: Vec<(&'static str, text::Plan<S>)>,
    /// From the end of `id` to the start of `time`.
    origin: Vec<u8>,
    time: text::Plan<S>,
    extensions: Vec<Extension<S>>,
    data: json::Plan<S>,
}

struct Extension<S> {
    /// `,"name":`
    label: String,
    value: Option<text::Plan<S>>,
    /// CloudEvents has no integers of 64 bits, so those are strings too.
    is_string: bool,
}

/// What differs between the connectors.
struct Flavour {
    /// Each label, and the field of `source` that follows it.
    id: &'static [(&'static str, &'static str)],
    data: &'static [&'static str],
}

const POSTGRES: Flavour = Flavour {
    id: &[("name:", "name"), (";lsn:", "lsn"), (";txId:", "txId"), (";sequence:", "sequence")],
    data: &["before", "after"],
};
const MONGODB: Flavour = Flavour {
    id: &[("name:", "name"), (";ts:", "ts_ms"), (";ord:", "ord")],
    data: &["before", "after", "updateDescription"],
};

impl CloudEvents {
    pub fn new(data: Json, has_extensions: bool) -> Self {
        Self { data, has_extensions }
    }

    pub fn has_schemas(&self) -> bool {
        self.data.has_schemas()
    }

    /// As in Debezium, heartbeats, logical messages and transactions' boundaries get no value.
    pub fn prepare<S: Copy>(&mut self, destination: &str, value: &Layout<S>) -> Result<Option<Plan<S>>> {
        let plan = self.plan(destination, value);
        if plan.is_some() || value.schema().name.is_some_and(|name| name.starts_with("io.debezium.connector.")) {
            return Ok(plan);
        }
        Err(CodecError::Misfit {
            converter: "CloudEventsConverter",
            reason: "a value that is not Debezium's whole envelope".to_owned(),
            advice: "Use another converter, or remove the transform that changes the envelope",
        }
        .into())
    }

    fn plan<S: Copy>(&mut self, destination: &str, envelope: &Layout<S>) -> Option<Plan<S>> {
        let source = envelope.field("source")?;
        let connector = source.field("connector")?.as_str()?;
        let flavour = if connector == "mongodb" { MONGODB } else { POSTGRES };
        let text_of = |name| Some(text::Plan::new(Style::ToString, source.field(name)?));
        let mut origin = b",\"source\":".to_vec();
        origin.string(&format!("/debezium/{connector}/{}", source.field("name")?.as_str()?));
        origin.raw(",\"specversion\":\"1.0\",\"type\":");
        origin.string(&format!("io.debezium.connector.{connector}.DataChangeEvent"));
        origin.raw(",\"time\":");
        let data = flavour.data.iter().map(|&name| Some((name, envelope.field(name)?.clone())));
        let data_name = format!("io.debezium.connector.{connector}.Data");
        let data = Layout::structure(&data_name, None, data.collect::<Option<Vec<_>>>()?);
        Some(Plan {
            id: flavour.id.iter().map(|&(label, name)| Some((label, text_of(name)?))).collect::<Option<_>>()?,
            origin,
            time: text_of("ts_ms")?,
            extensions: if self.has_extensions { extensions(envelope, source)? } else { Vec::new() },
            data: self.data.prepare(destination, &data),
        })
    }
}

fn extensions<S: Copy>(envelope: &Layout<S>, source: &Layout<S>) -> Option<Vec<Extension<S>>> {
    let Type::Struct(source_fields) = source.schema().kind else { return None };
    let mut extensions = vec![Extension::new("op", Some(envelope.field("op")?))];
    extensions.extend(source_fields.iter().map(|(name, _)| Extension::new(name, source.field(name))));
    for name in ["id", "total_order", "data_collection_order"] {
        let value = envelope.field("transaction").and_then(|block| block.field(name));
        extensions.push(Extension::new(&format!("tx{name}"), value));
    }
    Some(extensions)
}

impl<S: Copy> Extension<S> {
    fn new(name: &str, value: Option<&Layout<S>>) -> Self {
        let name: String = name.chars().filter(char::is_ascii_alphanumeric).collect();
        let is_bare = |it: &Layout<S>| matches!(it.schema().kind, Type::Boolean | Type::Int16 | Type::Int32);
        Self {
            label: format!(",\"iodebezium{name}\":"),
            value: value.map(|value| text::Plan::new(Style::ToString, value)),
            is_string: !value.is_some_and(is_bare),
        }
    }
}

impl<S: Copy> Plan<S> {
    #[inline(never)]
    pub fn write(&self, values: &mut impl Values<S>, out: &mut Vec<u8>) -> Result<()> {
        let mut text = Vec::with_capacity(128);
        for (label, part) in &self.id {
            text.raw(label);
            if part.write(values, &mut text)? == Written::Null {
                text.raw("null");
            }
        }
        out.raw("{\"id\":");
        out.string(&String::from_utf8_lossy(&text));
        out.extend_from_slice(&self.origin);
        text.clear();
        self.time.write(values, &mut text)?;
        let millis = String::from_utf8_lossy(&text);
        out.string(millis.parse().ok().and_then(java::instant).as_deref().unwrap_or(&millis));
        out.raw(",\"datacontenttype\":\"application/json\"");
        for Extension { label, value, is_string } in &self.extensions {
            out.raw(label);
            text.clear();
            match value.as_ref().map(|value| value.write(values, &mut text)).transpose()? {
                None | Some(Written::Null) => out.raw("null"),
                Some(Written::Bytes) if *is_string => out.string(&String::from_utf8_lossy(&text)),
                Some(Written::Bytes) => out.extend_from_slice(&text),
            }
        }
        out.raw(",\"data\":");
        self.data.write(values, out)?;
        out.push(b'}');
        Ok(())
    }
}
