//! The log, in batches cut at random. A transaction is sent from its start each time.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use tidegate_core::{
    Batch, Change, ChangeStream, Durable, Entry, Operation, Position, Result, TableName, TableSchema, Transaction,
};
use tokio::time::{Instant, sleep, sleep_until};

use super::{Link, check_free, check_slot, confirm};
use crate::database::{Commit, Write, row};
use crate::flaws::Flaw;
use crate::scenario::Mishap;
use crate::world::{Trouble, World};

const IDLE_POLL: Duration = Duration::from_millis(200);
/// Passing over what was delivered before is this much quicker than delivering it.
const REPLAY_SPEED: u64 = 4;

pub struct Stream {
    link: Link,
    resume: Position,
    /// The commit and the write to send next.
    lsn: u64,
    index: usize,
    /// Kept here until it has arrived, so that waiting for it is safe to cancel.
    in_transit: Option<(Instant, Batch)>,
    unsent_acknowledgement: Option<u64>,
    _holds_slot: Arc<()>,
}

impl Stream {
    pub async fn start(link: Link, resume: Position) -> Result<Self> {
        let (token, lsn) = (Arc::new(()), resume.log);
        let holder = link.session.map(|session| (session, Arc::downgrade(&token)));
        let take_slot = move |world: &mut World| {
            check_free(world).and_then(|()| check_slot(world, lsn))?;
            world.database.slot.iter_mut().for_each(|slot| slot.holder = holder.clone());
            Ok(())
        };
        link.query("stream", take_slot).await?;
        Ok(Self { link, resume, lsn, index: 0, in_transit: None, unsent_acknowledgement: None, _holds_slot: token })
    }

    fn ended_at(&self, world: &World) -> Option<u64> {
        world.database.sessions[self.link.session?].ended_at
    }

    fn send_acknowledgement(&mut self, world: &mut World) {
        if let Some(lsn) = self.unsent_acknowledgement.take().filter(|_| self.ended_at(world).is_none()) {
            confirm(world, lsn);
        }
    }

    /// Returns whether there was anything to send. What an ended session had been sent can still be read.
    fn fill(&mut self) -> Result<bool> {
        let process = self.link.process.clone();
        let world = &mut *process.world();
        if world.rng.bool() {
            self.send_acknowledgement(world);
        }
        if self.ended_at(world).is_some_and(|end| end <= self.lsn) || world.mishap(&[Mishap::Refusal]).is_some() {
            return Err(Trouble::Unavailable("the stream has ended").into());
        }
        let Some(commit) = world.database.log_from(self.lsn).first().cloned() else { return Ok(false) };
        let (batch, takes) = self.batch_of(&commit, world);
        if world.has(Flaw::SourceConfirmsWhatItHasSent) {
            self.unsent_acknowledgement = Some(batch.next.log);
        }
        self.in_transit = Some((Instant::now() + takes, batch));
        Ok(true)
    }

    fn batch_of(&mut self, commit: &Commit, world: &mut World) -> (Batch, Duration) {
        let between = |lsn| Position::between_transactions(self.resume.generation, lsn);
        let (start, after) = (between(commit.lsn), between(commit.lsn + Commit::LENGTH));
        let transaction = Arc::new(Transaction { id: commit.lsn, name: None, start, committed_at: 0 });
        let reload = commit.reload.filter(|_| !world.has(Flaw::SourceOmitsAReload));
        let reload = reload.map(|table| Entry::Reload(world.database.tables[table].schema.name.clone()));
        let (mut entries, mut millis, until) = (Vec::from_iter(reload), 1, self.index + world.rng.usize(1..=4));
        for (index, write) in commit.writes.iter().enumerate().take(until).skip(self.index) {
            let position = transaction.position_of(index as u64);
            let is_replayed = position < self.resume && !world.has(Flaw::SourceResendsHalfATransaction);
            let change = Entry::Change(Change {
                table: described(world, write.table),
                transaction: transaction.clone(),
                position,
                record: write.id,
                operation: operation(write),
                source_event: None,
            });
            millis += if is_replayed { commit.write_ms / REPLAY_SPEED } else { commit.write_ms };
            entries.push(if is_replayed { Entry::Replayed(Box::new(change)) } else { change });
        }
        let bytes = entries.len() * commit.write_bytes;
        // A batch may end after the last write and before the commit.
        let batch = if until <= commit.writes.len() {
            self.index = until;
            let next = transaction.position_of(until as u64);
            let open = Some(transaction).filter(|_| !world.has(Flaw::SourceHidesAnOpenTransaction));
            Batch { entries, next, open, bytes }
        } else {
            (self.lsn, self.index) = (after.log, 0);
            let at = transaction.position_of(commit.writes.len() as u64);
            entries.extend((at.index > 0).then(|| Entry::Commit { transaction, at, next: after.clone() }));
            Batch { entries, next: after, open: None, bytes }
        };
        (batch, Duration::from_millis(millis))
    }
}

fn described(world: &World, table: usize) -> Arc<TableSchema> {
    let schema = world.database.tables[table].schema.clone();
    if schema.key.is_empty() && world.has(Flaw::SourceMisnamesAKeylessTable) {
        return Arc::new(TableSchema { name: TableName::new("other", &schema.name.name), ..(*schema).clone() });
    }
    schema
}

fn operation(write: &Write) -> Operation {
    let (before, after) = (write.old_key.map(|key| row(key, 0)), write.new_key.map(|key| row(key, write.id)));
    match (before, after) {
        (None, Some(after)) => Operation::Insert(after),
        (before, Some(after)) => Operation::Update { before, after },
        (Some(before), None) => Operation::Delete(before),
        (None, None) => unreachable!("every write has a key"),
    }
}

#[async_trait]
impl ChangeStream for Stream {
    async fn next(&mut self) -> Result<Batch> {
        loop {
            if let Some((arrives_at, _)) = &self.in_transit {
                sleep_until(*arrives_at).await;
                self.link.process.hazard().await;
            }
            if let Some((_, batch)) = self.in_transit.take() {
                return Ok(batch);
            }
            if !self.fill()? {
                sleep(IDLE_POLL).await;
            }
        }
    }

    /// It may arrive at once, later or never.
    fn acknowledge(&mut self, durable: &Durable) {
        self.unsent_acknowledgement = Some(durable.position().log);
        let process = self.link.process.clone();
        let world = &mut *process.world();
        if world.rng.bool() {
            self.send_acknowledgement(world);
        }
    }

    async fn close(mut self: Box<Self>) {
        let process = self.link.process.clone();
        process.hazard().await;
        if self.index == 0 {
            self.send_acknowledgement(&mut process.world());
        }
    }
}
