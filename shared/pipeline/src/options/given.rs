//! Options as text, each with where it came from. Flags, variables and the file all follow one table.

use std::collections::BTreeMap;

use tidegate_core::text::did_you_mean;

use crate::error::{ConfigError, Error};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shape {
    /// One value, shown in help under this name.
    Value(&'static str),
    Switch,
    /// Comma-separated, or a list in the file.
    List,
    /// `KEY=VALUE`, repeated; a mapping in the file.
    Properties,
}

pub struct OptionSpec {
    pub name: &'static str,
    pub shape: Shape,
    pub help: &'static str,
}

const fn option(name: &'static str, shape: Shape, help: &'static str) -> OptionSpec {
    OptionSpec { name, shape, help }
}

pub const OPTIONS: &[OptionSpec] = &[
    option(
        "source",
        Shape::Value("URL"),
        "postgres://… (plus slot=, publication=), mongodb://… (plus collection=), secretsmanager://name or file://path",
    ),
    option(
        "source-secret",
        Shape::Value("URL"),
        "A secret with the login for --source: secretsmanager://name or file://path",
    ),
    option("source-ca", Shape::Value("FILE"), "Verify the source against these authorities, by path or s3:// URL"),
    option(
        "target",
        Shape::Value("URL"),
        "A folder, s3://bucket/prefix, gs://bucket/prefix, kafka://brokers[/topic], nats://host[/stream], or stdout",
    ),
    option("checkpoint", Shape::Value("URL"), "dynamodb://table, or a SQLite file [default: .tidegate/state.db]"),
    option(
        "catalog",
        Shape::Value("URL"),
        "glue://database, an Iceberg REST catalog as https://…?warehouse=…&namespace=…, or s3tables://ARN?namespace=…",
    ),
    option(
        "catalog-token",
        Shape::Value("TOKEN"),
        "A REST catalog's bearer token: itself, secretsmanager://name or file://path",
    ),
    option(
        "catalog-credential",
        Shape::Value("ID:SECRET"),
        "A REST catalog's OAuth2 login: itself, secretsmanager://name or file://path",
    ),
    option(
        "freshness",
        Shape::Value("DURATION"),
        "How far the Iceberg tables may trail the deltas, or `off` for none [default: 0s]",
    ),
    option("iceberg-version", Shape::Value("NUMBER"), "2 for position deletes, or 3 for deletion vectors [default: 2]"),
    option("id", Shape::Value("NAME"), "The pipeline's name [default: tidegate]"),
    option(
        "function",
        Shape::Value("NAME"),
        "Run status, doctor, drain, verify, pause, resume, resync and teardown in this Lambda",
    ),
    option("tables", Shape::List, "Names or globs of the tables to capture [default: all]"),
    option("exclude", Shape::List, "Names or globs of tables to leave out, whatever --tables says"),
    option("tags", Shape::Properties, "A tag and the tables that have it: TAG=TABLES"),
    option(
        "policy",
        Shape::Properties,
        "TAG=exclude leaves out the tables with that tag; `untagged` is those with none",
    ),
    option("required-tags", Shape::List, "Tags that every table should have, from --tags or the registry"),
    option("strict", Shape::Switch, "Hold back a table that lacks a required tag"),
    option(
        "columns",
        Shape::Properties,
        "A rule for a column or a field: SCHEMA.TABLE.COLUMN=exclude, mask, hash or keep",
    ),
    option(
        "hash-key",
        Shape::Value("KEY"),
        "The key of `hash` rules: the text itself, secretsmanager://name or file://path",
    ),
    option("registry", Shape::Value("URL"), "The access registry: dynamodb://table, or a SQLite file"),
    option("taxonomy", Shape::Value("FILE"), "The policy file that lists the registry's tags, by path or s3:// URL"),
    option("append-only", Shape::List, "Tables with no key, whose inserts alone are captured"),
    option("snapshot", Shape::Value("MODE"), "Whether to load existing rows: initial or never [default: initial]"),
    option("window", Shape::Value("DURATION"), "How long a window may last [default: 60s]"),
    option("linger", Shape::Value("DURATION"), "How long to go on reading once caught up [default: 0s]"),
    option("lease", Shape::Value("DURATION"), "How long a killed window keeps the next one waiting [default: 30s]"),
    option("flush-rows", Shape::Value("COUNT"), "Commit after this many rows [default: 5000000]"),
    option("flush-bytes", Shape::Value("SIZE"), "Commit after this much data [default: 512MiB]"),
    option(
        "flush-interval",
        Shape::Value("DURATION"),
        "Commit this long after a change arrives [default: 60s for a lake, 100ms for Kafka, otherwise 1s]",
    ),
    option(
        "workers",
        Shape::Value("COUNT"),
        "Ranges to load, or files to compact, at once [default: 1; for compact, 2]",
    ),
    option("max-rows-per-second", Shape::Value("COUNT"), "The most that a load, a repair, the audit or verify reads"),
    option("audit", Shape::Value("DURATION"), "Compare the lake with the source once in this time [default: off]"),
    option(
        "repair",
        Shape::Switch,
        "Read again the rows that the audit or verify finds to differ; resync reads no others",
    ),
    option(
        "on-table-error",
        Shape::Value("ACTION"),
        "At a value that cannot be delivered: stop, or pause its table until that is corrected [default: stop]",
    ),
    option(
        "on-partition-drop",
        Shape::Properties,
        "The lake's rows of a partition that is dropped, detached or truncated: TABLE=delete or keep [default: delete]",
    ),
    option(
        "reload-limit",
        Shape::Value("SIZE"),
        "A larger table waits for resync if DDL calls for a whole load [default: 100GiB]",
    ),
    option("keep-replaced", Shape::Value("DURATION"), "How long replaced files and snapshots stay [default: 24h]"),
    option("keep-changes", Shape::Value("DURATION"), "How long folded deltas stay, or `forever` [default: 7d]"),
    option("keep-deleted", Shape::Value("DURATION"), "How long deleted rows stay, or `forever` [default: 30d]"),
    option("memory", Shape::Value("SIZE"), "The memory that buffers are sized for [default: the Lambda's, or 384MiB]"),
    option("compact-memory", Shape::Value("SIZE"), "The changes that one round of compaction holds [default: 64MiB]"),
    option("route", Shape::Properties, "The topic of some tables' events: TABLES=TOPIC, with {schema} and {table}"),
    option("flatten", Shape::Switch, "Send bare rows, with __deleted, in place of Debezium's envelopes"),
    option("outbox", Shape::List, "Tables whose inserted rows are messages to send"),
    option("outbox-messages", Shape::List, "Prefixes of logical messages that hold an outbox's row as JSON"),
    option("set", Shape::Properties, "A Debezium property, by its own name"),
    option(
        "format",
        Shape::Value("NAME"),
        "debezium, change-event (MongoDB's own), or as another tool: librarian, nats-connector, pg-cdc [default: debezium]",
    ),
    option("compat", Shape::Properties, "A setting that only another tool's format has"),
    option("fields", Shape::Properties, "A typed lake column for a MongoDB field: collection.field=TYPE"),
    option("overflow", Shape::Value("URL"), "A folder or s3://bucket/prefix, for bodies too large for the broker"),
    option("adopt", Shape::Switch, "Take over a slot or target that the checkpoint does not know"),
    option(
        "offsets",
        Shape::Value("URL"),
        "Where Debezium's position is: Kafka Connect's REST address, kafka://brokers/topic, a file, or `off`",
    ),
    option(
        "config",
        Shape::Value("FILE"),
        "A YAML file or a Debezium connector's, by path or s3:// URL [default: tidegate.yml, if present]",
    ),
    option("log-level", Shape::Value("LEVEL"), "off, error, warn, info, debug or trace [default: info]"),
    option("log-format", Shape::Value("NAME"), "text or json [default: text]"),
    option(
        "listen",
        Shape::Value("ADDRESS"),
        "Where `run` serves its status page, /metrics and /healthz, or `off` [default: 127.0.0.1:9464, if free]",
    ),
    option("metrics", Shape::Value("BOOL"), "Whether the Lambda writes CloudWatch metrics [default: true]"),
    option("json", Shape::Switch, "Print the result as one line of JSON"),
];

impl OptionSpec {
    /// Takes `flush_rows` for `flush-rows`.
    pub(crate) fn find(name: &str) -> Option<&'static Self> {
        OPTIONS.iter().find(|spec| spec.name == name.replace('_', "-"))
    }

    pub fn variable(&self) -> String {
        format!("TIDEGATE_{}", self.name.to_uppercase().replace('-', "_"))
    }
}

