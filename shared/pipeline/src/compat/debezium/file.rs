//! The forms that a connector's file takes: Connect's JSON, `.properties`, Strimzi's `KafkaConnector`, and Debezium
//! Server's properties.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_norway::Value;

use crate::options::file::scalar;

pub type Config = BTreeMap<String, String>;

const CLASS: &str = "connector.class";
const SERVER_CLASS: &str = "debezium.source.connector.class";

pub struct ConnectorFile {
    pub(super) config: Config,
    pub(super) is_for_server: bool,
}

impl ConnectorFile {
    /// `None` for a file of another kind. No error quotes the text, which may hold a password.
    pub fn read(text: &str) -> Result<Option<Self>, String> {
        let text = text.trim_start_matches('\u{feff}').trim();
        let sets = |name: &str| {
            let value_after = |line: &str| {
                line.trim_start().strip_prefix(name).is_some_and(|rest| rest.starts_with(['=', ' ', '\t']))
            };
            text.lines().any(value_after)
        };
        let config = if sets(CLASS) || sets(SERVER_CLASS) {
            read_properties(text)?
        } else if text.starts_with(['{', '[']) && text.contains(&format!("\"{CLASS}\"")) {
            let whole = serde_json::from_str(text).map_err(|error| format!("it is not valid JSON: {error}"))?;
            of_connector(&whole).ok_or("it must hold one connector: its properties, or its `name` and `config`")??
        } else if text.contains(CLASS) || text.contains("KafkaConnector") {
            let Some(config) = read_yaml(text)? else { return Ok(None) };
            config
        } else {
            return Ok(None);
        };
        Ok(Some(Self { is_for_server: config.contains_key(SERVER_CLASS), config }))
    }
}

pub fn read_properties(text: &str) -> Result<Config, String> {
    let unreadable = |error: java_properties::PropertiesError| {
        format!(
            "line {} has a backslash that starts no escape; write a plain one twice",
            error.line_number().unwrap_or(1)
        )
    };
    let mut config = Config::new();
    let mut lines = java_properties::PropertiesIter::new_with_encoding(text.as_bytes(), encoding_rs::UTF_8);
    lines.read_into(|name, value| drop(config.insert(name, value))).map_err(unreadable)?;
    Ok(config)
}

/// Of several documents, the one that is a Debezium source.
fn read_yaml(text: &str) -> Result<Option<Config>, String> {
    let mut found = Vec::new();
    for document in serde_norway::Deserializer::from_str(text) {
        match Value::deserialize(document) {
            Ok(document) => found.extend(of_resource(&document).or_else(|| of_connector(&document)).transpose()?),
            Err(error) => return Err(format!("it is not valid YAML: {error}")),
        }
    }
    if found.len() > 1 {
        found.retain(|config| {
            config.get(CLASS).is_some_and(|class| class.contains("debezium") && !class.contains("Sink"))
        });
    }
    match found.len() {
        0 | 1 => Ok(found.pop()),
        count => Err(format!("it describes {count} connectors. Give each a file of its own")),
    }
}

fn of_resource(document: &Value) -> Option<Result<Config, String>> {
    let spec = document.get("spec").filter(|_| document["kind"] == "KafkaConnector")?;
    Some(entries(&spec["config"], [(CLASS, &spec["class"]), ("name", &document["metadata"]["name"])]))
}

fn of_connector(document: &Value) -> Option<Result<Config, String>> {
    match document.get(CLASS) {
        Some(_) => Some(entries(document, [])),
        None => document["config"].get(CLASS).map(|_| entries(&document["config"], [("name", &document["name"])])),
    }
}

/// People write numbers, booleans and lists where Connect wants strings.
fn entries<const N: usize>(properties: &Value, beside: [(&str, &Value); N]) -> Result<Config, String> {
    let named = properties.as_mapping().into_iter().flatten().filter_map(|(name, value)| Some((name.as_str()?, value)));
    let entry = |(name, value): (&str, &Value)| {
        let text = match value {
            Value::Sequence(items) => {
                items.iter().map(scalar).collect::<Result<Vec<_>, _>>().map(|items| items.join(","))
            }
            _ => scalar(value),
        };
        Ok((name.to_owned(), text.map_err(|_| format!("`{name}` needs a single value"))?))
    };
    named.chain(beside).filter(|(_, value)| !value.is_null()).map(entry).collect()
}
