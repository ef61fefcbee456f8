//! Encoded messages on their way to a broker, packed into one buffer.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use base64::prelude::BASE64_STANDARD;
use bytes::Bytes;
use tidegate_core::{BackfillCursor, Class, Error, Position, TableName};

use crate::json::JsonBuffer;

const PAUSED_OUTBOX: &str = "a paused outbox loses each message whose row is deleted before it resumes";

pub struct Topic {
    pub name: String,
    pub about: About,
}

/// What events tell of, for errors to name.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum About {
    Table(TableName),
    /// A table whose inserts are messages.
    Outbox(TableName),
    /// One document, by its `_id`, in a format whose messages have no key.
    Document(TableName, String),
    Transaction,
    Heartbeat,
    LogicalMessage,
}

impl About {
    pub fn table(&self) -> Option<&TableName> {
        if let Self::Table(table) | Self::Outbox(table) | Self::Document(table, _) = self { Some(table) } else { None }
    }

    /// For an event that cannot be delivered: names its table, and says what a pause would do.
    pub fn undeliverable(&self, error: Error) -> Error {
        let pause = match self {
            Self::Table(table) => format!(". Until then, `tidegate pause {table}` lets the other tables go on"),
            Self::Outbox(table) => format!(". Do not pause {table}: {PAUSED_OUTBOX}"),
            Self::Document(..) => String::new(),
            Self::Transaction | Self::Heartbeat | Self::LogicalMessage => return error,
        };
        let remedy = format!("{}{pause}", error.remedy().unwrap_or_default());
        error.with_remedy(remedy).in_class(Class::Undeliverable).about_any(self.table())
    }

    /// The same, for an error that advises a pause already.
    pub fn without_harmful_advice(&self, error: Error) -> Error {
        match self {
            Self::Outbox(table) if error.is(Class::Undeliverable) => error.with_remedy(format!(
                "Nothing from here on was delivered. `tidegate pause {table}` gets past it, but {PAUSED_OUTBOX}"
            )),
            _ => error,
        }
    }
}

impl fmt::Display for About {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Table(table) | Self::Outbox(table) => table.fmt(f),
            Self::Document(table, id) => write!(f, "{table}, _id {id:.500}"),
            Self::Transaction => f.write_str("a transaction"),
            Self::Heartbeat => f.write_str("a heartbeat"),
            Self::LogicalMessage => f.write_str("a logical message"),
        }
    }
}

/// Where to resume if this event is the last one that a broker holds.
#[derive(Clone, Debug, Default)]
pub struct Mark {
    pub position: Position,
    /// How many of the events that the entry at `position` makes have been delivered.
    pub parts: u32,
    /// Set for a row of a load.
    pub backfill: Option<BackfillCursor>,
}

impl Mark {
    /// Adoption raises the generation and keeps the log.
    pub fn is_at(&self, other: &Position) -> bool {
        (self.position.log, self.position.index, &self.position.token) == (other.log, other.index, &other.token)
    }
}

pub struct Event {
    pub topic: Arc<Topic>,
    pub key: Option<Range<usize>>,
    pub value: Option<Range<usize>>,
    pub headers: Vec<(Arc<str>, Option<Range<usize>>)>,
    pub placement: Placement,
    pub mark: Mark,
}

/// What a transform may choose for a Kafka record, in place of the producer.
#[derive(Clone, Copy, Debug, Default)]
pub struct Placement {
    pub partition: Option<i32>,
    /// In milliseconds since 1970.
    pub timestamp: Option<i64>,
}

/// What a codec writes.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Form {
    #[default]
    Json,
    Text,
    Binary,
}

impl Form {
    /// Text becomes a string, and binary a string of base64.
    #[inline]
    pub fn write_as_json(self, part: &[u8], out: &mut Vec<u8>) {
        match self {
            Self::Json => out.extend_from_slice(part),
            Self::Text => out.string(&String::from_utf8_lossy(part)),
            Self::Binary => {
                out.push(b'"');
                out.base64(&BASE64_STANDARD, part);
                out.push(b'"');
            }
        }
    }
}

#[derive(Clone, Copy, Default)]
pub struct Forms {
    pub key: Form,
    pub value: Form,
    pub header: Form,
}

#[derive(Default)]
pub struct EventBuffer {
    pub bytes: Vec<u8>,
    pub events: Vec<Event>,
    /// As the codecs wrote them.
    pub(crate) forms: Forms,
}

impl EventBuffer {
    /// Runs `write`, and returns where what it wrote lies.
    pub fn span(&mut self, write: impl FnOnce(&mut Vec<u8>)) -> Range<usize> {
        let start = self.bytes.len();
        write(&mut self.bytes);
        start..self.bytes.len()
    }

    pub fn try_span<E>(&mut self, write: impl FnOnce(&mut Vec<u8>) -> Result<(), E>) -> Result<Range<usize>, E> {
        let start = self.bytes.len();
        write(&mut self.bytes)?;
        Ok(start..self.bytes.len())
    }

    /// For a broker that [wants](crate::Wants::json_keys) that.
    pub(crate) fn turn_keys_and_headers_into_json(&mut self) {
        let Self { bytes, events, forms } = self;
        let mut json = Vec::new();
        let mut turn = |part: &mut Option<Range<usize>>, form: Form| {
            let Some(range) = part.as_mut().filter(|_| form != Form::Json) else { return };
            form.write_as_json(&bytes[range.clone()], &mut json);
            *range = bytes.len()..bytes.len() + json.len();
            bytes.append(&mut json);
        };
        for event in events {
            turn(&mut event.key, forms.key);
            event.headers.iter_mut().for_each(|(_, value)| turn(value, forms.header));
        }
    }

    pub fn take(&mut self) -> Events {
        // A little more than this lot took, or every other lot would be copied as it grew.
        let bytes = Vec::with_capacity((self.bytes.len() / 8 * 9).min(1 << 20));
        let events = Vec::with_capacity(self.events.len() / 8 * 9);
        Events {
            bytes: std::mem::replace(&mut self.bytes, bytes).into(),
            events: std::mem::replace(&mut self.events, events),
            value_form: self.forms.value,
        }
    }
}

pub struct Events {
    pub bytes: Bytes,
    pub events: Vec<Event>,
    pub(crate) value_form: Form,
}

impl Events {
    pub fn part(&self, range: &Option<Range<usize>>) -> Option<&[u8]> {
        range.clone().map(|range| &self.bytes[range])
    }

    /// A null one is empty.
    pub fn headers<'a>(&'a self, event: &'a Event) -> impl Iterator<Item = (&'a str, &'a [u8])> {
        self.nullable_headers(event).map(|(name, value)| (name, value.unwrap_or_default()))
    }

    pub fn nullable_headers<'a>(&'a self, event: &'a Event) -> impl Iterator<Item = (&'a str, Option<&'a [u8]>)> {
        event.headers.iter().map(|(name, value)| (&**name, self.part(value)))
    }
}

impl Event {
    pub fn size(&self) -> usize {
        let headers = self.headers.iter().map(|(name, value)| name.len() + value.as_ref().map_or(0, Range::len));
        [&self.key, &self.value].into_iter().flatten().map(Range::len).chain(headers).sum()
    }
}
