//! Debezium's outbox routers: a row or a document that an application inserts is the message that it wants sent.
//!
//! Only inserts and loaded rows make messages. The delete that tidies a row away makes none, so the application may
//! insert and delete it in one transaction.

mod message;
mod payload;

use tidegate_core::{Expression, Rewrite};

pub use self::message::DecodeMessage;
use self::payload::{Payload, row_of_document};
use super::datum::{JsonReader, Nulls};
use super::lookup::{Attempt, Lookup, Transformed, add_field, envelope_of, operation_of, refuse, required_field};
use super::routing::send_to;
use crate::connect::{Adjustment, Layout, Template};
use crate::property_reader::Reader;

#[derive(Debug)]
pub struct Outbox {
    /// With none, it is `id` in a row and `_id` in a document.
    id: Option<String>,
    key: String,
    payload_field: String,
    payload: Payload,
    timestamp: Option<String>,
    version: Option<String>,
    route_by: String,
    topic: Rewrite,
    extras: Vec<Extra>,
    needs_extras: bool,
    /// Otherwise a message with no route stays in its table's topic.
    needs_route: bool,
    empty_is_tombstone: bool,
    fails_at_updates: bool,
}

/// A further field of the row, and where it goes.
#[derive(Debug)]
struct Extra {
    field: String,
    place: Place,
    name: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Place {
    Header,
    Envelope,
    Partition,
}

impl Outbox {
    /// With Debezium's usual columns. The payload stays as it was written, and `type`, if there is one, is a header.
    pub fn usual(embeds_json: bool) -> Option<Self> {
        let extras = vec![Extra { field: "type".to_owned(), place: Place::Header, name: "type".to_owned() }];
        let payload = if embeds_json { Payload::Embedded } else { Payload::AsItIs };
        let usual = Self::read(&mut Reader::new(&[]), &str::to_owned, "table")?;
        Some(Self { payload, extras, needs_extras: false, needs_route: false, ..usual })
    }

    /// Most of its properties start with `kind`, which is `table` or `collection`.
    pub fn read(reader: &mut Reader, name: &dyn Fn(&str) -> String, kind: &str) -> Option<Self> {
        let own = |key: &str| name(&format!("{kind}.{key}"));
        let mut field = |key: &str| reader.text(&own(&format!("field.event.{key}"))).filter(|field| !field.is_empty());
        let [id, key, payload_field, timestamp, version, _, _] =
            ["id", "key", "payload", "timestamp", "schema.version", "type", "payload.id"].map(&mut field);
        let nulls = [("ignore", Nulls::LeftOut), ("optional_bytes", Nulls::Kept)];
        let json = JsonReader {
            nulls: reader.choice(&own("json.payload.null.behavior"), &nulls),
            names: reader.choice(&name("field.name.adjustment.mode"), &Adjustment::CHOICES),
        };
        let updates = [("warn", false), ("error", false), ("fatal", true)];
        let regex = reader.text(&name("route.topic.regex")).unwrap_or_else(|| "(?<routedByValue>.*)".to_owned());
        let replacement = reader.text(&name("route.topic.replacement"));
        let replacement = replacement.as_deref().unwrap_or("outbox.event.${routedByValue}");
        let topic = Expression::new(&regex).and_then(|regex| regex.rewriting(replacement));
        // Spans are made only where the worker has OpenTelemetry, and change no message.
        reader.all_under(&name("tracing."));
        Some(Self {
            id,
            key: key.unwrap_or_else(|| "aggregateid".to_owned()),
            payload_field: payload_field.unwrap_or_else(|| "payload".to_owned()),
            payload: if reader.switch(&own("expand.json.payload"), false) {
                Payload::Expanded(json)
            } else {
                Payload::AsItIs
            },
            timestamp,
            version,
            route_by: reader.text(&name("route.by.field")).unwrap_or_else(|| "aggregatetype".to_owned()),
            extras: reader.parse(&own("fields.additional.placement"), Extra::parse_all).unwrap_or_default(),
            needs_extras: reader.choice(&own("field.additional.missing"), &[("error", true), ("ignore", false)])
                & reader.switch(&own("fields.additional.error.on.missing"), true),
            needs_route: true,
            empty_is_tombstone: reader.switch(&name("route.tombstone.on.empty.payload"), false),
            fails_at_updates: reader.choice(&own("op.invalid.behavior"), &updates)
                | reader.choice(&name("debezium.op.invalid.behavior"), &updates),
            topic: reader.check(&name("route.topic.regex"), topic)?,
        })
    }

