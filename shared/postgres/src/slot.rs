//! The replication slot, and the sessions that may hold it.

use std::time::Duration;

use serde::{Deserialize, Deserializer};
use tidegate_core::retry::{self, Backoff};
use tidegate_core::{Claim, ErrorKind, Fault, Lsn};
use tokio_postgres::types::Type;

use crate::connection::{Replication, Sql, identifier, literal};
use crate::error::{Doing, Invalidation, OBJECT_IN_USE, PostgresError, PostgresResult};
use crate::wal::parse_lsn;

#[derive(Debug, Deserialize)]
pub struct Slot {
    /// Whether it is a pgoutput slot of this database.
    pub is_usable: bool,
    /// Why the server has invalidated it, if it has.
    pub invalidation: Option<Invalidation>,
    /// Absent while the slot is being created.
    #[serde(deserialize_with = "optional_lsn")]
    pub confirmed: Option<Lsn>,
    #[serde(deserialize_with = "optional_lsn")]
    pub restart: Option<Lsn>,
    /// The process that reads it.
    pub holder: Option<String>,
}

impl Slot {
    pub fn is_lost(&self) -> bool {
        self.invalidation.is_some()
    }
}

fn optional_lsn<'de, D: Deserializer<'de>>(input: D) -> Result<Option<Lsn>, D::Error> {
    Option::<String>::deserialize(input)?.map(|text| text.parse().map_err(serde::de::Error::custom)).transpose()
}

pub async fn read(sql: &Sql, name: &str) -> PostgresResult<Option<Slot>> {
    let query = "
        SELECT (plugin = 'pgoutput' AND database = current_database()) IS TRUE AS is_usable,
               coalesce(to_jsonb(s) ->> 'invalidation_reason',
                        CASE WHEN pg_is_in_recovery() AND to_jsonb(s) ->> 'conflicting' = 'true' THEN 'rows_removed'
                             WHEN wal_status = 'lost' THEN 'wal_removed' END) AS invalidation,
               confirmed_flush_lsn AS confirmed, restart_lsn AS restart,
               'process ' || active_pid
                 || coalesce(' (' || (SELECT nullif(application_name, '') FROM pg_stat_activity WHERE pid = active_pid) || ')', '') AS holder
        FROM pg_replication_slots s WHERE slot_name = $1";
    Ok(sql.rows(query, &[(&name, Type::TEXT)], "reading the slot").await?.pop())
}

/// Bounds the wait for a slot whose last reader has gone, but whose server process has not noticed yet.
pub struct Patience(Backoff);

impl Patience {
    pub fn new() -> Self {
        Self(retry::RELEASE.start())
    }

    pub async fn wait_for(&mut self, sql: &Sql, slot: &str) -> PostgresResult<()> {
        if self.0.is_spent() {
            let holder = read(sql, slot).await?.and_then(|slot| slot.holder);
            let holder = holder.unwrap_or_else(|| "another process".to_owned());
            return Err(PostgresError::SlotInUse { slot: slot.to_owned(), holder });
        }
        self.0.pause().await;
        Ok(())
    }
}

pub async fn read_when_free(sql: &Sql, name: &str) -> PostgresResult<Option<Slot>> {
    let mut patience = Patience::new();
    loop {
        match read(sql, name).await? {
            Some(Slot { holder: Some(_), .. }) => patience.wait_for(sql, name).await?,
            slot => return Ok(slot),
        }
    }
}

/// A view of the database exactly as of `at`. It lasts while its connection stays open and idle.
pub struct ExportedSnapshot {
    pub name: String,
    pub at: Lsn,
    pub connection: Replication,
}

pub enum Lifetime {
    /// `failover` keeps a copy on standbys that synchronise slots.
    Lasting {
        failover: bool,
    },
    Temporary,
}

