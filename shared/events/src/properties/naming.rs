//! How topics, schemas and fields are named, and the headers that name the connector.

use crate::connect::{Adjustment, Layout, is_topic_character};
use crate::property_reader::Reader;

#[derive(Clone, Debug)]
pub struct Naming {
    pub delimiter: String,
    pub schemas: Adjustment,
    pub fields: Adjustment,
    transaction_topic: String,
    /// Present if events have Debezium's context headers.
    run_id: Option<String>,
}

impl Naming {
    pub(super) fn read(reader: &mut Reader) -> Self {
        let mut part_of_topic = |name: &str, default: &str| {
            let legal = |text: &str| match text.chars().all(is_topic_character) {
                true => Ok(text.to_owned()),
                false => Err("a topic's name has only letters, digits, `.`, `_` and `-`".to_owned()),
            };
            reader.parse(name, legal).unwrap_or_else(|| default.to_owned())
        };
        Self {
            delimiter: part_of_topic("topic.delimiter", "."),
            transaction_topic: part_of_topic("topic.transaction", "transaction"),
            schemas: reader.choice("schema.name.adjustment.mode", &Adjustment::CHOICES),
            fields: reader.choice("field.name.adjustment.mode", &Adjustment::CHOICES),
            run_id: reader.switch("extended.headers.enabled", false).then(|| uuid::Uuid::new_v4().to_string()),
        }
    }

    pub fn transaction_topic(&self, prefix: &str) -> String {
        [prefix, &self.transaction_topic].join(&self.delimiter)
    }

    /// Such as `shop.public.orders.Value`.
    pub fn schema_name(&self, topic: &str, ending: &str) -> String {
        self.schemas.schema_name(&format!("{topic}.{ending}"))
    }

    pub fn context_headers<S>(&self, prefix: &str, connector: &str) -> Vec<(String, Layout<S>)> {
        let Some(run_id) = &self.run_id else { return Vec::new() };
        let headers =
            [("connectorLogicalName", prefix), ("taskId", "0"), ("connectorName", connector), ("runId", run_id)];
        headers.map(|(name, value)| (format!("__debezium.context.{name}"), Layout::text(value))).into()
    }
}
