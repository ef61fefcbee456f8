//! Kafka Connect's transforms. Each rewrites a template, so it costs nothing for each event.

pub mod flatten;

use tidegate_core::Result;

use self::flatten::Flatten;
use crate::connect::{Template, Values};
use crate::event::About;

#[derive(Clone, Debug, Default)]
pub struct Chain(pub Option<Flatten>);

#[allow(dead_code)]
pub enum Outcome<S> {
    Dropped,
    Ready(Template<S>),
    NeedsValues(Remainder<S>),
}

pub struct Remainder<S>(Template<S>);

impl Chain {
    pub fn prepare<S: Copy>(&self, event: Template<S>, _: &About) -> Result<Outcome<S>> {
        Ok(self.0.iter().try_fold(event, |event, step| step.apply(event)).map_or(Outcome::Dropped, Outcome::Ready))
    }

    pub fn finish<S: Copy>(
        &self,
        remainder: &Remainder<S>,
        _: &mut impl Values<S>,
        _: &About,
    ) -> Result<Option<Template<S>>> {
        Ok(Some(remainder.0.clone()))
    }
}
