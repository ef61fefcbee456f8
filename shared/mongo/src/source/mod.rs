//! The [`Source`] port for MongoDB. Nothing is created on the server, and nothing is acknowledged to it.

mod listing;
mod observer;
mod sizing;
mod start;
mod state;

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use bson::doc;
use tidegate_core::{
    Adoption, Capture, CapturedTable, ChangeStream, Claim, Discovered, Divergence, Drift, Durable, Gauge, Lineage,
    LogFigures, LogStart, Observer, Position, Removal, Result, Source, SourceConnector, SourceState, StreamRequest,
    TableName, TableReader, TableRecord, TableSchema, TableSize,
};

use self::observer::MongoObserver;
use self::state::State;
use crate::arrivals::{Arrivals, Renames};
use crate::collections::{self, Scope};
use crate::continuity::LastEvent;
use crate::deployment::Deployment;
use crate::error::{MongoError, MongoResult};
use crate::fields;
use crate::oplog::Oplog;
use crate::options::{MongoOptions, Start};
use crate::reader::Reader;
use crate::sampler::{self, Sampler};
use crate::stream::{self, Assembler, Watch};
use crate::url::MongoUrl;

#[derive(Clone)]
pub struct MongoSource {
    url: MongoUrl,
    options: MongoOptions,
    scope: Scope,
    pub(crate) deployment: Option<Deployment>,
    schemas: Vec<Arc<TableSchema>>,
    sampler: Sampler,
    has_images: bool,
    /// The latest cluster time seen.
    now: u64,
    /// A collection that the last listing lacks was created after this time.
    listed_at: u64,
    selected_since: u64,
    own_events_since: u64,
    arrivals: Arrivals,
    takes_over: bool,
}

impl MongoSource {
    pub fn new(url: MongoUrl, options: MongoOptions) -> Self {
        Self {
            scope: options.scope(&url),
            url,
            options,
            deployment: None,
            schemas: Vec::new(),
            sampler: Sampler::default(),
            has_images: false,
            now: 0,
            listed_at: 0,
            selected_since: 0,
            own_events_since: 0,
            arrivals: Arrivals::default(),
            takes_over: false,
        }
    }

    fn deployment(&self) -> &Deployment {
        self.deployment.as_ref().expect("only an open source is a `Source`")
    }

    /// Its own if it is open.
    async fn any_deployment(&self) -> MongoResult<Deployment> {
        match &self.deployment {
            Some(deployment) => Ok(deployment.clone()),
            None => Deployment::connect(&self.url).await,
        }
    }

    fn watch_settings(&self) -> Watch {
        let MongoOptions { update_document, wants_pre_images, .. } = self.options;
        // A lake loads a renamed collection again, so it needs no lookups under the new name.
        let listed = self.schemas.iter().filter(|_| !self.options.keeps_rows);
        Watch {
            deployment: self.deployment().clone(),
            sampler: self.sampler.clone(),
            scope: self.scope.clone(),
            update_document,
            wants_pre_images,
            has_images: self.has_images,
            names: listed.map(|schema| (schema.id, schema.name.clone())).collect(),
            listed_at: self.listed_at,
        }
    }

    async fn present_state(&self) -> State {
        let deployment = self.deployment();
        State {
            deployment: deployment.name.clone(),
            deployment_id: deployment.id().await,
            scope: self.scope.clone(),
            follows_a_gap: false,
            is_new: true,
            scope_since: 0,
            oplog_entry: None,
            own_events_since: None,
            arrivals: Default::default(),
        }
    }

    /// Fails if the oplog lacks what was delivered before `resume`.
    async fn confirm_past(&mut self, stored: &mut SourceState, recorded: &State, resume: &Position) -> MongoResult<()> {
        let is_own = |last: &LastEvent| recorded.own_events_since.is_some_and(|since| last.time >= since);
        if let Some(last) = LastEvent::at(resume).filter(is_own) {
            last.confirm(self.deployment(), &recorded.scope, resume.log).await?;
        }
        if let Some(entry) = recorded.oplog_entry {
            entry.confirm(self.deployment()).await?;
        }
        let is_in_an_event = LastEvent::at(resume).is_some_and(|last| last.time == resume.log);
        let unbroken = recorded.own_events_since.filter(|_| recorded.scope.collection == self.scope.collection);
        self.own_events_since = unbroken.unwrap_or(resume.log + u64::from(is_in_an_event));
        // Not written whole, because the column rules keep a field of their own there.
        if let Some(fields) = stored.as_object_mut() {
            fields.insert("own_events_since".to_owned(), self.own_events_since.into());
        }
        Ok(())
    }

