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
        let text = std::str::from_utf8(bytes).or_else(|_| refuse("its content is not UTF-8"))?;
        let row = match self {
            Self::Inferred(json) => json.layout(text, None),
            Self::Verbatim => verbatim(text),
        };
        let fields = fields_of(value)?;
        fields.retain(|(name, _)| name != "message");
        fields.iter_mut().filter(|(name, _)| name == "op").for_each(|(_, operation)| *operation = Layout::text("c"));
        fields.push(("after".to_owned(), row.map_err(Halt::Refused)?));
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
    Ok(Layout::record(JsonReader::members(text)?.into_iter().map(|(name, json)| (name, field(json.get()))).collect()))
}
