//! The [`Source`] port for Postgres.

use std::sync::Arc;

use async_trait::async_trait;
use serde::Serialize;
use tidegate_core::{
    Capture, ChangeStream, Claim, Discovered, Durable, History, Lsn, Position, Result, Selection, SkippedTable,
    SnapshotMode, Source, SourceState, StreamRequest, TableReader, TableSchema,
};

use crate::catalog::Listed;
use crate::connection::{Connector, PostgresUrl, Replication, Sql, SystemIdentity, identifier, literal, qualified};
use crate::error::{Doing, Gap, PostgresError, PostgresResult, gap};
use crate::publication::{self, Carried, Choice, Names, Survey};
use crate::reader::{Reader, SlotSnapshot};
use crate::slot::{self, Lifetime};
use crate::state::{Server, State};
use crate::stream::{self, Relations};

const WATCH_PREFIX: &str = "tidegate_tail_";
const WAL_PAGE: u64 = 8192;

#[derive(Clone, Debug)]
pub struct SourceOptions {
    pub pipeline: String,
    pub selection: Selection,
    /// Whether a partition's changes come under the name of its partitioned table.
    pub via_partition_root: bool,
    /// Whether changes logged under a name that no window has seen come under the table's present name.
    pub follows_renames: bool,
}

pub struct PostgresSource {
    url: Arc<PostgresUrl>,
    options: SourceOptions,
    names: Names,
    link: Option<Link>,
    state: Option<State>,
    carried: Arc<Carried>,
    slot_snapshot: Option<SlotSnapshot>,
}

struct Link {
    connector: Connector,
    owner: String,
    sql: Arc<Sql>,
    server: Server,
    identity: SystemIdentity,
    spare: Option<Replication>,
    /// Whether the slot may have something to gain from being advanced.
    has_streamed: bool,
    confirmed: Option<Lsn>,
}

impl Link {
    async fn replication(&mut self) -> PostgresResult<Replication> {
        if let Some(connection) = self.spare.take() {
            return Ok(connection);
        }
        let mut connection = self.connector.replication().await?;
        if connection.identify().await? != self.identity {
            let cause = "another server has taken its place".to_owned();
            return Err(PostgresError::ConnectionLost { doing: "reconnecting".to_owned(), cause });
        }
        Ok(connection)
    }
}

#[derive(Debug, Serialize)]
pub struct SlotStatus {
    pub slot: String,
    pub active: bool,
    pub invalidated: bool,
    pub confirmed_lsn: Option<String>,
    pub lag_bytes: Option<u64>,
    pub retained_wal_bytes: Option<u64>,
}

impl PostgresSource {
    pub fn new(url: PostgresUrl, options: SourceOptions) -> Self {
        let default = default_name(&options.pipeline);
        let names = Names {
            slot: url.slot.clone().unwrap_or(default.clone()),
            main: url.publication.clone().unwrap_or(default),
        };
        Self {
            url: Arc::new(url),
            options,
            names,
            link: None,
            state: None,
            carried: Arc::default(),
            slot_snapshot: None,
        }
    }

    pub async fn slot_status(&self) -> Result<Option<SlotStatus>> {
        let sql = self.plain_connection().await?;
        let (slot, end) = (slot::read(&sql, &self.names.slot).await?, flushed_lsn(&sql).await?);
        let behind = |lsn: Option<Lsn>| lsn.map(|lsn| end.0.saturating_sub(lsn.0));
        Ok(slot.map(|slot| SlotStatus {
            slot: self.names.slot.clone(),
            active: slot.holder.is_some(),
            invalidated: slot.is_lost,
            confirmed_lsn: slot.confirmed.map(|lsn| lsn.to_string()),
            lag_bytes: behind(slot.confirmed),
            retained_wal_bytes: behind(slot.restart),
        }))
    }

    async fn plain_connection(&self) -> PostgresResult<Sql> {
        Connector::new(self.url.clone(), "tidegate".to_owned()).await?.sql().await
    }

    fn link(&self) -> &Link {
        self.link.as_ref().expect("the window connects first")
    }

    fn link_mut(&mut self) -> &mut Link {
        self.link.as_mut().expect("the window connects first")
    }

