//! The lake: recovering fences nobody, and a commit counts only if it follows the one that its writer last saw.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use tidegate_core::{
    Batch, Chunk, Claim, Mirror, Present, Progress, RangeTarget, Recovered, Result, Standing, TableName, Target,
};

use super::sink::Head;
use super::{Event, Ranges, Stamp};
use crate::process::Process;
use crate::scenario::Flaw;
use crate::world::{Trouble, World};

pub struct Lake {
    process: Process,
    claim: Option<Claim>,
    version: u64,
    committed: BTreeMap<TableName, Head>,
    heads: BTreeMap<TableName, Head>,
    events: Vec<Event>,
}

impl Lake {
    pub fn new(process: Process) -> Self {
        let (committed, heads) = Default::default();
        Self { process, claim: None, version: 0, committed, heads, events: Vec::new() }
    }

    fn start_load(&mut self, name: &TableName, table: usize, load: u64, cuts: Option<Vec<Vec<String>>>) {
        self.heads.insert(name.clone(), Head { standing: Standing::Loading(load), load: Some((load, cuts.is_some())) });
        self.events.push(Event::StartLoad { table, load, cuts: cuts.unwrap_or_default() });
    }

    fn finish_load(&mut self, name: &TableName) {
        let tables = &self.process.world().database.tables;
        let table = tables.iter().position(|table| table.schema.name == *name).expect("no table is dropped");
        self.heads.insert(name.clone(), Head::default());
        self.events.push(Event::FinishLoad { table });
    }
}

#[async_trait]
impl Target for Lake {
    fn address(&self) -> String {
        "the lake".to_owned()
    }

    fn is_atomic(&self) -> bool {
        true
    }

    fn mirror(&mut self) -> Option<&mut dyn Mirror> {
        Some(self)
    }

    async fn recover(&mut self, claim: &Claim) -> Result<Recovered> {
        let read = |world: &mut World| Ok((world.sink.version, world.sink.heads.clone(), world.sink.stamp.clone()));
        let (version, heads, stamp) = self.process.request("recover", read).await?;
        (self.claim, self.version, self.events) = (Some(claim.clone()), version, Vec::new());
        (self.committed, self.heads) = (heads.clone(), heads);
        stamp.map_or(Ok(Recovered::Empty), |stamp| stamp.recovered(claim))
    }

    async fn write(&mut self, batch: &Batch) -> Result<()> {
        self.events.extend(Event::of_batch(batch));
        Ok(())
    }

    async fn load(&mut self, chunk: &Chunk) -> Result<()> {
        if chunk.starts_table {
            self.start_load(&chunk.table.name, chunk.table.id as usize, chunk.load, None);
        }
        self.events.extend(Event::of_rows(chunk));
        if chunk.ends_table {
            self.finish_load(&chunk.table.name);
        }
        Ok(())
    }

    fn has_writes(&self) -> bool {
        !self.events.is_empty() || self.heads != self.committed
    }

    fn time_to_commit(&self) -> Duration {
        Duration::from_millis(if self.has_writes() { 50 } else { 0 })
    }

    async fn commit(&mut self, progress: &Progress) -> Result<()> {
        let (version, heads, stamp) = (self.version, self.heads.clone(), Stamp::new(&self.claim, progress));
        let mut events = std::mem::take(&mut self.events);
        if self.process.world().has(Flaw::TargetCommitsDataAndPositionApart) {
            let events = std::mem::take(&mut events);
            let store = move |world: &mut World| {
                world.is_at_version(version).then(|| events.into_iter().for_each(|event| world.store_event(event)));
                Ok(())
            };
            self.process.request("store the data", store).await?;
        }
        let swap = move |world: &mut World| {
            if !world.is_at_version(version) {
                return Err(Trouble::Moved.into());
            }
            world.commit_events(events, stamp);
            (world.sink.version, world.sink.heads) = (world.sink.version + 1, heads);
            Ok(world.sink.version)
        };
        (self.version, self.committed) = (self.process.request("commit", swap).await?, self.heads.clone());
        Ok(())
    }

    async fn discard(&mut self) -> Result<()> {
        self.process.world().reach("writes discarded");
        if !self.process.world().has(Flaw::TargetKeepsDiscardedWrites) {
            (self.events, self.heads) = (Vec::new(), self.committed.clone());
        }
        Ok(())
    }
}

#[async_trait]
impl Mirror for Lake {
    fn tables(&self) -> Vec<TableName> {
        self.heads.keys().cloned().collect()
    }

    fn follow(&mut self, table: &Present<'_>, standing: Standing) -> bool {
        let head = self.heads.entry(table.schema.name.clone()).or_default();
        // Only a finished load makes a table current again.
        if standing == Standing::Current && head.standing != Standing::Current {
            return false;
        }
        head.load.take_if(|(number, _)| standing != Standing::Loading(*number));
        head.standing = standing;
        true
    }

    /// It has no append-only tables.
    fn holding(&self, _: &Present<'_>) -> tidegate_core::Holding {
        unreachable!("no window asks for this")
    }

    fn set_aside(&mut self, table: &TableName, standing: Standing) {
        self.heads.insert(table.clone(), Head { standing, load: None });
    }

    fn is_divided(&self, table: &TableName, load: u64) -> bool {
        self.heads.get(table).is_some_and(|head| head.load == Some((load, true)))
    }

    async fn divide(&mut self, table: &Present<'_>, load: u64, cuts: Vec<Vec<String>>) -> Result<()> {
        self.start_load(&table.schema.name, table.schema.id as usize, load, Some(cuts));
        Ok(())
    }

    async fn finish_divided(&mut self, table: &TableName) -> Result<()> {
        if self.process.request("read the record", |world| Ok(world.sink.version)).await? != self.version {
            return Err(Trouble::Moved.into());
        }
        self.finish_load(table);
        Ok(())
    }

    fn ranges(&self) -> Arc<dyn RangeTarget> {
        Arc::new(Ranges(self.process.clone()))
    }
}