    async fn read_clock(&mut self) -> MongoResult<u64> {
        self.now = self.now.max(self.deployment().now().await?);
        Ok(self.now)
    }
}

#[async_trait]
impl SourceConnector for MongoSource {
    fn address(&self) -> String {
        self.url.to_string()
    }

    fn footprint(&self, _: Option<&SourceState>) -> String {
        format!("its position in {}", self.url)
    }

    async fn discover(&self) -> Result<Vec<Discovered>> {
        let (deployment, is_selected) = (self.any_deployment().await?, self.scope.matcher());
        let line = |collection: collections::Collection| {
            let (name, exclusions) = (&collection.name, &self.options.exclusions);
            let unmatched = || (!is_selected(name)).then(|| "not matched by --tables".to_owned());
            let reason = collection.obstacle.map(str::to_owned).or(exclusions.reason(name)).or_else(unmatched);
            let status = if reason.is_some() { "exclude" } else { "include" };
            Discovered {
                key: vec!["_id".to_owned()],
                schemas: vec![fields::schema(name.clone(), collection.id, &[], &[])],
                ..Discovered::new(name, status, reason.unwrap_or_default(), exclusions)
            }
        };
        let listed = collections::list(&deployment, &self.scope).await?;
        self.options
            .exclusions
            .idle_patterns(listed.iter().map(|it| &it.name))
            .iter()
            .for_each(|it| tracing::warn!("{it}"));
        Ok(listed.into_iter().map(line).collect())
    }

    async fn gauge(&self, resume: Option<&Position>) -> Result<Gauge> {
        let deployment = self.any_deployment().await?;
        let end = deployment.now().await? + 1;
        let oplog = if deployment.is_sharded { None } else { Oplog::measure(&deployment).await.ok() };
        if self.deployment.is_none() {
            drop(tokio::time::timeout(Duration::from_secs(1), deployment.client.shutdown()).await);
        }
        let oplog_seconds_left = oplog.zip(resume).map(|(oplog, resume)| oplog.seconds_left(resume.log));
        Ok(Gauge { end, figures: LogFigures { oplog_seconds_left, ..LogFigures::default() } })
    }

    async fn observe(
        &self,
        state: &SourceState,
        remembered: &[Arc<TableSchema>],
        _: tidegate_core::Scope,
    ) -> Result<Arc<dyn Observer>> {
        Ok(Arc::new(MongoObserver::new(self, state, remembered).await?))
    }

    async fn has_field(&self, table: &TableName, path: &str) -> Result<Option<bool>> {
        Ok(sampler::has_field(&self.any_deployment().await?, table, path).await?)
    }

    fn counts_bytes(&self) -> bool {
        false
    }

    async fn open(&self, _: &Claim) -> Result<Box<dyn Source>> {
        let deployment = Deployment::connect(&self.url).await?;
        if let Start::AfterStored(tokens) = &self.options.start {
            tokens.create_missing(&deployment).await?;
        }
        Ok(Box::new(Self { deployment: Some(deployment), ..Self::new(self.url.clone(), self.options.clone()) }))
    }
}

#[async_trait]
impl Source for MongoSource {
    async fn plan(&mut self, _: Adoption) -> Result<SourceState> {
        let now = self.read_clock().await?;
        self.watch_settings().open(now).await?;
        Ok(serde_json::json!(self.present_state().await))
    }

    async fn set_up(
        &mut self,
        stored: &mut SourceState,
        generation: u32,
        delivered: Option<&Position>,
    ) -> Result<LogStart> {
        if let Some(start) = self.given_start(generation, delivered).await? {
            return Ok(LogStart { position: start, has_backlog: false, takes_over: self.takes_over });
        }
        *stored = serde_json::json!(State { follows_a_gap: delivered.is_some(), ..State::read(stored)? });
        let position = Position::between_transactions(generation, self.read_clock().await? + 1);
        Ok(LogStart { position, has_backlog: false, takes_over: false })
    }

