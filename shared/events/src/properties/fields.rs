//! MongoDB's `field.exclude.list` and `field.renames`. A path passes through arrays.

use bson::{Bson, Document};
use tidegate_core::{Expression, TableName};

use crate::property_reader::Reader;

#[derive(Clone, Debug)]
pub struct FieldRule {
    collections: Expression,
    path: Vec<String>,
    /// With none, the field is removed.
    new_name: Option<String>,
}

impl FieldRule {
    pub(super) fn read_all(reader: &mut Reader) -> Vec<Self> {
        let mut rules = Vec::new();
        for text in reader.list("field.exclude.list") {
            rules.extend(reader.check("field.exclude.list", Self::parse(&text, None)));
        }
        for text in reader.list("field.renames") {
            let parts = text.split_once(':').ok_or_else(|| "write each as database.collection.field:name".to_owned());
            rules.extend(reader.check("field.renames", parts.and_then(|(old, new)| Self::parse(old, Some(new)))));
        }
        rules
    }

    fn parse(text: &str, new_name: Option<&str>) -> Result<Self, String> {
        let parts: Vec<_> = text.trim().split('.').collect();
        match &parts[..] {
            [database, collection, path @ ..] if !path.is_empty() && !parts.contains(&"") => Ok(Self {
                collections: Expression::ignoring_case(&format!(r"{database}\.{collection}").replace('*', ".*"))?,
                path: path.iter().map(|&step| step.to_owned()).collect(),
                new_name: new_name.map(|name| name.trim().to_owned()),
            }),
            _ => Err(format!("write `{text}` as database.collection.field")),
        }
    }

    pub fn is_for(&self, collection: &TableName) -> bool {
        self.collections.matches(&collection.unquoted())
    }

    /// `None` if a rename would overwrite another field.
    pub fn apply_to_document(&self, document: &mut Document) -> Option<()> {
        self.edit(document, &self.path)
    }

    /// The same, for each part of a change event that can name a field or hold one.
    pub fn apply_to_event(&self, event: &mut Document) -> Option<()> {
        for image in ["fullDocument", "fullDocumentBeforeChange"] {
            event.get_mut(image).map_or(Some(()), |document| self.descend(document, &self.path))?;
        }
        let Ok(update) = event.get_document_mut("updateDescription") else { return Some(()) };
        if let Ok(fields) = update.get_document_mut("updatedFields") {
            for (path, mut value) in std::mem::take(fields) {
                let Some((path, rest)) = self.follow(&path) else { continue };
                if !rest.is_empty() {
                    self.descend(&mut value, rest)?;
                }
                fields.insert(path, value).is_none().then_some(())?;
            }
        }
        let keeps = |path: &mut Bson| {
            let followed = path.as_str().and_then(|path| self.follow(path));
            followed.map(|(renamed, _)| *path = renamed.into()).is_some()
        };
        if let Ok(paths) = update.get_array_mut("removedFields") {
            paths.retain_mut(keeps);
        }
        if let Ok(arrays) = update.get_array_mut("truncatedArrays") {
            arrays.retain_mut(|array| {
                array.as_document_mut().and_then(|array| array.get_mut("field")).is_some_and(keeps)
            });
        }
        Some(())
    }

    /// What an update's dotted path becomes, and what is left of the rule's path beneath it. `None` if it is removed.
    fn follow(&self, dotted: &str) -> Option<(String, &[String])> {
        let mut steps: Vec<_> = dotted.split('.').collect();
        let mut rest = &self.path[..];
        for step in &mut steps {
            match rest {
                [last] if last == step => {
                    *step = self.new_name.as_deref()?;
                    rest = &[];
                }
                [first, later @ ..] if first == step => rest = later,
                _ if step.parse::<u32>().is_ok() => {}
                _ => rest = &[],
            }
        }
        Some((steps.join("."), rest))
    }

    fn descend(&self, value: &mut Bson, path: &[String]) -> Option<()> {
        match value {
            Bson::Document(document) => self.edit(document, path),
            Bson::Array(items) => items.iter_mut().try_for_each(|item| self.descend(item, path)),
            _ => Some(()),
        }
    }

    fn edit(&self, document: &mut Document, path: &[String]) -> Option<()> {
        match path {
            [] => Some(()),
            [last] => match (document.remove(last), &self.new_name) {
                (Some(value), Some(name)) => document.insert(name, value).is_none().then_some(()),
                _ => Some(()),
            },
            [first, rest @ ..] => document.get_mut(first).map_or(Some(()), |inner| self.descend(inner, rest)),
        }
    }
}
