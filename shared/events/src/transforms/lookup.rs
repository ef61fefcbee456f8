//! How a transform looks at an event's values, and the ways in which it can stop short.

use bson::{RawBson, RawBsonRef};
use tidegate_core::{Error, Result};

use crate::connect::{Constant, Content, Layout, Template, Type, Values};
use crate::event::About;

pub enum Halt {
    /// The answer differs between the template's events.
    NeedsValues,
    /// What is wrong with the event, without any of its values.
    Refused(String),
    Failed(Error),
}

pub type Attempt<T> = std::result::Result<T, Halt>;

/// `None` drops the event.
pub type Transformed<S> = Attempt<Option<Template<S>>>;

pub fn refuse<T>(problem: impl Into<String>) -> Attempt<T> {
    Err(Halt::Refused(problem.into()))
}

/// [`Values`] without its type parameter, so that transforms are not compiled once for each kind of event.
trait Slots<S> {
    fn constant(&mut self, slot: S) -> Result<Constant>;
    fn bson(&mut self, slot: S) -> Option<RawBson>;
    fn describe(&self) -> Option<String>;
}

impl<S, V: Values<S>> Slots<S> for V {
    fn constant(&mut self, slot: S) -> Result<Constant> {
        let mut constant = Constant::default();
        self.write(slot, &mut constant).map(|()| constant)
    }

    fn bson(&mut self, slot: S) -> Option<RawBson> {
        Values::bson(self, slot).map(RawBsonRef::into)
    }

    fn describe(&self) -> Option<String> {
        Values::describe(self)
    }
}

pub struct Lookup<'a, S> {
    slots: Option<&'a mut dyn Slots<S>>,
    pub about: &'a About,
}

impl<'a, S: Copy> Lookup<'a, S> {
    pub fn without_values(about: &'a About) -> Self {
        Self { slots: None, about }
    }

    pub fn with_values(values: &'a mut impl Values<S>, about: &'a About) -> Self {
        Self { slots: Some(values), about }
    }

    /// Whether this is a whole template's turn, when a warning is given once and not for each event.
    pub fn is_for_template(&self) -> bool {
        self.slots.is_none()
    }

    /// `None` for a struct.
    pub fn value(&mut self, layout: &Layout<S>) -> Attempt<Option<Constant>> {
        match layout.content() {
            Content::Constant(constant) => Ok(Some(constant.clone())),
            Content::Slot(slot) => self.slots()?.constant(*slot).map(Some).map_err(Halt::Failed),
            Content::Fields(_) => Ok(None),
        }
    }

    /// Also of a struct that is one slot, such as a point.
    pub fn field(&mut self, of: &Layout<S>, name: &str) -> Attempt<Option<Layout<S>>> {
        let Type::Struct(fields) = &of.heading().kind else { return Ok(None) };
        let Some((_, schema)) = fields.iter().find(|(field, _)| field == name) else {
            return Ok(of.field(name).cloned());
        };
        Ok(Some(match self.value(of)?.and_then(|whole| whole.field(name)) {
            Some(value) => Layout::constant(schema.clone(), value),
            None => Layout::null(schema.clone()),
        }))
    }

    pub fn is_null(&mut self, layout: &Layout<S>) -> Attempt<bool> {
        Ok(layout.heading().is_optional && self.value(layout)?.is_some_and(|value| value.is_null()))
    }

    /// `None` for null. `name` is the field's.
    pub fn text(&mut self, layout: &Layout<S>, name: &str) -> Attempt<Option<String>> {
        match self.value(layout)? {
            Some(value) if value.is_null() => Ok(None),
            value => match value.and_then(|value| value.to_text()) {
                None => refuse(format!("its field `{name}` is neither a string nor a number")),
                text => Ok(text),
            },
        }
    }

    /// `None` for null, and for what does not come from MongoDB.
    pub fn bson(&mut self, layout: &Layout<S>) -> Attempt<Option<RawBson>> {
        let Content::Slot(slot) = layout.content() else { return Ok(None) };
        Ok(self.slots()?.bson(*slot))
    }

    pub fn describe(&self) -> String {
        match self.slots.as_ref().and_then(|slots| slots.describe()) {
            Some(row) => format!("{}, {row:.500}", self.about),
            None => self.about.to_string(),
        }
    }

    fn slots(&mut self) -> Attempt<&mut (dyn Slots<S> + 'a)> {
        self.slots.as_deref_mut().ok_or(Halt::NeedsValues)
    }
}

/// The half of an event that a transform works on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Side {
    Key,
    Value,
}

impl Side {
    pub fn of<S>(self, event: &Template<S>) -> Option<&Layout<S>> {
        if self == Self::Key { event.key.as_ref() } else { event.value.as_ref() }
    }

    pub fn of_mut<S>(self, event: &mut Template<S>) -> &mut Option<Layout<S>> {
        if self == Self::Key { &mut event.key } else { &mut event.value }
    }
}

/// The value, if it is one of Debezium's envelopes. Its transforms tell that by the schema's name.
pub fn envelope_of<S>(event: &Template<S>) -> Option<&Layout<S>> {
    let is_envelope =
        |value: &&Layout<S>| value.heading().name.as_ref().is_some_and(|name| name.ends_with(".Envelope"));
    event.value.as_ref().filter(is_envelope)
}

pub fn operation_of<S>(envelope: &Layout<S>) -> &str {
    envelope.field("op").and_then(Layout::as_str).unwrap_or_default()
}

pub fn required_field<S: Clone>(of: &Layout<S>, name: &str) -> Attempt<Layout<S>> {
    of.field_or_null(name).map_or_else(|| refuse(format!("it has no field `{name}`")), Ok)
}

pub fn fields_of<S>(layout: &mut Layout<S>) -> Attempt<&mut Vec<(String, Layout<S>)>> {
    layout.fields_mut().map_or_else(|| refuse("it has no fields: it is not a struct"), Ok)
}

pub fn add_field<S>(to: &mut Layout<S>, name: &str, field: Layout<S>) -> Attempt<()> {
    if to.field(name).is_some() {
        return refuse(format!("it would have two fields named `{name}`"));
    }
    fields_of(to)?.push((name.to_owned(), field));
    Ok(())
}