    fn state(&self) -> &State {
        self.state.as_ref().expect("the window verifies first")
    }

    fn not_published(&self) -> String {
        format!("it is not in publication \"{}\", which tidegate does not manage", self.names.main)
    }

    /// Finds what would make set-up fail half-way, before anything is created.
    async fn check_privileges(&self, survey: &Survey) -> PostgresResult<()> {
        let (sql, selection, role) = (&self.link().sql, &self.options.selection, identifier(&self.url.user));
        let publications = publication::read(sql, &self.names).await?;
        let tables: Vec<_> = if publications.iter().all(|publication| self.names.owns(publication)) {
            let foreign: Vec<_> =
                survey.chosen().filter(|table| !table.is_owned).map(|table| table.name.to_string()).collect();
            if !foreign.is_empty() {
                let tables = foreign[..foreign.len().min(10)].join(", ");
                return Err(PostgresError::MayNotPublish { role, tables, publication: identifier(&self.names.main) });
            }
            survey.chosen().collect()
        } else {
            let (carried, _) = publication::carried(sql, &publications, survey, None).await?;
            survey.listed.iter().filter(|table| carried.tables.contains_key(&table.oid)).collect()
        };
        match tables.iter().find(|table| !table.is_readable && selection.loads(&table.name, false)) {
            Some(table) => Err(PostgresError::MayNotRead { role, table: qualified(&table.name) }),
            None => Ok(()),
        }
    }

    /// Names in `--tables` that match nothing. A glob may be waiting for its first table.
    fn misspelt_tables<'a>(&'a self, survey: &Survey) -> Vec<&'a str> {
        let (selection, names) = (&self.options.selection, survey.listed.iter().map(|table| &table.name));
        let mut unmatched =
            [selection.tables.unmatched(names.clone()), selection.append_only.unmatched(names)].concat();
        unmatched.retain(|pattern| !pattern.contains(['*', '?']));
        unmatched
    }

    /// Brings our publications in step with the selection, and reads what they carry.
    async fn publish(&mut self) -> Result<Capture> {
        let Link { sql, server, .. } = self.link();
        let survey = Survey::take(sql, &self.options.selection, server.version);
        let (publications, survey) = tokio::try_join!(publication::read(sql, &self.names), survey)?;
        let publications = self.state().check_publications(&publications).map_err(gap)?;
        let is_ours = publications.iter().all(|publication| self.names.owns(publication));
        let mut skipped = Vec::new();
        if is_ours {
            skipped = publication::reconcile(sql, &publications, &survey, self.options.via_partition_root).await?;
            skipped.extend(survey.skipped());
        }
        let new_after = is_ours.then_some(self.state().newest_table);
        let (carried, mut capture) = publication::carried(sql, &publications, &survey, new_after).await?;
        capture
            .tables
            .iter_mut()
            .filter(|_| self.state().follows_a_gap)
            .for_each(|table| table.history = History::Missed);
        if !is_ours {
            let absent = survey.not_carried(|oid| carried.tables.contains_key(&oid) || carried.refused.contains(&oid));
            skipped.extend(absent.map(|table| SkippedTable::new(&table.name, self.not_published())));
        }
        skipped
            .extend(self.misspelt_tables(&survey).iter().map(|name| SkippedTable::new(name, "there is no such table")));
        capture.skipped.extend(skipped);
        self.carried = Arc::new(carried);
        Ok(capture)
    }

    async fn check_timeline(&mut self, state: &State, resume: Lsn) -> Result<()> {
        let link = self.link_mut();
        let (recorded, now) = (state.timeline, link.identity.timeline);
        if now == recorded {
            return Ok(());
        }
        let fork = if now > recorded { link.replication().await?.fork_point(recorded, now).await? } else { None };
        if fork.is_some_and(|fork| resume <= fork) {
            Ok(())
        } else {
            Err(gap(Gap::TimelineForked { recorded, now, resume }))
        }
    }
}

#[async_trait]
impl Source for PostgresSource {
    fn address(&self) -> String {
        self.url.to_string()
    }

