//! `format`, and the `compat` settings that go with another tool's.

use tidegate_core::{Lsn, SnapshotMode};

use super::options::{Options, split_list};
use super::{BrokerAddress, Listen, SourceAddress, TargetAddress};
use crate::error::ConfigError;

#[derive(Clone)]
pub enum Format {
    Debezium,
    ChangeEvent,
    Librarian {
        /// An LSN or a resume token.
        start: Option<String>,
    },
    #[cfg(all(feature = "mongo", feature = "nats"))]
    NatsConnector(Connector),
    PgCdc {
        slot: String,
        publication: String,
        /// Those that the manifest lists, if it lists any. None named means all.
        roles: Option<Vec<String>>,
    },
}

#[cfg(all(feature = "mongo", feature = "nats"))]
#[derive(Clone)]
pub struct Connector {
    pub tokens: tidegate_mongo::TokenCollection,
    pub stream: String,
    pub shares_stream: bool,
}

impl Format {
    pub(super) fn check(options: &Options) -> Result<Self, ConfigError> {
        let text = |key| options.parse_entry("compat", key, |text| Ok(text.to_owned()));
        let name = options.list("format").concat().replace('_', "-");
        let (format, keys): (_, &[&str]) = match name.as_str() {
            "" | "debezium" => (Self::Debezium, &[]),
            "change-event" => (Self::ChangeEvent, &[]),
            "librarian" => (Self::Librarian { start: text("start")? }, &["start", "address"]),
            #[cfg(all(feature = "mongo", feature = "nats"))]
            "nats-connector" => (Self::NatsConnector(Connector::check(options)?), &Connector::KEYS),
            "pg-cdc" => {
                let slot = text("slot")?.unwrap_or_else(|| "pg_cdc_slot".to_owned());
                let publication = text("publication")?.unwrap_or_else(|| "pg_cdc_pub".to_owned());
                let roles = text("roles")?.map(|roles| if roles == "*" { Vec::new() } else { split_list(&roles) });
                (Self::PgCdc { slot, publication, roles }, &["slot", "publication", "roles"])
            }
            _ => {
                let reason = match name.as_str() {
                    "nats-connector" => super::address::left_out("mongo` or `nats"),
                    _ => format!("`{name}` is none of debezium, change-event, librarian, nats-connector and pg-cdc"),
                };
                return options.parse("format", |_| Err::<(), _>(reason.clone())).map(|_| Self::Debezium);
            }
        };
        options.parse_entries("compat", |key, _| match keys {
            _ if keys.contains(&key) => Ok(()),
            [] => Err("it is for another tool's --format".to_owned()),
            _ => Err(format!("{name} has no setting `{key}`, only {}", keys.join(", "))),
        })?;
        Ok(format)
    }

    pub fn is_foreign(&self) -> bool {
        !matches!(self, Self::Debezium | Self::ChangeEvent)
    }

    pub fn is_pg_cdc(&self) -> bool {
        matches!(self, Self::PgCdc { .. })
    }

    pub fn start(&self) -> Option<&str> {
        if let Self::Librarian { start } = self { start.as_deref() } else { None }
    }

    pub(super) fn snapshot(&self) -> SnapshotMode {
        if self.is_foreign() && !self.is_pg_cdc() { SnapshotMode::Never } else { SnapshotMode::Initial }
    }

    /// Whether it has no message for a row that is merely there.
    pub(super) fn never_loads(&self) -> bool {
        self.is_foreign() && !matches!(self, Self::Librarian { .. } | Self::PgCdc { .. })
    }

