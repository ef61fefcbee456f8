//! Proving that the oplog still holds what was delivered from it.
//!
//! A deployment that is restored from a copy keeps its name and its id, and may repeat its election terms. Its clock
//! passes the checkpoint with its first write. Only the entries that it lacks give it away.

use std::sync::Arc;
use std::time::Duration;

use bson::doc;
use serde::{Deserialize, Serialize};
use tidegate_core::Position;

use crate::collections::Scope;
use crate::deployment::{Deployment, first_of, to_log, to_time};
use crate::error::{MongoError, MongoResult};
use crate::event::Event;
use crate::search::{Outcome, Search};

const PATIENCE: Duration = Duration::from_secs(10);
/// Each shard that lacks the event reads its oplog from there to the end, so an older one is not looked for.
const OLDEST_ON_SHARDS_SECONDS: u32 = 3600;
/// It sorts before every resume token.
const NO_TOKEN: char = '-';

/// The last event that was delivered. Finding it again needs no privilege beyond watching.
///
/// A position between events has no use for its token, and carries this there. So it is committed with the data.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LastEvent {
    pub time: u64,
    /// Tells it from another shard's event of the same cluster time.
    wall_time: Option<i64>,
}

impl LastEvent {
    pub fn of(event: &Event<'_>) -> Self {
        Self { time: event.time, wall_time: Some(event.wall_time) }
    }

    pub fn at(position: &Position) -> Option<Self> {
        let Some(text) = position.token.as_ref()?.strip_prefix(NO_TOKEN) else {
            return Some(Self { time: position.log, wall_time: None });
        };
        let (time, wall_time) = text.split_once(NO_TOKEN).unwrap_or((text, ""));
        Some(Self { time: time.parse().ok()?, wall_time: wall_time.parse().ok() })
    }

    pub fn to_token(self) -> Arc<str> {
        let wall_time = self.wall_time.map(|time| format!("{NO_TOKEN}{time}")).unwrap_or_default();
        format!("{NO_TOKEN}{}{wall_time}", self.time).into()
    }

    /// Fails if the oplog covers its time and lacks it. `position` is how far the log has been read.
    pub async fn confirm(self, deployment: &Deployment, scope: &Scope, position: u64) -> MongoResult<()> {
        let is_out_of_reach = match deployment.is_sharded {
            true => to_time(position).time.saturating_sub(to_time(self.time).time) > OLDEST_ON_SHARDS_SECONDS,
            // A secondary may merely be behind.
            false => deployment.now().await? < self.time,
        };
        if is_out_of_reach {
            return Ok(());
        }
        let search = Search { deployment, scope, filter: None, from: self.time, until: self.time, patience: PATIENCE };
        let is_it =
            |event: &Event<'_>| event.time == self.time && self.wall_time.is_none_or(|time| time == event.wall_time);
        match search.run(is_it).await {
            Ok(Outcome::Found | Outcome::Forgotten) => Ok(()),
            Ok(Outcome::Absent) if deployment.is_sharded && self.may_have_left_with_a_shard(deployment).await => Ok(()),
            Ok(Outcome::Absent) => Err(MongoError::HistoryRewritten),
            Ok(Outcome::OutOfTime) if deployment.is_sharded => {
                tracing::warn!(
                    "the shards did not show the last delivered event in time, so a restore would go unnoticed"
                );
                Ok(())
            }
            Ok(Outcome::OutOfTime) => Err(MongoError::HistoryUnconfirmed),
            // The collection that was watched then may be closed to this user now, or have become a view.
            Err(MongoError::NotAuthorized(_) | MongoError::Refused { .. }) => Ok(()),
            Err(error) => Err(error),
        }
    }

    async fn may_have_left_with_a_shard(self, deployment: &Deployment) -> bool {
        let since = bson::DateTime::from_millis(i64::from(to_time(self.time).time) * 1000);
        let filter = doc! { "what": "removeShard", "time": { "$gte": since } };
        let command = doc! { "find": "changelog", "filter": filter, "limit": 1, "singleBatch": true };
        let reply = deployment.ask("config", command, "looking for removed shards").await;
        reply.is_ok_and(|reply| first_of(&reply).is_ok_and(|removal| removal.is_some()))
    }
}

/// An oplog entry that a majority had when collections were selected, and so one that no election takes back.
///
/// It stands for the documents that were loaded, which have no event. Finding it again needs `read` on `local`.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct OplogEntry {
    time: u64,
    /// The first entry of a replica set has none.
    term: Option<i64>,
}

impl OplogEntry {
    /// A router knows of none.
    pub async fn newest(deployment: &Deployment) -> MongoResult<Option<Self>> {
        let hello = deployment.ask("admin", doc! { "hello": 1 }, "reading the cluster's time").await?;
        let entry = hello.get_document("lastWrite").and_then(|write| write.get_document("majorityOpTime"));
        Ok(entry.ok().and_then(Self::read).filter(|entry| entry.time > 0))
    }

    fn read(entry: &bson::RawDocument) -> Option<Self> {
        // `hello` says -1 where the oplog has no term.
        let term = entry.get_i64("t").ok().filter(|term| *term >= 0);
        Some(Self { time: to_log(entry.get_timestamp("ts").ok()?), term })
    }

    /// Fails if the oplog has entries on both sides of it, and lacks it.
    pub async fn confirm(self, deployment: &Deployment) -> MongoResult<()> {
        let first = async |filter| {
            let command = doc! {
                "find": "oplog.rs", "filter": filter, "projection": { "ts": 1, "t": 1 }, "limit": 1, "singleBatch": true,
            };
            match deployment.ask("local", command, "looking for an oplog entry").await {
                Err(MongoError::NotAuthorized(_) | MongoError::Refused { .. }) => Ok(None),
                reply => MongoResult::Ok(first_of(&reply?)?.and_then(Self::read)),
            }
        };
        let next = first(doc! { "ts": { "$gte": to_time(self.time) } }).await?;
        if next.is_none_or(|next| (next.time, next.term) == (self.time, self.term)) {
            return Ok(());
        }
        match first(doc! {}).await? {
            Some(oldest) if oldest.time <= self.time => Err(MongoError::HistoryRewritten),
            _ => Ok(()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::OplogEntry;

    #[test]
    fn the_first_entry_has_no_term_in_hello_as_in_the_oplog() {
        let time = bson::Timestamp { time: 1, increment: 1 };
        let term = |entry: bson::RawDocumentBuf| OplogEntry::read(&entry).map(|entry| entry.term);
        assert_eq!(term(bson::rawdoc! { "ts": time, "t": -1_i64 }), Some(None));
        assert_eq!(term(bson::rawdoc! { "ts": time }), Some(None));
        assert_eq!(term(bson::rawdoc! { "ts": time, "t": 2_i64 }), Some(Some(2)));
    }
}
