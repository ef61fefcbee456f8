//! `tidegate doctor` for Postgres. It only reads: it ends no session, and neither streams from the slot nor moves it.

mod failover;
mod hazards;
mod server;
mod settings;
mod tables;

use tidegate_core::{Adoption, Findings, Lsn, Position, Result, SourceState, TableName};

use self::server::Capacity;
use crate::connection::{Connector, Replication, Sql, identifier, literal};
use crate::error::{Gap, PostgresError, PostgresResult};
use crate::publication::{self, Publication};
use crate::slot::{self, Slot};
use crate::source::PostgresSource;
use crate::state::{Server, State};
use crate::wal::flushed_lsn;

const DOING: &str = "examining the server";
const MUCH_WAL: u64 = 1 << 30;

/// What the checkpoint and the target say of the pipeline.
pub struct History<'a> {
    /// Absent until set-up starts.
    pub state: Option<&'a SourceState>,
    /// Where the next window would start. Absent until set-up ends.
    pub resume: Option<&'a Position>,
    /// The tables that need no load.
    pub loaded: &'a [TableName],
    pub adopts: Adoption,
    pub is_running: bool,
}

pub struct PostgresDoctor {
    source: PostgresSource,
    connector: Connector,
    sql: Sql,
    server: Server,
    confirmed_at_start: Option<Lsn>,
}

impl PostgresDoctor {
    /// Call this before reading the checkpoint, or a running window would move the slot past what was read there.
    pub async fn connect(source: PostgresSource) -> Result<Self> {
        let connector = Connector::new(source.url.clone(), "tidegate doctor".to_owned()).await?;
        let sql = connector.sql().await?;
        let server = Server::read(&sql).await?;
        let source = source.with_present_names(&sql).await?;
        let confirmed_at_start = slot::read(&sql, &source.names.slot).await?.and_then(|slot| slot.confirmed);
        Ok(Self { source, connector, sql, server, confirmed_at_start })
    }

    /// With no `history`, because the checkpoint could not be read, nothing is said of whose the slot is.
    pub async fn examine(&self, history: Option<History<'_>>, findings: &mut Findings) -> Result<()> {
        let (url, history) = (&self.source.url, history.as_ref());
        findings.pass("source.connection", format!("Postgres {} at {url}, as {}", self.server.version, url.user));
        let slot = slot::read(&self.sql, &self.source.names.slot).await?;
        let publications = publication::read(&self.sql, &self.source.names).await?;
        let is_running = history.is_some_and(|history| history.is_running);

        self.check_settings(findings).await?;
        self.check_pooler(findings).await;
        let capacity = Capacity::read(&self.sql).await?;
        capacity.check(&self.server, slot.as_ref(), is_running, findings);
        let mut replication = match capacity.can_spare_a_sender(is_running) {
            true => self.check_replication(findings).await,
            false => None,
        };
        if let Some(connection) = replication.as_mut().filter(|_| !self.server.is_standby) {
            self.check_lsn_functions(connection, findings).await?;
        }
        match history {
            Some(History { state: Some(state), resume, .. }) => {
                let outcome = self.check_log(State::read(state)?, *resume, slot.as_ref(), &publications, replication);
                if findings.require("source.log", outcome.await).is_some() && resume.is_some() {
                    findings.pass("source.log", "no gap was found between the checkpoint and the slot");
                }
            }
            Some(History { adopts, .. }) => {
                findings.require("source.slot", self.check_slot_is_free(slot.as_ref(), &publications, *adopts).await);
            }
            None => {}
        }
        if let Some(slot) = slot.as_ref().filter(|slot| slot.is_usable && !slot.is_lost()) {
            self.check_slot_use(slot, findings).await?;
        }
        if let Some(advice) = self.source.warning_of_replaced_slot() {
            findings.advise("source.slot", advice);
        }
        self.check_open_transactions(findings).await?;
        self.check_failover(findings).await?;
        self.check_hazards(&publications, findings).await?;
        Ok(self.check_tables(&publications, history, findings).await?)
    }

    fn role(&self) -> String {
        identifier(&self.source.url.user)
    }

