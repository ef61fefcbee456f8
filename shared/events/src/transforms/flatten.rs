//! Debezium's `ExtractNewRecordState`: the row takes the place of its envelope.

use crate::connect::{Layout, Template};

#[derive(Clone, Debug)]
pub struct Flatten {
    pub deletes: Deletes,
    /// Each added field's name, and the path of what it copies from the envelope.
    pub added_fields: Vec<(String, Vec<String>)>,
}

/// What a delete becomes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Deletes {
    Drop,
    Tombstone,
    Rewrite,
    RewriteWithTombstone,
}

impl Flatten {
    pub(super) fn apply<S: Clone>(&self, event: Template<S>) -> Option<Template<S>> {
        let Some(envelope) = &event.value else {
            return (self.deletes == Deletes::RewriteWithTombstone).then_some(event);
        };
        let is_delete = envelope.field("op").and_then(Layout::as_str) == Some("d");
        match (self.flat_row(envelope, is_delete), self.deletes) {
            (None, _) => Some(event),
            (Some(_), Deletes::Drop) if is_delete => None,
            (Some(_), Deletes::Tombstone) if is_delete => Some(Template { value: None, ..event }),
            (value, _) => Some(Template { value, ..event }),
        }
    }

    /// `None` for an event that holds no row, such as a logical message.
    fn flat_row<S: Clone>(&self, envelope: &Layout<S>, is_delete: bool) -> Option<Layout<S>> {
        let mut row = envelope.field(if is_delete { "before" } else { "after" })?.clone().optional(false);
        let fields = row.fields_mut()?;
        if matches!(self.deletes, Deletes::Rewrite | Deletes::RewriteWithTombstone) {
            fields.push(("__deleted".to_owned(), Layout::text(&is_delete.to_string()).optional(true)));
        }
        for (name, path) in &self.added_fields {
            let copied = path.iter().try_fold(envelope, |layout, step| layout.field(step))?;
            fields.push((name.clone(), copied.clone().optional(true)));
        }
        Some(row)
    }
}
