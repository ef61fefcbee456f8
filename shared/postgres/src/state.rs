//! What the checkpoint remembers of the server, and the checks that it is still the same log.
//!
//! Postgres accepts any start LSN without a word, so each of these would otherwise be a silent loss.

use serde::{Deserialize, Serialize};
use tidegate_core::stored::read_source_state;
use tidegate_core::{Lsn, Position, Result, SourceState};

use crate::connection::{Replication, Sql, SystemIdentity};
use crate::debezium::PartlySent;
use crate::error::{Gap, PostgresError, PostgresResult};
use crate::look::Look;
use crate::publication::{Names, Publication};
use crate::slot::Slot;
use crate::trail::LastRead;
use crate::transactions::Snapshot;

#[derive(Clone, Debug, Deserialize)]
pub struct Server {
    pub version: u32,
    pub minor: u32,
    /// When its main process began, in microseconds.
    pub started_at: i64,
    pub wal_level: String,
    pub database: String,
    pub database_oid: u32,
    pub is_standby: bool,
    /// Or Aurora.
    pub is_rds: bool,
    /// The slots that this standby copies from its primary.
    pub copied_slots: Vec<String>,
}

impl Server {
    pub async fn read(sql: &Sql) -> PostgresResult<Self> {
        let query = "
            SELECT json_build_object('version', current_setting('server_version_num')::int / 10000,
                'minor', current_setting('server_version_num')::int % 10000,
                'started_at', (extract(epoch FROM pg_postmaster_start_time()) * 1e6)::int8,
                'wal_level', current_setting('wal_level'), 'database', datname, 'database_oid', oid::int8,
                'is_standby', pg_is_in_recovery(), 'is_rds', to_regrole('rds_replication') IS NOT NULL,
                'copied_slots', ARRAY(SELECT slot_name FROM pg_replication_slots s
                                      WHERE pg_is_in_recovery() AND to_jsonb(s) ->> 'synced' = 'true'))
            FROM pg_database WHERE datname = current_database()";
        sql.value(query, &[], "reading the server's settings").await
    }

    /// The first release of its major version that keeps sending a table which joined a publication beside an open
    /// writer, if this one is older.
    pub fn lacks_publication_fix(&self) -> Option<String> {
        let fixes = [(14, 18), (15, 13), (16, 9), (17, 5)];
        let (major, minor) = fixes.into_iter().find(|(major, minor)| *major == self.version && self.minor < *minor)?;
        Some(format!("{major}.{minor}"))
    }

