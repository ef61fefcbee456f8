//! NATS: each message carries its position. They go in atomic batches, one at a time, that expect the last sequence.

use std::collections::VecDeque;
use std::time::Duration;

use async_trait::async_trait;
use tidegate_core::{
    BackfillCursor, Batch, Chunk, Claim, Delivery, Held, Pending, Position, Progress, Receipt, Result, Target, Topics,
};

use super::{Event, Stamp, TableTopics};
use crate::flaws::Flaw;
use crate::process::Process;
use crate::world::{Trouble, World};

pub struct Nats {
    process: Process,
    claim: Option<Claim>,
    topics: TableTopics,
    sequence: u64,
    /// One for a stream that takes no batches.
    largest_batch: usize,
    /// New at each recovery.
    writer: u64,
    published: usize,
    cursor: BackfillCursor,
    /// The change that the stream ended with, which is read again.
    delivered: Option<Position>,
    in_flight: VecDeque<(Event, Stamp)>,
    has_writes: bool,
}

impl Nats {
    pub fn new(process: Process) -> Self {
        let (cursor, in_flight) = Default::default();
        let largest_batch = [1, 4, 1000][process.world().rng.usize(..3)];
        let writer = process.world().rng.u64(1..);
        Self {
            process,
            claim: None,
            topics: TableTopics,
            sequence: 0,
            largest_batch,
            writer,
            published: 0,
            cursor,
            delivered: None,
            in_flight,
            has_writes: false,
        }
    }

    fn publish(&mut self, event: Event, position: &Position) {
        let includes_position = matches!(event, Event::Change(..)) || self.delivered.as_ref() == Some(position);
        let progress = Progress { position: position.clone(), backfill: self.cursor.clone() };
        self.published += 1;
        let id = (self.writer, self.published);
        let stamp = self.claim.as_ref().expect("the window recovers first").stamp(progress);
        self.in_flight.push_back((event, Stamp { includes_position, id, ..Stamp::new(&stamp) }));
        self.has_writes = true;
    }

    async fn confirm_some(&mut self) -> Result<()> {
        let leave = self.process.world().rng.usize(..6);
        self.confirm_all_but(leave).await
    }

    async fn confirm_all_but(&mut self, leave: usize) -> Result<()> {
        while self.in_flight.len() > leave {
            let count = self.process.world().rng.usize(1..=self.in_flight.len().min(self.largest_batch));
            let messages: Vec<_> = self.in_flight.range(..count).cloned().collect();
            let expected = self.sequence;
            let store = move |world: &mut World| {
                if !world.is_at_version(expected) {
                    return Err(Trouble::Moved.into());
                }
                for (event, stamp) in messages {
                    world.store_event(event);
                    world.store_stamp(stamp);
                    world.sink.version += 1;
                }
                Ok(world.sink.version)
            };
            match self.process.request("publish", store).await {
                Ok(sequence) => {
                    self.in_flight.drain(..count);
                    self.sequence = sequence;
                }
                Err(_) => self.find_place().await?,
            }
        }
        Ok(())
    }

    /// After a refusal or a lost reply. An attempt that is still on its way may yet overtake the next.
    async fn find_place(&mut self) -> Result<()> {
        let read = |world: &mut World| Ok((world.sink.version, world.sink.stamp.as_ref().map(|stamp| stamp.id)));
        let (sequence, last) = self.process.request("read the tail", read).await?;
        if let Some(index) = self.in_flight.iter().position(|(_, stamp)| Some(stamp.id) == last) {
            self.in_flight.drain(..=index);
            self.sequence = sequence;
        }
        if sequence == self.sequence { Ok(()) } else { Err(Trouble::Moved.into()) }
    }
}

fn last_stamp(world: &World) -> Option<Stamp> {
    let mut stamp = world.sink.stamp.clone().filter(|_| !world.has(Flaw::TargetForgetsItsPosition))?;
    if world.has(Flaw::TargetForgetsItsCursor) {
        stamp.progress.backfill = BackfillCursor::default();
    }
    Some(stamp)
}

#[async_trait]
impl Target for Nats {
    fn address(&self) -> String {
        "the stream".to_owned()
    }

    fn topics(&mut self) -> Option<&mut dyn Topics> {
        Some(&mut self.topics)
    }

    async fn recover(&mut self, claim: &Claim) -> Result<Held> {
        let read = |world: &mut World| Ok((world.sink.version, last_stamp(world)));
        let (sequence, stamp) = self.process.request("recover", read).await?;
        *self = Self { claim: Some(claim.clone()), sequence, ..Self::new(self.process.clone()) };
        let held = |stamp| Ok(Held { delivery: Delivery::Resumable, stamp, sequence: Some(sequence) });
        let Some(stamp) = stamp else { return held(None) };
        self.cursor = stamp.progress.backfill.clone();
        self.delivered = stamp.includes_position.then(|| stamp.progress.position.clone());
        held(Some(stamp.stored()))
    }

    async fn write(&mut self, batch: &Batch) -> Result<()> {
        for change in batch.changes() {
            if self.delivered.as_ref() != Some(&change.position) {
                self.publish(Event::of_change(change), &change.position);
            }
        }
        self.confirm_some().await
    }

    async fn load(&mut self, chunk: &Chunk) -> Result<()> {
        let omits_truncate = self.process.world().has(Flaw::TargetOmitsATruncate);
        if let Some(truncate) = Event::truncate_before(chunk).filter(|_| !omits_truncate) {
            self.cursor = BackfillCursor { load: chunk.load, after: None };
            self.publish(truncate, &chunk.at);
        }
        for (index, event) in Event::of_rows(chunk).enumerate() {
            self.cursor = match chunk.ends_table && index + 1 == chunk.rows.len() {
                true => BackfillCursor::finished(chunk.load),
                false => BackfillCursor { load: chunk.load, after: chunk.key_after(index) },
            };
            self.publish(event, &chunk.at);
        }
        self.confirm_some().await
    }

    fn pending(&self) -> Pending {
        Pending {
            has_writes: self.has_writes,
            time_to_commit: Duration::from_millis(10 * self.in_flight.len() as u64),
            is_overdue: false,
            portion: 2,
        }
    }

    async fn commit(&mut self, stamp: &tidegate_core::Stamp) -> Result<Receipt> {
        (self.cursor, self.has_writes) = (stamp.progress.backfill.clone(), false);
        let is_hasty = self.process.world().has(Flaw::TargetConfirmsBeforeItIsDurable);
        self.confirm_all_but(usize::from(is_hasty)).await?;
        Ok(Receipt { sequence: Some(self.sequence), exact_values: 0 })
    }

    /// What has been sent cannot be called back.
    async fn discard(&mut self) -> Result<()> {
        self.has_writes = false;
        Ok(())
    }
}
