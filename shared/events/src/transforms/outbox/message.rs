//! Debezium's `DecodeLogicalDecodingMessageContent`: a logical message that holds JSON becomes an insert of that JSON.

use crate::connect::{Adjustment, Constant, Layout, Schema, Template, Type};
use crate::property_reader::Reader;
use crate::transforms::datum::{JsonReader, Nulls};
use crate::transforms::lookup::{Attempt, Halt, Lookup, fields_of, refuse};

#[derive(Debug)]
pub enum DecodeMessage {
    Inferred(JsonReader),
    /// Each member is text, so that the payload stays as it was written.
    Verbatim,
}

impl DecodeMessage {
    pub fn read(reader: &mut Reader, name: &dyn Fn(&str) -> String) -> Self {
        let nulls = if reader.switch(&name("fields.null.include"), false) { Nulls::Kept } else { Nulls::LeftOut };
        Self::Inferred(JsonReader { nulls, names: Adjustment::None })
    }

    pub fn apply<S: Copy>(&self, mut event: Template<S>, lookup: &mut Lookup<'_, S>) -> Attempt<Template<S>> {
        let Some(value) = &mut event.value else { return Ok(event) };
        let is_message = value.heading().name.as_deref() == Some("io.debezium.connector.postgresql.MessageValue");
        let Some(content) = value.field("message").and_then(|message| message.field("content")).filter(|_| is_message)
        else {
            return Ok(event);
        };
        let content = lookup.value(content)?;
        let Some(bytes) = content.as_ref().and_then(Constant::as_bytes) else {
            return refuse("its content is not bytes, as it is with binary.handling.mode=bytes");
        };
        let text = std::str::from_utf8(bytes).map_err(|_| "its content is not UTF-8".to_owned());
        let row = match self {
            Self::Inferred(json) => text.and_then(|text| json.layout(text, None)).map_err(Halt::Refused)?,
            Self::Verbatim => match text.and_then(verbatim) {
                Ok(row) => row,
                // It is in the log for good, and no option could get past it.
                Err(problem) => {
                    tracing::warn!("{} goes to {} as it is: {problem}", lookup.describe(), event.destination);
                    return Ok(event);
                }
            },
        };
        let fields = fields_of(value)?;
        fields.retain(|(name, _)| name != "message");
        fields.iter_mut().filter(|(name, _)| name == "op").for_each(|(_, operation)| *operation = Layout::text("c"));
        fields.push(("after".to_owned(), row));
        let heading = value.heading_mut();
        heading.name.iter_mut().for_each(|name| name.push_str(".Envelope"));
        heading.version = None;
        event.key = None;
        Ok(event)
    }
}

fn verbatim<S>(text: &str) -> Result<Layout<S>, String> {
    let field = |json: &str| match serde_json::from_str::<Option<String>>(json) {
        Ok(Some(text)) => Layout::text(&text),
        Ok(None) => Layout::null(Type::String.optional()),
        Err(_) => Layout::constant(Schema::json_text(), json),
    };
    let mut fields: Vec<_> =
        JsonReader::members(text)?.into_iter().map(|(name, json)| (name, field(json.get()))).collect();
    for name in ["id", "aggregatetype", "aggregateid", "payload"] {
        if fields.iter().all(|(given, _)| given != name) {
            fields.push((name.to_owned(), field("null")));
        }
    }
    Ok(Layout::record(fields))
}