    async fn discover(&self) -> Result<Vec<Discovered>> {
        let sql = self.plain_connection().await?;
        let survey = Survey::take(&sql, &self.options.selection, Server::read(&sql).await?.version).await?;
        let publications = publication::read(&sql, &self.names).await?;
        let foreign = match publications.iter().all(|publication| self.names.owns(publication)) {
            true => None,
            false => Some(publication::carried(&sql, &publications, &survey, None).await?.0),
        };
        let absent: Vec<_> =
            foreign.iter().flat_map(|carried| survey.not_carried(|oid| carried.tables.contains_key(&oid))).collect();
        let line = |listed: &Listed| {
            let table = survey.described.get(&listed.oid);
            let generated = table.into_iter().flat_map(|table| &table.attributes).filter(|a| a.is_generated);
            let generated: Vec<_> = generated.map(|attribute| attribute.name.as_str()).collect();
            let note = if generated.is_empty() {
                String::new()
            } else {
                format!("without generated columns {}", generated.join(", "))
            };
            let (status, reason) = match survey.choice(listed.oid) {
                None if table.is_some() => return None,
                None => ("exclude", "not matched by --tables".to_owned()),
                Some(_) if absent.iter().any(|table| table.oid == listed.oid) => ("exclude", self.not_published()),
                Some(_) if foreign.is_some() => ("include", note),
                Some(Choice::Skip(reason)) => ("exclude", reason.clone()),
                Some(Choice::AppendOnly) => ("append_only", note),
                Some(Choice::Capture) => ("include", note),
            };
            let key =
                table.and_then(|table| Some(table.columns_of(table.key_index()?).map(|a| a.name.clone()).collect()));
            Some(Discovered { table: listed.name.to_string(), status, key: key.unwrap_or_default(), reason })
        };
        Ok(survey.listed.iter().filter_map(line).collect())
    }

    fn footprint(&self) -> String {
        format!("slot \"{}\" on {}", self.names.slot, self.url)
    }

    async fn connect(&mut self, claim: &Claim) -> Result<()> {
        (self.link, self.slot_snapshot) = (None, None);
        let connector = Connector::new(self.url.clone(), slot::application_name(claim)).await?;
        let ordinary = async {
            let sql = connector.sql().await?;
            let (server, ()) = tokio::try_join!(Server::read(&sql), slot::end_earlier_sessions(&sql, claim))?;
            server.check_capable()?;
            PostgresResult::Ok((Arc::new(sql), server))
        };
        let replication = async {
            let mut connection = connector.replication().await?;
            PostgresResult::Ok((connection.identify().await?, Some(connection)))
        };
        // The ordinary connection's error comes first: it is the one that can tell of a low wal_level.
        let (ordinary, replication) = tokio::join!(ordinary, replication);
        let ((sql, server), (identity, spare)) = (ordinary?, replication?);
        self.link = Some(Link {
            connector,
            owner: claim.owner.clone(),
            sql,
            server,
            identity,
            spare,
            has_streamed: false,
            confirmed: None,
        });
        Ok(())
    }

    async fn plan(&mut self, adopt: bool) -> Result<SourceState> {
        let Link { sql, server, identity, .. } = self.link();
        let existing = slot::read(sql, &self.names.slot).await?;
        match &existing {
            Some(slot) if !slot.is_usable => return Err(PostgresError::SlotUnusable(self.names.slot.clone()).into()),
            Some(_) if !adopt => return Err(PostgresError::SlotOfAnotherPipeline(self.names.slot.clone()).into()),
            Some(_) if publication::read(sql, &self.names).await?.is_empty() => {
                return Err(PostgresError::AdoptedWithoutPublication(self.names.main.clone()).into());
            }
            _ => {}
        }
        let survey = Survey::take(sql, &self.options.selection, server.version).await?;
        let misspelt = self.misspelt_tables(&survey);
        if survey.described.is_empty() && !misspelt.is_empty() {
            return Err(PostgresError::NothingSelected(misspelt.join(",")).into());
        }
        self.check_privileges(&survey).await?;
        let state = State {
            system: identity.system.clone(),
            timeline: identity.timeline,
            database: server.database.clone(),
            database_oid: server.database_oid,
            slot: self.names.slot.clone(),
            publication: self.names.main.clone(),
            adopted: existing.is_some(),
            follows_a_gap: false,
            publications: Vec::new(),
            newest_table: survey.listed.iter().map(|table| table.oid).max().unwrap_or(0),
        };
        Ok(state.stored())
    }

