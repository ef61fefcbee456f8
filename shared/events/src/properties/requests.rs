//! What is asked for beside the changes: snapshots, signals and heartbeats.

use std::time::Duration;

use tidegate_core::{NameLists, SnapshotMode};

use crate::connect::{LONGEST_TOPIC, is_topic_character};
use crate::property_reader::Reader;

#[derive(Clone, Debug)]
pub struct Requests {
    pub snapshot: Option<SnapshotMode>,
    pub snapshots: Snapshots,
    /// As `schema.table`.
    pub signal_table: Option<String>,
    /// Without this, the signal table is only captured.
    pub reads_signals: bool,
    pub heartbeats: Heartbeats,
}

/// What a snapshot mode asks for beyond a first load.
#[derive(Clone, Debug, Default)]
pub struct Snapshots {
    pub tables: NameLists,
    pub skips_on_takeover: bool,
    pub ends_after_load: bool,
    pub reloads_at_start: bool,
    pub resyncs_after_gap: bool,
}

#[derive(Clone, Debug)]
pub struct Heartbeats {
    pub interval: Option<Duration>,
    /// The initial statements, then the action query.
    pub action: Option<String>,
    pub(crate) topic_prefix: String,
    /// Its whole name.
    pub(crate) topic: Option<String>,
}

impl Requests {
    pub(super) fn read(reader: &mut Reader) -> Self {
        let (snapshot, mode) = read_mode(reader);
        let snapshots = Snapshots {
            tables: NameLists { include: reader.expressions("snapshot.include.collection.list"), exclude: Vec::new() },
            skips_on_takeover: !reader.switch("snapshot.on.takeover", true),
            ..mode
        };
        if snapshots.reloads_at_start {
            reader.warn(
                "snapshot.mode: the tables are loaded again at each start of `tidegate run`. A drain or a scheduled \
                 window is not such a start"
                    .to_owned(),
            );
        }
        refuse_partial_loads(reader);
        Self {
            snapshot,
            snapshots,
            signal_table: reader.parse("signal.data.collection", signal_table).flatten(),
            reads_signals: read_channels(reader),
            heartbeats: Heartbeats::read(reader),
        }
    }
}

fn read_mode(reader: &mut Reader) -> (Option<SnapshotMode>, Snapshots) {
    use SnapshotMode::{Initial, Never};
    let switches =
        ["snapshot.data", "start.stream", "snapshot.on.data.error", "snapshot.schema", "snapshot.on.schema.error"];
    // Neither source keeps a history of schemas, so the last two change nothing.
    let [loads, streams, resyncs_after_gap, ..] =
        switches.map(|name| reader.switch(&format!("snapshot.mode.configuration.based.{name}"), false));
    // It counts only under `custom`.
    reader.text("snapshot.mode.custom.name");
    let plain = Snapshots::default();
    let parse = |given: &str| match given.trim().to_ascii_lowercase().as_str() {
        "initial" | "exported" => Ok((Initial, plain)),
        "no_data" | "never" | "schema_only" => Ok((Never, plain)),
        "initial_only" => Ok((Initial, Snapshots { ends_after_load: true, ..plain })),
        "always" => Ok((Initial, Snapshots { reloads_at_start: true, ..plain })),
        "when_needed" => Ok((Initial, Snapshots { resyncs_after_gap: true, ..plain })),
        "configuration_based" => match (loads, streams) {
            (true, true) => Ok((Initial, Snapshots { reloads_at_start: true, resyncs_after_gap, ..plain })),
            (true, false) => Ok((Initial, Snapshots { ends_after_load: true, resyncs_after_gap, ..plain })),
            (false, true) => Ok((Never, Snapshots { resyncs_after_gap, ..plain })),
            (false, false) => Err("configuration_based would deliver nothing. Set \
                 snapshot.mode.configuration.based.snapshot.data or snapshot.mode.configuration.based.start.stream"
                .to_owned()),
        },
        "custom" => Err("`custom` names a Java class, which tidegate cannot run. Use configuration_based".to_owned()),
        "recovery" | "schema_only_recovery" => {
            Err(format!("`{given}` rebuilds a history of schemas, and tidegate keeps none. Use no_data"))
        }
        _ => Err(format!(
            "it cannot be `{given}`; tidegate supports initial, no_data, never, initial_only, always, when_needed, \
             configuration_based"
        )),
    };
    let (snapshot, mode) = reader.parse("snapshot.mode", parse).unzip();
    (snapshot, mode.unwrap_or_default())
}

fn refuse_partial_loads(reader: &mut Reader) {
    for name in ["snapshot.select.statement.overrides", "snapshot.collection.filter.overrides"] {
        reader.all_under(&format!("{name}."));
        if reader.text(name).is_some_and(|tables| !tables.trim().is_empty()) {
            reader.refuse(format!(
                "{name}: tidegate loads whole tables, and cannot run a query of yours for that. Remove it, or leave \
                 those tables out of snapshot.include.collection.list"
            ));
        }
    }
}

