//! The change stream.
//!
//! It always starts at a cluster time and drops the events whose tokens sort before the position. Handing the token to
//! the server would be the usual way, but the server refuses it after a change of filter, after an invalidation, and
//! when a large event's document has shrunk since.

mod assembler;
mod respelling;
mod watch;

use std::collections::HashSet;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use bytes::Bytes;
use futures_util::StreamExt;
use mongodb::raw_batch_cursor::RawBatchCursor;
use tidegate_core::retry::{self, Backoff};
use tidegate_core::{Batch, ChangeStream, Durable, Result, TableName};
use tokio::sync::mpsc;
use tokio_util::task::AbortOnDropHandle;

pub use self::assembler::Assembler;
pub use self::watch::Watch;
use crate::error::{Doing, MongoError, MongoResult};
use crate::event::{Event, Fragments};
use crate::images;
use crate::options::UpdateDocument;
use crate::reply::Reply;

const DOING: &str = "watching for changes";
const BATCH_BYTES: usize = 512 << 10;
const BATCHES_IN_FLIGHT: usize = 8;
const LONGEST_GATHERING: Duration = Duration::from_millis(100);

pub struct Stream {
    batches: mpsc::Receiver<MongoResult<Batch>>,
    _reader: AbortOnDropHandle<()>,
}

pub fn start(watch: Watch, assembler: Assembler) -> Stream {
    let (sender, batches) = mpsc::channel(BATCHES_IN_FLIGHT);
    let mut reader = Reader {
        watch,
        assembler,
        sender,
        lacking_images: HashSet::new(),
        invalidated_at: 0,
        reopenings: retry::RECONNECT.start(),
        sent_at: Instant::now(),
    };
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

/// Asks for the next reply as soon as this one is taken, so that the server never waits for our work on it.
fn fetch_ahead(mut cursor: RawBatchCursor) -> (mpsc::Receiver<MongoResult<Bytes>>, AbortOnDropHandle<()>) {
    let (sender, replies) = mpsc::channel(1);
    let task = tokio::spawn(async move {
        while let Ok(room) = sender.reserve().await
            && let Some(reply) = cursor.next().await
        {
            room.send(reply.doing(DOING).map(|reply| Bytes::copy_from_slice(reply.as_raw_document().as_bytes())));
        }
    });
    (replies, AbortOnDropHandle::new(task))
}

struct Reader {
    watch: Watch,
    assembler: Assembler,
    sender: mpsc::Sender<MongoResult<Batch>>,
    /// The collections that the log has named for a missing post-image.
    lacking_images: HashSet<TableName>,
    /// A stream that starts at or before this time would end there again.
    invalidated_at: u64,
    /// Counts failures in a row, with no reply between them.
    reopenings: Backoff,
    sent_at: Instant,
}

impl Reader {
    async fn run(&mut self) -> MongoResult<std::convert::Infallible> {
        loop {
            match self.read_until_invalidated().await {
                // Once the window has let go, a warning could come after its report.
                Err(error @ MongoError::Unavailable { .. })
                    if !self.reopenings.is_spent() && !self.sender.is_closed() =>
                {
                    tracing::warn!("opening the change stream again: {error}");
                    self.reopenings.pause().await;
                }
                outcome => outcome?,
            }
            self.assembler.stop_replaying();
        }
    }

    async fn read_until_invalidated(&mut self) -> MongoResult<()> {
        // One tick early, so that a post-batch token beyond the start proves that the server has read that far.
        let start = self.assembler.next.log.saturating_sub(1).max(self.invalidated_at + 1);
        let (mut replies, _fetcher) = fetch_ahead(self.watch.open(start).await?);
        // Only now: a cursor does not outlive its server, whereas any new connection may reach a restored one.
        if let Some(last) = self.assembler.last_event {
            last.confirm(&self.watch.deployment, &self.watch.scope, self.assembler.next.log).await?;
        }
        let mut fragments = Fragments::default();
        let mut is_opening_reply = true;
        while let Some(bytes) = replies.recv().await.transpose()? {
            let reply = Reply::read(bson::RawDocument::from_bytes(&bytes)?)?;
            for event in reply.events() {
                let Some(whole) = fragments.accept(bytes.slice_ref(event?))? else { continue };
                if !self.accept(whole).await? {
                    return self.send().await;
                }
            }
            if !std::mem::take(&mut is_opening_reply) && fragments.is_empty() {
                self.reopenings = retry::RECONNECT.start();
                self.assembler.reached(reply.open_from(start, &self.watch.deployment)?);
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
        let mut completed = None;
        if let Some(table) = self.assembler.table(event.namespace).filter(|_| self.assembler.is_new(&event)) {
            // A collection that was empty or absent gets its columns before its first row.
            if event.document.is_some() && self.assembler.awaits_columns(&table) {
                self.assembler
                    .set_columns(&table, &self.watch.sampler.columns(&self.watch.deployment, &table.name).await?);
            }
            completed = self.watch.complete(&event, &bytes).await?;
            let needs_image = self.watch.update_document == UpdateDocument::PostImage && event.operation == "update";
            if needs_image && event.document.is_none() && self.lacking_images.insert(table.name.clone()) {
                images::warn_of_missing(&table.name);
            }
        }
        match &completed {
            Some(completed) => self.push(&Event::read(completed)?, completed)?,
            None => self.push(&event, &bytes)?,
        }
        // Lookups can be slow, and a window must see progress before its deadline.
        let has_waited = event.document.is_none() && self.sent_at.elapsed() > LONGEST_GATHERING;
        if has_waited || self.assembler.bytes >= BATCH_BYTES || !self.assembler.ready.is_empty() {
            self.send().await?;
        }
        Ok(true)
    }

    fn push(&mut self, event: &Event<'_>, bytes: &Bytes) -> MongoResult<()> {
        let Some(id) = respelling::new_id(event)? else { return self.assembler.push(event, bytes) };
        respelling::split(event, bytes, &id)?.iter().try_for_each(|part| self.assembler.push(&Event::read(part)?, part))
    }

    async fn send(&mut self) -> MongoResult<()> {
        self.assembler.cut();
        self.sent_at = Instant::now();
        for batch in std::mem::take(&mut self.assembler.ready) {
            // A batch larger than usual waits until it has the room of several.
            let room = (batch.bytes / BATCH_BYTES).clamp(1, BATCHES_IN_FLIGHT);
            let permit = self.sender.reserve_many(room).await.ok().and_then(|mut permits| permits.next());
            permit.ok_or_else(ended)?.send(Ok(batch));
        }
        Ok(())
    }
}