    pub fn apply<S: Copy>(&self, mut event: Template<S>, lookup: &mut Lookup<'_, S>) -> Transformed<S> {
        let Some(envelope) = envelope_of(&event) else { return Ok(event.value.is_some().then_some(event)) };
        match operation_of(envelope) {
            "d" | "t" => return Ok(None),
            "u" if self.fails_at_updates => return refuse("it is an update, and op.invalid.behavior is fatal"),
            "u" => {
                tracing::warn!("{} was updated. Only an insert into an outbox makes a message", lookup.about);
                return Ok(None);
            }
            _ => {}
        }
        let is_document = event.is_of_document;
        let mut row = required_field(envelope, "after")?;
        if is_document {
            row = row_of_document(&row, &self.payload_field, self.payload, self.timestamp.as_deref(), lookup)?;
        }
        let timestamp = self.timestamp_of(envelope, &row, lookup)?;
        let route = lookup.text(&required_field(&row, &self.route_by)?, &self.route_by)?;
        if route.is_none() && self.needs_route {
            return refuse(format!("its `{}`, which names its topic, is null", self.route_by));
        }
        let id = self.id.as_deref().unwrap_or(if is_document { "_id" } else { "id" });
        event.headers.push(("id".to_owned(), required_field(&row, id)?));
        event.key = Some(required_field(&row, &self.key)?);
        event.placement.timestamp = timestamp;
        let mut envelope_fields = Vec::new();
        for extra in self.extras.iter().filter(|extra| self.needs_extras || row.field(&extra.field).is_some()) {
            let field = required_field(&row, &extra.field)?;
            match extra.place {
                Place::Header => event.headers.push((extra.name.clone(), field)),
                Place::Envelope => envelope_fields.push((extra.name.as_str(), field)),
                Place::Partition => event.placement.partition = integer(&field, &extra.field, lookup)?,
            }
        }
        // A document's payload is expanded from BSON, and never from a string.
        let form =
            if is_document && matches!(self.payload, Payload::Expanded(_)) { Payload::AsItIs } else { self.payload };
        event.value = self.value(&row, form, route.as_deref().unwrap_or_default(), envelope_fields, lookup)?;
        match route {
            Some(route) => send_to(&mut event, self.topic.apply(&route).as_ref().unwrap_or(&route))?,
            None => {
                tracing::warn!("{} has no `{}`, and goes to {}", lookup.describe(), self.route_by, event.destination)
            }
        }
        Ok(Some(event))
    }

    fn value<S: Copy>(
        &self,
        row: &Layout<S>,
        form: Payload,
        route: &str,
        envelope_fields: Vec<(&str, Layout<S>)>,
        lookup: &mut Lookup<'_, S>,
    ) -> Attempt<Option<Layout<S>>> {
        let payload = required_field(row, &self.payload_field)?;
        let content = lookup.value(&payload)?;
        let text = content.as_ref().and_then(|content| content.as_str());
        let is_empty =
            content.as_ref().is_some_and(|it| it.is_null()) || text.is_some_and(|text| text.trim().is_empty());
        if is_empty && self.empty_is_tombstone {
            return Ok(None);
        }
        let payload = form.of(payload, text, &self.payload_field, lookup);
        if self.extras.iter().all(|extra| extra.place != Place::Envelope) {
            return Ok(Some(payload));
        }
        let name = match row.heading().name.as_deref().map(|name| name.rsplit_once('.').ok_or(name)) {
            Some(Ok((start, last))) => format!("{start}.{route}.{last}"),
            Some(Err(name)) => format!("{route}.{name}"),
            None => route.to_owned(),
        };
        let version = match &self.version {
            Some(field) => integer(&required_field(row, field)?, field, lookup)?,
            None => None,
        };
        let mut value = Layout::structure(&name, version, [("payload", payload)]);
        envelope_fields.into_iter().try_for_each(|(name, field)| add_field(&mut value, name, field))?;
        Ok(Some(value))
    }

    /// In milliseconds.
    fn timestamp_of<S: Copy>(
        &self,
        envelope: &Layout<S>,
        row: &Layout<S>,
        lookup: &mut Lookup<'_, S>,
    ) -> Attempt<Option<i64>> {
        if let Some(name) = &self.timestamp {
            let field = required_field(row, name)?;
            let per_millisecond = match field.heading().name.as_deref() {
                Some("io.debezium.time.MicroTimestamp") => 1_000,
                Some("io.debezium.time.NanoTimestamp") => 1_000_000,
                Some("io.debezium.time.ZonedTimestamp") => {
                    let time =
                        lookup.text(&field, name)?.and_then(|text| chrono::DateTime::parse_from_rfc3339(&text).ok());
                    return Ok(time.map(|time| time.timestamp_millis()).filter(|millis| *millis >= 0));
                }
                _ => 1,
            };
            // Kafka takes no time before 1970.
            if let Some(time @ 0..) = integer::<_, i64>(&field, name, lookup)? {
                return Ok(Some(time / per_millisecond));
            }
        }
        integer(&required_field(envelope, "ts_ms")?, "ts_ms", lookup)
    }
}

/// `None` for null.
fn integer<S: Copy, T: TryFrom<i64>>(field: &Layout<S>, name: &str, lookup: &mut Lookup<'_, S>) -> Attempt<Option<T>> {
    match lookup.value(field)? {
        Some(value) if value.is_null() => Ok(None),
        value => match value.and_then(|value| value.as_integer()?.try_into().ok()) {
            None => refuse(format!("its `{name}` is not a whole number, or is too large")),
            number => Ok(number),
        },
    }
}

impl Extra {
    /// `field:place` or `field:place:name`, between commas.
    fn parse_all(list: &str) -> Result<Vec<Self>, String> {
        let places = [("header", Place::Header), ("envelope", Place::Envelope), ("partition", Place::Partition)];
        let parse = |text: &str| {
            let parts: Vec<_> = text.split(':').map(str::trim).collect();
            let (&[field @ name, place] | &[field, place, name]) = &parts[..] else { return None };
            let (_, place) = places.iter().find(|(spelling, _)| spelling.eq_ignore_ascii_case(place))?;
            Some(Self { field: field.to_owned(), place: *place, name: name.to_owned() })
        };
        let all = list.split(',').filter(|text| !text.trim().is_empty()).map(parse).collect::<Option<_>>();
        all.ok_or_else(|| {
            "write each as field:header, field:envelope or field:partition, with :name if you like".into()
        })
    }
}
