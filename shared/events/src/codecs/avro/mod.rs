//! Avro, after the id that a registry has given to its schema.

mod defaults;
mod schema;
pub mod settings;
mod shape;
mod writer;

use std::sync::Arc;

use tidegate_core::Result;

use self::schema::Dialect;
use self::settings::{AvroSettings, Registry, Subjects};
use self::shape::{Kind, Null, Shape};
use self::writer::AvroWriter;
use super::Written;
use super::error::CodecError;
use super::registry::{Confluent, Framing, OpenGlue, Registrar, Registration, SchemaRegistry};
use crate::connect::{Content, Layout, Schema, Type, Values, Writer};

pub struct Avro {
    registrar: Arc<Registrar>,
    framing: Framing,
    subjects: Subjects,
    dialect: Dialect,
    has_warned: bool,
}

/// Constants are bytes by now, so only the slots are left to write.
pub struct Plan<S> {
    pub registration: Arc<Registration>,
    steps: Vec<Step<S>>,
    ending: Vec<u8>,
    /// The one slot is the whole key or value, and not a field of it.
    is_bare: bool,
}

struct Step<S> {
    before: Box<[u8]>,
    slot: S,
    shape: Shape,
    field: Box<str>,
}

impl Avro {
    pub fn new(settings: &AvroSettings, open_glue: Option<OpenGlue>) -> Result<Self> {
        let (registry, framing, namespace): (Arc<dyn SchemaRegistry>, _, _) = match &settings.registry {
            Registry::Confluent(confluent) => {
                (Arc::new(Confluent::new(confluent.clone())), Framing::Confluent, "io.confluent.connect.avro")
            }
            Registry::Glue(glue) => {
                let namespace = "com.amazonaws.services.schemaregistry.kafkaconnect.avrodata";
                (open_glue.ok_or(CodecError::NoGlue)?(glue)?, Framing::Glue, namespace)
            }
        };
        Ok(Self {
            registrar: Arc::new(Registrar::new(registry, framing)),
            framing,
            subjects: settings.subjects.clone(),
            dialect: Dialect { namespace, has_metadata: settings.has_metadata },
            has_warned: false,
        })
    }

    pub fn prepare<S: Copy>(&mut self, destination: &str, layout: &Layout<S>) -> Result<Plan<S>> {
        let mut schema = layout.schema();
        defaults::keep_valid(&mut schema);
        let mut shape = Shape::of(&schema);
        match (self.framing, &schema.kind, schema.is_optional) {
            (Framing::Confluent, Type::Bytes, false) => shape.kind = Kind::RawBytes,
            // Glue's converter registers the schema of the value at hand, which is never a union.
            (Framing::Glue, _, true) => {
                schema.is_optional = false;
                shape.null = Null::Outside;
            }
            _ => {}
        }
        let text = schema::spell(&schema, self.dialect)?;
        self.check_namespace(&schema);
        let subject = self.subjects.choose(destination, schema::record_name(&schema, self.dialect))?;
        let mut plan = Plan {
            registration: Arc::new(self.registrar.registration(subject, text)),
            steps: Vec::new(),
            ending: vec![0; self.framing.length()],
            is_bare: matches!(layout.content(), Content::Slot(_)),
        };
        plan.append(layout, shape, "")?;
        Ok(plan)
    }

    /// It is no error, because Java's Avro before 1.12 takes any namespace, and registries hold such schemas.
    fn check_namespace(&mut self, schema: &Schema) {
        let Some(name) = schema.name.as_deref().filter(|name| !name.split('.').all(schema::is_legal)) else { return };
        if !std::mem::replace(&mut self.has_warned, true) {
            tracing::warn!(
                "Avro does not allow the namespace of {name:?}, and newer registries and readers refuse it. \
                 schema.name.adjustment.mode=avro replaces the characters that Avro does not allow"
            );
        }
    }
}

impl<S: Copy> Plan<S> {
    fn append(&mut self, layout: &Layout<S>, shape: Shape, field: &str) -> Result<(), CodecError> {
        match (layout.content(), shape) {
            (Content::Constant(constant), shape) => {
                let mut writer = AvroWriter::new(&mut self.ending, &shape);
                constant.write(&mut writer);
                if !writer.is_exact() {
                    return Err(misfit(field));
                }
            }
            (Content::Slot(slot), shape) => {
                let before = std::mem::take(&mut self.ending).into();
                self.steps.push(Step { before, slot: *slot, shape, field: field.into() });
            }
            (Content::Fields(fields), Shape { kind: Kind::Record(shapes), null }) => {
                null.mark_present(&mut self.ending);
                for ((name, field), shape) in fields.iter().zip(shapes) {
                    self.append(field, shape, name)?;
                }
            }
            (Content::Fields(_), _) => return Err(misfit(field)),
        }
        Ok(())
    }

    #[inline(never)]
    pub fn write(&self, values: &mut impl Values<S>, out: &mut Vec<u8>) -> Result<Written> {
        let nothing = Shape::NOTHING;
        let mut writer = AvroWriter::new(out, &nothing);
        for step in &self.steps {
            if !step.before.is_empty() {
                writer.out.extend_from_slice(&step.before);
            }
            writer.expected = &step.shape;
            values.write(step.slot, &mut writer)?;
            if !writer.is_exact() {
                return Err(misfit(&step.field).into());
            }
        }
        writer.out.extend_from_slice(&self.ending);
        Ok(if self.is_bare && writer.wrote_null { Written::Null } else { Written::Bytes })
    }
}

/// For a value that is no column's. A column's own error also names its key.
#[cold]
fn misfit(field: &str) -> CodecError {
    let place = if field.is_empty() { String::new() } else { format!(" in the field {field:?}") };
    CodecError::Misfit {
        converter: "Avro",
        reason: format!("a value{place} that does not fit its schema"),
        advice: "Change the transform that makes the value, or use JsonConverter",
    }
}
