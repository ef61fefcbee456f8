//! Events that are too large for their broker. The body goes to a store, and a pointer takes its place.

use bytes::Bytes;
use tidegate_core::stored::digest;
use tidegate_core::{BlobStore, Result};

use crate::broker::{Broker, Limit};
use crate::error::EventError;
use crate::event::{About, EventBuffer, Form};
use crate::json::{JsonBuffer, quoted};

/// What becomes of a body that is too large.
#[derive(Clone, Copy)]
pub struct Overflow<'a> {
    pub store: Option<&'a dyn BlobStore>,
    /// Nothing is stored, because the events are only being tried.
    pub is_trial: bool,
}

pub async fn make_all_fit(out: &mut EventBuffer, broker: &mut dyn Broker, overflow: Overflow<'_>) -> Result<()> {
    let safe_size = broker.safe_size();
    for index in 0..out.events.len() {
        if out.events[index].size() > safe_size {
            make_fit(out, index, broker, overflow).await?;
        }
    }
    Ok(())
}

async fn make_fit(out: &mut EventBuffer, index: usize, broker: &mut dyn Broker, overflow: Overflow<'_>) -> Result<()> {
    let topic = out.events[index].topic.clone();
    let size = out.events[index].size();
    let Some(Limit { bytes: limit, setting }) = broker.exceeded_limit(&topic, size).await? else { return Ok(()) };
    if let (Some(store), Some(value)) = (overflow.store, out.events[index].value.clone()) {
        let length = value.len();
        let body = Bytes::copy_from_slice(&out.bytes[value]);
        let extension = match out.forms.value {
            Form::Json => "json",
            Form::Text => "txt",
            Form::Binary => "bin",
        };
        let path = format!("{}/{}.{extension}", folder(&topic.name), digest(&body));
        if !overflow.is_trial {
            store.put(&path, body).await?;
        }
        let url = quoted(&format!("{}/{path}", store.address()));
        let pointer = format!("{{\"overflow\":{{\"url\":{url},\"bytes\":{length}}}}}");
        out.events[index].value = Some(out.span(|out| out.raw(&pointer)));
        if out.events[index].size() <= limit {
            return Ok(());
        }
    }
    let key = describe_key(out, index, broker);
    let about = &topic.about;
    let subject =
        if matches!(about, About::Document(..)) { format!("{about},") } else { format!("{about}, key {key:.500},") };
    Err(about.undeliverable(EventError::TooLarge { subject, size, limit, broker: broker.address(), setting }.into()))
}

/// A transform may have made the topic's name from a row's value, and that must not lead out of the store.
fn folder(topic: &str) -> String {
    let name = topic.replace(|character: char| character.is_control() || "/\\".contains(character), "_");
    if name.trim_matches('.').is_empty() { format!("_{name}") } else { name }
}

fn describe_key(out: &EventBuffer, index: usize, broker: &dyn Broker) -> String {
    let Some(key) = out.events[index].key.clone() else { return "null".to_owned() };
    let mut json = Vec::new();
    let form = if broker.wants().json_keys { Form::Json } else { out.forms.key };
    form.write_as_json(&out.bytes[key], &mut json);
    let json = String::from_utf8_lossy(&json);
    match out.forms.key {
        Form::Json => without_schema(&json).to_owned(),
        Form::Text => json.into_owned(),
        Form::Binary => format!("{json} in base64"),
    }
}

fn without_schema(key: &str) -> &str {
    key.split_once("\"payload\":").and_then(|(_, rest)| rest.strip_suffix('}')).unwrap_or(key)
}
