//! A checkpoint store with DynamoDB's conditions.

use std::collections::BTreeMap;

use async_trait::async_trait;
use chrono::{DateTime, Utc};
use serde_json::Value;
use tidegate_core::{CheckpointStore, Lease, LeaseLost, Result, Save, StoredCheckpoint};

use crate::flaws::Flaw;
use crate::process::{LONGEST_DELAY, Process};
use crate::scenario::PIPELINE;
use crate::world::World;

#[derive(Default)]
pub struct Store {
    pub epoch: u64,
    holder: String,
    /// By the holder's clock.
    leased_until: Option<DateTime<Utc>>,
    saves: u64,
    document: Option<String>,
    requests: Option<String>,
    tables: BTreeMap<String, String>,
}

impl Store {
    /// Empty until there is a checkpoint.
    pub fn owner(&self) -> String {
        let checkpoint = self.document.as_deref().and_then(|document| serde_json::from_str::<Value>(document).ok());
        checkpoint.and_then(|checkpoint| checkpoint["owner"].as_str().map(String::from)).unwrap_or_default()
    }

    fn stored(&self) -> StoredCheckpoint {
        let (document, requests) = (self.document.clone(), self.requests.clone());
        StoredCheckpoint { epoch: self.epoch, leased_until: None, document, requests }
    }
}

fn require(condition: bool) -> Result<()> {
    if condition { Ok(()) } else { Err(LeaseLost(PIPELINE.to_owned()).into()) }
}

fn require_epoch(world: &World, epoch: u64) -> Result<()> {
    require(world.store.epoch == epoch || world.has(Flaw::StoreIgnoresEpoch))
}

pub struct Checkpoints(pub Process);

/// The checkpoint that a store with a flaw keeps in place of `document`.
fn as_kept(world: &World, document: Option<String>) -> Option<String> {
    let parsed = || serde_json::from_str::<Value>(document.as_deref()?).ok();
    if world.has(Flaw::StoreLosesThePlan) && parsed()?["scanned_to"].is_null() {
        let mut checkpoint = parsed()?;
        checkpoint["source_state"] = Value::Null;
        Some(checkpoint.to_string())
    } else if world.has(Flaw::StoreForgetsIdleProgress) {
        let mut checkpoint = parsed()?;
        checkpoint["scanned_to"] = checkpoint["committed"]["position"].clone();
        Some(checkpoint.to_string())
    } else {
        document
    }
}

#[async_trait]
impl CheckpointStore for Checkpoints {
    fn address(&self) -> String {
        "the store".to_owned()
    }

    async fn acquire(
        &self,
        _: &str,
        holder: &str,
        now: DateTime<Utc>,
        until: DateTime<Utc>,
    ) -> Result<Option<StoredCheckpoint>> {
        let holder = holder.to_owned();
        let acquire = move |world: &mut World| {
            let store = &mut world.store;
            if store.leased_until.is_some_and(|held_until| held_until > now) && store.holder != holder {
                return Ok(None);
            }
            let unreleased = store.leased_until.filter(|_| store.holder != holder);
            (store.epoch, store.holder, store.leased_until, store.saves) = (store.epoch + 1, holder, Some(until), 0);
            let stored = StoredCheckpoint { leased_until: unreleased, ..store.stored() };
            world.note(format_args!("   epoch {}", stored.epoch));
            Ok(Some(stored))
        };
        let stored = self.0.repeatable_request("acquire", acquire).await?;
        self.0.world().lives[self.0.id].epoch = stored.as_ref().map_or(0, |stored| stored.epoch);
        Ok(stored)
    }

    async fn renew(&self, lease: &Lease, until: DateTime<Utc>) -> Result<()> {
        let epoch = lease.epoch;
        let renew = move |world: &mut World| {
            require_epoch(world, epoch)?;
            require(world.store.leased_until.is_some())?;
            world.store.leased_until = Some(until);
            Ok(())
        };
        self.0.repeatable_request("renew", renew).await
    }

    async fn save(&self, lease: &Lease, save: Save<'_>) -> Result<()> {
        let (epoch, number, document, release) =
            (lease.epoch, save.number, save.document.map(String::from), save.release);
        let save = move |world: &mut World| {
            require_epoch(world, epoch)?;
            let is_latest = world.store.saves <= number || world.store.epoch != epoch;
            require(is_latest || world.has(Flaw::StoreIgnoresSaveNumber))?;
            let document = as_kept(world, document);
            let store = &mut world.store;
            store.leased_until.take_if(|_| release);
            store.requests.take_if(|_| document.is_none());
            (store.saves, store.document) = (number, document);
            Ok(())
        };
        if release && self.0.world().has(Flaw::StoreBlocksTheThread) {
            self.0.block_for(LONGEST_DELAY);
        }
        let saved = self.0.repeatable_request(if release { "release" } else { "save" }, save).await;
        if self.0.world().has(Flaw::StoreHidesAFailedSave) { Ok(()) } else { saved }
    }

    async fn read(&self, _: &str) -> Result<Option<StoredCheckpoint>> {
        self.0.request("read", |world| Ok((world.store.epoch > 0).then(|| world.store.stored()))).await
    }

    async fn swap_requests(&self, _: &str, old: Option<&str>, new: &str) -> Result<bool> {
        let (old, new) = (old.map(String::from), new.to_owned());
        let swap = move |world: &mut World| {
            let is_unchanged = world.store.document.is_some() && world.store.requests == old;
            if is_unchanged {
                world.store.requests = Some(new);
            }
            Ok(is_unchanged)
        };
        self.0.request("swap requests", swap).await
    }

    async fn tables(&self, _: &str) -> Result<Vec<String>> {
        self.0.request("read tables", |world| Ok(world.store.tables.values().cloned().collect())).await
    }

    /// One by one, because a failure may leave any prefix of them written.
    async fn save_tables(&self, lease: &Lease, tables: &[(String, Option<String>)]) -> Result<()> {
        for (name, document) in tables.iter().cloned() {
            let epoch = lease.epoch;
            let save = move |world: &mut World| {
                require_epoch(world, epoch)?;
                world.note(format_args!("   {name}: {}", Summary(&document)));
                match document {
                    Some(document) => world.store.tables.insert(name, document),
                    None => world.store.tables.remove(&name),
                };
                Ok(())
            };
            self.0.request("save a table", save).await?;
        }
        Ok(())
    }
}

/// A table's record, without its schema.
struct Summary<'a>(&'a Option<String>);

impl std::fmt::Display for Summary<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let document = self.0.as_deref().unwrap_or("deleted");
        f.write_str(&document[document.find("\"membership\"").unwrap_or(0)..])
    }
}
