//! The targets: the real lake and files over the bucket, and models of the brokers.

mod kafka;
mod nats;
mod sink;
mod stdout;

use tidegate_compat::pg_cdc::any_lake;
use tidegate_core::{Batch, Change, Chunk, Operation, Position, Progress, TableName, Target, Topics};
use tidegate_events::{EventTarget, Files, Properties};
use tidegate_lake::Lake;

pub use self::sink::Sink;
use crate::bucket::{self, Client};
use crate::database::{Write, key_and_value};
use crate::process::Process;
use crate::scenario::Kind;

pub fn open(process: Process) -> Box<dyn Target> {
    let kind = process.world().scenario.kind;
    match kind {
        Kind::Lake => Box::new(Lake::new(any_lake(bucket::connect(&process, Client::Window)), None)),
        Kind::Files => {
            let broker = Box::new(Files::new(bucket::connect(&process, Client::Window)));
            let properties = Properties::parse(&[]).expect("the defaults are valid");
            EventTarget { broker, overflow: None, open_glue: None }
                .debezium("simulated", "app", properties)
                .expect("JSON needs no registry")
        }
        Kind::Kafka => Box::new(kafka::Kafka::new(process)),
        Kind::Nats => Box::new(nats::Nats::new(process)),
        Kind::Stdout => Box::new(stdout::Stdout::new(process)),
    }
}

#[derive(Clone, Debug)]
pub enum Event {
    Change(Position, Write),
    Row {
        table: usize,
        load: u64,
        key: u64,
        value: u64,
    },
    /// A broker's, before a keyless table is loaded again.
    Truncate {
        table: usize,
    },
}

impl Event {
    fn of_change(change: &Change) -> Self {
        let (before, after) = match &change.operation {
            Operation::Insert(after) => (None, Some(after)),
            Operation::Update { before, after } => (before.as_ref(), Some(after)),
            Operation::Delete(before) => (Some(before), None),
            Operation::Truncate => unreachable!("the application truncates nothing"),
        };
        let [old_key, new_key] = [before, after].map(|row| row.map(|row| key_and_value(row).0));
        let write = Write { id: change.record, table: change.table.id as usize, old_key, new_key };
        Self::Change(change.position.clone(), write)
    }

    fn write_id(&self) -> Option<u64> {
        if let Self::Change(_, write) = self { Some(write.id) } else { None }
    }

    fn of_batch(batch: &Batch) -> impl Iterator<Item = Self> {
        batch.changes().map(Self::of_change)
    }

    fn of_rows(chunk: &Chunk) -> impl Iterator<Item = Self> {
        let (table, load) = (chunk.table.id as usize, chunk.load);
        chunk.rows.iter().map(key_and_value).map(move |(key, value)| Self::Row { table, load, key, value })
    }

    fn truncate_before(chunk: &Chunk) -> Option<Self> {
        let is_needed = chunk.starts_table && chunk.repeats && chunk.table.key.is_empty();
        is_needed.then_some(Self::Truncate { table: chunk.table.id as usize })
    }
}

/// What a target stores with its data.
#[derive(Clone, Debug)]
pub struct Stamp {
    owner: String,
    epoch: u64,
    progress: Progress,
    /// For NATS: the change at the position has been delivered too.
    includes_position: bool,
    /// For NATS: the message's writer, and its number.
    id: (u64, usize),
}

impl Stamp {
    fn new(stamp: &tidegate_core::Stamp) -> Self {
        let tidegate_core::Stamp { owner, epoch, progress } = stamp.clone();
        Self { owner, epoch, progress, includes_position: false, id: (0, 0) }
    }

    fn stored(self) -> tidegate_core::Stamp {
        tidegate_core::Stamp { owner: self.owner, epoch: self.epoch, progress: self.progress }
    }
}

struct TableTopics;

impl Topics for TableTopics {
    fn choose(&mut self, table: &TableName) -> String {
        table.to_string()
    }

    fn keep(&mut self, _: &TableName, _: &str) {}
}
