//! A stream as mongodb-nats-connector keeps it, where a message's id is its event's resume token.

use std::sync::Arc;
use std::time::Duration;

use serde::Deserialize;
use tidegate_core::TableName;
use tidegate_events::{About, Event, EventFilter, Predecessor, StreamOptions};

pub fn stream(name: &str) -> StreamOptions {
    StreamOptions {
        // The server's own defaults, which the connector leaves as they are.
        retention: Duration::ZERO,
        duplicate_window: Duration::ZERO,
        predecessor: Some(Arc::new(Connector)),
        ..StreamOptions::new(name.to_owned(), format!("{name}.*"))
    }
}

struct Connector;

#[derive(Deserialize)]
struct Body {
    _id: Id,
    ns: Namespace,
}

#[derive(Deserialize)]
struct Id {
    _data: String,
}

#[derive(Deserialize)]
struct Namespace {
    db: String,
    coll: String,
}

impl Predecessor for Connector {
    fn message_id(&self, event: &Event) -> Option<Arc<str>> {
        event.mark.position.token.clone()
    }

    /// The connector stores a token only after its message, and may not have.
    fn published_up_to(&self, last_body: &[u8]) -> Option<EventFilter> {
        let Body { _id: Id { _data: token }, ns } = serde_json::from_slice(last_body).ok()?;
        let collection = TableName::new(ns.db, ns.coll);
        Some(Box::new(move |event| {
            matches!(&event.topic.about, About::Document(table, _) if *table == collection)
                && event.mark.position.token.as_deref() <= Some(&token)
        }))
    }
}

#[cfg(test)]
mod tests {
    use tidegate_fuzz::Fuzz;

    use super::*;

    #[test]
    fn no_message_of_the_connector_upsets_the_parser() {
        let body = r#"{"_id":{"_data":"8265F00000000000012B04"},"ns":{"db":"a","coll":"b"},"fullDocument":{"n":[1]}}"#;
        Fuzz::new(5_000, [body]).bytes(|body| Connector.published_up_to(body).is_some());
    }
}
