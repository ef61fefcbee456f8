//! Kafka: whoever recovers fences every other producer, its own successors included.

use std::time::Duration;

use async_trait::async_trait;
use tidegate_core::{Batch, Chunk, Claim, Held, Pending, Receipt, Result, Target, Topics};
use tokio::time::Instant;

use super::{Event, Stamp, TableTopics};
use crate::flaws::Flaw;
use crate::process::Process;
use crate::world::{Trouble, World};

pub struct Kafka {
    process: Process,
    topics: TableTopics,
    producer: u64,
    events: Vec<Event>,
    began: Instant,
}

impl Kafka {
    pub fn new(process: Process) -> Self {
        Self { process, topics: TableTopics, producer: 0, events: Vec::new(), began: Instant::now() }
    }

    fn produce(&mut self, events: impl Iterator<Item = Event>) {
        if self.events.is_empty() {
            self.began = Instant::now();
        }
        self.events.extend(events);
    }

    fn has(&self, flaw: Flaw) -> bool {
        self.process.world().has(flaw)
    }

    /// Only a flaw lets events out with no stamp.
    async fn store_apart(&mut self) -> Result<()> {
        let (producer, events) = (self.producer, std::mem::take(&mut self.events));
        let store = move |world: &mut World| {
            let store_each = |world: &mut World| events.into_iter().for_each(|event| world.store_event(event));
            world.is_at_version(producer).then(|| store_each(world)).ok_or(Trouble::Moved.into())
        };
        self.process.request("store the data", store).await
    }
}

#[async_trait]
impl Target for Kafka {
    fn address(&self) -> String {
        "the topics".to_owned()
    }

    fn topics(&mut self) -> Option<&mut dyn Topics> {
        Some(&mut self.topics)
    }

    async fn recover(&mut self, _: &Claim) -> Result<Held> {
        let fence = |world: &mut World| {
            world.sink.version += 1;
            Ok(world.sink.version)
        };
        self.events.clear();
        self.producer = self.process.request("fence", fence).await?;
        let stamp = self.process.request("recover", |world| Ok(world.sink.stamp.clone())).await?;
        Ok(Held::atomic(stamp.map(Stamp::stored)))
    }

    async fn write(&mut self, batch: &Batch) -> Result<()> {
        self.produce(Event::of_batch(batch));
        let world = self.process.world();
        if world.has(Flaw::TargetSkipsDiscardedChanges) {
            self.events.retain(|event| event.write_id().is_none_or(|id| !world.sink.discarded.contains(&id)));
        }
        Ok(())
    }

    async fn load(&mut self, chunk: &Chunk) -> Result<()> {
        self.produce(Event::truncate_before(chunk).into_iter().chain(Event::of_rows(chunk)));
        if chunk.table.key.is_empty() && self.has(Flaw::TargetShowsPartOfAKeylessLoad) {
            self.store_apart().await?;
        }
        Ok(())
    }

    fn pending(&self) -> Pending {
        let has_writes = !self.events.is_empty();
        let is_overdue =
            has_writes && self.process.world().scenario.patience.is_some_and(|most| self.began.elapsed() > most);
        Pending {
            has_writes,
            is_overdue,
            time_to_commit: Duration::from_millis(self.events.len() as u64),
            ..Pending::default()
        }
    }

    async fn commit(&mut self, stamp: &tidegate_core::Stamp) -> Result<Receipt> {
        let (producer, stamp) = (self.producer, Stamp::new(stamp));
        if self.has(Flaw::TargetCommitsDataFirst) {
            self.store_apart().await?;
        }
        let is_position_first = self.has(Flaw::TargetCommitsPositionFirst);
        let events = if is_position_first { Vec::new() } else { std::mem::take(&mut self.events) };
        let commit = move |world: &mut World| {
            world.is_at_version(producer).then(|| world.commit_events(events, stamp)).ok_or(Trouble::Moved.into())
        };
        let committed = self.process.request("commit", commit).await;
        if !self.has(Flaw::TargetHidesAFailedCommit) {
            committed?;
        }
        if is_position_first {
            self.store_apart().await?;
        }
        Ok(Receipt::default())
    }

    async fn discard(&mut self) -> Result<()> {
        let mut world = self.process.world();
        world.reach("writes discarded");
        world.sink.discarded.extend(self.events.iter().filter_map(Event::write_id));
        if !world.has(Flaw::TargetKeepsDiscardedWrites) {
            self.events.clear();
        }
        Ok(())
    }
}
