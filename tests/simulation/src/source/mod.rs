//! The [`Source`] port over the [`Database`](crate::database::Database), with the checks that the Postgres one makes.

mod filter;
mod reader;
mod stream;

use std::sync::Arc;

use async_trait::async_trait;
use serde_json::json;
use tidegate_core::{
    Adoption, Capture, CapturedTable, ChangeStream, Claim, Discovered, Drift, Durable, Gauge, History, Lineage,
    LogFigures, LogStart, Numbering, Observer, Position, Removal, Result, Scope, Source, SourceConnector, SourceState,
    StreamRequest, TableReader, TableRecord, TableSchema, TableSize, transformed,
};

use self::filter::RowFilter;
use self::reader::{Onlooker, Reader, Snapshot};
use self::stream::Stream;
use crate::database::{Commit, Session, Slot};
use crate::flaws::Flaw;
use crate::process::Process;
use crate::world::{Trouble, World};

const NOT_A_WINDOW: &str = "no window asks for this";

#[derive(Clone)]
pub struct Link {
    process: Process,
    /// One that holds no lease has none that a successor would end.
    session: Option<usize>,
}

impl Link {
    async fn query<T: Send + 'static>(
        &self,
        name: &'static str,
        effect: impl FnOnce(&mut World) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let session = self.session;
        let unless_ended = move |world: &mut World| match session.and_then(|id| world.database.sessions[id].ended_at) {
            Some(_) => Err(Trouble::Unavailable("a successor has ended the session").into()),
            None => effect(world),
        };
        self.process.request(name, unless_ended).await
    }

    fn without_session(&self) -> Self {
        Self { process: self.process.clone(), session: None }
    }
}

struct Postgres {
    link: Link,
    slot_snapshot: Option<Snapshot>,
}

pub fn connector(process: &Process) -> Box<dyn SourceConnector> {
    let source = Box::new(Postgres { link: Link { process: process.clone(), session: None }, slot_snapshot: None });
    if process.world().scenario.has_filter { transformed(source, RowFilter) } else { source }
}

fn publish(world: &mut World) {
    for index in 0..world.database.tables.len() {
        if world.database.tables[index].membership.is_none() {
            world.database.tables[index].membership = Some(world.database.next_id());
            world.note(format_args!("   published t{index}"));
        }
    }
}

fn check_slot(world: &World, resume: u64) -> Result<()> {
    match &world.database.slot {
        None => Err(Trouble::Gap("the slot is gone").into()),
        Some(slot) if slot.confirmed > resume => Err(Trouble::Gap("the slot is ahead of the checkpoint").into()),
        Some(_) => Ok(()),
    }
}

fn check_free(world: &World) -> Result<()> {
    if world.database.is_slot_held() { Err(Trouble::Unavailable("the slot is in use").into()) } else { Ok(()) }
}

fn confirm(world: &mut World, lsn: u64) {
    if world.has(Flaw::SourceConfirmsOnlyChanges) && world.database.writes_at(lsn - Commit::LENGTH).is_empty() {
        return;
    }
    world.note(format_args!("   confirmed {lsn}"));
    world.audit_acknowledgement(lsn);
    world.database.slot.iter_mut().for_each(|slot| slot.confirmed = slot.confirmed.max(lsn));
}

#[async_trait]
impl SourceConnector for Postgres {
    fn address(&self) -> String {
        "the database".to_owned()
    }

    fn footprint(&self, _: Option<&SourceState>) -> String {
        "the slot".to_owned()
    }

    async fn discover(&self) -> Result<Vec<Discovered>> {
        unreachable!("{NOT_A_WINDOW}")
    }

    async fn gauge(&self, _: Option<&Position>) -> Result<Gauge> {
        let gauge = |world: &mut World| Ok(Gauge { end: world.database.end(), figures: LogFigures::default() });
        self.link.process.request("gauge", gauge).await
    }

    async fn observe(&self, _: &SourceState, known: &[Arc<TableSchema>], _: Scope) -> Result<Arc<dyn Observer>> {
        Ok(Arc::new(Onlooker { link: self.link.without_session(), tables: known.to_vec() }))
    }

    fn counts_bytes(&self) -> bool {
        true
    }

    async fn open(&self, claim: &Claim) -> Result<Box<dyn Source>> {
        let epoch = claim.epoch;
        let connect = move |world: &mut World| {
            let (end, sessions) = (world.database.end(), &mut world.database.sessions);
            for earlier in sessions.iter_mut().filter(|session| session.epoch < epoch) {
                earlier.ended_at.get_or_insert(end);
            }
            sessions.push(Session { epoch, ended_at: None });
            Ok(sessions.len() - 1)
        };
        let session = Some(self.link.process.request("connect", connect).await?);
        Ok(Box::new(Self { link: Link { session, ..self.link.clone() }, slot_snapshot: None }))
    }
}

#[async_trait]
impl Source for Postgres {
    async fn plan(&mut self, _: Adoption) -> Result<SourceState> {
        let plan = |world: &mut World| match world.database.slot {
            Some(_) => Err(Trouble::Gap("the slot is not this pipeline's").into()),
            None => Ok(json!({"tables": world.database.tables.len(), "follows_a_gap": false})),
        };
        self.link.query("plan", plan).await
    }

