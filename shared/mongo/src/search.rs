//! Looking for one event in the past of a change stream.

use std::time::Duration;

use bson::{Document, doc};
use futures_util::TryStreamExt;
use mongodb::raw_batch_cursor::RawBatchCursor;

use crate::collections::Scope;
use crate::deployment::{Deployment, to_time};
use crate::error::{Doing, MongoError, MongoResult};
use crate::event::Event;
use crate::reply::Reply;

const DOING: &str = "looking for an earlier event";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    Found,
    Absent,
    /// The oplog no longer reaches back that far.
    Forgotten,
    OutOfTime,
}

pub struct Search<'a> {
    pub deployment: &'a Deployment,
    /// Its patterns and exclusions do not apply.
    pub scope: &'a Scope,
    pub filter: Option<Document>,
    /// Cluster times, both included.
    pub from: u64,
    pub until: u64,
    pub patience: Duration,
}

impl Search<'_> {
    /// `is_wanted` sees only an event's token and times.
    pub async fn run(&self, is_wanted: impl Fn(&Event<'_>) -> bool) -> MongoResult<Outcome> {
        match tokio::time::timeout(self.patience, self.read(is_wanted)).await {
            Err(_) => Ok(Outcome::OutOfTime),
            Ok(Err(MongoError::HistoryLost)) => Ok(Outcome::Forgotten),
            Ok(outcome) => outcome,
        }
    }

    async fn read(&self, is_wanted: impl Fn(&Event<'_>) -> bool) -> MongoResult<Outcome> {
        let mut start = self.from;
        let mut cursor = self.open(start).await?;
        let mut scanned = start;
        loop {
            let Some(reply) = cursor.try_next().await.doing(DOING)? else {
                // A drop has ended the stream.
                start = scanned + 1;
                cursor = self.open(start).await?;
                continue;
            };
            let reply = Reply::read(reply.as_raw_document())?;
            for event in reply.events() {
                let event = Event::read(event?)?;
                if event.time <= self.until && is_wanted(&event) {
                    return Ok(Outcome::Found);
                }
            }
            scanned = reply.scanned()?;
            if reply.open_from(start, self.deployment)? > self.until {
                return Ok(Outcome::Absent);
            }
        }
    }

    async fn open(&self, start: u64) -> MongoResult<RawBatchCursor> {
        let filter = self.filter.iter().map(|filter| doc! { "$match": filter });
        let stages = filter.chain([doc! { "$project": { "clusterTime": 1, "wallTime": 1 } }]);
        let (database, command) = self.scope.watch(doc! { "startAtOperationTime": to_time(start) }, stages);
        self.deployment.tail_singly(database, command, DOING).await
    }
}
