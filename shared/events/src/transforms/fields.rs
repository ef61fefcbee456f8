//! Kafka's transforms that add, remove, rename and pick fields.

use super::datum::timestamp_schema;
use super::lookup::{Attempt, Lookup, Side, add_field, fields_of, refuse, required_field};
use crate::connect::{Constant, Layout, Template, Type, Writer};
use crate::property_reader::Reader;

#[derive(Debug)]
pub enum FieldEdit {
    ValueToKey(Vec<String>),
    /// With the path of the field.
    Extract(Side, Vec<String>),
    Replace {
        side: Side,
        include: Vec<String>,
        exclude: Vec<String>,
        renames: Vec<(String, String)>,
    },
    Insert(Side, Vec<Inserted>),
}

#[derive(Debug)]
pub struct Inserted {
    name: String,
    is_optional: bool,
    content: Insertion,
}

#[derive(Clone, Debug)]
enum Insertion {
    Topic,
    Partition,
    Timestamp,
    Text(String),
}

impl FieldEdit {
    pub fn read_value_to_key(reader: &mut Reader, name: &dyn Fn(&str) -> String) -> Self {
        Self::ValueToKey(reader.required_list(&name("fields")))
    }

    pub fn read_extract(reader: &mut Reader, name: &dyn Fn(&str) -> String, side: Side) -> Option<Self> {
        let has_paths = reader.choice(&name("field.syntax.version"), &[("V1", false), ("V2", true)]);
        let field = reader.required(&name("field"))?.trim().to_owned();
        if has_paths && field.contains('`') {
            reader.refuse(format!("{} has backticks, which tidegate does not read. Use V1", name("field")));
        }
        Some(Self::Extract(side, if has_paths { field.split('.').map(str::to_owned).collect() } else { vec![field] }))
    }

    pub fn read_replace(reader: &mut Reader, name: &dyn Fn(&str) -> String, side: Side) -> Self {
        let include = [reader.list(&name("include")), reader.list(&name("whitelist"))].concat();
        let exclude = [reader.list(&name("exclude")), reader.list(&name("blacklist"))].concat();
        let pair = |text: &String| text.split_once(':').map(|(old, new)| (old.to_owned(), new.to_owned()));
        let renames = reader.list(&name("renames")).iter().map(pair).collect::<Option<_>>();
        let renames = reader.check(&name("renames"), renames.ok_or_else(|| "write each as old:new".to_owned()));
        Self::Replace { side, include, exclude, renames: renames.unwrap_or_default() }
    }

    pub fn read_insert(reader: &mut Reader, name: &dyn Fn(&str) -> String, side: Side) -> Self {
        let text = reader.has(&name("static.field")).then(|| reader.required(&name("static.value"))).flatten();
        let kinds = [
            ("topic.field", Insertion::Topic),
            ("partition.field", Insertion::Partition),
            ("timestamp.field", Insertion::Timestamp),
            ("static.field", Insertion::Text(text.unwrap_or_default())),
        ];
        let inserted = kinds.into_iter().filter_map(|(key, content)| {
            let field = reader.text(&name(key))?;
            let plain = field.strip_suffix(['!', '?']).unwrap_or(&field);
            Some(Inserted { name: plain.to_owned(), is_optional: !field.ends_with('!'), content })
        });
        Self::Insert(side, inserted.collect())
    }

    pub fn apply<S: Copy>(&self, mut event: Template<S>, lookup: &mut Lookup<'_, S>) -> Attempt<Template<S>> {
        match self {
            Self::ValueToKey(names) => {
                let Some(value) = event.value.as_ref().filter(|value| !value.is_null()) else {
                    return refuse("it is a tombstone, and has no value to make a key of");
                };
                let field = |name: &String| Ok((name.clone(), required_field(value, name)?));
                event.key = Some(Layout::record(names.iter().map(field).collect::<Attempt<_>>()?));
            }
            Self::Extract(side, path) => {
                let part = side.of_mut(&mut event);
                let extract = |whole| path.iter().try_fold(whole, |layout, name| required_field(&layout, name));
                *part = part.take().map(extract).transpose()?;
            }
            Self::Replace { side, include, exclude, renames } => {
                let Some(part) = side.of_mut(&mut event).as_mut().filter(|part| !part.is_null()) else {
                    return Ok(event);
                };
                warn_of_absent(part, exclude, "removed", lookup);
                for (name, field) in std::mem::take(fields_of(part)?) {
                    if !exclude.contains(&name) && (include.is_empty() || include.contains(&name)) {
                        let renamed = renames.iter().find(|(old, _)| *old == name).map_or(&name, |(_, new)| new);
                        add_field(part, renamed, field)?;
                    }
                }
                part.heading_mut().is_optional = false;
            }
            Self::Insert(side, inserted) => {
                let fields: Vec<_> = inserted.iter().map(|field| (&field.name, field.layout(&event))).collect();
                let Some(part) = side.of_mut(&mut event).as_mut().filter(|part| !part.is_null()) else {
                    return Ok(event);
                };
                fields.into_iter().try_for_each(|(name, field)| add_field(part, name, field))?;
                part.heading_mut().is_optional = false;
            }
        }
        Ok(event)
    }
}

/// Kafka's transforms see only the top level. One that is put before the row is flattened hides nothing.
pub fn warn_of_absent<S: Copy>(part: &Layout<S>, names: &[String], done: &str, lookup: &Lookup<'_, S>) {
    let is_only_in_row =
        |name: &&String| part.field(name).is_none() && part.field("after").is_some_and(|row| row.field(name).is_some());
    for name in names.iter().filter(is_only_in_row).filter(|_| lookup.is_for_template()) {
        tracing::warn!(
            "`{name}` of {} is not {done}, as it is not by Kafka Connect: the transform sees the envelope, and not the row \
             in it. Put ExtractNewRecordState before it, or use --columns",
            lookup.about
        );
    }
}

impl Inserted {
    fn layout<S>(&self, event: &Template<S>) -> Layout<S> {
        let number = |value: Option<i64>| Constant::of(|out| out.integer_or_null(value));
        let layout = match &self.content {
            Insertion::Topic => Layout::text(&event.destination),
            Insertion::Text(text) => Layout::text(text),
            Insertion::Partition => {
                Layout::constant(Type::Int32.required(), number(event.placement.partition.map(i64::from)))
            }
            Insertion::Timestamp => Layout::constant(timestamp_schema(), number(event.placement.timestamp)),
        };
        let is_optional = self.is_optional || layout.is_null();
        layout.optional(is_optional)
    }
}
