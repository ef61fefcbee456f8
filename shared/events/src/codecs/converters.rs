//! The properties that choose and configure the codecs.

use super::Codecs;
use super::json::Json;
use crate::properties::Reader;

#[derive(Clone, Debug)]
pub struct Converters {
    key_schemas: bool,
    value_schemas: bool,
    header_schemas: bool,
    /// `source.snapshot` for a change. It is "false" only by way of the default that the converter puts for null.
    pub not_a_snapshot: Option<&'static str>,
}

impl Converters {
    pub fn read(reader: &mut Reader) -> Self {
        let not_a_snapshot = (!reader.has("value.converter.replace.null.with.default")).then_some("false");
        for part in ["key", "value"] {
            reader.choice(&format!("{part}.converter"), &[("org.apache.kafka.connect.json.JsonConverter", ())]);
            reader.choice(&format!("{part}.converter.replace.null.with.default"), &[("false", ())]);
        }
        Self {
            key_schemas: reader.switch("key.converter.schemas.enable", false),
            value_schemas: reader.switch("value.converter.schemas.enable", false),
            header_schemas: reader.switch("header.converter.schemas.enable", false),
            not_a_snapshot,
        }
    }

    pub fn codecs(&self) -> Codecs<Json> {
        let [key, value, header] = [self.key_schemas, self.value_schemas, self.header_schemas].map(Json::new);
        Codecs { key, value, header }
    }
}
