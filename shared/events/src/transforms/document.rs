//! Debezium's `ExtractNewDocumentState`: the document, as a struct, takes the place of its envelope.

use std::collections::HashSet;

use bson::{RawBson, RawBsonRef};

use super::datum::{Arrays, BsonReader};
use super::flatten::{Deletes, Flatten};
use super::lookup::{Attempt, Halt, Lookup, Transformed, envelope_of, fields_of, operation_of, refuse, required_field};
use crate::connect::{Adjustment, Layout, Template};
use crate::property_reader::Reader;

type Members<'a> = Vec<(&'a str, RawBsonRef<'a>)>;

#[derive(Debug)]
pub struct FlattenDocument {
    common: Flatten,
    bson: BsonReader,
    /// With it, nested fields become top-level ones whose names it joins.
    delimiter: Option<String>,
    deletes_have_id: bool,
}

impl FlattenDocument {
    pub fn marking_deletes(embeds_json: bool) -> Self {
        let bson = BsonReader { arrays: Arrays::TypedOrJson { is_embedded: embeds_json }, ..BsonReader::PLAIN };
        Self { common: Flatten::marking_deletes(), bson, delimiter: None, deletes_have_id: true }
    }

    pub fn read(reader: &mut Reader, name: &dyn Fn(&str) -> String) -> Self {
        let arrays = reader.choice(&name("array.encoding"), &[("array", Arrays::Typed), ("document", Arrays::Structs)]);
        let sanitizes = reader.switch(&name("sanitize.field.names"), false);
        let names = reader.chosen(&name("field.name.adjustment.mode"), &Adjustment::CHOICES);
        let names = names.unwrap_or(if sanitizes { Adjustment::Underscore } else { Adjustment::None });
        let delimiter = reader.text(&name("flatten.struct.delimiter")).unwrap_or_else(|| "_".to_owned());
        Self {
            bson: BsonReader { arrays, names, narrows: false },
            delimiter: reader.switch(&name("flatten.struct"), false).then_some(delimiter),
            deletes_have_id: reader.switch(&name("delete.tombstone.handling.mode.rewrite-with-id"), false),
            common: Flatten::read(reader, name),
        }
    }

    pub fn apply<S: Copy>(&self, mut event: Template<S>, lookup: &mut Lookup<'_, S>) -> Transformed<S> {
        let envelope = envelope_of(&event).cloned();
        let operation = envelope.as_ref().map(operation_of);
        let is_dropped = match operation {
            None if event.value.is_some() => return Ok(Some(event)),
            None => !self.common.keeps_tombstones,
            Some(operation) => operation == "t" || operation == "d" && self.common.deletes == Deletes::Drop,
        };
        if is_dropped {
            return Ok(None);
        }
        let id = match event.key.as_ref().and_then(|key| key.field("id")) {
            Some(id) => lookup.bson(id)?,
            None => None,
        };
        let Some(id) = id else { return refuse("its key is not a MongoDB document's") };
        let id = id.as_raw_bson_ref();
        self.common.add_headers(&mut event, lookup)?;
        event.key = Some(self.bson.narrowing(true).layout(&[("id", id)], None).map_err(Halt::Refused)?);
        event.value = match &envelope {
            Some(envelope) if operation != Some("d") || self.common.deletes == Deletes::Rewrite => {
                Some(self.value(envelope, id, lookup)?)
            }
            _ => None,
        };
        Ok(Some(event))
    }

    fn value<S: Copy>(
        &self,
        envelope: &Layout<S>,
        id: RawBsonRef<'_>,
        lookup: &mut Lookup<'_, S>,
    ) -> Attempt<Layout<S>> {
        let is_delete = operation_of(envelope) == "d";
        let whole = lookup.bson(&required_field(envelope, if is_delete { "before" } else { "after" })?)?;
        let update = match &whole {
            None if !is_delete => lookup.bson(&required_field(envelope, "updateDescription")?)?,
            _ => None,
        };
        let changed = update.as_ref().and_then(|update| update.as_document()?.get("updatedFields").ok()?);
        let document = whole.as_ref().map(RawBson::as_raw_bson_ref).or(changed).unwrap_or(RawBsonRef::Null);
        let mut members = BsonReader::members(document).map_err(Halt::Refused)?;
        if whole.is_none() && !is_delete {
            add_id(&mut members, id);
        }
        if self.common.deletes == Deletes::Rewrite {
            members.retain(|(name, _)| *name != "__deleted");
            members.push(("__deleted", RawBsonRef::Boolean(is_delete)));
            if self.deletes_have_id {
                add_id(&mut members, id);
            }
        }
        // An update's fields are paths.
        let joined: Vec<_> = match &self.delimiter {
            Some(delimiter) if whole.is_none() => {
                members.iter().map(|(path, _)| path.replace('.', delimiter)).collect()
            }
            _ => Vec::new(),
        };
        members.iter_mut().zip(&joined).for_each(|(member, name)| member.0 = name);
        let name = envelope.heading().name.as_deref().unwrap_or_default().trim_end_matches(".Envelope");
        let name: Vec<_> = name.split('.').map(|part| self.bson.names.schema_name(part)).collect();
        let bson = self.bson.narrowing(whole.is_none());
        let mut value = bson.layout(&members, Some(&name.join("."))).map_err(Halt::Refused)?;
        self.common.add_fields(envelope, &mut value, lookup)?;
        match &self.delimiter {
            Some(delimiter) => spread(value, delimiter),
            None => Ok(value),
        }
    }
}

fn add_id<'a>(members: &mut Members<'a>, id: RawBsonRef<'a>) {
    if members.iter().all(|(name, _)| *name != "_id") {
        members.push(("_id", id));
    }
}

/// Lifts the fields of nested structs to the top level.
fn spread<S>(mut value: Layout<S>, delimiter: &str) -> Attempt<Layout<S>> {
    let mut rest = value.fields_mut().map(std::mem::take).unwrap_or_default();
    rest.reverse();
    let mut names = HashSet::new();
    while let Some((name, mut field)) = rest.pop() {
        match field.fields_mut().map(std::mem::take) {
            Some(inner) => {
                rest.extend(inner.into_iter().rev().map(|(own, it)| (format!("{name}{delimiter}{own}"), it)))
            }
            None if names.insert(name.clone()) => fields_of(&mut value)?.push((name, field)),
            None => return refuse(format!("it would have two fields named `{name:.200}`")),
        }
    }
    Ok(value)
}
