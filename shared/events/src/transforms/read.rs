//! From `transforms` and `predicates` to a chain.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::condition::Condition;
use super::document::FlattenDocument;
use super::fields::FieldEdit;
use super::filter::ValueFilter;
use super::flatten::{Flatten, KEEPS_SCHEMA};
use super::lookup::Side;
use super::mask::Mask;
use super::outbox::{DecodeMessage, Outbox};
use super::routing::{LogicalTable, Route, read_rewrite};
use super::{Chain, Step, Transform};
use crate::property_reader::Reader;

const SCRIPTS: &str = "is a script, and tidegate runs none. A condition on rows is for --where, which this version does \
                       not have yet. Until then, use the include lists, a predicate, io.confluent.connect.transforms.Filter$Value \
                       for a test of one field, or a row filter in the publication";

impl Chain {
    pub fn read(reader: &mut Reader) -> Self {
        let aliases = reader.list("predicates");
        let predicates: BTreeMap<_, _> = aliases.iter().map(|alias| (alias, Condition::read(reader, alias))).collect();
        let mut steps = Vec::new();
        for alias in reader.list("transforms") {
            let name = |key: &str| format!("transforms.{alias}.{key}");
            let is_negated = reader.switch(&name("negate"), false);
            let condition = reader.text(&name("predicate")).filter(|it| !it.is_empty()).and_then(|predicate| {
                let found =
                    predicates.get(&predicate).ok_or_else(|| format!("`predicates` does not list `{predicate}`"));
                let condition = reader.check(&name("predicate"), found)?.clone()?;
                Some(if is_negated { Condition::Not(Box::new(condition)) } else { condition })
            });
            match reader.required(&name("type")).and_then(|class| read_transform(reader, class.trim(), &name)) {
                Some(transform) => {
                    steps.push(Arc::new(Step { name: format!("the transform `{alias}`"), condition, transform }))
                }
                // They would each be reported as unknown.
                None => drop(reader.all_under(&name(""))),
            }
        }
        reader.switch(KEEPS_SCHEMA, false);
        Self { steps }
    }
}

/// `None` once it has noted what is wrong.
fn read_transform(reader: &mut Reader, class: &str, name: &dyn Fn(&str) -> String) -> Option<Transform> {
    let (path, inner) = class.split_once('$').unwrap_or((class, ""));
    let side =
        [("Key", Side::Key), ("Value", Side::Value)].into_iter().find(|(it, _)| *it == inner).map(|(_, side)| side);
    let makers = ["org.apache.kafka.connect.", "io.debezium.", "io.confluent.connect.", "io.aiven.kafka.connect."];
    let maker = makers.into_iter().find(|maker| path.starts_with(maker)).unwrap_or_default();
    let outbox = |outbox| Transform::Outbox(Box::new(outbox));
    if maker == "org.apache.kafka.connect." {
        reader.choice(&name("replace.null.with.default"), &[("false", ())]);
    }
    Some(match (maker.split('.').nth(1).unwrap_or_default(), path.rsplit('.').next().unwrap_or_default(), side) {
        ("debezium", "ExtractNewRecordState" | "UnwrapFromEnvelope", _) => {
            Transform::Flatten(Flatten::read(reader, name))
        }
        ("debezium", "ExtractNewDocumentState" | "UnwrapFromMongoDbEnvelope", _) => {
            Transform::FlattenDocument(FlattenDocument::read(reader, name))
        }
        ("debezium", "EventRouter", _) => outbox(Outbox::read(reader, name, "table")?),
        ("debezium", "MongoEventRouter", _) => outbox(Outbox::read(reader, name, "collection")?),
        ("debezium", "DecodeLogicalDecodingMessageContent", _) => {
            Transform::DecodeMessage(DecodeMessage::read(reader, name))
        }
        ("debezium", "ByLogicalTableRouter" | "ToLogicalTopicRouter", _) => {
            Transform::Route(Route::Logical(LogicalTable::read(reader, name)?))
        }
        ("debezium", "Filter" | "ContentBasedRouter", _) => {
            reader.refuse(format!("{} ({class}) {SCRIPTS}", name("type")));
            return None;
        }
        ("apache", "RegexRouter", _) => {
            Transform::Route(Route::Rewrite(read_rewrite(reader, &name("regex"), &name("replacement"))?))
        }
        ("apache", "Filter", _) => Transform::Drop,
        ("apache", "ValueToKey", _) => Transform::Fields(FieldEdit::read_value_to_key(reader, name)),
        ("apache", "ExtractField", Some(side)) => Transform::Fields(FieldEdit::read_extract(reader, name, side)?),
        ("apache", "ReplaceField", Some(side)) => Transform::Fields(FieldEdit::read_replace(reader, name, side)),
        ("apache", "InsertField", Some(side)) => Transform::Fields(FieldEdit::read_insert(reader, name, side)),
        ("apache", "MaskField", Some(side)) => Transform::Mask(Mask::read(reader, name, side)),
        ("confluent", "Filter", Some(side)) => Transform::Filter(ValueFilter::read(reader, name, side)?),
        ("confluent" | "aiven", "ExtractTopic", _) if side.is_some() || inner == "Header" => {
            Transform::Route(Route::read_extract(reader, name, side)?)
        }
        _ => {
            reader.refuse(format!("{} is {class}, a transform that tidegate does not have", name("type")));
            return None;
        }
    })
}
