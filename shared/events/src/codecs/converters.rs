//! The properties that choose and configure the codecs.

use tidegate_core::Result;

use super::Codecs;
use super::any::AnyCodec;
use super::avro::Avro;
use super::avro::settings::AvroSettings;
use super::classes::{Class, class};
use super::cloud_events::CloudEvents;
use super::json::Json;
use super::numeric::Decimals;
use super::registry::OpenGlue;
use super::text::Style;
use crate::property_reader::Reader;

/// Tuning, what only a consumer reads, and what files keep from another converter. None changes what is written.
const IGNORED: &[&str] = &[
    "avroRecordType",
    "cacheSize",
    "converter.type",
    "enhanced.avro.schema.support",
    "http.connect.timeout.ms",
    "http.read.timeout.ms",
    "id.compatibility.strict",
    "key.subject.name.strategy",
    "latest.cache.size",
    "latest.cache.ttl.sec",
    "latest.compatibility.strict",
    "max.retries",
    "max.schemas.per.subject",
    "retries.max.wait.ms",
    "retries.wait.ms",
    "schema.registry.url",
    "schemas.cache.config",
    "schemas.cache.size",
    "schemas.enable",
    "secondaryDeserializer",
    "timeToLiveMillis",
    "userAgentApp",
    "value.subject.name.strategy",
];

#[derive(Clone, Debug)]
pub struct Converters {
    key: Converter,
    value: Converter,
    header: Converter,
    /// `source.snapshot` for a change. It is "false" only by way of the default that the converter puts for null.
    pub not_a_snapshot: Option<&'static str>,
}

#[derive(Clone, Debug)]
enum Converter {
    Json(JsonSettings),
    Text(Style),
    Bytes { delegate: Option<Box<Converter>> },
    Delegating(Box<Converter>),
    CloudEvents { data: JsonSettings, has_extensions: bool },
    Avro { settings: Box<AvroSettings>, keeps_nulls: bool },
}

#[derive(Clone, Debug)]
struct JsonSettings {
    has_schemas: bool,
    decimals: Decimals,
    keeps_nulls: bool,
}

impl JsonSettings {
    fn read(reader: &mut Reader, prefix: &str, schemas_by_default: bool) -> Self {
        let name = |name: &str| format!("{prefix}.{name}");
        Self {
            has_schemas: reader.switch(&name("schemas.enable"), schemas_by_default),
            decimals: reader
                .choice(&name("decimal.format"), &[("BASE64", Decimals::Base64), ("NUMERIC", Decimals::Numeric)]),
            keeps_nulls: reader.chosen(&name("replace.null.with.default"), &[("false", ())]).is_some(),
        }
    }

    fn codec(&self) -> Json {
        Json::new(self.has_schemas, self.decimals)
    }
}

impl Converters {
    pub fn read(reader: &mut Reader) -> Self {
        let [key, value, header] =
            ["key", "value", "header"].map(|part| Converter::read(reader, &format!("{part}.converter"), part, false));
        if let (Converter::Avro { settings: key, .. }, Converter::Avro { settings: value, .. }) = (&key, &value)
            && key.collides_with(value)
        {
            reader.warn(
                "Glue is given the schemas of keys and values under one name, and may refuse one as incompatible with \
                 the other. Give key.converter another registry.name"
                    .to_owned(),
            );
        }
        Self { not_a_snapshot: (!value.keeps_nulls()).then_some("false"), key, value, header }
    }

    pub fn codecs(&self, open_glue: Option<OpenGlue>) -> Result<Codecs<AnyCodec>> {
        let [key, value, header] = [&self.key, &self.value, &self.header].map(|converter| converter.codec(open_glue));
        Ok(Codecs { key: key?, value: value?, header: header? })
    }
}

