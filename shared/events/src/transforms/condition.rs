//! Which events a transform is for: Kafka Connect's predicates, and the tables of tidegate's own options.

use tidegate_core::{Expression, Patterns};

use super::lookup::{Attempt, Lookup};
use crate::connect::Template;
use crate::event::About;
use crate::property_reader::Reader;

#[derive(Clone, Debug)]
pub enum Condition {
    TopicMatches(Expression),
    HasHeader(String),
    IsTombstone,
    Not(Box<Condition>),
    OfTables(Patterns),
    IsLogicalMessage,
    /// A logical message with one of these prefixes.
    MessagePrefix(Vec<String>),
}

impl Condition {
    /// The predicate `alias`.
    pub fn read(reader: &mut Reader, alias: &str) -> Option<Self> {
        let name = |key: &str| format!("predicates.{alias}.{key}");
        let class = reader.required(&name("type"))?;
        match class.trim().strip_prefix("org.apache.kafka.connect.transforms.predicates.") {
            Some("TopicNameMatches") => {
                let pattern = reader.required(&name("pattern"))?;
                reader.check(&name("pattern"), Expression::new(&pattern)).map(Self::TopicMatches)
            }
            Some("HasHeaderKey") => reader.required(&name("name")).map(Self::HasHeader),
            Some("RecordIsTombstone") => Some(Self::IsTombstone),
            _ => {
                reader.all_under(&name(""));
                let known = "Kafka's TopicNameMatches, HasHeaderKey and RecordIsTombstone";
                reader.refuse(format!("{} cannot be `{class}`; tidegate supports {known}", name("type")));
                None
            }
        }
    }

    pub fn holds<S: Copy>(&self, event: &Template<S>, lookup: &mut Lookup<'_, S>) -> Attempt<bool> {
        Ok(match self {
            Self::TopicMatches(pattern) => pattern.matches(&event.destination),
            Self::HasHeader(name) => event.headers.iter().any(|(header, _)| header == name),
            Self::IsTombstone => event.value.as_ref().map_or(Ok(true), |value| lookup.is_null(value))?,
            Self::Not(inner) => !inner.holds(event, lookup)?,
            Self::OfTables(tables) => {
                lookup.about.table().into_iter().chain(&event.parents).any(|table| tables.matches(table))
            }
            Self::IsLogicalMessage => *lookup.about == About::LogicalMessage,
            Self::MessagePrefix(prefixes) => {
                let message = event.value.as_ref().filter(|_| *lookup.about == About::LogicalMessage);
                match message.and_then(|value| value.field("message")?.field("prefix")) {
                    Some(prefix) => lookup.text(prefix, "prefix")?.is_some_and(|prefix| prefixes.contains(&prefix)),
                    None => false,
                }
            }
        })
    }
}
