//! The [`Source`] port for Postgres.

mod capture;
mod gained_types;
mod history;
mod inspect;
mod observer;
mod parts;
mod rewrites;
mod set_up;
mod sizing;
mod start;
mod storage;
mod unlogged;
mod watch;

use std::collections::HashSet;
use std::sync::Arc;

use async_trait::async_trait;
use tidegate_core::{
    Adoption, Capture, CapturedTable, ChangeStream, Claim, Discovered, Drift, Durable, Gauge, Lineage, LogStart, Lsn,
    Observer, Position, Removal, Result, Scope, Source, SourceConnector, SourceState, StreamRequest, TableName,
    TableReader, TableRecord, TableSchema, TableSize,
};

use self::capture::Stage;
pub use self::inspect::SlotStatus;
use self::storage::Storage;
use crate::connection::{Connector, PostgresUrl, Replication, Sql, SystemIdentity};
use crate::debezium::DebeziumOptions;
use crate::error::{PostgresError, PostgresResult, gap};
use crate::options::SourceOptions;
use crate::publication::{Carried, Names, Survey};
use crate::reader::{Purpose, Reader, SlotSnapshot};
use crate::slot;
use crate::state::{Server, State};
use crate::stream::{self, CatchUp, Feed, Relations};
use crate::trail::Trail;
use crate::wal::{flushed_lsn, make_durable, readable_end};

pub struct PostgresSource {
    pub(crate) url: Arc<PostgresUrl>,
    pub(crate) options: SourceOptions,
    pub(crate) debezium: DebeziumOptions,
    pub(crate) names: Names,
    /// Debezium's slot of another plugin, while it exists beside ours.
    pub(crate) replaced_slot: Option<String>,
    has_made_slot: bool,
    link: Option<Link>,
    state: Option<State>,
    carried: Arc<Carried>,
    slot_snapshot: Option<SlotSnapshot>,
    /// Absent until the log has been verified.
    trail: Option<Trail>,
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
        match self.spare.take() {
            Some(connection) => Ok(connection),
            None => self.connector.replication_to(&self.identity).await,
        }
    }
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
            debezium: DebeziumOptions::default(),
            names,
            replaced_slot: None,
            has_made_slot: false,
            link: None,
            state: None,
            carried: Arc::default(),
            slot_snapshot: None,
            trail: None,
        }
    }

    pub fn for_debezium(self, debezium: DebeziumOptions) -> Self {
        Self { debezium, ..self }
    }

    pub(crate) fn sql(&self) -> &Sql {
        &self.link().sql
    }

    pub(crate) fn server(&self) -> &Server {
        &self.link().server
    }

    fn link(&self) -> &Link {
        self.link.as_ref().expect("only an open source is a `Source`")
    }

    fn link_mut(&mut self) -> &mut Link {
        self.link.as_mut().expect("only an open source is a `Source`")
    }

    fn state(&self) -> &State {
        self.state.as_ref().expect("the window verifies first")
    }

    /// Names in `--tables` that match nothing. A glob may be waiting for its first table.
    pub(crate) fn misspelt_tables<'a>(&'a self, survey: &Survey) -> Vec<&'a str> {
        let (selection, names) = (&self.options.selection, survey.listed.iter().map(|table| &table.name));
        let mut unmatched =
            [selection.tables.unmatched(names.clone()), selection.append_only.unmatched(names)].concat();
        unmatched.retain(|pattern| !pattern.contains(['*', '?']));
        unmatched
    }
}

#[async_trait]
impl SourceConnector for PostgresSource {
    fn address(&self) -> String {
        self.url.to_string()
    }

    fn footprint(&self, state: Option<&SourceState>) -> String {
        match state.and_then(|state| State::read(state).ok()) {
            Some(state) => format!("slot \"{}\" on {}", state.slot, self.url),
            None => format!("no slot, since the checkpoint records none on {}", self.url),
        }
    }

    async fn discover(&self) -> Result<Vec<Discovered>> {
        self.survey_tables().await
    }

    async fn gauge(&self, resume: Option<&Position>) -> Result<Gauge> {
        self.gauge_slot(resume).await
    }

    async fn observe(
        &self,
        state: &SourceState,
        remembered: &[Arc<TableSchema>],
        scope: Scope,
    ) -> Result<Arc<dyn Observer>> {
        Ok(Arc::new(self.observer(state, remembered, scope).await?))
    }

    async fn has_field(&self, table: &TableName, column: &str) -> Result<Option<bool>> {
        Ok(Some(self.has_column(table, column).await?))
    }

    fn counts_bytes(&self) -> bool {
        true
    }

    async fn open(&self, claim: &Claim) -> Result<Box<dyn Source>> {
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
        let source = self.with_present_names(&sql).await?;
        let link = Some(Link {
            connector,
            owner: claim.owner.clone(),
            sql,
            server,
            identity,
            spare,
            has_streamed: false,
            confirmed: None,
        });
        Ok(Box::new(Self { link, ..source }))
    }
}

#[async_trait]
impl Source for PostgresSource {
    async fn plan(&mut self, adopt: Adoption) -> Result<SourceState> {
        self.plan_set_up(adopt).await
    }

    async fn set_up(
        &mut self,
        stored: &mut SourceState,
        generation: u32,
        delivered: Option<&Position>,
    ) -> Result<LogStart> {
        let start = self.create_missing(stored, generation, delivered).await?;
        self.mark_slot().await?;
        Ok(start)
    }

    fn has_made_log(&self) -> bool {
        self.has_made_slot
    }