    async fn set_up(
        &mut self,
        stored: &mut SourceState,
        generation: u32,
        delivered: Option<&Position>,
    ) -> Result<Position> {
        let mut state = State::read(stored)?;
        let (sql, name) = (self.link().sql.clone(), self.names.slot.clone());
        state.check_same_database(&self.link().identity, &self.link().server)?;
        state.check_same_names(&self.names)?;
        // A publication must be older than the slot, or decoding fails for ever on the changes between.
        let existing = slot::read_when_free(&sql, &name).await?;
        if existing.is_none() {
            publication::create_missing(&sql, &self.names).await?;
        }
        state.publications = publication::read(&sql, &self.names).await?;
        if state.publications.first().is_none_or(|main| main.name != self.names.main) {
            return Err(gap(Gap::PublicationGone(self.names.main.clone())));
        }
        state.follows_a_gap = delivered.is_some() && !state.adopted;
        *stored = state.stored();
        let adopted = state.adopted;
        self.state = Some(state);

        if let Some(existing) = existing {
            let confirmed =
                existing.confirmed.filter(|_| existing.is_usable).ok_or(PostgresError::SlotUnusable(name))?;
            let start = Position::between_transactions(generation, confirmed.0);
            let delivered = delivered.filter(|_| adopted).map(|delivered| Position { generation, ..delivered.clone() });
            return Ok(start.max(delivered.unwrap_or_default()));
        }
        let covered = self.publish().await?.tables.into_iter().map(|table| table.schema.id).collect();
        let link = self.link_mut();
        let lifetime = Lifetime::Lasting { failover: link.server.version >= 17 && !link.server.is_standby };
        let snapshot = slot::create(link.replication().await?, &name, lifetime).await?;
        tracing::info!(
            "created slot \"{name}\". It keeps WAL on the server until it is drained; to drop it, run `tidegate \
             teardown`, or SELECT pg_drop_replication_slot({})",
            literal(&name)
        );
        let start = Position::between_transactions(generation, snapshot.at.0);
        self.slot_snapshot = Some(SlotSnapshot { snapshot, covered });
        Ok(start)
    }

    async fn verify(&mut self, stored: &mut SourceState, resume: &Position) -> Result<()> {
        let (mut state, resume) = (State::read(stored)?, Lsn(resume.log));
        let link = self.link();
        state.check_same_database(&link.identity, &link.server)?;
        state.check_same_names(&self.names)?;
        let (slot, end) = tokio::try_join!(slot::read(&link.sql, &state.slot), flushed_lsn(&link.sql))?;
        self.check_timeline(&state, resume).await?;
        state.check_slot(slot.as_ref(), resume, end).map_err(gap)?;
        let link = self.link_mut();
        (state.timeline, link.confirmed) = (link.identity.timeline, slot.and_then(|slot| slot.confirmed));
        *stored = state.stored();
        self.state = Some(state);
        Ok(())
    }

    async fn capture(&mut self, _: &mut SourceState, _: &[Arc<TableSchema>]) -> Result<Capture> {
        self.publish().await
    }

    async fn log_end(&mut self) -> Result<u64> {
        let Link { sql, server, .. } = self.link();
        let end = flushed_lsn(sql).await?;
        // A flush that stops at a page's end may cut a record in two, and decoding would wait for the rest until some
        // later commit. An empty transaction brings it out.
        if end.0 % WAL_PAGE == 0 && !server.is_standby {
            drop(sql.batch_execute("SELECT pg_current_xact_id()").await.doing("flushing the log"));
        }
        Ok(end.0)
    }