    /// Where its tool serves HTTP. `listen` overrides that.
    pub(super) fn address(&self, options: &Options, listen: Listen) -> Result<Option<String>, ConfigError> {
        let usual = match self {
            Self::Librarian { .. } => "0.0.0.0:8080",
            #[cfg(all(feature = "mongo", feature = "nats"))]
            Self::NatsConnector(_) => "127.0.0.1:8080",
            _ => return Ok(None),
        };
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

    /// The source, with the names that this format's tool would use.
    pub(super) fn source(&self, text: &str) -> Result<SourceAddress, String> {
        let source = SourceAddress::parse(text)?;
        if self.start().is_some_and(|start| start.parse::<Lsn>().is_ok() != source.postgres().is_some()) {
            return Err("the position to start from belongs to another kind of database. Correct --id".into());
        }
        let named = |url: Box<tidegate_postgres::PostgresUrl>, slot: &str, publication: &str| {
            Ok(SourceAddress::Postgres(Box::new(url.or_names(slot, publication)?)))
        };
        match (self, source) {
            (Self::Librarian { .. }, SourceAddress::Postgres(url)) => {
                let database = url.database().to_owned();
                named(url, &format!("librarian_{database}"), &format!("librarian_pub_{database}"))
            }
            (Self::PgCdc { slot, publication, .. }, SourceAddress::Postgres(url)) => named(url, slot, publication),
            #[cfg(all(feature = "mongo", feature = "nats"))]
            (Self::NatsConnector(Connector { tokens, .. }), SourceAddress::Mongo(url)) => {
                Ok(SourceAddress::Mongo(Box::new(url.of_collection(&tokens.watched.schema, &tokens.watched.name))))
            }
            (Self::Debezium | Self::Librarian { .. }, source) => Ok(source),
            #[cfg(feature = "mongo")]
            (Self::ChangeEvent, source @ SourceAddress::Mongo(_)) => Ok(source),
            _ => Err(self.purpose()),
        }
    }

    pub(super) fn target(&self, text: &str) -> Result<TargetAddress, String> {
        #[cfg(feature = "kafka")]
        if matches!(self, Self::Librarian { .. }) && text.starts_with("kafka://") {
            let url = tidegate_events::KafkaUrl::parse_as_librarian(text)?;
            return Ok(TargetAddress::Broker(BrokerAddress::Kafka(url)));
        }
        match (self, TargetAddress::parse(text)?) {
            (Self::Librarian { .. }, TargetAddress::Lake(folder)) => {
                Ok(TargetAddress::Broker(BrokerAddress::Files(folder)))
            }
            (Self::Debezium, target)
            | (Self::ChangeEvent, target @ TargetAddress::Broker(_))
            | (Self::Librarian { .. }, target @ TargetAddress::Broker(BrokerAddress::Stdout))
            | (Self::PgCdc { .. }, target @ TargetAddress::Lake(_)) => Ok(target),
            #[cfg(all(feature = "mongo", feature = "nats"))]
            (Self::NatsConnector(_), target @ TargetAddress::Broker(BrokerAddress::Nats(_))) => Ok(target),
            _ => Err(self.purpose()),
        }
    }

    fn purpose(&self) -> String {
        let purpose = match self {
            Self::Librarian { .. } => "librarian is for Kafka, a folder, a bucket or stdout",
            #[cfg(all(feature = "mongo", feature = "nats"))]
            Self::NatsConnector(_) => "nats-connector is for MongoDB to NATS",
            Self::PgCdc { .. } => "pg-cdc is for Postgres to a lake",
            Self::Debezium | Self::ChangeEvent => "change-event is for MongoDB to a broker or stdout",
        };
        format!("the format {purpose}")
    }
}

#[cfg(all(feature = "mongo", feature = "nats"))]
impl Connector {
    const KEYS: [&str; 9] = [
        "database",
        "collection",
        "images",
        "stream",
        "shares_stream",
        "tokens.database",
        "tokens.collection",
        "tokens.capped_bytes",
        "address",
    ];

    fn check(options: &Options) -> Result<Self, ConfigError> {
        use tidegate_core::TableName;
        let invalid = |reason| ConfigError::Invalid { origin: "--compat".to_owned(), reason };
        let text = |key| options.parse_entry("compat", key, |text| Ok(text.to_owned()));
        let required = |key| text(key)?.ok_or_else(|| invalid(format!("nats-connector needs {key}=NAME")));
        let is_on = |key| options.parse_entry("compat", key, super::switch).map(|given| given.unwrap_or(false));
        let watched = TableName::new(required("database")?, required("collection")?);
        let stream = match options.parse_entry("compat", "stream", tidegate_events::NatsUrl::stream_name)? {
            Some(stream) => stream,
            None => tidegate_events::NatsUrl::stream_name(&watched.name.to_uppercase()).map_err(invalid)?,
        };
        let name = TableName::new(
            text("tokens.database")?.unwrap_or_else(|| "resume-tokens".to_owned()),
            text("tokens.collection")?.unwrap_or_else(|| watched.name.clone()),
        );
        if name.to_string().to_lowercase() == watched.to_string().to_lowercase() {
            let (origin, reason) =
                ("the collection for tokens".to_owned(), format!("{watched} is the one that is watched"));
            return Err(ConfigError::Invalid {
                origin,
                reason: format!("{reason}. Change tokensDbName or tokensCollName"),
            });
        }
        let bytes = |text: &str| i64::try_from(super::count(text)?).map_err(|_| "it is too large".to_owned());
        let capped_bytes = options.parse_entry("compat", "tokens.capped_bytes", bytes)?;
        let tokens = tidegate_mongo::TokenCollection { name, capped_bytes, watched, enables_images: is_on("images")? };
        Ok(Self { tokens, stream, shares_stream: is_on("shares_stream")? })
    }
}
