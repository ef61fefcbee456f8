//! The tools that tidegate replaces. Each is a format, which adapts the connectors, and a translation of its files.

mod debezium;
mod format;
pub mod librarian;
pub mod nats_connector;
pub mod pg_cdc;

use std::sync::Arc;

pub use self::format::{ChangeEvent, Format};
use crate::error::ConfigError;
use crate::options::document::Document;
use crate::options::file::Variables;
use crate::options::{Listen, Options, left_out};

/// The one that `format` names, with its `compat` settings.
pub fn format(options: &Options) -> Result<Arc<dyn Format>, ConfigError> {
    let name = options.list("format").concat().replace('_', "-");
    let (format, keys): (Arc<dyn Format>, &[&str]) = match name.as_str() {
        "" | "debezium" => (Arc::new(format::Debezium), &[]),
        "change-event" => (Arc::new(ChangeEvent), &[]),
        "librarian" => (Arc::new(librarian::Librarian::check(options)?), librarian::KEYS),
        #[cfg(all(feature = "mongo", feature = "nats"))]
        "nats-connector" => (Arc::new(nats_connector::Connector::check(options)?), nats_connector::KEYS),
        "pg-cdc" => (Arc::new(pg_cdc::PgCdc::check(options)?), pg_cdc::KEYS),
        _ => {
            let reason = match name.as_str() {
                "nats-connector" => left_out("mongo` or `nats"),
                _ => format!("`{name}` is none of debezium, change-event, librarian, nats-connector and pg-cdc"),
            };
            options.parse("format", |_| Err::<(), _>(reason.clone()))?;
            (Arc::new(format::Debezium), &[])
        }
    };
    options.parse_entries("compat", |key, _| match keys {
        _ if keys.contains(&key) => Ok(()),
        [] => Err("it is for another tool's --format".to_owned()),
        _ => Err(format!("{name} has no setting `{key}`, only {}", keys.join(", "))),
    })?;
    Ok(format)
}

/// Where `run` serves the routes of the format's tool. `listen` overrides that.
pub fn address(format: &dyn Format, options: &Options, listen: Listen) -> Result<Option<String>, ConfigError> {
    let Some(usual) = format.tool().and_then(|tool| tool.address) else { return Ok(None) };
    let parse = |text: &str| match text.rsplit_once(':').filter(|(_, port)| port.parse::<u16>().is_ok()) {
        Some(("", port)) => Ok(format!("0.0.0.0:{port}")),
        Some(_) => Ok(text.to_owned()),
        None => Err("write it as host:port".to_owned()),
    };
    Ok(match (listen, options.parse_entry("compat", "address", parse)?) {
        (Listen::Off, _) => None,
        (Listen::At(address), _) => Some(address.to_string()),
        (Listen::IfFree(_), given) => Some(given.unwrap_or_else(|| usual.to_owned())),
    })
}

/// The options of each pipeline, and the warnings.
type Translated = (Vec<Options>, Vec<String>);

/// Lays `given` over the file's options. `None` for a native file.
pub fn translate(
    text: &str,
    path: &str,
    given: &Options,
    variables: Variables<'_>,
) -> Result<Option<Translated>, ConfigError> {
    let unreadable = |cause| ConfigError::BadFile { path: path.to_owned(), cause };
    if let Some(file) = debezium::ConnectorFile::read(text).map_err(unreadable)? {
        let (options, warnings) = debezium::translate(file, path, given, variables)?;
        return Ok(Some((vec![options], warnings)));
    }
    let is_foreign = |line: &str| ["connector:", "storage:", "replication:"].iter().any(|key| line.starts_with(key));
    let document = match Document::parse(text, path) {
        // The native reader says what is wrong with its own files.
        Err(_) if !text.trim_start_matches('\u{feff}').lines().any(is_foreign) => return Ok(None),
        outcome => outcome?,
    };
    let pipelines = if document.has(&["connector"]) {
        nats_connector::translate(&document.root(), given, variables)?
    } else if document.has(&["source", "postgres"]) || document.has(&["storage"]) || document.has(&["replication"]) {
        vec![given.clone().over(pg_cdc::translate(&document.root(), given, variables)?)]
    } else if document.has(&["archiver"]) {
        let cause = "it describes one export. Run `tidegate archiver snapshot` with it".to_owned();
        return Err(ConfigError::BadFile { path: path.to_owned(), cause });
    } else {
        return Ok(None);
    };
    Ok(Some((pipelines, document.warnings())))
}
