//! The change stream.
//!
//! It always starts at a cluster time and drops the events whose tokens sort before the position. Handing the token to
//! the server would be the usual way, but the server refuses it after a change of filter, after an invalidation, and
//! when a large event's document has shrunk since.

mod assembler;

use std::time::Duration;

use async_trait::async_trait;
use bson::raw::cstr;
use bson::{Document, RawDocumentBuf, doc};
use bytes::Bytes;
use futures_util::TryStreamExt;
use mongodb::raw_batch_cursor::RawBatchCursor;
use tidegate_core::{Batch, ChangeStream, Durable, Result};
use tokio::sync::mpsc;
use tokio_util::task::AbortOnDropHandle;

pub use self::assembler::Assembler;
use crate::collections::Scope;
use crate::deployment::{Deployment, seeing, to_time};
use crate::error::{Doing, MongoError, MongoResult};
use crate::event::{Event, Fragments, time_of_token, with_field};

const DOING: &str = "watching for changes";
const BATCH_BYTES: usize = 512 << 10;
/// Enough to hold a whole reply, so that the server works on the next while the target takes this one.
const BATCHES_IN_FLIGHT: usize = 12;
const REOPENINGS: u32 = 5;

#[derive(Clone)]
pub struct Watch {
    pub deployment: Deployment,
    pub scope: Scope,
    pub wants_documents: bool,
    pub wants_pre_images: bool,
    /// Whether any collection keeps post-images. A stream gives those or lookups, never both, so we look up the rest.
    pub has_images: bool,
}

impl Watch {
    pub async fn open(&self, start: u64) -> MongoResult<RawBatchCursor> {
        let mut options = doc! { "startAtOperationTime": to_time(start) };
        if self.wants_documents {
            options.insert("fullDocument", if self.has_images { "whenAvailable" } else { "updateLookup" });
        }
        if self.wants_pre_images {
            options.insert("fullDocumentBeforeChange", "whenAvailable");
        }
        if self.scope.database.is_none() {
            options.insert("allChangesForCluster", true);
        }
        let filter = self.scope.collection_regex().map(|regex| {
            let others = doc! { "operationType": { "$in": ["drop", "rename", "dropDatabase", "invalidate"] } };
            doc! { "$match": { "$or": [{ "ns.coll": { "$regex": regex } }, others] } }
        });
        let stages =
            [Some(doc! { "$changeStream": options }), filter, Some(doc! { "$changeStreamSplitLargeEvent": {} })];
        let command = doc! {
            "aggregate": self.scope.collection.as_ref().map_or(bson::Bson::Int32(1), Into::into),
            "pipeline": stages.into_iter().flatten().collect::<Vec<Document>>(),
            "cursor": { "batchSize": 0 },
        };
        self.deployment.cursor(self.scope.database.as_deref().unwrap_or("admin"), command, true, DOING).await
    }

    async fn look_up(&self, event: &Event<'_>) -> MongoResult<Option<RawDocumentBuf>> {
        let ((database, collection), Some(key)) = (event.namespace, event.key) else { return Ok(None) };
        let mut filter = Document::new();
        for (name, value) in Document::try_from(key)? {
            filter.insert(name, doc! { "$eq": value });
        }
        let command = doc! { "find": collection, "filter": filter, "limit": 1, "singleBatch": true, "readConcern": seeing(event.time) };
        let reply = self.deployment.ask(database, command, "looking up an updated document").await?;
        Ok(reply.get_document("cursor")?.get_array("firstBatch")?.get_document(0).ok().map(ToOwned::to_owned))
    }
}

pub struct Stream {
    batches: mpsc::Receiver<MongoResult<Batch>>,
    _reader: AbortOnDropHandle<()>,
}

pub fn start(watch: Watch, assembler: Assembler) -> Stream {
    let (sender, batches) = mpsc::channel(BATCHES_IN_FLIGHT);
    let mut reader = Reader { watch, assembler, sender, invalidated_at: 0, failures: 0 };
    let task = tokio::spawn(async move {
        let Err(error) = reader.run().await;
        drop(reader.sender.send(Err(error)).await);
    });
    Stream { batches, _reader: AbortOnDropHandle::new(task) }
}

#[async_trait]
impl ChangeStream for Stream {
    async fn next(&mut self) -> Result<Batch> {
        Ok(self.batches.recv().await.unwrap_or_else(|| Err(ended()))?)
    }

