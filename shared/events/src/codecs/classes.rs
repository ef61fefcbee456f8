//! The Java classes by which converters are named.

#[derive(Clone, Copy)]
pub enum Class {
    Json,
    String,
    SimpleHeader,
    ByteArray,
    BinaryData,
    /// It passes on only a Java array, and a column's bytes are a buffer. So its delegate gets those too.
    DebeziumByteArray,
    CloudEvents,
    ConfluentAvro,
    GlueAvro,
}

const ANY_PART: &[&str] = &["key", "value", "header"];
const BODIES: &[&str] = &["key", "value"];
/// With the parts of a message that each can write.
const CLASSES: [(&str, Class, &[&str]); 10] = [
    ("org.apache.kafka.connect.json.JsonConverter", Class::Json, ANY_PART),
    ("org.apache.kafka.connect.storage.StringConverter", Class::String, ANY_PART),
    ("org.apache.kafka.connect.storage.SimpleHeaderConverter", Class::SimpleHeader, &["header"]),
    ("org.apache.kafka.connect.converters.ByteArrayConverter", Class::ByteArray, ANY_PART),
    ("io.debezium.converters.BinaryDataConverter", Class::BinaryData, ANY_PART),
    ("io.debezium.converters.ByteArrayConverter", Class::DebeziumByteArray, ANY_PART),
    ("io.debezium.converters.ByteBufferConverter", Class::BinaryData, ANY_PART),
    ("io.debezium.converters.CloudEventsConverter", Class::CloudEvents, &["value"]),
    ("io.confluent.connect.avro.AvroConverter", Class::ConfluentAvro, BODIES),
    ("com.amazonaws.services.schemaregistry.kafkaconnect.AWSKafkaAvroConverter", Class::GlueAvro, BODIES),
];

/// As in Connect, a class may be named without its package.
pub fn class(given: &str, part: &str) -> Result<Class, String> {
    let given = given.trim();
    let short = |name: &'static str| name.rsplit('.').next().unwrap_or(name);
    let usable = CLASSES.iter().filter(|(.., parts)| parts.contains(&part));
    let is_given = |name| given.eq_ignore_ascii_case(name) || given == short(name);
    if let Some((_, class, _)) = usable.clone().find(|(name, ..)| is_given(name)) {
        return Ok(*class);
    }
    if given.starts_with("io.apicurio.") {
        return Err(format!(
            "Apicurio's `{given}` is not supported. Use io.confluent.connect.avro.AvroConverter, with the registry's \
             Confluent-compatible API (…/apis/ccompat/v7) as its schema.registry.url"
        ));
    }
    let names: Vec<_> = usable.map(|(name, ..)| *name).collect();
    Err(format!("`{given}` is not supported; tidegate supports {}", names.join(", ")))
}
