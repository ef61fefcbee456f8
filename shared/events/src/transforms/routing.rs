//! Transforms that choose an event's topic.

use tidegate_core::{Expression, Rewrite};

use super::lookup::{Attempt, Lookup, Side, add_field, envelope_of, refuse};
use crate::connect::{Adjustment, LONGEST_TOPIC, Layout, Template, Type, is_topic_character};
use crate::property_reader::Reader;

#[derive(Debug)]
pub enum Route {
    /// Kafka's `RegexRouter`.
    Rewrite(Rewrite),
    Logical(LogicalTable),
    /// `ExtractTopic`
    FromEvent {
        place: Place,
        skips_missing: bool,
    },
    /// A name, in which `{schema}` and `{table}` stand for the event's.
    Named(String),
}

#[derive(Debug)]
pub enum Place {
    /// The whole key or value, or else a field of it.
    Part(Side, Option<String>),
    Header(String),
}

/// Debezium's `ByLogicalTableRouter`, which also renames the schemas and keeps the tables' keys apart.
#[derive(Debug)]
pub struct LogicalTable {
    topic: Rewrite,
    /// The field that is added to each key, and how its value is made from the old topic.
    key_field: Option<(String, Option<Rewrite>)>,
    names: Adjustment,
}

/// `None` if either property is missing or wrong.
pub fn read_rewrite(reader: &mut Reader, regex: &str, replacement: &str) -> Option<Rewrite> {
    let (pattern, text) = (reader.required(regex), reader.required(replacement));
    let expression = reader.check(regex, Expression::new(pattern?.trim()))?;
    reader.check(replacement, expression.rewriting(text?.trim()))
}

impl LogicalTable {
    pub fn read(reader: &mut Reader, name: &dyn Fn(&str) -> String) -> Option<Self> {
        let topic = read_rewrite(reader, &name("topic.regex"), &name("topic.replacement"));
        let field = reader.text(&name("key.field.name")).unwrap_or_else(|| "__dbz__physicalTableIdentifier".to_owned());
        let (regex, replacement) = (name("key.field.regex"), name("key.field.replacement"));
        let value = reader.has(&regex).then(|| read_rewrite(reader, &regex, &replacement)).flatten();
        let key_field = reader.switch(&name("key.enforce.uniqueness"), true).then_some((field, value));
        let names = reader.choice(&name("schema.name.adjustment.mode"), &Adjustment::CHOICES);
        reader.text(&name("logical.table.cache.size"));
        Some(Self { topic: topic?, key_field, names })
    }

    fn apply<S: Copy>(&self, event: &mut Template<S>) -> Attempt<()> {
        let Some(topic) = self.topic.apply(&event.destination).filter(|topic| !topic.is_empty()) else { return Ok(()) };
        let rename = |layout: &mut Layout<S>, ending: &str| {
            layout.heading_mut().name = Some(self.names.schema_name(&format!("{topic}.{ending}")));
        };
        if let Some(key) = &mut event.key {
            rename(key, "Key");
            if let Some((field, rewrite)) = &self.key_field {
                let rewritten = rewrite.as_ref().and_then(|rewrite| rewrite.apply(&event.destination));
                add_field(key, field, Layout::text(rewritten.as_ref().unwrap_or(&event.destination)))?;
            }
        }
        let is_envelope = envelope_of(event).is_some();
        if let Some(envelope) = event.value.as_mut().filter(|_| is_envelope) {
            rename(envelope, "Envelope");
            for image in ["before", "after"] {
                // A document is a string, and its schema's name says so.
                let row = envelope.field_mut(image).filter(|row| matches!(row.heading().kind, Type::Struct(_)));
                row.into_iter().for_each(|row| rename(row, "Value"));
            }
        }
        send_to(event, &topic)
    }
}

impl Route {
    /// Confluent's has `field`, and Aiven's `field.name`.
    pub fn read_extract(reader: &mut Reader, name: &dyn Fn(&str) -> String, side: Option<Side>) -> Option<Self> {
        let field = reader.text(&name("field")).or(reader.text(&name("field.name"))).filter(|field| !field.is_empty());
        let skips_missing = reader.switch(&name("skip.missing.or.null"), false);
        let place = match side {
            Some(side) => Place::Part(side, field),
            None => Place::Header(field.or_else(|| reader.required(&name("field")))?),
        };
        Some(Self::FromEvent { place, skips_missing })
    }

    pub fn apply<S: Copy>(&self, mut event: Template<S>, lookup: &mut Lookup<'_, S>) -> Attempt<Template<S>> {
        let topic = match self {
            Self::Rewrite(rewrite) => rewrite.apply(&event.destination),
            Self::Logical(logical) => return logical.apply(&mut event).map(|()| event),
            Self::FromEvent { place, skips_missing } => match place.topic_of(&event, lookup)? {
                None if !skips_missing => return refuse(format!("its `{}` is missing, null or empty", place.name())),
                topic => topic,
            },
            Self::Named(name) => lookup
                .about
                .table()
                .map(|table| name.replace("{schema}", &table.schema).replace("{table}", &table.name)),
        };
        topic.map_or(Ok(()), |topic| send_to(&mut event, &topic)).map(|()| event)
    }
}

impl Place {
    fn name(&self) -> &str {
        match self {
            Self::Part(_, Some(name)) | Self::Header(name) => name,
            Self::Part(Side::Key, None) => "key",
            Self::Part(Side::Value, None) => "value",
        }
    }

    fn topic_of<S: Copy>(&self, event: &Template<S>, lookup: &mut Lookup<'_, S>) -> Attempt<Option<String>> {
        let layout = match self {
            Self::Part(side, None) => side.of(event),
            Self::Part(side, Some(field)) => side.of(event).and_then(|part| part.field(field)),
            Self::Header(name) => event.headers.iter().rfind(|(header, _)| header == name).map(|(_, value)| value),
        };
        let Some(layout) = layout else { return Ok(None) };
        Ok(lookup.text(layout, self.name())?.filter(|topic| !topic.is_empty()))
    }
}

/// A name may come from a row, which cannot be corrected once it is in the log. So a character that Kafka refuses
/// becomes `_`, as it does in a table's name.
pub fn send_to<S>(event: &mut Template<S>, topic: &str) -> Attempt<()> {
    let legal = |character: char| if is_topic_character(character) { character } else { '_' };
    let topic: String = topic.chars().map(legal).collect();
    if topic.trim_matches('.').is_empty() || topic.len() > LONGEST_TOPIC {
        return refuse(format!("its topic's name would be empty, or longer than {LONGEST_TOPIC} characters"));
    }
    if topic.starts_with("_tidegate.") {
        return refuse("its topic would be one of those that hold tidegate's positions");
    }
    event.destination = topic;
    Ok(())
}