    /// The oplog is kept by size and age, whoever reads it.
    fn acknowledge(&mut self, _: &Durable) {}

    async fn close(self: Box<Self>) {}
}

fn ended() -> MongoError {
    MongoError::Unavailable { doing: DOING.to_owned(), cause: "the server ended the stream".to_owned() }
}

struct Reader {
    watch: Watch,
    assembler: Assembler,
    sender: mpsc::Sender<MongoResult<Batch>>,
    /// A stream that starts at or before this time would end there again.
    invalidated_at: u64,
    /// In a row, with no reply between them.
    failures: u32,
}

impl Reader {
    async fn run(&mut self) -> MongoResult<std::convert::Infallible> {
        loop {
            match self.read_until_invalidated().await {
                Err(error @ MongoError::Unavailable { .. }) if self.failures < REOPENINGS => {
                    tracing::warn!("opening the change stream again: {error}");
                    self.failures += 1;
                    tokio::time::sleep(Duration::from_millis(100) * self.failures).await;
                }
                outcome => outcome?,
            }
            self.assembler.stop_replaying();
        }
    }

    async fn read_until_invalidated(&mut self) -> MongoResult<()> {
        // One tick early, so that a post-batch token beyond the start proves that the server has read that far.
        let start = self.assembler.next.log.saturating_sub(1).max(self.invalidated_at + 1);
        let (mut cursor, mut fragments) = (self.watch.open(start).await?, Fragments::default());
        let mut is_opening_reply = true;
        while let Some(batch) = cursor.try_next().await.doing(DOING)? {
            let reply = Bytes::copy_from_slice(batch.as_raw_document().as_bytes());
            drop(batch);
            let cursor = bson::RawDocument::from_bytes(&reply)?.get_document("cursor")?;
            let events = cursor.get_array("nextBatch").or_else(|_| cursor.get_array("firstBatch"))?;
            for event in events {
                let event = event?.as_document().ok_or(MongoError::Protocol("an event that is no document"))?;
                let Some(whole) = fragments.accept(reply.slice_ref(event.as_bytes()))? else { continue };
                if !self.accept(whole).await? {
                    return self.send().await;
                }
            }
            if !std::mem::take(&mut is_opening_reply) && fragments.is_empty() {
                self.failures = 0;
                let scanned = time_of_token(cursor.get_document("postBatchResumeToken")?.get_str("_data")?)?;
                // Another shard may still have an event of that very time.
                let is_complete = events.is_empty() && scanned > start && !self.watch.deployment.is_sharded;
                self.assembler.reached(scanned + u64::from(is_complete));
            }
            self.send().await?;
        }
        Err(ended())
    }

    /// Returns whether the stream goes on.
    async fn accept(&mut self, bytes: Bytes) -> MongoResult<bool> {
        let event = Event::read(&bytes)?;
        if event.operation == "invalidate" {
            self.invalidated_at = event.time;
            self.assembler.reached(event.time + 1);
            return Ok(false);
        }
        let lacks_document = event.operation == "update"
            && event.document.is_none()
            && self.watch.wants_documents
            && self.watch.has_images;
        let must_look_up =
            lacks_document && self.assembler.is_new(&event) && self.assembler.table(event.namespace).is_some();
        match if must_look_up { self.watch.look_up(&event).await? } else { None } {
            Some(document) => {
                let completed = with_field(&bytes, cstr!("fullDocument"), document.as_ref().into())?;
                self.assembler.push(&Event::read(&completed)?, &completed)?;
            }
            None => self.assembler.push(&event, &bytes)?,
        }
        if self.assembler.bytes >= BATCH_BYTES || !self.assembler.ready.is_empty() {
            self.send().await?;
        }
        Ok(true)
    }

    async fn send(&mut self) -> MongoResult<()> {
        self.assembler.cut();
        for batch in std::mem::take(&mut self.assembler.ready) {
            // A batch larger than usual waits until it has the room of several.
            let room = (batch.bytes / BATCH_BYTES).clamp(1, BATCHES_IN_FLIGHT);
            let permit = self.sender.reserve_many(room).await.ok().and_then(|mut permits| permits.next());
            permit.ok_or_else(ended)?.send(Ok(batch));
        }
        Ok(())
    }
}
