//! Connections of both kinds, opened the same way and with the same settings.

mod cloud;
mod passfile;
mod replication;
mod socket;
mod tls;
mod url;

use std::ops::Deref;
use std::sync::Arc;

use serde::de::DeserializeOwned;
use tidegate_core::{ErrorKind, Fault};
use tokio_postgres::types::{ToSql, Type};
use tokio_postgres::{Client, Config, config};
use tokio_util::task::AbortOnDropHandle;

pub use self::cloud::Cloud;
pub use self::replication::{Frames, Replication, Status, SystemIdentity, Writer, send_status};
use self::socket::{AlreadyNegotiated, Socket};
pub use self::url::PostgresUrl;
use self::url::{ChannelBinding, Host, SslMode};
use crate::error::{Doing, INSUFFICIENT_PRIVILEGE, PostgresError, PostgresResult};

/// Text output follows the reader's settings, so each is pinned. Row security must fail rather than hide rows. No commit
/// of ours may hold its locks while it waits for a standby.
const SESSION_SETTINGS: &str = "
    SET DateStyle = 'ISO, YMD'; SET IntervalStyle = postgres; SET TimeZone = 'UTC'; SET bytea_output = hex;
    SET extra_float_digits = 3; SET lc_monetary = 'C'; SET search_path = pg_catalog; SET row_security = off;
    SET jit = off; SET statement_timeout = 0; SET lock_timeout = 0; SET idle_in_transaction_session_timeout = 0;
    SET idle_session_timeout = 0; SET default_transaction_isolation = 'read committed'; SET synchronous_commit = local;
    SELECT set_config('transaction_timeout', '0', false) WHERE current_setting('transaction_timeout', true) <> '0'";

#[derive(Clone)]
pub struct Connector {
    url: Arc<PostgresUrl>,
    host: Host,
    application_name: String,
}

impl Connector {
    /// Of several hosts, settles on the first that is a primary, so that all of a window's connections reach one server.
    pub async fn new(url: Arc<PostgresUrl>, application_name: String) -> PostgresResult<Self> {
        let at =
            |host: &Host| Self { url: url.clone(), host: host.clone(), application_name: application_name.clone() };
        if let [only] = &url.hosts[..] {
            return Ok(at(only));
        }
        let mut failure = PostgresError::NoPrimary(url.to_string());
        for connector in url.hosts.iter().map(at) {
            let ask =
                async { connector.sql().await?.value("SELECT to_json(pg_is_in_recovery())", &[], "connecting").await };
            match ask.await {
                Ok(false) => return Ok(connector),
                Ok(true) => {}
                // A host that is down is what a failover looks like; any other failure says more.
                Err(error) if error.kind() == ErrorKind::Transient => tracing::info!("{error}"),
                Err(error) => failure = error,
            }
        }
        Err(failure)
    }

    pub fn is_rds_proxy(&self) -> bool {
        self.host.name.contains(".proxy-") && self.host.name.contains(".rds.")
    }

    /// A pooler announces a process id of its own making, because it must route cancellations itself.
    pub async fn is_pooled(&self) -> PostgresResult<bool> {
        let mut session = self.log_in(|socket| Replication::start(socket, self, None)).await?;
        let [process] = session.query_row("SELECT pg_catalog.pg_backend_pid()", "looking for a pooler").await?;
        Ok(process.parse().ok() != session.announced_process)
    }

    pub async fn sql(&self) -> PostgresResult<Sql> {
        let sql = self.log_in(|socket| self.start_sql(socket)).await?;
        sql.batch_execute(SESSION_SETTINGS).await.doing("connecting")?;
        Ok(sql)
    }

    pub async fn replication(&self) -> PostgresResult<Replication> {
        let mut connection = self.log_in(|socket| Replication::start(socket, self, Some("database"))).await.map_err(
            |error| match error {
                PostgresError::Server { code, message, .. } if code == INSUFFICIENT_PRIVILEGE => {
                    PostgresError::MayNotReplicate { role: identifier(&self.url.user), cause: message }
                }
                other => other,
            },
        )?;
        connection.query(&self.settings_for_the_log(), "connecting").await?;
        Ok(connection)
    }

    /// A further connection, which must reach the same server as the first.
    pub async fn replication_to(&self, identity: &SystemIdentity) -> PostgresResult<Replication> {
        let mut connection = self.replication().await?;
        if connection.identify().await? != *identity {
            let cause = "another server has taken its place".to_owned();
            return Err(PostgresError::ConnectionLost { doing: "reconnecting".to_owned(), cause });
        }
        Ok(connection)
    }

    /// An ordinary session with no driver in between, whose messages are slices of one buffer.
    pub async fn plain(&self) -> PostgresResult<Replication> {
        let mut connection = self.log_in(|socket| Replication::start(socket, self, None)).await?;
        connection.query(&self.settings_for_the_log(), "connecting").await?;
        Ok(connection)
    }

    fn settings_for_the_log(&self) -> String {
        let unconverted = "; SELECT set_config('client_encoding', current_setting('server_encoding'), false)";
        format!("{SESSION_SETTINGS}{}", if self.takes_rows_unconverted() { unconverted } else { "" })
    }

