//! mongodb-nats-connector's messages: MongoDB's own events, on `<stream>.<operation>`.

use std::sync::Arc;

use bson::RawDocument;
use tidegate_core::value::{BadValue, Dialect};
use tidegate_core::{Chunk, ColumnType, Entry, Operation, Result, Target, fault};
use tidegate_events::{About, Encode, Event, EventBuffer, EventTarget, Mark, Topic};

pub fn target(events: EventTarget, stream: &str) -> Box<dyn Target> {
    let encoder =
        ConnectorEncoder { stream: stream.to_owned(), out: EventBuffer::default(), delivered: Mark::default() };
    events.encoded_by(encoder)
}

struct ConnectorEncoder {
    stream: String,
    out: EventBuffer,
    delivered: Mark,
}

impl Encode for ConnectorEncoder {
    fn out(&mut self) -> &mut EventBuffer {
        &mut self.out
    }

    fn resume(&mut self, delivered: Mark) {
        self.delivered = delivered;
        self.out = EventBuffer::default();
    }

    fn entry(&mut self, entry: &Entry) -> Result<()> {
        let Entry::Change(change) = entry else { return Ok(()) };
        let (Operation::Insert(row) | Operation::Update { after: row, .. } | Operation::Delete(row)) =
            &change.operation
        else {
            tracing::warn!("{} was dropped or renamed, for which this format has no subject", change.table.name);
            return Ok(());
        };
        if self.delivered.parts > 0 && self.delivered.is_at(&change.position) {
            return Ok(());
        }
        let event = change.source_event.as_deref().unwrap_or_default();
        let malformed = || BadValue::new(&change.table, row, 1);
        let operation = RawDocument::from_bytes(event).and_then(|event| event.get_str("operationType"));
        let name = format!("{}.{}", self.stream, operation.map_err(|_| malformed())?);
        let value = self.out.try_span(|out| Dialect::RELAXED.write_document(out, event).ok_or_else(malformed))?;
        let id = row.cell(0).value().map(|id| ColumnType::BsonId.display(id)).unwrap_or_default();
        self.out.events.push(Event {
            topic: Arc::new(Topic { name, about: About::Document(change.table.name.clone(), id) }),
            key: None,
            value: Some(value),
            headers: Vec::new(),
            placement: Default::default(),
            mark: Mark { position: change.position.clone(), parts: 1, backfill: None },
        });
        Ok(())
    }

    fn row(&mut self, chunk: &Chunk, _: usize) -> Result<()> {
        let table = &chunk.table.name;
        let error = fault!(
            "events.no_event_for_rows",
            Config,
            "{table} cannot be loaded, because mongodb-nats-connector has no message for that",
            "Use --format change-event"
        );
        Err(error.about(table))
    }
}