impl Lifetime {
    fn create_command(&self, name: &str) -> String {
        let kind = match self {
            Self::Lasting { failover: true } => "LOGICAL pgoutput (SNAPSHOT 'export', FAILOVER true)",
            Self::Lasting { failover: false } => "LOGICAL pgoutput EXPORT_SNAPSHOT",
            Self::Temporary => "TEMPORARY LOGICAL pgoutput EXPORT_SNAPSHOT",
        };
        format!("CREATE_REPLICATION_SLOT {} {kind}", identifier(name))
    }
}

pub async fn create(mut connection: Replication, name: &str, lifetime: Lifetime) -> PostgresResult<ExportedSnapshot> {
    let doing = format!("creating slot \"{name}\"");
    let mut creation = std::pin::pin!(async {
        let row = match connection.query_row(&lifetime.create_command(name), &doing).await {
            // Hosted servers may lack the option, or keep it for themselves.
            Err(refusal @ PostgresError::Server { .. })
                if matches!(lifetime, Lifetime::Lasting { failover: true }) && refusal.kind() == ErrorKind::Stop =>
            {
                connection.pass_refusal(&doing).await?;
                let row =
                    connection.query_row(&Lifetime::Lasting { failover: false }.create_command(name), &doing).await?;
                tracing::warn!(
                    "slot \"{name}\" will not survive a failover, because the server refused FAILOVER: {refusal}"
                );
                row
            }
            outcome => outcome?,
        };
        PostgresResult::Ok((row, connection))
    });
    let ([_, at, snapshot], connection) = match tokio::time::timeout(Duration::from_secs(2), &mut creation).await {
        Ok(created) => created?,
        Err(_) => {
            tracing::info!(
                "{doing} waits for open transactions. On a standby of an idle primary it also waits for SELECT \
                 pg_log_standby_snapshot() on the primary"
            );
            creation.await?
        }
    };
    Ok(ExportedSnapshot { name: snapshot, at: parse_lsn(&at)?, connection })
}

/// Confirms `to` and moves `restart_lsn` up behind it, which one acknowledgement on a stream does not. It also repairs
/// an acknowledgement that was lost by closing a stream in mid-transaction.
pub async fn advance(sql: &Sql, name: &str, to: Lsn) -> PostgresResult<()> {
    let slot = read_when_free(sql, name).await?;
    if slot.and_then(|slot| slot.confirmed).is_none_or(|confirmed| confirmed > to) {
        return Ok(());
    }
    let statement = format!("SELECT pg_replication_slot_advance({}, '{to}')", literal(name));
    match sql.batch_execute(&statement).await.doing("advancing the slot") {
        // The next window has it already.
        Err(error) if error.has_code(OBJECT_IN_USE) => Ok(()),
        outcome => outcome,
    }
}

/// Returns whether there was a slot to drop.
pub async fn remove(sql: &Sql, name: &str) -> PostgresResult<bool> {
    if !read_when_free(sql, name).await?.is_some_and(|slot| slot.is_usable) {
        return Ok(false);
    }
    sql.batch_execute(&format!("SELECT pg_drop_replication_slot({})", literal(name)))
        .await
        .doing("dropping the slot")?;
    Ok(true)
}

/// Fits the 63 bytes that the server keeps.
pub fn application_name(claim: &Claim) -> String {
    format!("{}{}", session_prefix(claim), claim.epoch)
}

fn session_prefix(claim: &Claim) -> String {
    format!("tidegate:{:.20}:{:.12}:", claim.pipeline, claim.owner)
}

/// A frozen predecessor would keep the slot, and perhaps a snapshot, for as long as it is frozen.
pub async fn end_earlier_sessions(sql: &Sql, claim: &Claim) -> PostgresResult<()> {
    let statement = "
        SELECT pg_terminate_backend(pid) FROM pg_stat_get_activity(NULL)
        WHERE starts_with(application_name, $1) AND pg_has_role(usesysid, 'USAGE')
          AND substring(application_name FROM ':([0-9]{1,18})$')::int8 < $2";
    let (prefix, epoch) = (session_prefix(claim), claim.epoch as i64);
    sql.query_typed(statement, &[(&prefix, Type::TEXT), (&epoch, Type::INT8)])
        .await
        .doing("ending an earlier window's sessions")?;
    Ok(())
}
