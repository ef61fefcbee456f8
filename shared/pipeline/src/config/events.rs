//! The options that shape events: Debezium's properties, and tidegate's short forms of its transforms.

use tidegate_core::Patterns;
use tidegate_core::text::without_salt;
use tidegate_events::{Properties, Shortcuts};

use crate::compat::{ChangeEvent, Format};
use crate::connectors::{Needs, downcast};
use crate::error::ConfigError;
use crate::options::values::{identifier, switch};
use crate::options::{Options, split_list};

pub fn properties(options: &Options, format: &dyn Format, needs: Needs) -> Result<Properties, ConfigError> {
    let given = options.parse_entries("set", |name, value| Ok((name.to_owned(), value.to_owned())))?;
    let invalid = |reason| ConfigError::Invalid { origin: "--set".to_owned(), reason };
    check_rules_fit_source(options, &given).map_err(invalid)?;
    let shortcuts = shortcuts(options)?;
    let mut properties = Properties::parse(&given).map_err(invalid)?.with_shortcuts(&shortcuts);
    let prefix = properties.topic_prefix.as_deref().map(identifier).transpose();
    prefix.map_err(|reason| invalid(format!("for topic.prefix, {reason}")))?;
    properties.native_events = downcast::<ChangeEvent>(format).is_some();
    let needs_envelopes = shortcuts.flattens || properties.has_outbox();
    let misfit = match (format.tool(), needs.keeps_rows) {
        (Some(_), _) => "have no effect on another tool's format",
        (None, true) => "shape events, and have no effect on a lake",
        (None, false) if properties.native_events && needs_envelopes => {
            let reason = "--flatten and an outbox need Debezium's events. Leave out --format change-event";
            return Err(ConfigError::Unsupported(reason.to_owned()));
        }
        (None, false) => return Ok(properties),
    };
    if !given.is_empty() {
        return Err(ConfigError::Unsupported(format!(
            "Debezium's properties, from --set or a connector's file, {misfit}"
        )));
    }
    match shortcuts.is_empty() {
        true => Ok(properties),
        false => Err(ConfigError::Unsupported(format!("--route, --flatten and --outbox {misfit}"))),
    }
}

/// A rule that hides a value must not be passed over.
fn check_rules_fit_source(options: &Options, given: &[(String, String)]) -> Result<(), String> {
    let (of_the_other, advice): (&[&str], _) = match options.list("source").concat() {
        url if url.starts_with("mongodb") => (&["column.", "message.key.columns"], "Postgres. Use field.exclude.list"),
        url if url.starts_with("postgres") => {
            (&["field.exclude.", "field.renames"], "MongoDB. Use column.exclude.list")
        }
        _ => return Ok(()),
    };
    match given.iter().find(|(name, _)| of_the_other.iter().any(|start| name.starts_with(start))) {
        Some((name, _)) => Err(format!("{} is for {advice}, or --columns, to hide a value", without_salt(name))),
        None => Ok(()),
    }
}

/// With the flag that names them.
pub fn named_tables(options: &Options) -> Result<Vec<(&'static str, Patterns)>, ConfigError> {
    let Shortcuts { outbox_tables, routes, .. } = shortcuts(options)?;
    Ok(routes
        .into_iter()
        .map(|(tables, _)| ("--route", tables))
        .chain([("--outbox", outbox_tables)])
        .filter(|it| !it.1.is_empty())
        .collect())
}

fn shortcuts(options: &Options) -> Result<Shortcuts, ConfigError> {
    let route = |tables: &str, topic: &str| {
        let plain = topic.replace("{schema}", "s").replace("{table}", "t");
        identifier(&plain)
            .map_err(|reason| format!("for the topic `{topic}`, {reason}; and {{schema}} or {{table}}"))?;
        Ok((Patterns::new(split_list(tables)), topic.to_owned()))
    };
    Ok(Shortcuts {
        outbox_tables: Patterns::new(options.list("outbox")),
        outbox_messages: options.list("outbox-messages"),
        flattens: options.parse("flatten", switch)?.unwrap_or(false),
        routes: options.parse_entries("route", route)?,
    })
}