#[derive(Clone)]
pub struct Given {
    /// A list's items; otherwise one value.
    pub texts: Vec<String>,
    /// How a message names it: `--window`, `TIDEGATE_WINDOW`, or its key and file.
    pub origin: String,
}

/// A pipeline's settings, by the names of the command line's flags.
#[derive(Clone, Default)]
pub struct Options {
    pub(crate) values: BTreeMap<&'static str, Given>,
    /// The named entries of an option: properties, and per-table settings. In order of precedence.
    pub(crate) entries: Vec<(&'static str, String, Given)>,
    /// Whether `tidegate.yml` is read when no file is named.
    pub(crate) finds_default_file: bool,
}

impl Options {
    /// No settings at all.
    pub fn new() -> Self {
        Self::default()
    }

    /// From each option's own variable.
    pub(crate) fn from_variables() -> Result<Self, Error> {
        let mut options = Self::default();
        for spec in OPTIONS {
            let origin = spec.variable();
            match std::env::var(&origin) {
                Ok(text) if spec.shape == Shape::Properties => {
                    // A value may hold commas and semicolons, so only white space before a `name=` starts the next.
                    let mut properties = bracketed_items(&text).into_iter().flat_map(split_properties);
                    properties.try_for_each(|property| options.insert(spec, &property, origin.clone()))?;
                }
                Ok(text) if !text.is_empty() => options.insert(spec, &text, origin)?,
                Ok(_) | Err(std::env::VarError::NotPresent) => {}
                Err(_) => return Err(ConfigError::Invalid { origin, reason: "it is not UTF-8".into() }.into()),
            }
        }
        Ok(options)
    }

