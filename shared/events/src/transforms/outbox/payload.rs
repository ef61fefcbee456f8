//! An outbox message's body.

use bson::RawBsonRef;
use tidegate_core::value::{Dialect, Mode};

use crate::connect::{Constant, Layout, Schema, Type, Writer};
use crate::transforms::datum::{BsonReader, JsonReader};
use crate::transforms::lookup::{Attempt, Halt, Lookup, refuse};

#[derive(Clone, Copy, Debug)]
pub enum Payload {
    /// JSON stays a string.
    AsItIs,
    /// JSON becomes a struct, with a schema that is inferred from it.
    Expanded(JsonReader),
    /// JSON is the message, with every digit and null that it has.
    Embedded,
}

impl Payload {
    /// `text` is the field's value, if that is a string. What is not JSON is sent as it is.
    pub fn of<S: Copy>(self, field: Layout<S>, text: Option<&str>, name: &str, lookup: &Lookup<'_, S>) -> Layout<S> {
        match (self, text) {
            (Self::Expanded(json), Some(text)) => json.layout(text, Some(name)).unwrap_or_else(|problem| {
                tracing::warn!("the payload of {} is sent as a string: {problem}", lookup.describe());
                field
            }),
            (Self::Embedded, Some(text)) if is_json(text, &field) => {
                // A line break in valid JSON is never within a string.
                Layout::constant(field.schema(), Constant::of(|out| out.embed_json(&text.replace(['\n', '\r'], " "))))
            }
            _ => field,
        }
    }
}

/// Text such as `1` or `true` is JSON only if its column says so.
fn is_json<S>(text: &str, field: &Layout<S>) -> bool {
    (field.heading().name == Schema::json_text().name || text.trim_start().starts_with(['{', '[']))
        && serde_json::from_str::<serde::de::IgnoredAny>(text).is_ok()
}

/// The fields of an outbox's document, as a row would have them.
pub fn row_of_document<S: Copy>(
    after: &Layout<S>,
    payload_field: &str,
    payload: Payload,
    timestamp: Option<&str>,
    lookup: &mut Lookup<'_, S>,
) -> Attempt<Layout<S>> {
    let Some(document) = lookup.bson(after)? else { return refuse("it has no document") };
    let mut members = BsonReader::members(document.as_raw_bson_ref()).map_err(Halt::Refused)?;
    let is_structured = |value: &RawBsonRef<'_>| matches!(value, RawBsonRef::Document(_) | RawBsonRef::Array(_));
    let nested = members.iter().position(|(name, value)| *name == payload_field && is_structured(value));
    let has_schema = |member: &(&str, RawBsonRef<'_>)| BsonReader::PLAIN.layout::<S>(&[*member], None).is_ok();
    let text = nested.map(|index| members[index]).and_then(|member| match (member.1, payload) {
        (value, Payload::Embedded) => Dialect::RELAXED.render(value),
        (RawBsonRef::Array(_), _) | (_, Payload::Expanded(_)) if has_schema(&member) => None,
        (value, _) => Dialect::java(Mode::Canonical, ", ").render(value).map(|json| indented(&json)),
    });
    if let (Some(index), Some(text)) = (nested, &text) {
        members[index].1 = RawBsonRef::String(text);
    }
    // A field that no message uses must not hold one up.
    members.retain(|member| member.0 == payload_field || !is_structured(&member.1) || has_schema(member));
    let mut row = BsonReader::PLAIN.layout(&members, after.heading().name.as_deref()).map_err(Halt::Refused)?;
    if let Some((name, RawBsonRef::Int64(millis))) = members.iter().find(|(name, _)| Some(*name) == timestamp)
        && let Some(field) = row.field_mut(name)
    {
        let schema = Type::Int64.required().named("io.debezium.time.Timestamp", 1);
        *field = Layout::constant(schema, Constant::of(|out| out.integer(*millis)));
    }
    Ok(row)
}

/// As MongoDB's Java driver indents it: a line for each member and item, and an empty array on one line.
fn indented(json: &str) -> String {
    let mut out = String::new();
    let mut depth = 0_usize;
    let mut is_in_string = false;
    let mut characters = json.chars().peekable();
    let new_line = |out: &mut String, depth: usize| out.extend(["\n", &"  ".repeat(depth)]);
    while let Some(character) = characters.next() {
        if matches!(character, '}' | ']') && !is_in_string {
            depth = depth.saturating_sub(1);
            if !out.ends_with('[') {
                new_line(&mut out, depth);
            }
        }
        out.push(character);
        match character {
            '"' => is_in_string = !is_in_string,
            '\\' => out.extend(characters.next()),
            _ if is_in_string => {}
            '{' | '[' | ',' => {
                depth += usize::from(character != ',');
                characters.next_if_eq(&' ');
                if !matches!(characters.peek(), Some('}' | ']')) {
                    new_line(&mut out, depth);
                }
            }
            _ => {}
        }
    }
    out
}
