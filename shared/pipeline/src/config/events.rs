//! The options that shape events: Debezium's properties, and tidegate's short forms of its transforms.

use tidegate_core::Patterns;
use tidegate_events::{Properties, Shortcuts};

use crate::compat::{ChangeEvent, Format};
use crate::connectors::{Needs, downcast};
use crate::error::ConfigError;
use crate::options::values::{identifier, switch};
use crate::options::{Options, split_list};

pub fn properties(options: &Options, format: &dyn Format, needs: Needs) -> Result<Properties, ConfigError> {
    let given = options.parse_entries("set", |name, value| Ok((name.to_owned(), value.to_owned())))?;
    let invalid = |reason| ConfigError::Invalid { origin: "--set".to_owned(), reason };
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