    /// Sets an option as its flag would, replacing any earlier value: `with("flush-rows", "1000")`.
    pub fn with(mut self, name: &str, value: &str) -> Result<Self, Error> {
        let hint = || did_you_mean(name, OPTIONS.iter().map(|spec| spec.name));
        let spec =
            OptionSpec::find(name).ok_or_else(|| ConfigError::UnknownOption { name: name.to_owned(), hint: hint() })?;
        self.insert(spec, value, format!("--{}", spec.name))?;
        Ok(self)
    }

    pub(crate) fn insert(&mut self, spec: &'static OptionSpec, text: &str, origin: String) -> Result<(), ConfigError> {
        let texts = match spec.shape {
            Shape::List => split_list(text),
            Shape::Properties => {
                let Some((name, value)) = text.split_once('=') else {
                    return Err(ConfigError::Invalid { origin, reason: "write it as KEY=VALUE".into() });
                };
                self.entries.insert(
                    0,
                    (spec.name, name.trim().to_owned(), Given { texts: vec![value.trim().to_owned()], origin }),
                );
                return Ok(());
            }
            Shape::Value(_) | Shape::Switch => vec![text.trim().to_owned()],
        };
        self.values.insert(spec.name, Given { texts, origin });
        Ok(())
    }

    /// For a value that has been taken apart already. `name` is one of [`OPTIONS`].
    pub(crate) fn put(&mut self, name: &'static str, texts: impl IntoIterator<Item = impl Into<String>>, origin: &str) {
        self.values
            .insert(name, Given { texts: texts.into_iter().map(Into::into).collect(), origin: origin.to_owned() });
    }

    pub(crate) fn put_entry(&mut self, name: &'static str, key: &str, text: &str, origin: &str) {
        self.entries.push((name, key.to_owned(), Given { texts: vec![text.to_owned()], origin: origin.to_owned() }));
    }

    /// These options, with `lower` filling in what they leave out.
    pub(crate) fn over(mut self, mut lower: Self) -> Self {
        lower.values.append(&mut self.values);
        self.entries.extend(lower.entries);
        Self { values: lower.values, ..self }
    }

    pub(crate) fn list(&self, name: &str) -> Vec<String> {
        self.values.get(name).map(|given| given.texts.clone()).unwrap_or_default()
    }

    pub(crate) fn parse<T>(
        &self,
        name: &str,
        parse: impl Fn(&str) -> Result<T, String>,
    ) -> Result<Option<T>, ConfigError> {
        self.values.get(name).map(|given| given.parse(parse)).transpose()
    }

    pub(crate) fn entry(&self, name: &str, key: &str) -> Option<String> {
        self.parse_entry(name, key, |text| Ok(text.to_owned())).unwrap_or_default()
    }

    pub(crate) fn parse_entry<T>(
        &self,
        name: &str,
        key: &str,
        parse: impl Fn(&str) -> Result<T, String>,
    ) -> Result<Option<T>, ConfigError> {
        let entry = self.entries.iter().find(|(option, given, _)| *option == name && given == key);
        entry.map(|(.., given)| given.parse(parse)).transpose()
    }

    pub(crate) fn parse_entries<T>(
        &self,
        name: &str,
        mut parse: impl FnMut(&str, &str) -> Result<T, String>,
    ) -> Result<Vec<T>, ConfigError> {
        let entries = self.entries.iter().filter(|(option, ..)| *option == name);
        entries.map(|(_, key, given)| given.parse(|text| parse(key, text))).collect()
    }
}

impl Given {
    fn parse<T>(&self, parse: impl FnOnce(&str) -> Result<T, String>) -> Result<T, ConfigError> {
        parse(&self.texts.concat()).map_err(|reason| ConfigError::Invalid { origin: self.origin.clone(), reason })
    }
}

pub fn split_list(text: &str) -> Vec<String> {
    text.split(',').map(str::trim).filter(|item| !item.is_empty()).map(str::to_owned).collect()
}

/// A list may be written `[a=1,b=2]`, so that a template can tell when the SAM CLI has cut it short.
fn bracketed_items(text: &str) -> Vec<&str> {
    let Some(items) = text.trim().strip_prefix('[').and_then(|rest| rest.strip_suffix(']')) else { return vec![text] };
    items.split(',').collect()
}

fn split_properties(text: &str) -> Vec<String> {
    let mut properties = Vec::<String>::new();
    for word in text.split_whitespace() {
        match properties.last_mut().filter(|_| !word.contains('=')) {
            Some(property) => *property = format!("{property} {word}"),
            None => properties.push(word.to_owned()),
        }
    }
    properties
}
