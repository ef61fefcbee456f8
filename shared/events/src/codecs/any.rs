//! Whichever codec was chosen. It is matched once for a key or a value, and not for each field.

use std::sync::Arc;

use tidegate_core::Result;

use super::avro::{self, Avro};
use super::cloud_events::{self, CloudEvents};
use super::error::CodecError;
use super::json::{self, Json, JsonWriter};
use super::registry::Registration;
use super::text::{self, Style};
use super::{Codec, Written};
use crate::connect::{Content, Layout, Type, Values};
use crate::event::Form;

pub enum AnyCodec {
    Json(Json),
    Text(Style),
    /// Bytes as they are. All else goes to the delegate.
    Bytes(Option<Box<AnyCodec>>),
    /// All goes to the delegate, except for bytes that are null.
    Delegating(Box<AnyCodec>),
    CloudEvents(CloudEvents),
    Avro(Avro),
}

pub enum Plan<S> {
    Json(json::Plan<S>),
    Text(Box<text::Plan<S>>),
    CloudEvent(Box<cloud_events::Plan<S>>),
    Avro(avro::Plan<S>),
    Null,
    /// The second, unless the first finds null.
    UnlessNull(Box<(text::Plan<S>, Plan<S>)>),
}

impl Codec for AnyCodec {
    type Plan<S: Copy + Send> = Plan<S>;

    fn has_schemas(&self) -> bool {
        match self {
            Self::Json(json) => json.has_schemas(),
            Self::CloudEvents(events) => events.has_schemas(),
            Self::Bytes(delegate) => delegate.as_ref().is_some_and(|delegate| delegate.has_schemas()),
            Self::Delegating(delegate) => delegate.has_schemas(),
            Self::Text(_) => false,
            Self::Avro(_) => true,
        }
    }

    fn form(&self) -> Form {
        match self {
            Self::Json(_) | Self::CloudEvents(_) => Form::Json,
            Self::Text(_) => Form::Text,
            Self::Bytes(_) | Self::Avro(_) => Form::Binary,
            Self::Delegating(delegate) => delegate.form(),
        }
    }

    fn prepare<S: Copy + Send>(&mut self, destination: &str, layout: &Layout<S>) -> Result<Plan<S>> {
        let as_text = |style| Plan::Text(Box::new(text::Plan::new(style, layout)));
        Ok(match self {
            Self::Json(json) => Plan::Json(json.prepare(destination, layout)),
            Self::Bytes(_) if matches!(layout.schema().kind, Type::Bytes) => as_text(Style::Raw),
            Self::Delegating(delegate) if matches!(layout.schema().kind, Type::Bytes) => Plan::UnlessNull(Box::new((
                text::Plan::new(Style::Raw, layout),
                delegate.prepare(destination, layout)?,
            ))),
            Self::Bytes(Some(delegate)) | Self::Delegating(delegate) => delegate.prepare(destination, layout)?,
            _ if is_null(layout) => Plan::Null,
            Self::Bytes(None) => return Err(not_bytes().into()),
            Self::Text(style) => as_text(*style),
            Self::CloudEvents(events) => {
                events.prepare(destination, layout)?.map_or(Plan::Null, |plan| Plan::CloudEvent(Box::new(plan)))
            }
            Self::Avro(avro) => Plan::Avro(avro.prepare(destination, layout)?),
        })
    }

    #[inline]
    fn write<S: Copy + Send>(plan: &Plan<S>, values: &mut impl Values<S>, out: &mut Vec<u8>) -> Result<Written> {
        match plan {
            Plan::Json(plan) => plan.write(values, out).map(|()| Written::Bytes),
            Plan::Text(plan) => plan.write(values, out),
            Plan::CloudEvent(plan) => plan.write(values, out).map(|()| Written::Bytes),
            Plan::Avro(plan) => plan.write(values, out),
            Plan::Null => Ok(Written::Null),
            Plan::UnlessNull(plans) => write_unless_null(plans, values, out),
        }
    }

    fn registration<S: Copy + Send>(plan: &Plan<S>) -> Option<&Arc<Registration>> {
        match plan {
            Plan::Avro(plan) => Some(&plan.registration),
            Plan::UnlessNull(plans) => Self::registration(&plans.1),
            _ => None,
        }
    }
}

#[inline(never)]
fn write_unless_null<S: Copy + Send>(
    (probe, plan): &(text::Plan<S>, Plan<S>),
    values: &mut impl Values<S>,
    out: &mut Vec<u8>,
) -> Result<Written> {
    match probe.write(values, &mut Vec::new())? {
        Written::Null => Ok(Written::Null),
        Written::Bytes => AnyCodec::write(plan, values, out),
    }
}

fn is_null<S>(layout: &Layout<S>) -> bool {
    let Content::Constant(constant) = layout.content() else { return false };
    let mut json = Vec::new();
    constant.write(&mut JsonWriter(&mut json));
    json == b"null"
}

fn not_bytes() -> CodecError {
    CodecError::Misfit {
        converter: "a converter of bytes",
        reason: "what is not of the type bytes".to_owned(),
        advice: "Use io.debezium.converters.BinaryDataConverter, and name a converter for the rest in its \
                 delegate.converter.type",
    }
}
