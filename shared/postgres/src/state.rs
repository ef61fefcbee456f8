//! What the checkpoint remembers of the server, and the checks that it is still the same log.
//!
//! Postgres accepts any start LSN without a word, so each of these would otherwise be a silent loss.

use serde::{Deserialize, Serialize};
use tidegate_core::stored::Unreadable;
use tidegate_core::{Lsn, Result, SourceState};

use crate::connection::{Sql, SystemIdentity};
use crate::error::{Gap, PostgresError, PostgresResult};
use crate::publication::{Names, Publication};
use crate::slot::Slot;

#[derive(Clone, Debug, Deserialize)]
pub struct Server {
    pub version: u32,
    pub wal_level: String,
    pub database: String,
    pub database_oid: u32,
    pub is_standby: bool,
}

impl Server {
    pub async fn read(sql: &Sql) -> PostgresResult<Self> {
        let query = "
            SELECT json_build_object('version', current_setting('server_version_num')::int / 10000,
                'wal_level', current_setting('wal_level'), 'database', datname, 'database_oid', oid::int8,
                'is_standby', pg_is_in_recovery())
            FROM pg_database WHERE datname = current_database()";
        sql.value(query, &[], "reading the server's settings").await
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
    /// The slot was there before, and the user told us to take it.
    pub adopted: bool,
    /// The target holds changes from an earlier slot, so every table has missed some.
    pub follows_a_gap: bool,
    /// The publications that the stream reads. Empty until set-up ends.
    pub publications: Vec<Publication>,
    /// The highest table id at set-up.
    pub newest_table: u32,
}

impl State {
    pub fn read(stored: &SourceState) -> Result<Self> {
        if stored.get("system").is_none() {
            let (recorded, given) = ("another kind".to_owned(), "Postgres".to_owned());
            return Err(PostgresError::OtherSource { what: "a database of", recorded, given }.into());
        }
        Ok(Self::deserialize(stored).map_err(|cause| Unreadable::Damaged { object: "the checkpoint".into(), cause })?)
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

    pub fn check_slot(&self, slot: Option<&Slot>, resume: Lsn, end: Lsn) -> Result<(), Gap> {
        let name = self.slot.clone();
        match slot {
            None | Some(Slot { is_usable: false, .. }) => Err(Gap::SlotGone(name)),
            Some(Slot { is_lost: true, .. }) => Err(Gap::SlotInvalidated(name)),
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

fn same(what: &'static str, recorded: &str, given: &str) -> PostgresResult<()> {
    match recorded == given {
        true => Ok(()),
        false => Err(PostgresError::OtherSource { what, recorded: recorded.to_owned(), given: given.to_owned() }),
    }
}
