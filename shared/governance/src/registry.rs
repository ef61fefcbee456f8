//! Changes to the registry. Each replaces one entry, on condition of its version, together with an audit record.
//!
//! A writer that loses the race applies its change to the winner's entry, so none is lost. Tags are resolved when they
//! are read: writing a database's tag into all its tables would take more items than one transaction holds.

use std::path::Path;

use chrono::{DateTime, TimeDelta, Utc};
use futures_util::future::try_join_all;
use serde::Serialize;
use tidegate_core::{ErrorKind, Result, retry};

use crate::entry::{Entry, Override, decode_audit, decode_entry};
use crate::stores::{CURRENT, Item, Sqlite, Store, key_of};
use crate::{AccessError, Action, Audit, Classified, Described, Detail, Intent, Resource, TagChange, Tags, Taxonomy};

const LONGEST_OVERRIDE: TimeDelta = TimeDelta::days(30);
const MOST_REFRESHES: u64 = 50;

pub struct Registry(Box<dyn Store>);

#[derive(Serialize)]
pub struct Expired {
    pub resource_id: Resource,
    pub tags: Tags,
}

/// Creates nothing until the first change. Each change returns whether it had anything to write.
impl Registry {
    pub fn sqlite(path: &Path) -> Self {
        Self(Box::new(Sqlite::new(path)))
    }

    /// `create` makes the table, with the keys that it is given.
    #[cfg(feature = "aws")]
    pub fn dynamodb(config: &aws_config::SdkConfig, table: &str, create: crate::stores::CreateTable) -> Self {
        Self(Box::new(crate::stores::DynamoDb::new(config, table, create)))
    }

    pub fn address(&self) -> String {
        self.0.address()
    }

    pub async fn classified(&self) -> Result<Classified> {
        self.decode(self.0.current_items().await?)
    }

    pub async fn describe(&self, resource: &Resource) -> Result<Described> {
        Ok(self.lineage(resource).await?.describe(resource))
    }

    /// Oldest first.
    pub async fn history(&self, resource: &Resource) -> Result<Vec<Audit>> {
        self.0
            .audit_items(&resource.to_string())
            .await?
            .iter()
            .map(|item| decode_audit(item, &self.address()))
            .collect()
    }

    /// Leaves a resource that is there as it is.
    pub async fn register(&self, resource: &Resource, tags: &Tags, intent: &Intent) -> Result<bool> {
        self.change(resource, Action::Register, intent, |entry| Ok(set_tags(entry, tags, &[]))).await
    }

    /// A tag that has left the taxonomy can still be `unset`.
    pub async fn set(
        &self,
        resource: &Resource,
        (tags, unset): (&Tags, &[String]),
        taxonomy: &Taxonomy,
        intent: &Intent,
    ) -> Result<bool> {
        let unset: Vec<_> = unset.iter().map(|key| key.trim().to_lowercase()).collect();
        if let Some(key) = unset.iter().find(|key| tags.contains_key(*key)) {
            return Err(AccessError::RepeatedTag(key.clone()).into());
        }
        self.change(resource, Action::Set, intent, |entry| {
            for key in unset.iter().filter(|key| !entry.direct_tags.contains_key(*key)) {
                taxonomy.key(key)?;
            }
            Ok(set_tags(entry, tags, &unset))
        })
        .await
    }

    pub async fn start_override(
        &self,
        resource: &Resource,
        tags: &Tags,
        expires_at: DateTime<Utc>,
        intent: &Intent,
    ) -> Result<bool> {
        let created_at = Utc::now();
        if expires_at <= created_at || expires_at > created_at + LONGEST_OVERRIDE {
            return Err(AccessError::BadExpiry(LONGEST_OVERRIDE.num_days()).into());
        }
        self.change(resource, Action::Override, intent, |entry| {
            let start = |(key, value): (&String, &String)| {
                let (reason, created_by) = (intent.reason.clone(), intent.actor.clone());
                let started = Override { value: value.clone(), reason, created_by, created_at, expires_at };
                let replaced = entry.overrides.insert(key.clone(), started).filter(|it| it.expires_at > created_at);
                let from = replaced.map(|it| it.value).or_else(|| entry.direct_tags.get(key).cloned());
                TagChange { key: key.clone(), from, to: Some(value.clone()) }
            };
            Ok(Detail { changes: tags.iter().map(start).collect(), expires_at: Some(expires_at), ..Detail::default() })
        })
        .await
    }

    pub async fn cancel_overrides(&self, resource: &Resource, intent: &Intent) -> Result<bool> {
        self.change(resource, Action::CancelOverride, intent, |entry| Ok(end_overrides(entry, |_| true))).await
    }

    /// Removes the overrides that have expired, and mends any entry's `resolved_tags` that a killed writer left behind.
    pub async fn take_back_expired(&self, actor: &str) -> Result<Vec<Expired>> {
        let (now, reason) = (Utc::now(), "the override has expired".to_owned());
        let (intent, is_over) =
            (Intent { actor: actor.to_owned(), on_behalf_of: None, reason }, |it: &Override| it.expires_at <= now);
        let (classified, mut expired) = (self.refresh_resolved_tags().await?, Vec::new());
        for Entry { resource_id, overrides, .. } in classified.entries() {
            let over = overrides.iter().filter(|(_, it)| is_over(it));
            let tags: Tags = over.map(|(key, it)| (key.clone(), it.value.clone())).collect();
            let end = |entry: &mut Entry| Ok(end_overrides(entry, is_over));
            if !tags.is_empty() && self.commit(resource_id, Action::ExpireOverride, &intent, end).await? {
                expired.push(Expired { resource_id: resource_id.clone(), tags });
            }
        }
        Ok(expired)
    }

