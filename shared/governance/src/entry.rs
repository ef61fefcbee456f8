//! What the registry stores: each resource's current entry, with pg-cdc's attributes, and its audit records.

use std::collections::BTreeMap;
use std::fmt;

use chrono::{DateTime, SecondsFormat, Utc};
use serde::{Deserialize, Serialize};
use serde_json::json;
use tidegate_core::Result;
use tidegate_core::stored::{Unreadable, read_whole, unique_id};

use crate::stores::{AUDIT_PREFIX, CURRENT, Item};
use crate::{AccessError, Resource};

/// Kept as `format_version`, because pg-cdc's `version` counts changes.
const FORMAT_VERSION: u32 = 1;

/// What an item has beside its document's fields.
const ENVELOPE: [&str; 4] = ["entry", "format_version", "database", "level"];

pub type Tags = BTreeMap<String, String>;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Override {
    pub value: String,
    pub reason: String,
    pub created_by: String,
    pub created_at: DateTime<Utc>,
    pub expires_at: DateTime<Utc>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Entry {
    pub resource_id: Resource,
    pub version: u64,
    pub state: String,
    pub direct_tags: Tags,
    /// A copy for other readers, without overrides, which would outlive their expiry here.
    pub resolved_tags: Tags,
    /// By tag. An expired one stays, with no effect, until a sync audits its end.
    pub overrides: BTreeMap<String, Override>,
    pub last_intent_at: DateTime<Utc>,
    pub last_intent_by: String,
    pub last_intent_reason: String,
}

impl Entry {
    pub fn new(resource: &Resource) -> Self {
        Self {
            resource_id: resource.clone(),
            version: 0,
            state: "active".to_owned(),
            direct_tags: Tags::new(),
            resolved_tags: Tags::new(),
            overrides: BTreeMap::new(),
            last_intent_at: DateTime::UNIX_EPOCH,
            last_intent_by: String::new(),
            last_intent_reason: String::new(),
        }
    }

    pub fn item(&self) -> Item {
        let mut item = encode(self, CURRENT);
        (item["database"], item["level"]) = (self.resource_id.database().into(), self.resource_id.level().into());
        item
    }
}

/// Who wants a change, and why.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Intent {
    pub actor: String,
    /// The actor's own word, such as the person who started a workflow.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub on_behalf_of: Option<String>,
    pub reason: String,
}

impl Intent {
    /// `identify` is asked only once the rest has been found in order.
    pub async fn new(
        reason: &str,
        on_behalf_of: Option<&str>,
        identify: impl Future<Output = Result<String>>,
    ) -> Result<Self> {
        let checked = |what, text: &str, least, most| match text.trim().chars().count() {
            length if (least..=most).contains(&length) => Ok(text.trim().to_owned()),
            length => Err(AccessError::BadLength { what, least, most, length }),
        };
        let reason = checked("reason", reason, 8, 1000)?;
        let on_behalf_of = on_behalf_of.map(|name| checked("actor", name, 1, 200)).transpose()?;
        Ok(Self { actor: identify.await?, on_behalf_of, reason })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Action {
    Register,
    Set,
    Override,
    CancelOverride,
    ExpireOverride,
    DefineLfTag,
    AddLfTag,
    RemoveLfTag,
}

impl fmt::Display for Action {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct TagChange {
    pub key: String,
    pub from: Option<String>,
    pub to: Option<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Detail {
    pub changes: Vec<TagChange>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub expires_at: Option<DateTime<Utc>>,
    /// In Glue.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub object: Option<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub columns: Vec<String>,
}

impl fmt::Display for Detail {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let change = |TagChange { key, from, to }: &TagChange| match (from, to) {
            (Some(from), Some(to)) => format!("{key}={to} (was {from})"),
            (Some(from), None) => format!("no {key} (was {from})"),
            (None, to) => format!("{key}={}", to.as_deref().unwrap_or_default()),
        };
        f.write_str(&self.changes.iter().map(change).collect::<Vec<_>>().join(", "))?;
        if let Some(object) = &self.object {
            write!(f, " on {object}")?;
        }
        if !self.columns.is_empty() {
            write!(f, " ({})", self.columns.join(", "))?;
        }
        self.expires_at.map_or(Ok(()), |at| write!(f, " until {}", at.to_rfc3339_opts(SecondsFormat::Secs, true)))
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Audit {
    pub resource_id: Resource,
    pub at: DateTime<Utc>,
    pub action: Action,
    #[serde(flatten)]
    pub intent: Intent,
    /// The version that it made. A step of a sync makes none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub version: Option<u64>,
    pub detail: Detail,
}

impl Audit {
    /// Under a key that nobody else makes, so that finding it proves that a write went through.
    pub(crate) fn new_item(&self) -> Item {
        encode(self, &format!("{AUDIT_PREFIX}{}#{}", self.at.to_rfc3339_opts(SecondsFormat::Micros, true), unique_id()))
    }
}

fn encode(document: &impl Serialize, entry: &str) -> Item {
    let mut item = json!(document);
    (item["entry"], item["format_version"]) = (entry.into(), FORMAT_VERSION.into());
    item
}

pub fn decode_entry(item: &Item, registry: &str) -> Result<Entry> {
    Ok(read_whole(item, &check_version(item, registry)?, &ENVELOPE)?)
}

/// An audit record is never written back, so a field that is not known here stays where it is.
pub fn decode_audit(item: &Item, registry: &str) -> Result<Audit> {
    let object = check_version(item, registry)?;
    Ok(Audit::deserialize(item).map_err(|cause| Unreadable::Damaged { object, cause })?)
}

/// Returns the item's name, for an error.
fn check_version(item: &Item, registry: &str) -> Result<String> {
    let object = format!("the item {} {} in {registry}", item["resource_id"], item["entry"]);
    match u32::deserialize(&item["format_version"]) {
        Ok(version) if version > FORMAT_VERSION => {
            Err(Unreadable::Newer { object, version, known: FORMAT_VERSION }.into())
        }
        _ => Ok(object),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn assert_refuses_a_field_at(item: &Item, pointer: &str, field: &str) {
        assert!(decode_entry(item, "it").is_ok());
        let mut item = item.clone();
        item.pointer_mut(pointer).unwrap()["later"] = json!(1);
        let error = decode_entry(&item, "it").err().unwrap();
        assert_eq!(error.code(), "stored.unknown_field");
        assert!(error.cause().contains(&format!("`{field}`")), "{error}");
    }

    #[test]
    fn an_entry_with_an_unknown_field_is_refused() {
        let at = "2026-01-01T00:00:00Z";
        let mut entry = Entry::new(&Resource::try_from("shop".to_owned()).unwrap()).item();
        entry["overrides"]["tier"] =
            json!({ "value": "a", "reason": "b", "created_by": "c", "created_at": at, "expires_at": at });
        assert_refuses_a_field_at(&entry, "", "later");
        assert_refuses_a_field_at(&entry, "/overrides/tier", "overrides.tier.later");
    }
}
