//! Debezium Server's `application.properties`, in the terms of a connector on Kafka Connect.

use super::JSON;
use super::file::Config;
use super::providers::expand;
use crate::options::Options;
use crate::options::file::Variables;

const FORMATS: [(&str, &str); 6] = [
    ("json", JSON),
    ("jsonbytearray", JSON),
    ("avro", "io.confluent.connect.avro.AvroConverter"),
    ("cloudevents", "io.debezium.converters.CloudEventsConverter"),
    ("simplestring", "org.apache.kafka.connect.storage.StringConverter"),
    ("binary", "io.debezium.converters.BinaryDataConverter"),
];

/// Its sink and its file of offsets go to `options`.
pub fn as_connector(
    server: Config,
    given: &Options,
    variables: Variables<'_>,
    options: &mut Options,
    path: &str,
    warnings: &mut Vec<String>,
) -> Result<Config, String> {
    let server = with_overrides(server, variables);
    let mut settings = Config::new();
    // The rest is for Quarkus.
    for (name, value) in server.iter().filter_map(|(name, value)| Some((name.strip_prefix("debezium.")?, value))) {
        let expanded =
            with_variables(value, &server, variables).map_err(|reason| format!("debezium.{name}: {reason}"))?;
        settings.insert(name.to_owned(), expanded);
    }
    let under = |start: &str, new_start: &str| {
        let renamed = settings.iter().filter_map(|(name, value)| Some((name.strip_prefix(start)?, value)));
        Vec::from_iter(renamed.map(|(rest, value)| (format!("{new_start}{rest}"), value.clone())))
    };
    let mut config = Config::from_iter(
        [under("source.", ""), under("transforms", "transforms"), under("predicates", "predicates")].concat(),
    );
    let parts = ["key", "value", "header"];
    for part in parts {
        let converter = format!("{part}.converter");
        let shared =
            under("format.", "").into_iter().filter(|(name, _)| !parts.iter().any(|part| name.starts_with(part)));
        config.extend(shared.map(|(name, value)| (format!("{converter}.{name}"), value)));
        config.extend(under(&format!("format.{part}."), &format!("{converter}.")));
        let format = settings.get(&format!("format.{part}")).map_or("json", |format| format.trim());
        let class =
            FORMATS.iter().find(|(name, _)| name.eq_ignore_ascii_case(format)).map_or(format, |(_, class)| class);
        config.insert(converter, class.to_owned());
    }
    match settings.get("sink.type").map(|kind| kind.trim()) {
        Some("kafka") => config.extend(under("sink.kafka.producer.", "producer.override.")),
        _ if given.values.contains_key("target") => {}
        Some("nats-jetstream") => {
            options.put("target", settings.get("sink.nats-jetstream.url"), path);
            let unread = under("sink.nats-jetstream.", "").into_iter().filter(|(name, _)| name != "url");
            warnings
                .extend(unread.map(|(name, _)| format!("the sink's `{name}` is not read. Give --target in its place")));
        }
        Some(other) => return Err(format!("tidegate has no sink `{other}`. Give a --target in its place")),
        None => {}
    }
    config.retain(|name, _| !name.ends_with(".serializer"));
    match config.remove("offset.storage.file.filename") {
        Some(file) if std::fs::metadata(&file).is_ok_and(|it| it.len() > 0) => options.put("offsets", [file], path),
        Some(file) => warnings.push(format!("there are no offsets in {file}")),
        None => {}
    }
    Ok(config)
}

/// As in Quarkus, a `DEBEZIUM_…` variable beats a `%profile.` property, and that beats a plain one.
fn with_overrides(mut server: Config, variables: Variables<'_>) -> Config {
    let profile = variables("QUARKUS_PROFILE").or_else(|| server.get("quarkus.profile").cloned());
    let start = format!("%{}.", profile.as_deref().unwrap_or("prod"));
    let of_profile =
        server.iter().filter_map(|(name, value)| Some((name.strip_prefix(&start)?.to_owned(), value.clone())));
    server.extend(Vec::from_iter(of_profile));
    let as_variable =
        |name: &str| name.to_uppercase().replace(|character: char| !character.is_ascii_alphanumeric(), "_");
    let set = std::env::vars_os().filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()));
    for (variable, value) in set.filter(|(name, _)| name.starts_with("DEBEZIUM_")) {
        let known = server.keys().find(|name| as_variable(name) == variable).cloned();
        server.insert(known.unwrap_or_else(|| variable.to_lowercase().replace('_', ".")), value);
    }
    server
}

/// Quarkus's `${NAME}` and `${NAME:default}`, of a variable or another property. `$${` and `\${` are a plain `${`.
fn with_variables(text: &str, server: &Config, variables: Variables<'_>) -> Result<String, String> {
    let look_up = |reference: &str| {
        let (name, default) =
            reference.split_once(':').map_or((reference, None), |(name, default)| (name, Some(default)));
        let value = variables(name).or_else(|| server.get(name).cloned()).or(default.map(str::to_owned));
        match value {
            _ if ["env", "file", "routedByValue"].contains(&name) => Ok(None),
            None => Err(format!("it uses the variable {name}, which is not set")),
            value => Ok(value),
        }
    };
    let text = text.replace("\\${", "$${");
    Ok(text.split("$${").map(|piece| expand(piece, look_up)).collect::<Result<Vec<_>, _>>()?.join("${"))
}

/// From `bootstrap.servers`, which may name a listener before each.
pub fn kafka_url(servers: &str) -> String {
    let addresses: Vec<_> = servers.split(',').filter_map(|server| server.trim().rsplit("://").next()).collect();
    format!("kafka://{}", addresses.join(","))
}