    async fn set_up(
        &mut self,
        state: &mut SourceState,
        generation: u32,
        delivered: Option<&Position>,
    ) -> Result<LogStart> {
        let find = |world: &mut World| {
            check_free(world)?;
            let confirmed = world.database.slot.as_ref().map(|slot| slot.confirmed);
            confirmed.is_none().then(|| publish(world));
            Ok(confirmed)
        };
        let existing = self.link.query("find the slot", find).await?;
        state["follows_a_gap"] = delivered.is_some().into();
        if let Some(confirmed) = existing {
            return Ok(LogStart {
                position: Position::between_transactions(generation, confirmed),
                has_backlog: true,
                takes_over: false,
            });
        }
        let create = |world: &mut World| {
            if world.database.slot.is_some() {
                return Err(Trouble::Unavailable("another window has made the slot").into());
            }
            let snapshot = Snapshot::of(&world.database);
            world.database.slot = Some(Slot { confirmed: snapshot.at, holder: None });
            world.audit.log_starts.get_or_insert(snapshot.at);
            Ok(snapshot)
        };
        let snapshot = self.slot_snapshot.insert(self.link.query("create the slot", create).await?);
        Ok(LogStart {
            position: Position::between_transactions(generation, snapshot.at),
            has_backlog: false,
            takes_over: false,
        })
    }

    async fn verify(&mut self, _: &mut SourceState, resume: &Position) -> Result<Lineage> {
        let resume = resume.clone();
        let verify = move |world: &mut World| {
            world.note(format_args!("   resumes at {}.{}", resume.log, resume.index));
            check_slot(world, resume.log).map(|()| Lineage::Same)
        };
        self.link.query("verify", verify).await
    }

    async fn capture(&mut self, state: &mut SourceState, _: &[Arc<TableSchema>]) -> Result<Capture> {
        let tables_at_set_up = if state["follows_a_gap"] == true { 0 } else { state["tables"].as_u64().unwrap_or(0) };
        let capture = move |world: &mut World| {
            check_slot(world, u64::MAX)?;
            publish(world);
            let tables = world.database.tables.iter().map(|table| CapturedTable {
                schema: table.schema.clone(),
                membership: format!("{:?}", table.membership),
                history: if u64::from(table.schema.id) < tables_at_set_up { History::Unknown } else { History::Missed },
                storage: SourceState::Null,
                numbering: Numbering { highest: 2, dropped: Vec::new() },
                partitions: Vec::new(),
                warnings: Vec::new(),
                obstacle: None,
            });
            Ok(Capture { tables: tables.collect(), ..Capture::default() })
        };
        self.link.query("capture", capture).await
    }

    async fn drift(&self, _: &TableRecord, _: &CapturedTable) -> Result<Drift> {
        Ok(Drift::default())
    }

    async fn size_of(&self, table: &TableSchema) -> Result<TableSize> {
        let table = table.id as usize;
        let size = move |world: &mut World| {
            let rows = world.database.tables[table].rows.len() as u64;
            Ok(TableSize { rows, bytes: rows * world.scenario.row_bytes })
        };
        self.link.query("size", size).await
    }

    async fn cuts(&self, table: &Arc<TableSchema>, parts: usize) -> Result<Vec<Vec<String>>> {
        let table = table.id as usize;
        let cuts = move |world: &mut World| {
            let rows = &world.database.tables[table].rows;
            Ok(rows.keys().step_by(rows.len() / parts + 1).skip(1).map(|key| vec![key.to_string()]).collect())
        };
        self.link.query("cuts", cuts).await
    }

    async fn log_end(&mut self) -> Result<u64> {
        let end =
            |world: &mut World| Ok(if world.has(Flaw::SourceUnderstatesItsLog) { 0 } else { world.database.end() });
        self.link.query("log end", end).await
    }

    async fn stream(&mut self, request: StreamRequest<'_>) -> Result<Box<dyn ChangeStream>> {
        if !self.link.process.world().has(Flaw::SourceKeepsAnOldSnapshot) {
            self.slot_snapshot = None;
        }
        Ok(Box::new(Stream::start(self.link.clone(), request.from.clone()).await?))
    }

    async fn reader(&mut self, generation: u32) -> Result<Box<dyn TableReader>> {
        let is_kept = self.link.process.world().has(Flaw::SourceKeepsAnOldSnapshot);
        let snapshot = if is_kept { self.slot_snapshot.clone() } else { self.slot_snapshot.take() };
        Ok(Box::new(Reader::new(self.link.clone(), generation, snapshot)))
    }

    async fn acknowledge(&mut self, durable: &Durable) -> Result<()> {
        let lsn = durable.position().log;
        self.link.query("advance", move |world| check_free(world).map(|()| confirm(world, lsn))).await
    }

    async fn tear_down(&mut self, _: &SourceState, _: Removal) -> Result<Vec<String>> {
        let remove = |world: &mut World| {
            check_free(world)?;
            world.database.slot = None;
            world.database.tables.iter_mut().for_each(|table| table.membership = None);
            Ok(Vec::new())
        };
        self.link.query("drop the slot", remove).await
    }

    async fn watch(&mut self) -> Result<Box<dyn ChangeStream>> {
        unreachable!("{NOT_A_WINDOW}")
    }

    async fn unwatch(&mut self) -> Result<()> {
        unreachable!("{NOT_A_WINDOW}")
    }
}
