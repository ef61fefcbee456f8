//! What a broker holds durably, and the tables that a reader makes of it.

use std::collections::{BTreeMap, BTreeSet};

use super::{Event, Stamp};
use crate::database::Contents;
use crate::flaws::Flaw;
use crate::world::World;

#[derive(Default)]
pub struct Sink {
    /// What a write is conditional on: Kafka's last producer, or NATS's last message.
    pub version: u64,
    pub stamp: Option<Stamp>,
    /// By table. A lake's reader keeps its tables here too.
    pub copies: BTreeMap<usize, Contents>,
    /// The writes that Kafka was told to forget.
    pub discarded: BTreeSet<u64>,
}

impl World {
    pub(super) fn is_at_version(&mut self, version: u64) -> bool {
        if self.sink.version != version {
            self.reach("a write refused for another writer's");
        }
        self.sink.version == version || self.has(Flaw::TargetIgnoresOtherWriters)
    }

    pub(super) fn commit_events(&mut self, events: Vec<Event>, stamp: Stamp) {
        self.audit_commit(&events, &stamp.progress);
        events.into_iter().for_each(|event| self.store_event(event));
        self.store_stamp(stamp);
    }

    pub(super) fn store_stamp(&mut self, stamp: Stamp) {
        let (position, backfill) = (&stamp.progress.position, &stamp.progress.backfill);
        self.note(format_args!("   at {}.{}, {backfill:?}", position.log, position.index));
        self.sink.stamp = Some(stamp);
    }

    pub fn store_event(&mut self, event: Event) {
        self.note(format_args!("   {event:?}"));
        self.audit_event(&event);
        let copies = &mut self.sink.copies;
        match event {
            Event::Change(_, write) => write.apply(copies.entry(write.table).or_default()),
            Event::Row { table, key, value, .. } => _ = copies.entry(table).or_default().insert(key, value),
            Event::Truncate { table } => _ = copies.remove(&table),
        }
    }
}