impl Converter {
    /// The property `prefix` names its class. `schemas_by_default` is for JSON.
    fn read(reader: &mut Reader, prefix: &str, part: &str, schemas_by_default: bool) -> Self {
        let name = |name: &str| format!("{prefix}.{name}");
        let class = if reader.has(prefix) { reader.parse(prefix, |text| class(text, part)) } else { Some(Class::Json) };
        let converter = match class {
            Some(Class::Json) => Self::Json(JsonSettings::read(reader, prefix, schemas_by_default)),
            Some(Class::String) => {
                for option in ["encoding", "converter.encoding"] {
                    reader.choice(&name(option), &[("UTF-8", ()), ("UTF8", ())]);
                }
                Self::Text(Style::ToString)
            }
            Some(Class::SimpleHeader) => Self::Text(Style::Header),
            Some(Class::ByteArray) => Self::Bytes { delegate: None },
            Some(Class::BinaryData) => Self::Bytes { delegate: Self::read_delegate(reader, prefix, part) },
            Some(Class::DebeziumByteArray) => {
                Self::read_delegate(reader, prefix, part).map_or(Self::Bytes { delegate: None }, Self::Delegating)
            }
            Some(Class::CloudEvents) => Self::read_cloud_events(reader, prefix),
            Some(Class::ConfluentAvro) => Self::Avro {
                settings: Box::new(AvroSettings::read_confluent(reader, prefix, part)),
                keeps_nulls: reader.switch(&name("ignore.default.for.nullables"), false),
            },
            Some(Class::GlueAvro) => {
                Self::Avro { settings: Box::new(AvroSettings::read_glue(reader, prefix)), keeps_nulls: false }
            }
            None => {
                // Its options would only bury the one problem that matters.
                reader.all_under(&name(""));
                Self::Bytes { delegate: None }
            }
        };
        IGNORED.iter().for_each(|option| _ = reader.text(&name(option)));
        converter
    }

    fn read_delegate(reader: &mut Reader, prefix: &str, part: &str) -> Option<Box<Self>> {
        let prefix = format!("{prefix}.delegate.converter.type");
        (part != "header" && reader.has(&prefix)).then(|| Box::new(Self::read(reader, &prefix, part, true)))
    }

    fn read_cloud_events(reader: &mut Reader, prefix: &str) -> Self {
        let name = |name: &str| format!("{prefix}.{name}");
        for option in ["serializer.type", "data.serializer.type"] {
            reader.choice(&name(option), &[("json", ())]);
        }
        for option in ["opentelemetry.tracing.attributes.enable", "schema.data.name.source.header.enable"] {
            reader.choice(&name(option), &[("false", ())]);
        }
        reader.parse(&name("metadata.source"), check_metadata_source);
        // These matter only with Avro.
        reader.all_under(&name("avro."));
        for option in ["schema.name.adjustment.mode", "schema.cloudevents.name", "json.schemas.cache.size"] {
            reader.text(&name(option));
        }
        Self::CloudEvents {
            data: JsonSettings::read(reader, &name("json"), true),
            has_extensions: reader.switch(&name("extension.attributes.enable"), true),
        }
    }

    /// Whether its Java class writes null for a null that has a default.
    fn keeps_nulls(&self) -> bool {
        match self {
            Self::Json(JsonSettings { keeps_nulls, .. }) | Self::Avro { keeps_nulls, .. } => *keeps_nulls,
            Self::Bytes { delegate } => delegate.as_ref().is_some_and(|delegate| delegate.keeps_nulls()),
            Self::Delegating(delegate) => delegate.keeps_nulls(),
            Self::Text(_) => true,
            Self::CloudEvents { .. } => false,
        }
    }

    fn codec(&self, open_glue: Option<OpenGlue>) -> Result<AnyCodec> {
        Ok(match self {
            Self::Json(settings) => AnyCodec::Json(settings.codec()),
            Self::Text(style) => AnyCodec::Text(*style),
            Self::Bytes { delegate: None } => AnyCodec::Bytes(None),
            Self::Bytes { delegate: Some(delegate) } => AnyCodec::Bytes(Some(Box::new(delegate.codec(open_glue)?))),
            Self::Delegating(delegate) => AnyCodec::Delegating(Box::new(delegate.codec(open_glue)?)),
            Self::CloudEvents { data, has_extensions } => {
                AnyCodec::CloudEvents(CloudEvents::new(data.codec(), *has_extensions))
            }
            Self::Avro { settings, .. } => AnyCodec::Avro(Avro::new(settings, open_glue)?),
        })
    }
}

/// The last two of these take effect only with a switch that is refused.
fn check_metadata_source(list: &str) -> Result<(), String> {
    let is_supported = |item: &str| {
        matches!(item, "value" | "id:generate" | "type:generate")
            || item.starts_with("traceparent:")
            || item.starts_with("dataSchemaName:")
    };
    match list.split(',').map(str::trim).find(|item| !is_supported(item)) {
        Some(item) => {
            Err(format!("`{item}` is not supported; a CloudEvent is made from the value, and not from headers"))
        }
        None => Ok(()),
    }
}