    /// The publication's name goes to the server in the same encoding as the log comes back.
    fn takes_rows_unconverted(&self) -> bool {
        self.url.publication.as_ref().is_none_or(|name| name.is_ascii())
    }

    /// `allow` and `prefer` try the other way, with or without TLS, when the first is refused.
    async fn log_in<T, F>(&self, start: impl Fn(Socket) -> F) -> PostgresResult<T>
    where
        F: Future<Output = PostgresResult<T>>,
    {
        let mode = self.url.ssl_mode;
        let attempts = async {
            let first = Socket::open(&self.url, &self.host, mode >= SslMode::Prefer).await;
            let used_tls = first.as_ref().map_or(true, Socket::is_encrypted);
            let refusal = match async { start(first?).await }.await {
                Err(refusal @ (PostgresError::Login(_) | PostgresError::Tls { .. })) => refusal,
                outcome => return outcome,
            };
            if !(mode == SslMode::Allow || mode == SslMode::Prefer && used_tls) {
                return Err(refusal);
            }
            async { start(Socket::open(&self.url, &self.host, !used_tls).await?).await }.await.or(Err(refusal))
        };
        tokio::time::timeout(self.url.connect_timeout, attempts).await.unwrap_or_else(|_| {
            let cause = format!("no answer within {} s", self.url.connect_timeout.as_secs());
            Err(PostgresError::Unreachable { server: self.host.to_string(), cause })
        })
    }

    async fn password(&self) -> PostgresResult<Option<String>> {
        match self.url.cloud.as_ref().filter(|_| self.url.uses_iam) {
            Some(cloud) => {
                cloud.login_token(&self.host.to_string(), &self.url.user).await.map(Some).map_err(PostgresError::Cloud)
            }
            None => Ok(self.url.password.clone().or_else(|| passfile::look_up(&self.url, &self.host))),
        }
    }

    async fn start_sql(&self, socket: Socket) -> PostgresResult<Sql> {
        let mut settings = Config::new();
        settings.user(&self.url.user).dbname(&self.url.database).application_name(&self.application_name);
        settings.options(&self.url.options).channel_binding(match self.url.channel_binding {
            ChannelBinding::Disable => config::ChannelBinding::Disable,
            ChannelBinding::Prefer => config::ChannelBinding::Prefer,
            ChannelBinding::Require => config::ChannelBinding::Require,
        });
        if let Some(password) = self.password().await? {
            settings.password(password);
        }
        // To the driver this is direct TLS, whose handshake we answer with the socket as it already is.
        settings.ssl_mode(config::SslMode::Require).ssl_negotiation(config::SslNegotiation::Direct);
        let (client, connection) = settings.connect_raw(socket, AlreadyNegotiated).await.map_err(|error| {
            let is_io = std::error::Error::source(&error).is_some_and(|cause| cause.is::<std::io::Error>());
            match error.as_db_error().is_some() || error.is_closed() || is_io {
                true => PostgresError::from_driver("connecting", &error),
                false => PostgresError::Login(tidegate_core::with_causes(&error)),
            }
        })?;
        let encoding = connection.parameter("server_encoding").map(str::to_owned);
        let own_encoding = encoding.filter(|encoding| encoding != "UTF8" && self.takes_rows_unconverted());
        // The client reports a broken connection on its next call.
        let driver = tokio::spawn(async move { drop(connection.await) });
        Ok(Sql { client, role: self.url.user.clone(), own_encoding, _driver: AbortOnDropHandle::new(driver) })
    }
}

/// An ordinary connection, closed at once when dropped.
pub struct Sql {
    client: Client,
    pub role: String,
    /// The database's, if rows are to be read in that and not in UTF-8.
    pub own_encoding: Option<String>,
    _driver: AbortOnDropHandle<()>,
}

pub type Parameters<'a> = &'a [(&'a (dyn ToSql + Sync), Type)];

impl Sql {
    /// Runs a query that yields one JSON value, in one round trip. No row reads as JSON's null.
    pub async fn value<T: DeserializeOwned>(
        &self,
        query: &str,
        parameters: Parameters<'_>,
        doing: &str,
    ) -> PostgresResult<T> {
        let rows = self.query_typed(query, parameters).await.doing(doing)?;
        let json = rows.first().map(|row| row.try_get::<_, Option<serde_json::Value>>(0)).transpose().doing(doing)?;
        serde_json::from_value(json.flatten().unwrap_or_default())
            .map_err(|error| PostgresError::Protocol(format!("an odd answer while {doing} ({error})")))
    }

    /// Runs a query and reads its rows by their column names.
    pub async fn rows<T: DeserializeOwned>(
        &self,
        query: &str,
        parameters: Parameters<'_>,
        doing: &str,
    ) -> PostgresResult<Vec<T>> {
        self.value(&format!("SELECT coalesce(json_agg(found), '[]') FROM ({query}) found"), parameters, doing).await
    }
}

impl Deref for Sql {
    type Target = Client;

    fn deref(&self) -> &Client {
        &self.client
    }
}

pub use postgres_protocol::escape::{escape_identifier as identifier, escape_literal as literal};

pub fn qualified(table: &tidegate_core::TableName) -> String {
    format!("{}.{}", identifier(&table.schema), identifier(&table.name))
}