    async fn verify(&mut self, stored: &mut SourceState, resume: &Position) -> Result<Lineage> {
        let (recorded, present) = (State::read(stored)?, self.present_state().await);
        let ids = recorded.deployment_id.as_ref().zip(present.deployment_id.as_ref());
        if (&recorded.deployment, &recorded.scope.database) != (&present.deployment, &present.scope.database)
            || ids.is_some_and(|(a, b)| a != b)
        {
            return Err(MongoError::OtherSource { recorded: recorded.describe(), given: present.describe() }.into());
        }
        // A secondary or a router may merely be behind.
        let is_authority = !self.deployment().is_sharded && self.url.connection.read_preference.is_none();
        if resume.log > self.read_clock().await? + 1 && is_authority {
            return Err(MongoError::CheckpointBeyondLog.into());
        }
        self.confirm_past(stored, &recorded, resume).await?;
        self.now = self.now.max(resume.log.saturating_sub(1));
        self.listed_at = resume.log;
        // Loads read only what a majority has, which no election takes back.
        Ok(Lineage::Same)
    }

    async fn capture(&mut self, stored: &mut SourceState, remembered: &[Arc<TableSchema>]) -> Result<Capture> {
        let mut state = State::read(stored)?;
        let capture = self.list(&mut state, remembered).await?;
        *stored = serde_json::json!(state);
        Ok(capture)
    }

    async fn drift(&self, earlier: &TableRecord, now: &CapturedTable) -> Result<Drift> {
        let unfilled = fields::unfilled_column(&earlier.schema, &now.schema);
        let altered = unfilled.map(|column| format!("its older rows lack the typed column \"{}\"", column.name));
        Ok(Drift { divergence: altered.map(Divergence::Altered), ..Drift::default() })
    }

    async fn size_of(&self, table: &TableSchema) -> Result<TableSize> {
        Ok(sizing::size_of(self.deployment(), &table.name).await)
    }

    async fn cuts(&self, table: &Arc<TableSchema>, parts: usize) -> Result<Vec<Vec<String>>> {
        Ok(sizing::cuts(self.deployment(), &table.name, parts).await?)
    }

    async fn log_end(&mut self) -> Result<u64> {
        Ok(self.read_clock().await? + 1)
    }

    async fn stream(&mut self, request: StreamRequest<'_>) -> Result<Box<dyn ChangeStream>> {
        if self.deployment().is_sharded {
            // A router passes an event on only when every shard has moved past it, which an idle one does every 10 s.
            // This hurries them, if the user may.
            drop(
                self.deployment()
                    .client
                    .database("admin")
                    .run_command(doc! { "appendOplogNote": 1, "data": { "by": "tidegate" } })
                    .await,
            );
        }
        let is_selected = self.scope.matcher();
        let schemas: Vec<_> = request
            .remembered
            .iter()
            .chain(&self.schemas)
            .filter(|schema| is_selected(&schema.name))
            .cloned()
            .collect();
        let renames = Renames {
            arrivals: self.arrivals.clone(),
            known: schemas.iter().map(|schema| schema.name.clone()).collect(),
            selected_since: self.selected_since,
        };
        let mut assembler =
            Assembler::new(request.from.clone(), self.options.clone(), Box::new(is_selected), &schemas, renames);
        assembler.last_event = LastEvent::at(request.from).filter(|last| last.time >= self.own_events_since);
        Ok(Box::new(stream::start(self.watch_settings(), assembler)))
    }

    async fn reader(&mut self, _generation: u32) -> Result<Box<dyn TableReader>> {
        let sees = self.read_clock().await?;
        Ok(Box::new(Reader::new(self.deployment().clone(), sees, &self.options)))
    }

    /// There is nothing to tell the server but that our cursors and sessions have ended.
    async fn acknowledge(&mut self, _: &Durable) -> Result<()> {
        if let Some(deployment) = self.deployment.take() {
            drop(tokio::time::timeout(Duration::from_secs(1), deployment.client.shutdown()).await);
        }
        Ok(())
    }

    async fn watch(&mut self) -> Result<Box<dyn ChangeStream>> {
        let mut state = self.plan(Adoption::Nothing).await?;
        let from = self.set_up(&mut state, 0, None).await?.position;
        tracing::info!("watching {}; Ctrl-C ends it", self.url);
        self.stream(StreamRequest::at(&from)).await
    }

    async fn unwatch(&mut self) -> Result<()> {
        Ok(())
    }

    async fn tear_down(&mut self, _: &SourceState, _: Removal) -> Result<Vec<String>> {
        Ok(Vec::new())
    }
}
