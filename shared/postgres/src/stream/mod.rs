//! The stream of changes: one task reads and decodes, another keeps the server informed.
//!
//! They are apart so that status goes out on time however slow the target is, and both end with the stream.

mod assembler;
mod catch_up;
mod completion;
mod decoder;
mod feed;
#[cfg(test)]
mod fuzz;
mod later_names;
mod namesakes;
mod pgoutput;
mod recheck;
mod relations;
mod toast;

use std::convert::Infallible;
use std::sync::Arc;

use async_trait::async_trait;
use tidegate_core::{Batch, ChangeStream, Durable, Lsn, Result, StreamRequest};
use tokio::sync::mpsc;
use tokio_util::task::AbortOnDropHandle;

use self::assembler::Assembler;
pub use self::catch_up::CatchUp;
use self::completion::Completion;
use self::decoder::{BATCHES_IN_FLIGHT, Decoder, Delivery};
use self::feed::STATUS_INTERVAL;
pub use self::feed::{Feed, TAKES_ANY_STANDBY};
pub use self::recheck::find_again;
pub use self::relations::Relations;
use crate::connection::{Frames, Replication};
use crate::error::{PostgresError, PostgresResult};
use crate::trail::Trail;

const DOING: &str = "reading the log";

pub struct Stream {
    deliveries: mpsc::Receiver<Delivery>,
    feed: Arc<Feed>,
    reader: AbortOnDropHandle<()>,
    _reporter: AbortOnDropHandle<()>,
}

pub async fn start(
    connection: Replication,
    feed: Feed,
    relations: Relations,
    request: &StreamRequest<'_>,
    catch_up: Option<CatchUp>,
    trail: Option<Trail>,
) -> PostgresResult<Stream> {
    let feed = Arc::new(feed);
    let frames = feed.open(connection, Lsn(request.from.log)).await?;
    let (sender, deliveries) = mpsc::channel(BATCHES_IN_FLIGHT);
    let completion = Completion::new(&feed, request.whole_rows_before.clone(), &relations.options);
    let assembler = Assembler::new(request.from.clone()).after(feed.state.partly_sent);
    let mut decoder = Decoder::new(assembler, relations, completion, trail, sender);
    let readers_feed = feed.clone();
    let reader = AbortOnDropHandle::new(tokio::spawn(async move {
        let Err(error) = read(&readers_feed, frames, &mut decoder, catch_up).await;
        decoder.fail(error).await;
    }));
    let _reporter = AbortOnDropHandle::new(tokio::spawn(feed.clone().keep_server_informed()));
    Ok(Stream { deliveries, feed, reader, _reporter })
}

async fn read(
    feed: &Feed,
    mut frames: Frames,
    decoder: &mut Decoder,
    mut catch_up: Option<CatchUp>,
) -> PostgresResult<Infallible> {
    loop {
        let bytes = catch_up.as_mut().map_or(u64::MAX, CatchUp::bytes_before_next_look);
        let streamed = feed::read(feed, &mut frames, decoder, bytes).await?;
        if feed.is_reopening_due() {
            frames = feed.reopen(Lsn(decoder.assembler.boundary())).await?;
        } else if let Some(catch_up) = &mut catch_up
            && let Some(later) = catch_up.take_turn(feed, decoder, streamed).await?
        {
            frames = later;
        }
    }
}

#[async_trait]
impl ChangeStream for Stream {
    async fn next(&mut self) -> Result<Batch> {
        loop {
            match self.deliveries.recv().await.ok_or_else(ended)? {
                Delivery::Batch(batch) => return Ok(batch),
                Delivery::Failure(error) => return Err(error.into()),
                Delivery::Question(answer) => _ = answer.send(()),
            }
        }
    }

    fn acknowledge(&mut self, durable: &Durable) {
        self.feed.acknowledge(Lsn(durable.position().log));
    }

    async fn close(self: Box<Self>) {
        self.reader.abort();
        drop(tokio::time::timeout(STATUS_INTERVAL, self.feed.hang_up()).await);
    }
}

fn ended() -> PostgresError {
    PostgresError::ConnectionLost { doing: DOING.to_owned(), cause: "the server ended the stream".to_owned() }
}

fn malformed() -> PostgresError {
    PostgresError::Protocol("a malformed replication message".into())
}
