//! Kafka Connect's transforms. Each rewrites a template, so it costs nothing for each event.

pub mod flatten;

use self::flatten::Flatten;
use crate::connect::Template;

#[derive(Clone, Debug)]
pub enum Transform {
    Flatten(Flatten),
}

impl Transform {
    /// `None` drops the template's events.
    pub fn apply<S: Clone>(&self, event: Template<S>) -> Option<Template<S>> {
        match self {
            Self::Flatten(flatten) => flatten.apply(event),
        }
    }
}