    async fn verify(&mut self, stored: &mut SourceState, resume: &Position) -> Result<Lineage> {
        let mut state = State::read(stored)?;
        let link = self.link();
        state.check_same_database(&link.identity, &link.server)?;
        state.check_same_names(&self.names)?;
        state.check_promoted(&link.server)?;
        let (slot, end) = tokio::try_join!(slot::read(&link.sql, &state.slot), flushed_lsn(&link.sql))?;
        let link = self.link_mut();
        let lineage = if state.timeline == link.identity.timeline { Lineage::Same } else { Lineage::Promoted };
        if lineage == Lineage::Promoted {
            state.check_timeline(&mut link.replication().await?, link.identity.timeline, resume).await?;
        }
        state.check_slot(slot.as_ref(), Lsn(resume.log), end).map_err(gap)?;
        (state.timeline, link.confirmed) = (link.identity.timeline, slot.and_then(|slot| slot.confirmed));
        // Files are not put back under a running server, and the check may decode a large transaction again.
        let has_restarted = state.server_started_at.replace(link.server.started_at) != Some(link.server.started_at);
        let unconfirmed = state.last_read.zip(link.confirmed).filter(|(last, at)| last.ends_after(*at));
        if let Some((last_read, confirmed)) = unconfirmed.filter(|_| has_restarted) {
            readable_end(&link.sql).await?;
            let feed = Feed::new(link.sql.clone(), state.clone());
            stream::find_again(last_read, link.replication().await?, feed, confirmed).await?;
        }
        if state.at_set_up.is_none() {
            self.date_set_up(&mut state).await?;
        }
        self.trail = Some(Trail::new(state.last_read, resume));
        *stored = state.stored();
        self.state = Some(state);
        Ok(lineage)
    }

    async fn capture(&mut self, stored: &mut SourceState, remembered: &[Arc<TableSchema>]) -> Result<Capture> {
        // It keeps the look that the records stand on, for `drift`.
        let state = self.state.insert(State::read(stored)?).clone();
        let (capture, look) = self.publish(remembered, Stage::WithSlot).await?;
        let known: HashSet<_> = remembered.iter().map(|table| (table.id, &table.name)).collect();
        if capture.tables.iter().any(|table| !known.contains(&(table.schema.id, &table.schema.name))) {
            // Its load must come after every change from before this look, flushed or not.
            make_durable(&self.link().sql).await?;
        }
        *stored = State { last_look: Some(look), ..state }.stored();
        Ok(capture)
    }

    async fn drift(&self, earlier: &TableRecord, now: &CapturedTable) -> Result<Drift> {
        let key: Vec<_> =
            self.carried.tables.get(&now.schema.id).into_iter().flat_map(|it| it.table.key_attributes()).collect();
        Ok(rewrites::drift(&self.link().sql, earlier, now, &key, self.state()).await?)
    }

    async fn size_of(&self, table: &TableSchema) -> Result<TableSize> {
        Ok(sizing::size_of(&self.link().sql, table.id).await?)
    }

    async fn cuts(&self, table: &Arc<TableSchema>, parts: usize) -> Result<Vec<Vec<String>>> {
        let published = self.carried.tables.get(&table.id);
        let published = published.ok_or_else(|| PostgresError::TableChanged(table.name.to_string()))?;
        Ok(sizing::cuts(&self.link().sql, published, parts).await?)
    }

    async fn log_end(&mut self) -> Result<u64> {
        Ok(readable_end(&self.link().sql).await?)
    }

    async fn stream(&mut self, request: StreamRequest<'_>) -> Result<Box<dyn ChangeStream>> {
        // Rows from the slot's snapshot would be older than changes delivered before them.
        self.slot_snapshot = None;
        let (state, carried, options) = (self.state().clone(), self.carried.clone(), self.options.clone());
        let (is_lasting, least_backlog, trail) = (!self.is_watching(), self.url.catch_up, self.trail.clone());
        let link = self.link_mut();
        link.has_streamed = true;
        let (mut feed, mut catch_up) = (Feed::new(link.sql.clone(), state), None);
        if is_lasting {
            feed = feed.reopening_through(link.connector.clone(), link.identity.clone());
            catch_up = least_backlog.map(|least| CatchUp::new(link.connector.clone(), least));
        }
        let relations = Relations::new(link.sql.clone(), options, carried, &request);
        let connection = link.replication().await?;
        Ok(Box::new(stream::start(connection, feed, relations, &request, catch_up, trail).await?))
    }

    async fn reader(&mut self, generation: u32) -> Result<Box<dyn TableReader>> {
        let purpose = Purpose::Load { generation, of_slot: self.slot_snapshot.take() };
        let Link { connector, sql, .. } = self.link();
        Ok(Box::new(Reader::connect(connector.clone(), sql.clone(), self.carried.clone(), purpose).await?))
    }

    fn note_progress(&self, stored: &mut SourceState, settled: &Position) {
        if let Some((trail, fields)) = self.trail.as_ref().zip(stored.as_object_mut()) {
            fields.insert("last_read".to_owned(), serde_json::json!(trail.up_to(settled)));
        }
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
        self.start_watching().await
    }

    async fn unwatch(&mut self) -> Result<()> {
        self.stop_watching().await
    }

    async fn tear_down(&mut self, stored: &SourceState, why: Removal) -> Result<Vec<String>> {
        self.remove_created(stored, why).await
    }
}

/// `tidegate` for the default id, otherwise `tidegate_<id>`.
pub(crate) fn default_name(pipeline: &str) -> String {
    let safe = pipeline.to_ascii_lowercase().replace(|c: char| !c.is_ascii_alphanumeric(), "_");
    if safe == "tidegate" { safe } else { format!("tidegate_{safe:.54}") }
}
