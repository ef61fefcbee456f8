//! What the events of one kind have in common. `S` names a slot: a value that varies between them.

use tidegate_core::Result;

use super::constant::Constant;
use super::schema::{Schema, Type};
use super::writer::Writer;
use crate::event::Placement;

#[derive(Clone)]
pub struct Template<S> {
    pub destination: String,
    pub key: Option<Layout<S>>,
    /// A tombstone has none.
    pub value: Option<Layout<S>>,
    pub headers: Vec<(String, Layout<S>)>,
    pub placement: Placement,
}

impl<S> Template<S> {
    pub fn new(destination: String, key: Option<Layout<S>>, value: Option<Layout<S>>) -> Self {
        Self { destination, key, value, headers: Vec::new(), placement: Placement::default() }
    }
}

/// What one event has in its template's slots.
pub trait Values<S> {
    fn write(&mut self, slot: S, out: &mut impl Writer) -> Result<()>;
}

/// A key, a value or a header, or one field of it.
#[derive(Clone)]
pub struct Layout<S> {
    /// Where the content is fields, it is they that hold their schemas.
    schema: Schema,
    content: Content<S>,
}

#[derive(Clone)]
pub enum Content<S> {
    Constant(Constant),
    Slot(S),
    Fields(Vec<(String, Layout<S>)>),
}

impl<S> Layout<S> {
    pub fn constant(schema: Schema, value: impl Into<Constant>) -> Self {
        Self { schema, content: Content::Constant(value.into()) }
    }

    pub fn text(text: &str) -> Self {
        Self::constant(Type::String.required(), text)
    }

    pub fn null(schema: Schema) -> Self {
        Self::constant(schema.optional(true), Constant::of(Writer::null))
    }

    pub fn slot(schema: Schema, slot: impl Into<S>) -> Self {
        Self { schema, content: Content::Slot(slot.into()) }
    }

    pub fn structure<N: Into<String>>(
        name: &str,
        version: impl Into<Option<u8>>,
        fields: impl IntoIterator<Item = (N, Self)>,
    ) -> Self {
        let schema = Type::Struct(Vec::new()).required().named(name, version);
        let fields = fields.into_iter().map(|(name, field)| (name.into(), field));
        Self { schema, content: Content::Fields(fields.collect()) }
    }

    pub fn optional(self, is_optional: bool) -> Self {
        Self { schema: self.schema.optional(is_optional), ..self }
    }

    /// Optional either way, so that events with and without it have one schema.
    pub fn null_unless(self, is_present: bool) -> Self {
        if is_present { self.optional(true) } else { Self::null(self.schema()) }
    }

    pub fn content(&self) -> &Content<S> {
        &self.content
    }

    pub fn schema(&self) -> Schema {
        let Content::Fields(fields) = &self.content else { return self.schema.clone() };
        let fields = fields.iter().map(|(name, field)| (name.as_str(), field.schema()));
        Schema { kind: Type::structure(fields), ..self.schema.clone() }
    }

    pub fn field(&self, name: &str) -> Option<&Self> {
        let Content::Fields(fields) = &self.content else { return None };
        fields.iter().find(|(field, _)| field == name).map(|(_, layout)| layout)
    }

    pub fn fields_mut(&mut self) -> Option<&mut Vec<(String, Self)>> {
        if let Content::Fields(fields) = &mut self.content { Some(fields) } else { None }
    }

    /// For a constant string.
    pub fn as_str(&self) -> Option<&str> {
        if let Content::Constant(constant) = &self.content { constant.as_str() } else { None }
    }
}
