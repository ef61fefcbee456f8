//! tidegate's own short options for the usual transforms.

use std::sync::Arc;

use tidegate_core::Patterns;

use super::condition::Condition;
use super::document::FlattenDocument;
use super::flatten::Flatten;
use super::outbox::{DecodeMessage, Outbox};
use super::routing::Route;
use super::{Chain, Step, Transform};

#[derive(Clone, Debug, Default)]
pub struct Shortcuts {
    pub outbox_tables: Patterns,
    /// The prefixes of logical messages.
    pub outbox_messages: Vec<String>,
    pub flattens: bool,
    /// The first that has the table wins.
    pub routes: Vec<(Patterns, String)>,
}

impl Shortcuts {
    pub fn is_empty(&self) -> bool {
        self.outbox_tables.is_empty() && self.outbox_messages.is_empty() && !self.flattens && self.routes.is_empty()
    }
}

impl Chain {
    /// Puts their steps before its own. `embeds_json` says that no schema describes a payload as a string.
    pub fn after(mut self, shortcuts: &Shortcuts, embeds_json: bool) -> Self {
        let mut steps = Vec::new();
        let mut add = |option: &str, condition, transform: Option<Transform>| {
            steps.extend(
                transform.map(|transform| Arc::new(Step { name: format!("--{option}"), condition, transform })),
            );
        };
        let outbox = || Outbox::usual(embeds_json).map(|outbox| Transform::Outbox(Box::new(outbox)));
        if !shortcuts.outbox_tables.is_empty() {
            add("outbox", Some(Condition::OfTables(shortcuts.outbox_tables.clone())), outbox());
        }
        if !shortcuts.outbox_messages.is_empty() {
            let prefixes = Condition::MessagePrefix(shortcuts.outbox_messages.clone());
            add("outbox-messages", Some(prefixes), Some(Transform::DecodeMessage(DecodeMessage::Verbatim)));
            add("outbox-messages", Some(Condition::IsLogicalMessage), outbox());
        }
        if shortcuts.flattens {
            add(
                "flatten",
                None,
                Some(Transform::FlattenEither(
                    Flatten::marking_deletes(),
                    FlattenDocument::marking_deletes(embeds_json),
                )),
            );
        }
        // The last to run has the last word.
        for (tables, topic) in shortcuts.routes.iter().rev() {
            add(
                "route",
                Some(Condition::OfTables(tables.clone())),
                Some(Transform::Route(Route::Named(topic.clone()))),
            );
        }
        self.steps.splice(..0, steps);
        self
    }
}
