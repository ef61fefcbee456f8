//! A Debezium connector's file, as native options: its connection is the source, and the rest is `set`.

mod connection;
mod file;
mod names;
mod providers;
mod server;

use tidegate_core::text::without_salt;
use tidegate_events::{Properties, Review};

use self::connection::Kind;
use self::file::Config;
pub use self::file::ConnectorFile;
use crate::error::ConfigError;
use crate::options::Options;
use crate::options::file::Variables;

const JSON: &str = "org.apache.kafka.connect.json.JsonConverter";

/// Lays `given` over the file's options, and lists what to warn of. An error lists every property that is in the way.
pub fn translate(
    file: ConnectorFile,
    path: &str,
    given: &Options,
    variables: Variables<'_>,
) -> Result<(Options, Vec<String>), ConfigError> {
    let bad = |cause| ConfigError::BadFile { path: path.to_owned(), cause };
    let mut review = Review::default();
    let mut options = Options::new();
    let mut config = file.config;
    if file.is_for_server {
        config =
            server::as_connector(config, given, variables, &mut options, path, &mut review.warnings).map_err(bad)?;
    }
    let ignored = names::take_tuning(&mut config);
    drop_idle_converter_options(&mut config, &mut review);
    // A flag may stand in for a value that only Connect's worker could look up.
    config.extend(given.parse_entries("set", |name, value| Ok((name.to_owned(), value.to_owned())))?.into_iter().rev());
    let has_source = given.values.contains_key("source");
    config.retain(|name, _| !(has_source && connection::is_address(name)));
    providers::resolve(&mut config, variables, &mut review.problems);

    let kind = Kind::take(&mut config).map_err(bad)?;
    names::update(&mut config, kind, &mut review);
    let source = kind.take_source(&mut config, given, &mut review.problems);
    identify(&config, &mut options, path, &mut review);
    add_defaults(&mut config, kind);
    if let Some(servers) = config.remove("producer.override.bootstrap.servers") {
        options.put("target", [server::kafka_url(&servers)], path);
    }
    take_unknown(&mut config, &mut review);
    if !ignored.is_empty() {
        review.warnings.push(format!("these mean nothing to tidegate, and are ignored: {}", ignored.join(", ")));
    }
    let warnings = review.into_result().map_err(bad)?;

    options.put("adopt", ["foreign"], path);
    config.iter().for_each(|(name, value)| options.put_entry("set", name, value, path));
    let mut given = given.clone();
    given.entries.retain(|(option, ..)| *option != "set");
    let mut options = given.over(options);
    let origin =
        options.values.get("source").map_or_else(|| format!("the connection in {path}"), |it| it.origin.clone());
    options.put("source", [source], &origin);
    Ok((options, warnings.into_iter().map(|warning| format!("{path}: {warning}")).collect()))
}

/// The pipeline is named after the connector, or else after its topics.
fn identify(config: &Config, options: &mut Options, path: &str, review: &mut Review) {
    let Some(prefix) = config.get("topic.prefix") else {
        return review.problems.push("topic.prefix must be set".to_owned());
    };
    let legal = |character: char| if character.is_ascii_alphanumeric() || character == '-' { character } else { '_' };
    let id: String = config.get("name").unwrap_or(prefix).chars().take(100).map(legal).collect();
    options.put("id", [id], &format!("the connector's name in {path}"));
}

/// Kafka Connect reads a converter's options only where the connector names its class, and uses the worker's otherwise.
fn drop_idle_converter_options(config: &mut Config, review: &mut Review) {
    for converter in ["key.converter", "value.converter", "header.converter"] {
        if config.contains_key(converter) {
            continue;
        }
        for (name, _) in config.extract_if(.., |name, _| name.starts_with(converter)) {
            review.warnings.push(format!(
                "{name} is ignored, as it is by Kafka Connect, because the file does not set {converter}. To use it, or \
                 your worker's settings, give them with --set"
            ));
        }
    }
}

/// Those of Debezium's and Kafka Connect's that differ from tidegate's.
fn add_defaults(config: &mut Config, kind: Kind) {
    let mut defaults = vec![
        ("extended.headers.enabled", "true"),
        ("header.converter", "org.apache.kafka.connect.storage.SimpleHeaderConverter"),
        ("snapshot.on.takeover", "false"),
    ];
    if config.values().any(|class| class.ends_with(".ExtractNewRecordState")) {
        defaults.push(("flat.delete.keeps.schema", "true"));
    }
    if kind == Kind::Postgres {
        defaults.extend([("plugin.name", "decoderbufs"), ("publication.autocreate.mode", "all_tables")]);
    }
    for (name, value) in defaults {
        config.entry(name.to_owned()).or_insert_with(|| value.to_owned());
    }
    for part in ["key", "value", "header"] {
        let (converter, schemas) = (format!("{part}.converter"), format!("{part}.converter.schemas.enable"));
        if config.get(&converter).is_none_or(|class| class == JSON) {
            config.entry(schemas).or_insert_with(|| "true".to_owned());
        }
    }
}

/// Connect ignores a name that nothing reads, and so can we, unless it is an option of a transform that is in use.
fn take_unknown(config: &mut Config, review: &mut Review) {
    let found = Properties::review(&Vec::from_iter(config.clone()));
    review.problems.extend(found.problems);
    let aliases = config.get("transforms").cloned().unwrap_or_default();
    for (name, hint) in found.unknown {
        config.remove(&name);
        match aliases.split(',').any(|alias| name.starts_with(&format!("transforms.{}.", alias.trim()))) {
            true => review.unknown.push((name, hint)),
            false => review.warnings.push(format!("the unknown property `{}` is ignored.{hint}", without_salt(&name))),
        }
    }
}
