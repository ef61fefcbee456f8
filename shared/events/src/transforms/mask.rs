//! Kafka's `MaskField`: a field gets a replacement, or its type's zero. Null stays null.

use super::fields::warn_of_absent;
use super::lookup::{Attempt, Lookup, Side, fields_of, refuse};
use crate::connect::{Constant, Group, Layout, Schema, Template, Type, Writer};
use crate::property_reader::Reader;

#[derive(Debug)]
pub struct Mask {
    side: Side,
    fields: Vec<String>,
    replacement: Option<String>,
}

impl Mask {
    pub fn read(reader: &mut Reader, name: &dyn Fn(&str) -> String, side: Side) -> Self {
        Self { side, fields: reader.required_list(&name("fields")), replacement: reader.text(&name("replacement")) }
    }

    pub fn apply<S: Copy>(&self, mut event: Template<S>, lookup: &mut Lookup<'_, S>) -> Attempt<Template<S>> {
        let Some(part) = self.side.of_mut(&mut event).as_mut().filter(|part| !part.is_null()) else { return Ok(event) };
        warn_of_absent(part, &self.fields, "masked", lookup);
        for (name, field) in fields_of(part)?.iter_mut().filter(|(name, _)| self.fields.contains(name)) {
            if lookup.is_null(field)? {
                continue;
            }
            let schema = field.schema();
            match Constant::try_of(|out| self.write(out, &schema)) {
                Some(masked) => *field = Layout::constant(schema, masked),
                None if self.replacement.is_some() => return refuse(format!("the replacement does not fit `{name}`")),
                None => return refuse(format!("`{name}` is of a type that has no zero to mask it with")),
            }
        }
        Ok(event)
    }

    fn write(&self, out: &mut Constant, schema: &Schema) -> Option<()> {
        let number = self.replacement.as_deref().map_or("0", str::trim);
        let is_decimal = schema.name.as_deref() == Some("org.apache.kafka.connect.data.Decimal");
        match (&schema.kind, &self.replacement) {
            (Type::String, replacement) => out.string(replacement.as_deref().unwrap_or_default()),
            (Type::Int16, _) => out.integer(number.parse::<i16>().ok()?),
            (Type::Int32, _) => out.integer(number.parse::<i32>().ok()?),
            (Type::Int64, _) => out.integer(number.parse::<i64>().ok()?),
            (Type::Float32, _) => out.float(number.parse().ok()?),
            (Type::Float64, _) => out.double(number.parse().ok()?),
            (Type::Boolean, None) => out.boolean(false),
            (Type::Bytes, None) if is_decimal => out.bytes(&[0]),
            (Type::Array(_), None) => out.group(Group::Array, |_| ()),
            (Type::Map(keys, _), None) if matches!(keys.kind, Type::String) => out.group(Group::Map, |_| ()),
            _ => return None,
        }
        Some(())
    }
}