fn signal_table(text: &str) -> Result<Option<String>, String> {
    match text.trim().replace('"', "") {
        name if name.is_empty() => Ok(None),
        name if name.contains('.') && !name.contains([',', '*', '?']) => Ok(Some(name)),
        _ => Err(format!("`{text}` is not one name of the form schema.table, or database.collection")),
    }
}

/// Returns whether the signal table is among them.
fn read_channels(reader: &mut Reader) -> bool {
    const NAME: &str = "signal.enabled.channels";
    let is_given = reader.has(NAME);
    let channels: Vec<_> = reader.list(NAME).iter().map(|channel| channel.to_ascii_lowercase()).collect();
    for channel in channels.iter().filter(|channel| *channel != "source") {
        reader.warn(format!(
            "{NAME}: tidegate reads no signals from `{channel}`. Insert them into the table of \
             signal.data.collection, with the channel `source`, or run `tidegate resync TABLE`"
        ));
    }
    // The settings of those channels.
    reader.all_under("signal.kafka.");
    reader.all_under("signal.consumer.");
    reader.text("signal.file");
    !is_given || channels.iter().any(|channel| channel == "source")
}

impl Heartbeats {
    fn read(reader: &mut Reader) -> Self {
        let interval = reader.number("heartbeat.interval.ms").filter(|millis| *millis > 0).map(Duration::from_millis);
        let query = reader.text("heartbeat.action.query").filter(|query| !query.trim().is_empty());
        let mut statements = statements(&reader.text("database.initial.statements").unwrap_or_default());
        if query.is_some() && interval.is_none() {
            reader.warn("heartbeat.action.query never runs, because heartbeat.interval.ms is not set".to_owned());
        }
        if !statements.is_empty() {
            reader.warn(
                "database.initial.statements run only before heartbeat.action.query, not where tidegate reads".into(),
            );
        }
        let action = query.map(|query| {
            statements.push(query);
            // Each may end in a comment.
            statements.join("\n;")
        });
        let [prefix, older_prefix, topic] =
            ["topic.heartbeat.prefix", "heartbeat.topics.prefix", "topic.heartbeat.name"]
                .map(|name| reader.parse(name, topic_name).filter(|topic| !topic.is_empty()));
        let topic_prefix = prefix.or(older_prefix).unwrap_or_else(|| "__debezium-heartbeat".to_owned());
        Self { interval, action, topic_prefix, topic }
    }
}

/// A semicolon separates them, and two stand for one.
fn statements(text: &str) -> Vec<String> {
    let escaped = text.replace(";;", "\0");
    escaped.split(';').map(|statement| statement.trim().replace('\0', ";")).filter(|it| !it.is_empty()).collect()
}

fn topic_name(text: &str) -> Result<String, String> {
    let name = text.trim();
    match name.chars().all(is_topic_character) && name.len() <= LONGEST_TOPIC {
        true => Ok(name.to_owned()),
        false => {
            Err(format!("a topic's name has up to {LONGEST_TOPIC} letters, digits, dots, hyphens and underscores"))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(given: &[(&str, &str)]) -> Result<Requests, String> {
        let given: Vec<_> = given.iter().map(|(name, value)| ((*name).to_owned(), (*value).to_owned())).collect();
        let mut reader = Reader::new(&given);
        let requests = Requests::read(&mut reader);
        reader.finish().into_result().map(|_| requests)
    }

    #[test]
    fn initial_statements_come_before_the_action_query() {
        let given = [("database.initial.statements", "SET a = ';;'; SET b = 2 -- x;"), ("heartbeat.action.query", "q")];
        assert_eq!(read(&given).unwrap().heartbeats.action.unwrap(), "SET a = ';'\n;SET b = 2 -- x\n;q");
    }

    #[test]
    fn the_switches_of_configuration_based_choose_among_the_other_modes() {
        let based = |loads, streams| {
            let requests = read(&[
                ("snapshot.mode", "configuration_based"),
                ("snapshot.mode.configuration.based.snapshot.data", loads),
                ("snapshot.mode.configuration.based.start.stream", streams),
            ]);
            requests.ok().map(|it| (it.snapshot.unwrap(), it.snapshots.reloads_at_start, it.snapshots.ends_after_load))
        };
        assert_eq!(based("true", "true"), Some((SnapshotMode::Initial, true, false)));
        assert_eq!(based("true", "false"), Some((SnapshotMode::Initial, false, true)));
        assert_eq!(based("false", "true"), Some((SnapshotMode::Never, false, false)));
        assert_eq!(based("false", "false"), None);
    }
}