    /// Records something that is about to be done elsewhere.
    pub async fn announce(&self, audit: &Audit) -> Result<()> {
        self.0.insert(&audit.new_item()).await
    }

    async fn change(
        &self,
        resource: &Resource,
        action: Action,
        intent: &Intent,
        edit: impl Fn(&mut Entry) -> Result<Detail>,
    ) -> Result<bool> {
        let has_changed = self.commit(resource, action, intent, edit).await?;
        if let Err(error) = self.refresh_resolved_tags().await {
            tracing::warn!("the items' resolved_tags were left for the next change or sync to update: {error}");
        }
        Ok(has_changed)
    }

    async fn commit(
        &self,
        resource: &Resource,
        action: Action,
        intent: &Intent,
        edit: impl Fn(&mut Entry) -> Result<Detail>,
    ) -> Result<bool> {
        let mut backoff = retry::ENTRY_RACE.start();
        while !backoff.is_spent() {
            let lineage = self.lineage(resource).await?;
            let before = lineage.entry(resource);
            let mut entry = before.cloned().unwrap_or_else(|| Entry::new(resource));
            let detail = edit(&mut entry)?;
            let is_registered_already = action == Action::Register && before.is_some();
            if is_registered_already && !detail.changes.is_empty() {
                tracing::warn!("{resource} is registered already, and keeps its tags. `tidegate acl set` changes them");
            }
            if is_registered_already || action != Action::Register && detail.changes.is_empty() {
                return Ok(false);
            }
            entry.version += u64::from(action != Action::Register);
            entry.resolved_tags = lineage.lasting_tags(&entry);
            // The history is in order of time, and writers' clocks differ.
            let at = Utc::now().max(entry.last_intent_at + TimeDelta::microseconds(1));
            (entry.last_intent_at, entry.last_intent_by) = (at, intent.actor.clone());
            entry.last_intent_reason = intent.reason.clone();
            let (resource_id, version) = (resource.clone(), Some(entry.version));
            let audit = Audit { resource_id, at, action, intent: intent.clone(), version, detail }.new_item();
            if self.swap(&entry.item(), before.map(|entry| entry.version), &audit).await? {
                return Ok(true);
            }
            backoff.pause().await;
        }
        Err(AccessError::Contended(resource.to_string()).into())
    }

    /// A write whose reply was lost is repeated, and then fails its own condition. Its audit record tells.
    async fn swap(&self, entry: &Item, replaces: Option<u64>, audit: &Item) -> Result<bool> {
        let failure = match self.0.swap(entry, replaces, audit).await {
            Ok(true) => return Ok(true),
            Ok(false) => None,
            Err(error) if error.kind() == ErrorKind::Transient => Some(error),
            Err(error) => return Err(error),
        };
        let (resource, key) = key_of(audit);
        match (self.0.item(resource, key).await, failure) {
            (Ok(Some(_)), _) => Ok(true),
            (Ok(None), None) => Ok(false),
            (_, Some(error)) | (Err(error), _) => Err(AccessError::Unconfirmed { cause: error.to_string() }.into()),
        }
    }

    /// Looks again after writing, in case what it wrote was outdated meanwhile.
    async fn refresh_resolved_tags(&self) -> Result<Classified> {
        for _ in 0..MOST_REFRESHES {
            let (classified, mut has_written) = (self.classified().await?, false);
            for entry in classified.entries() {
                let tags = classified.lasting_tags(entry);
                if tags != entry.resolved_tags {
                    self.0.set_resolved_tags(&entry.resource_id.to_string(), entry.version, &tags).await?;
                    has_written = true;
                }
            }
            if !has_written {
                return Ok(classified);
            }
        }
        self.classified().await
    }

    async fn lineage(&self, resource: &Resource) -> Result<Classified> {
        let ids: Vec<_> = resource.lineage().map(String::from).collect();
        let items = try_join_all(ids.iter().map(|id| self.0.item(id, CURRENT))).await?;
        self.decode(items.into_iter().flatten().collect())
    }

    fn decode(&self, items: Vec<Item>) -> Result<Classified> {
        items.iter().map(|item| decode_entry(item, &self.address())).collect::<Result<Vec<_>>>().map(Classified::new)
    }
}

fn set_tags(entry: &mut Entry, tags: &Tags, unset: &[String]) -> Detail {
    let wanted = tags.iter().map(|(key, value)| (key, Some(value.clone()))).chain(unset.iter().map(|key| (key, None)));
    let changes = wanted.map(|(key, to)| {
        let from = entry.direct_tags.remove(key);
        entry.direct_tags.extend(to.clone().map(|value| (key.clone(), value)));
        TagChange { key: key.clone(), from, to }
    });
    Detail { changes: changes.filter(|change| change.from != change.to).collect(), ..Detail::default() }
}

fn end_overrides(entry: &mut Entry, is_ended: impl Fn(&Override) -> bool) -> Detail {
    let ended = entry.overrides.extract_if(.., |_, it| is_ended(it));
    let changes =
        ended.map(|(key, it)| TagChange { to: entry.direct_tags.get(&key).cloned(), from: Some(it.value), key });
    Detail { changes: changes.collect(), ..Detail::default() }
}