    pub fn check_capable(&self) -> PostgresResult<()> {
        match self {
            Self { version: ..14, .. } => Err(PostgresError::ServerTooOld(self.version)),
            Self { wal_level, .. } if wal_level != "logical" => Err(PostgresError::WalLevelTooLow(wal_level.clone())),
            _ => Ok(()),
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct State {
    pub system: String,
    pub timeline: u32,
    pub database: String,
    pub database_oid: u32,
    pub slot: String,
    pub publication: String,
    /// The slot was there before, and the user told us to take it. Or it stands in for one of another plugin.
    pub adopted: bool,
    /// The target holds changes from an earlier slot, so every table has missed some.
    pub follows_a_gap: bool,
    /// The publications that the stream reads. Empty until set-up ends.
    pub publications: Vec<Publication>,
    /// The highest table id at set-up, for a pipeline that version 0.1 set up. Otherwise the highest possible.
    pub newest_table: u32,
    #[serde(default)]
    pub at_set_up: Option<Snapshot>,
    /// Off for pipelines that version 0.1 set up, whose events must keep their keys.
    #[serde(default)]
    pub prefers_primary_keys: bool,
    #[serde(default)]
    pub last_look: Option<Look>,
    #[serde(default)]
    pub last_read: Option<LastRead>,
    /// The [`Server::started_at`] of the server whose log `last_read` is known to be in.
    #[serde(default)]
    pub server_started_at: Option<i64>,
    /// By Debezium, before this pipeline took its place.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub partly_sent: Option<PartlySent>,
    /// The tables that no publication carried when this pipeline took Debezium's place.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub left_behind: Vec<u32>,
}

impl State {
    pub fn read(stored: &SourceState) -> Result<Self> {
        if stored.get("system").is_none() {
            let (recorded, given) = ("another kind".to_owned(), "Postgres".to_owned());
            return Err(PostgresError::OtherSource { what: "a database of", recorded, given }.into());
        }
        Ok(read_source_state(stored)?)
    }

    pub fn stored(&self) -> SourceState {
        serde_json::json!(self)
    }

    pub fn check_same_database(&self, identity: &SystemIdentity, server: &Server) -> PostgresResult<()> {
        same("system identifier", &self.system, &identity.system)?;
        if self.database_oid == server.database_oid {
            return Ok(());
        }
        let describe = |name, oid| format!("\"{name}\" (oid {oid})");
        same("database", &describe(&self.database, self.database_oid), &describe(&server.database, server.database_oid))
    }

    pub fn check_same_names(&self, names: &Names) -> PostgresResult<()> {
        same("slot", &self.slot, &names.slot)?;
        same("publication", &self.publication, &names.main)
    }

    /// A standby may merely be behind, so nothing about it is a gap yet.
    pub fn check_promoted(&self, server: &Server) -> PostgresResult<()> {
        match server.copied_slots.contains(&self.slot) {
            true => Err(PostgresError::NotPromoted(self.slot.clone())),
            false => Ok(()),
        }
    }

    /// For a server that is now on another timeline.
    pub async fn check_timeline(&self, server: &mut Replication, now: u32, resume: &Position) -> PostgresResult<()> {
        let fork = if now > self.timeline { server.fork_point(self.timeline, now).await? } else { None };
        match fork.is_some_and(|fork| precedes_fork(resume, fork)) {
            true => Ok(()),
            false => Err(Gap::TimelineForked { recorded: self.timeline, now, resume: Lsn(resume.log) }.into()),
        }
    }

    pub fn check_slot(&self, slot: Option<&Slot>, resume: Lsn, end: Lsn) -> Result<(), Gap> {
        let name = self.slot.clone();
        match slot {
            None | Some(Slot { is_usable: false, .. }) => Err(Gap::SlotGone(name)),
            Some(&Slot { invalidation: Some(reason), .. }) => Err(Gap::SlotInvalidated(name, reason)),
            Some(Slot { confirmed: None, .. }) => Err(Gap::SlotGone(name)),
            Some(&Slot { confirmed: Some(confirmed), .. }) if confirmed > resume => {
                Err(Gap::SlotAheadOfCheckpoint { slot: name, confirmed, resume })
            }
            Some(_) if resume > end => Err(Gap::CheckpointBeyondLog { end, resume }),
            Some(_) => Ok(()),
        }
    }

    /// Returns those of `present` that the stream reads.
    pub fn check_publications(&self, present: &[Publication]) -> Result<Vec<Publication>, Gap> {
        let check = |recorded: &Publication| {
            let name = recorded.name.clone();
            match present.iter().find(|publication| publication.name == name) {
                None => Err(Gap::PublicationGone(name)),
                Some(now) if now.oid != recorded.oid => Err(Gap::PublicationRecreated(name)),
                Some(now) if recorded.publishes.iter().zip(now.publishes).any(|(was, is)| *was && !is) => {
                    Err(Gap::PublicationNarrowed(name))
                }
                Some(now) => Ok(now.clone()),
            }
        };
        self.publications.iter().map(check).collect()
    }
}

/// Within a transaction, a position is where its commit record starts, and a fork right there has lost that record.
fn precedes_fork(resume: &Position, fork: Lsn) -> bool {
    resume.log < fork.0 || resume.log == fork.0 && resume.index == 0
}

fn same(what: &'static str, recorded: &str, given: &str) -> PostgresResult<()> {
    match recorded == given {
        true => Ok(()),
        false => Err(PostgresError::OtherSource { what, recorded: recorded.to_owned(), given: given.to_owned() }),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_half_delivered_transaction_must_have_committed_before_the_fork() {
        let at = |log, index| Position { index, ..Position::between_transactions(1, log) };
        assert!(precedes_fork(&at(100, 0), Lsn(100)) && precedes_fork(&at(60, 3), Lsn(100)));
        assert!(!precedes_fork(&at(100, 3), Lsn(100)) && !precedes_fork(&at(101, 0), Lsn(100)));
    }
}
