//! Kafka Connect's transforms, chained.
//!
//! Each rewrites a template, so most cost nothing for each event. One that must look at a value, such as the outbox
//! router, says so when it first asks. It and those after it then run for each event, on the template as it was left.

mod condition;
mod datum;
mod document;
mod error;
mod fields;
mod filter;
mod flatten;
mod lookup;
mod mask;
mod outbox;
mod read;
mod routing;
mod shortcuts;

use std::sync::Arc;

use tidegate_core::{Result, TableSchema};

use self::condition::Condition;
use self::document::FlattenDocument;
use self::error::TransformError;
use self::fields::FieldEdit;
use self::filter::ValueFilter;
use self::flatten::Flatten;
use self::lookup::{Halt, Lookup, Transformed};
use self::mask::Mask;
use self::outbox::{DecodeMessage, Outbox};
use self::routing::Route;
pub use self::shortcuts::Shortcuts;
use crate::connect::{Layout, Template, Values};
use crate::event::About;

#[derive(Clone, Debug, Default)]
pub struct Chain {
    steps: Vec<Arc<Step>>,
}

#[derive(Debug)]
struct Step {
    /// How an error names it.
    name: String,
    condition: Option<Condition>,
    transform: Transform,
}

#[derive(Debug)]
enum Transform {
    Flatten(Flatten),
    FlattenDocument(FlattenDocument),
    /// A row or a document, whichever the event has.
    FlattenEither(Flatten, FlattenDocument),
    Outbox(Box<Outbox>),
    DecodeMessage(DecodeMessage),
    Route(Route),
    Fields(FieldEdit),
    Mask(Mask),
    Filter(ValueFilter),
    Drop,
}

pub enum Outcome<S> {
    Dropped,
    Ready(Template<S>),
    NeedsValues(Remainder<S>),
}

/// A template, and the first step that has yet to run on it.
pub struct Remainder<S> {
    template: Template<S>,
    step: usize,
}

impl Chain {
    /// Runs the steps that need no event's values.
    pub fn prepare<S: Copy>(&self, mut template: Template<S>, about: &About) -> Result<Outcome<S>> {
        let mut lookup = Lookup::without_values(about);
        for (index, step) in self.steps.iter().enumerate() {
            template = match step.run(template.clone(), &mut lookup) {
                Ok(Some(next)) => next,
                Ok(None) => return Ok(Outcome::Dropped),
                Err(Halt::NeedsValues) => return Ok(Outcome::NeedsValues(Remainder { template, step: index })),
                Err(halt) => return Err(step.failure(halt, &lookup)),
            };
        }
        Ok(Outcome::Ready(template))
    }

    /// Runs the rest, for one event. `None` drops it.
    pub fn finish<S: Copy>(
        &self,
        remainder: &Remainder<S>,
        values: &mut impl Values<S>,
        about: &About,
    ) -> Result<Option<Template<S>>> {
        let mut lookup = Lookup::with_values(values, about);
        let mut template = remainder.template.clone();
        for step in &self.steps[remainder.step..] {
            match step.run(template, &mut lookup).map_err(|halt| step.failure(halt, &lookup))? {
                Some(next) => template = next,
                None => return Ok(None),
            }
        }
        Ok(Some(template))
    }

    /// Whether no event keeps its envelope, so that none can tell of a truncate.
    pub fn drops_envelopes(&self) -> bool {
        let unwraps = |step: &Step| step.transform.is_flatten() || matches!(step.transform, Transform::Outbox(_));
        self.steps.iter().any(|step| step.condition.is_none() && unwraps(step))
    }

    /// Whether the inserts of `table`, whose own topic is `topic`, reach an outbox router.
    pub fn is_outbox(&self, table: &TableSchema, topic: String) -> bool {
        let about = About::Table(table.name.clone());
        let lookup = &mut Lookup::<()>::without_values(&about);
        let mut insert = Template::new(topic, None, Some(Layout::record(Vec::new())));
        insert.parents = table.parents.clone();
        for step in &self.steps {
            let applies = step.condition.as_ref().is_none_or(|it| it.holds(&insert, lookup).unwrap_or(true));
            match &step.transform {
                Transform::Outbox(_) if applies => return true,
                Transform::Route(route) if applies => insert = route.apply(insert.clone(), lookup).unwrap_or(insert),
                _ => {}
            }
        }
        false
    }

    /// Whether events may go elsewhere than to their table's topic.
    pub fn routes(&self) -> bool {
        self.steps.iter().any(|step| match &step.transform {
            Transform::Flatten(flatten) => flatten.routes(),
            other => matches!(other, Transform::Outbox(_) | Transform::Route(_)),
        })
    }

    pub fn has_outbox(&self) -> bool {
        self.steps.iter().any(|step| matches!(step.transform, Transform::Outbox(_)))
    }
}

impl Step {
    fn run<S: Copy>(&self, event: Template<S>, lookup: &mut Lookup<'_, S>) -> Transformed<S> {
        if let Some(condition) = &self.condition
            && !condition.holds(&event, lookup)?
        {
            return Ok(Some(event));
        }
        match &self.transform {
            Transform::FlattenEither(_, documents) if event.is_of_document => documents.apply(event, lookup),
            Transform::Flatten(rows) | Transform::FlattenEither(rows, _) => rows.apply(event, lookup),
            Transform::FlattenDocument(documents) => documents.apply(event, lookup),
            Transform::Outbox(outbox) => outbox.apply(event, lookup),
            Transform::DecodeMessage(decode) => decode.apply(event, lookup).map(Some),
            Transform::Route(route) => route.apply(event, lookup).map(Some),
            Transform::Fields(edit) => edit.apply(event, lookup).map(Some),
            Transform::Mask(mask) => mask.apply(event, lookup).map(Some),
            Transform::Filter(filter) => Ok(filter.keeps(&event, lookup)?.then_some(event)),
            Transform::Drop => Ok(None),
        }
    }

    fn failure<S: Copy>(&self, halt: Halt, lookup: &Lookup<'_, S>) -> tidegate_core::Error {
        let problem = match halt {
            Halt::Failed(error) => return lookup.about.without_harmful_advice(error),
            Halt::Refused(problem) => problem,
            Halt::NeedsValues => "its values could not be read".to_owned(),
        };
        let failure = TransformError::Refused { transform: self.name.clone(), event: lookup.describe(), problem };
        lookup.about.undeliverable(failure.into())
    }
}

impl Transform {
    fn is_flatten(&self) -> bool {
        matches!(self, Self::Flatten(_) | Self::FlattenDocument(_) | Self::FlattenEither(..))
    }
}