    async fn check_replication(&self, findings: &mut Findings) -> Option<Replication> {
        match self.connector.replication().await {
            Err(PostgresError::MayNotReplicate { role, .. }) => {
                let fix = match self.server.is_rds {
                    true => format!("GRANT rds_replication TO {role};"),
                    false => format!("ALTER ROLE {role} REPLICATION;"),
                };
                findings.block("source.replication", format!("role {role} may not read the log"), fix);
                None
            }
            Err(PostgresError::Login(cause)) if self.source.url.uses_iam => {
                let message = format!("IAM login works for SQL, but not for replication: {cause}");
                let fix = "Set rds.iam_auth_for_replication = 1 in the parameter group, or log in with a password";
                findings.block("source.replication", message, fix);
                None
            }
            outcome => findings.require("source.replication", outcome),
        }
    }

    /// The checks that a window starts with.
    async fn check_log(
        &self,
        state: State,
        resume: Option<&Position>,
        slot: Option<&Slot>,
        publications: &[Publication],
        mut replication: Option<Replication>,
    ) -> PostgresResult<()> {
        if let Some(connection) = &mut replication {
            let identity = connection.identify().await?;
            state.check_same_database(&identity, &self.server)?;
            if let Some(resume) = resume.filter(|_| identity.timeline != state.timeline) {
                state.check_timeline(connection, identity.timeline, resume).await?;
            }
        }
        state.check_same_names(&self.source.names)?;
        state.check_promoted(&self.server)?;
        let Some(resume) = resume else { return Ok(()) };
        let as_at_start =
            slot.map(|slot| Slot { confirmed: self.confirmed_at_start.or(slot.confirmed), holder: None, ..*slot });
        state.check_slot(as_at_start.as_ref(), Lsn(resume.log), flushed_lsn(&self.sql).await?)?;
        Ok(state.check_publications(publications).map(drop)?)
    }

    async fn check_slot_is_free(
        &self,
        slot: Option<&Slot>,
        publications: &[Publication],
        adopts: Adoption,
    ) -> PostgresResult<()> {
        let names = &self.source.names;
        if slot.is_some_and(|slot| slot.is_usable) {
            self.source.check_may_adopt(&self.sql, adopts).await?;
        }
        match slot {
            Some(slot) if !slot.is_usable => Err(PostgresError::SlotUnusable(names.slot.clone())),
            Some(&Slot { invalidation: Some(why), .. }) => Err(Gap::SlotInvalidated(names.slot.clone(), why).into()),
            Some(_) if publications.is_empty() => Err(PostgresError::AdoptedWithoutPublication(names.main.clone())),
            None if publications.is_empty() => self.source.check_publication_may_be_missing(),
            _ => Ok(()),
        }
    }

    async fn check_slot_use(&self, slot: &Slot, findings: &mut Findings) -> PostgresResult<()> {
        let name = &self.source.names.slot;
        // A process with no name left may be a window that has just ended.
        let is_foreign = |holder: &&String| !holder.contains("(tidegate:");
        if let Some(holder) = slot.holder.as_ref().filter(is_foreign)
            && slot::read(&self.sql, name).await?.is_some_and(|now| now.holder == slot.holder)
        {
            let fix = format!(
                "SELECT pg_terminate_backend(active_pid) FROM pg_replication_slots WHERE slot_name = {}; -- once that \
                 consumer is stopped",
                literal(name)
            );
            findings.block("source.slot", format!("slot \"{name}\" is being read by {holder}"), fix);
        }
        let end = flushed_lsn(&self.sql).await?;
        let retained = slot.restart.map_or(0, |restart| end.0.saturating_sub(restart.0));
        let query = format!(
            "SELECT to_json(safe_wal_size::int8) FROM pg_replication_slots WHERE slot_name = {}",
            literal(name)
        );
        let room: Option<i64> = self.sql.value(&query, &[], DOING).await?;
        let keeps = format!("slot \"{name}\" keeps {} MiB of WAL", retained >> 20);
        let drain = "Run `tidegate drain` more often, or `tidegate teardown` if the pipeline is no longer wanted";
        match room {
            Some(room) if room < retained as i64 => {
                let message = format!("{keeps}, and can be invalidated after {} MiB more", room.max(0) >> 20);
                findings.warn("source.retained_wal", message, format!("{drain}; or raise max_slot_wal_keep_size"));
            }
            _ if retained > MUCH_WAL => findings.warn("source.retained_wal", keeps, drain),
            _ => findings.pass("source.retained_wal", keeps),
        }
        Ok(())
    }
}
