//! What the checkpoint keeps for a MongoDB source.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use tidegate_core::stored::read_source_state;
use tidegate_core::{Result, SourceState};

use crate::collections::Scope;
use crate::continuity::OplogEntry;
use crate::error::MongoError;

#[derive(Debug, Serialize, Deserialize)]
pub struct State {
    pub deployment: String,
    pub deployment_id: Option<String>,
    /// What the stream has carried so far.
    pub scope: Scope,
    /// The target holds changes from an earlier stream, so every collection has missed some.
    pub follows_a_gap: bool,
    /// The collections that were there at set-up have yet to be listed.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_new: bool,
    /// The cluster time at which `scope` last changed.
    #[serde(default)]
    pub scope_since: u64,
    /// From when the collections were selected.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub oplog_entry: Option<OplogEntry>,
    /// An earlier event came from another tool, or from a stream over another collection, and may not be found again.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub own_events_since: Option<u64>,
    /// For each collection, by its id, that a rename brought in with documents that no event had carried: when.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub arrivals: BTreeMap<u32, u64>,
}

impl State {
    pub fn read(stored: &SourceState) -> Result<Self> {
        if stored.get("deployment").is_none() {
            let (recorded, given) = ("another kind of database".into(), "MongoDB".into());
            return Err(MongoError::OtherSource { recorded, given }.into());
        }
        Ok(read_source_state(stored)?)
    }

    pub fn describe(&self) -> String {
        let id = self.deployment_id.as_ref().map(|id| format!(" ({id})")).unwrap_or_default();
        let database =
            self.scope.database.as_ref().map_or("all databases".to_owned(), |name| format!("database \"{name}\""));
        format!("{database} of \"{}\"{id}", self.deployment)
    }
}
