use tidegate_core::{Class, Error, fault, faults};

use crate::event::About;

faults! {
    pub enum TransformError {
        Refused { transform: String, event: String, problem: String } => fault!("events.transform_failed", Stop,
            "{transform} cannot take the event of {event}: {problem}",
            "Nothing from here on was delivered. Correct the transform, or give it a predicate that passes over such \
             events"),
    }
}

impl TransformError {
    /// An outbox's rows are soon deleted, so loading its table again would not make up for a pause.
    pub fn of(self, about: &About, is_outbox: bool) -> Error {
        let error = Error::from(self);
        let About::Table(table) = about else { return error };
        let pause = match is_outbox {
            true => format!("`tidegate pause {table}` would get past it, but loses the events whose rows are deleted"),
            false => format!("Until then, `tidegate pause {table}` lets the other tables go on"),
        };
        let remedy = format!("{}. {pause}", error.remedy().unwrap_or_default());
        let error = error.with_remedy(remedy).about(table);
        if is_outbox { error } else { error.in_class(Class::Undeliverable) }
    }
}
