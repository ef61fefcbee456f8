//! The properties of the two Avro converters.

use crate::codecs::error::CodecError;
use crate::codecs::registry::{ConfluentSettings, GlueSettings};
use crate::property_reader::Reader;

#[derive(Clone, Debug)]
pub struct AvroSettings {
    pub registry: Registry,
    pub subjects: Subjects,
    pub has_metadata: bool,
}

#[derive(Clone, Debug)]
pub enum Registry {
    Confluent(ConfluentSettings),
    Glue(GlueSettings),
}

/// The name under which a schema is registered.
#[derive(Clone, Debug, PartialEq)]
pub enum Subjects {
    Topic { suffix: String },
    Record,
    TopicAndRecord,
    Fixed(String),
}

impl AvroSettings {
    /// `prefix` comes before each property's name, and `part` is `key` or `value`.
    pub fn read_confluent(reader: &mut Reader, prefix: &str, part: &str) -> Self {
        const PACKAGE: &str = "io.confluent.kafka.serializers.subject";
        let classes = ["TopicName", "RecordName", "TopicRecordName"].map(|name| format!("{PACKAGE}.{name}Strategy"));
        let by_topic = Subjects::Topic { suffix: format!("-{part}") };
        let choices =
            [(&*classes[0], &by_topic), (&classes[1], &Subjects::Record), (&classes[2], &Subjects::TopicAndRecord)];
        let subjects = reader.choice(&format!("{prefix}.{part}.subject.name.strategy"), &choices).clone();
        for name in ["use.latest.version", "scrub.invalid.names"] {
            reader.choice(&format!("{prefix}.{name}"), &[("false", ())]);
        }
        reader.choice(&format!("{prefix}.use.schema.id"), &[("-1", ())]);
        Self::new(Registry::Confluent(ConfluentSettings::read(reader, prefix)), subjects, reader, prefix)
    }

    pub fn read_glue(reader: &mut Reader, prefix: &str) -> Self {
        reader.choice(&format!("{prefix}.dataFormat"), &[("AVRO", ())]);
        reader.choice(&format!("{prefix}.compression"), &[("NONE", ())]);
        if reader.text(&format!("{prefix}.schemaNameGenerationClass")).is_some() {
            reader.refuse(format!(
                "{prefix}.schemaNameGenerationClass names Java code, which tidegate cannot run. A schema is named after \
                 its topic, or by {prefix}.schemaName"
            ));
        }
        let subjects = reader.text(&format!("{prefix}.schemaName"));
        let subjects = subjects.map_or(Subjects::Topic { suffix: String::new() }, Subjects::Fixed);
        Self::new(Registry::Glue(GlueSettings::read(reader, prefix)), subjects, reader, prefix)
    }

    fn new(registry: Registry, subjects: Subjects, reader: &mut Reader, prefix: &str) -> Self {
        Self { registry, subjects, has_metadata: reader.switch(&format!("{prefix}.connect.meta.data"), true) }
    }

    /// Whether Glue would take a key's and a value's schema for two versions of one.
    pub fn collides_with(&self, other: &Self) -> bool {
        let (Registry::Glue(own), Registry::Glue(others)) = (&self.registry, &other.registry) else { return false };
        own == others && self.subjects == other.subjects && own.compatibility != "NONE"
    }
}

impl Subjects {
    pub fn choose(&self, topic: &str, record: Option<String>) -> Result<String, CodecError> {
        match (self, record) {
            (Self::Topic { suffix }, _) => Ok(format!("{topic}{suffix}")),
            (Self::Fixed(name), _) => Ok(name.clone()),
            (Self::Record, Some(record)) => Ok(record),
            (Self::TopicAndRecord, Some(record)) => Ok(format!("{topic}-{record}")),
            (_, None) => Err(CodecError::Misfit {
                converter: "AvroConverter",
                reason: "a key or value that is no record, under a subject that is named after its record".to_owned(),
                advice: "Use TopicNameStrategy as that converter's subject.name.strategy",
            }),
        }
    }
}