    async fn stream(&mut self, request: StreamRequest<'_>) -> Result<Box<dyn ChangeStream>> {
        // Rows from the slot's snapshot would be older than changes delivered before them.
        self.slot_snapshot = None;
        let (state, carried, options) = (self.state().clone(), self.carried.clone(), self.options.clone());
        let link = self.link_mut();
        link.has_streamed = true;
        let relations = Relations::new(link.sql.clone(), options, carried, &request.remembered);
        Ok(Box::new(stream::start(link.replication().await?, link.sql.clone(), &state, relations, &request).await?))
    }

    async fn reader(&mut self, generation: u32) -> Result<Box<dyn TableReader>> {
        let (connector, snapshot) = (self.link().connector.clone(), self.slot_snapshot.take());
        Ok(Box::new(Reader::connect(connector, self.carried.clone(), snapshot, generation).await?))
    }

    async fn acknowledge(&mut self, durable: &Durable) -> Result<()> {
        self.slot_snapshot = None;
        let (link, to) = (self.link(), Lsn(durable.position().log));
        if link.has_streamed || link.confirmed < Some(to) {
            slot::advance(&link.sql, &self.names.slot, to).await?;
        }
        Ok(())
    }

    async fn watch(&mut self) -> Result<Box<dyn ChangeStream>> {
        let sql = self.link().sql.clone();
        publication::drop_abandoned(&sql, WATCH_PREFIX).await?;
        let borrows_publication =
            self.url.publication.is_some() && !publication::read(&sql, &self.names).await?.is_empty();
        let slot = format!("{WATCH_PREFIX}{:.12}", self.link().owner);
        self.names = Names { main: if borrows_publication { self.names.main.clone() } else { slot.clone() }, slot };
        self.options.selection.snapshot = SnapshotMode::Never;
        let mut state = State::read(&self.plan(false).await?)?;
        publication::create_missing(&sql, &self.names).await?;
        state.publications = publication::read(&sql, &self.names).await?;
        self.state = Some(state);
        let capture = self.publish().await?;
        capture.skipped.iter().for_each(|skipped| tracing::warn!("{} is not shown: {}", skipped.table, skipped.reason));

        // A temporary slot can be read only by the connection that made it, and goes with it.
        let snapshot =
            slot::create(self.link_mut().replication().await?, &self.names.slot, Lifetime::Temporary).await?;
        let from = Position::between_transactions(0, snapshot.at.0);
        self.link_mut().spare = Some(snapshot.connection);
        let stream = self.stream(StreamRequest { from: &from, remembered: Vec::new(), whole_rows_before: 0 }).await?;
        tracing::info!("watching {} tables; Ctrl-C ends it", capture.tables.len());
        Ok(stream)
    }

    async fn unwatch(&mut self) -> Result<()> {
        if self.names.slot.starts_with(WATCH_PREFIX) {
            publication::drop_own(&self.link().sql, &self.names).await?;
        }
        Ok(())
    }

    async fn tear_down(&mut self, stored: &SourceState, for_resync: bool) -> Result<Vec<String>> {
        let Link { sql, server, identity, .. } = self.link();
        let state = State::read(stored)?;
        match state.check_same_database(identity, server) {
            // Whatever has our names here is not ours.
            Err(_) if for_resync => return Ok(Vec::new()),
            outcome => outcome?,
        }
        let mut removed = Vec::new();
        if slot::remove(sql, &state.slot).await? {
            removed.push(format!("slot \"{}\"", state.slot));
        }
        removed.extend(publication::drop_own(sql, &Names { slot: state.slot, main: state.publication }).await?);
        Ok(removed)
    }
}

async fn flushed_lsn(sql: &Sql) -> PostgresResult<Lsn> {
    let query = "SELECT to_json(CASE WHEN pg_is_in_recovery() THEN pg_last_wal_replay_lsn() ELSE pg_current_wal_flush_lsn() END)";
    let text: String = sql.value(query, &[], "finding the end of the log").await?;
    text.parse().map_err(|_| PostgresError::Protocol(format!("the LSN {text:?}")))
}

/// `tidegate` for the default id, otherwise `tidegate_<id>`.
fn default_name(pipeline: &str) -> String {
    let safe = pipeline.to_ascii_lowercase().replace(|c: char| !c.is_ascii_alphanumeric(), "_");
    if safe == "tidegate" { safe } else { format!("tidegate_{safe:.54}") }
}
