//! What the events of one kind have in common. `S` names a slot: a value that varies between them.

use bson::RawBsonRef;
use tidegate_core::{Result, TableName};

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
    /// For a tombstone, the value of the delete that it follows.
    pub delete: Option<Layout<S>>,
    pub headers: Vec<(String, Layout<S>)>,
    pub placement: Placement,
    /// The tables of which its own is a partition.
    pub parents: Vec<TableName>,
    /// Its slots have [`Values::bson`].
    pub is_of_document: bool,
}

impl<S> Template<S> {
    pub fn new(destination: String, key: Option<Layout<S>>, value: Option<Layout<S>>) -> Self {
        Self {
            destination,
            key,
            value,
            delete: None,
            headers: Vec::new(),
            placement: Placement::default(),
            parents: Vec::new(),
            is_of_document: false,
        }
    }
}

/// What one event has in its template's slots.
pub trait Values<S> {
    fn write(&mut self, slot: S, out: &mut impl Writer) -> Result<()>;

    /// The BSON behind a slot that is written as Extended JSON.
    fn bson(&mut self, _slot: S) -> Option<RawBsonRef<'_>> {
        None
    }

    /// The row or document, for an error to name.
    fn describe(&self) -> Option<String> {
        None
    }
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
        version: impl Into<Option<i32>>,
        fields: impl IntoIterator<Item = (N, Self)>,
    ) -> Self {
        let schema = Type::Struct(Vec::new()).required().named(name, version);
        let fields = fields.into_iter().map(|(name, field)| (name.into(), field));
        Self { schema, content: Content::Fields(fields.collect()) }
    }

    /// A struct with no name.
    pub fn record(fields: Vec<(String, Self)>) -> Self {
        Self { schema: Type::Struct(Vec::new()).required(), content: Content::Fields(fields) }
    }

    /// Its own name, version and the like. A struct's fields are not in it: [`Layout::schema`] has those too.
    pub fn heading(&self) -> &Schema {
        &self.schema
    }

    pub fn heading_mut(&mut self) -> &mut Schema {
        &mut self.schema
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

    pub fn field_mut(&mut self, name: &str) -> Option<&mut Self> {
        self.fields_mut()?.iter_mut().find(|(field, _)| field == name).map(|(_, layout)| layout)
    }

    /// The same as [`Layout::field`], except that a struct which is null has its fields too, and they are null.
    pub fn field_or_null(&self, name: &str) -> Option<Self>
    where
        S: Clone,
    {
        match &self.schema.kind {
            Type::Struct(fields) if self.is_null() => {
                fields.iter().find(|(field, _)| field == name).map(|(_, schema)| Self::null(schema.clone()))
            }
            _ => self.field(name).cloned(),
        }
    }

    /// Whether it is null in every event.
    pub fn is_null(&self) -> bool {
        matches!(&self.content, Content::Constant(constant) if constant.is_null())
    }

    pub fn fields_mut(&mut self) -> Option<&mut Vec<(String, Self)>> {
        if let Content::Fields(fields) = &mut self.content { Some(fields) } else { None }
    }

    /// For a constant string.
    pub fn as_str(&self) -> Option<&str> {
        if let Content::Constant(constant) = &self.content { constant.as_str() } else { None }
    }
}
