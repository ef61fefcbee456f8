//! The replication stream: one task reads and decodes, another keeps the server informed.
//!
//! They are apart so that status goes out on time however slow the target is, and both end with the stream.

mod assembler;
mod pgoutput;
mod relations;
mod toast;

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use bytes::{Buf, Bytes};
use tidegate_core::{Batch, ChangeStream, Durable, Lsn, Result, StreamRequest};
use tokio::sync::{mpsc, watch};
use tokio_util::task::AbortOnDropHandle;

use self::assembler::Assembler;
use self::pgoutput::Message;
pub use self::relations::Relations;
use self::toast::UnchangedValues;
use crate::connection::{Frames, Replication, Sql, identifier, send_status};
use crate::error::{OBJECT_IN_USE, PostgresError, PostgresResult};
use crate::slot::Patience;
use crate::state::State;

const DOING: &str = "reading the log";
const BATCH_BYTES: usize = 512 << 10;
/// With `BATCH_BYTES`, bounds what waits for the target.
const BATCHES_IN_FLIGHT: usize = 4;
const STATUS_INTERVAL: Duration = Duration::from_millis(250);

pub struct Stream {
    batches: mpsc::Receiver<PostgresResult<Batch>>,
    durable: watch::Sender<u64>,
    _reader: AbortOnDropHandle<()>,
    reporter: AbortOnDropHandle<()>,
}

pub async fn start(
    mut connection: Replication,
    sql: Arc<Sql>,
    state: &State,
    relations: Relations,
    request: &StreamRequest<'_>,
) -> PostgresResult<Stream> {
    let publications: Vec<_> = state.publications.iter().map(|publication| identifier(&publication.name)).collect();
    // These options decide the indexes in positions, so they must never change.
    let command = format!(
        "START_REPLICATION SLOT {} LOGICAL {} (proto_version '1', messages 'true', publication_names '{}')",
        identifier(&state.slot),
        Lsn(request.from.log),
        publications.join(",").replace('\'', "''"),
    );
    let mut patience = Patience::new();
    while let Err(error) = connection.start_copy(&command, DOING).await {
        if error.has_code(OBJECT_IN_USE) { patience.wait_for(&sql, &state.slot).await? } else { return Err(error) }
    }
    // Now that the slot is ours, nobody can move it between this check and the first change.
    let (slot, from) = (crate::slot::read(&sql, &state.slot).await?, Lsn(request.from.log));
    state.check_slot(slot.as_ref(), from, from)?;

    let (frames, mut writer) = connection.into_halves();
    let (durable, mut acknowledged) = watch::channel(0);
    let reporter = tokio::spawn(async move {
        loop {
            let is_last = matches!(tokio::time::timeout(STATUS_INTERVAL, acknowledged.changed()).await, Ok(Err(_)));
            let lsn = *acknowledged.borrow_and_update();
            // The reader reports a broken connection.
            if send_status(&mut writer, lsn, is_last).await.is_err() || is_last {
                break;
            }
        }
    });
    let (sender, batches) = mpsc::channel(BATCHES_IN_FLIGHT);
    let mut decoder = Decoder {
        assembler: Assembler::new(request.from.clone()),
        unchanged: UnchangedValues::new(sql, request.whole_rows_before.clone(), relations.options.fills_unchanged),
        relations,
        just_described: None,
        sender,
    };
    let reader = tokio::spawn(async move {
        let Err(error) = decoder.run(frames).await;
        drop(decoder.sender.send(Err(error)).await);
    });
    Ok(Stream { batches, durable, _reader: AbortOnDropHandle::new(reader), reporter: AbortOnDropHandle::new(reporter) })
}

#[async_trait]
impl ChangeStream for Stream {
    async fn next(&mut self) -> Result<Batch> {
        Ok(self.batches.recv().await.unwrap_or_else(|| Err(ended()))?)
    }

    fn acknowledge(&mut self, durable: &Durable) {
        self.durable.send_replace(durable.position().log);
    }

    async fn close(self: Box<Self>) {
        drop(self.durable);
        drop(tokio::time::timeout(STATUS_INTERVAL, self.reporter).await);
    }
}

fn ended() -> PostgresError {
    PostgresError::ConnectionLost { doing: DOING.to_owned(), cause: "the server ended the stream".to_owned() }
}

struct Decoder {
    assembler: Assembler,
    relations: Relations,
    unchanged: UnchangedValues,
    just_described: Option<u32>,
    sender: mpsc::Sender<PostgresResult<Batch>>,
}

impl Decoder {
    async fn run(&mut self, mut frames: Frames) -> PostgresResult<std::convert::Infallible> {
        loop {
            while let Some((tag, body)) = frames.buffered(DOING)? {
                match tag {
                    b'd' => self.accept(body).await?,
                    b'c' | b'C' => return Err(ended()),
                    _ => {}
                }
                if self.assembler.bytes() >= BATCH_BYTES {
                    self.send().await?;
                }
            }
            self.send().await?;
            frames.gather(DOING).await?;
        }
    }

    async fn accept(&mut self, mut body: Bytes) -> PostgresResult<()> {
        let malformed = || PostgresError::Protocol("a malformed replication message".into());
        self.assembler.count_bytes(body.len());
        let (kind, lsn) = body.try_get_u8().ok().zip(body.try_get_u64().ok()).ok_or_else(malformed)?;
        match kind {
            b'k' => self.assembler.reached(lsn),
            b'w' if body.len() > 16 => {
                // The log's end and the server's clock.
                body.advance(16);
                match pgoutput::decode(body).ok_or_else(malformed)? {
                    Message::Relation(relation) => {
                        self.assembler.define(relation.oid, self.relations.describe(&relation).await?);
                        if let Some(root) = self.just_described.replace(relation.oid) {
                            self.assembler.reload(self.relations.table_left_by(relation.oid, root).await?);
                        }
                    }
                    Message::Ignored => {}
                    message => {
                        self.just_described = None;
                        let Some(change) = self.assembler.push(lsn, message)? else { return Ok(()) };
                        if self.unchanged.are_wanted(change) {
                            let bytes = self.unchanged.complete(change).await?;
                            self.assembler.count_bytes(bytes);
                        }
                    }
                }
            }
            _ => return Err(malformed()),
        }
        Ok(())
    }

    async fn send(&mut self) -> PostgresResult<()> {
        for batch in self.assembler.take() {
            // A batch larger than usual takes the room of several.
            let room = (batch.bytes / BATCH_BYTES).clamp(1, BATCHES_IN_FLIGHT);
            let permit = self.sender.reserve_many(room).await.ok().and_then(|mut permits| permits.next());
            permit.ok_or_else(ended)?.send(Ok(batch));
        }
        Ok(())
    }
}
