//! Turns pgoutput's messages into batches for the window, whichever route brought them.

use bytes::Bytes;
use tidegate_core::{Batch, Class, Fault, Operation};
use tokio::sync::{mpsc, oneshot};

use super::assembler::Assembler;
use super::completion::Completion;
use super::namesakes::Namesakes;
use super::pgoutput::{self, Message};
use super::relations::{Described, Relations};
use super::{ended, malformed};
use crate::encoding::Transcoder;
use crate::error::{INVALID_BYTES, INVALID_TEXT, PostgresError, PostgresResult, UNTRANSLATABLE};
use crate::trail::Trail;

const BATCH_BYTES: usize = 512 << 10;
/// With `BATCH_BYTES`, bounds what waits for the target.
pub const BATCHES_IN_FLIGHT: usize = 4;
/// About what either route wraps a message in.
const ENVELOPE_BYTES: usize = 25;

pub enum Delivery {
    Batch(Batch),
    Failure(PostgresError),
    /// Answered when the window has taken all that came before, and wants more.
    Question(oneshot::Sender<()>),
}

pub struct Decoder {
    pub assembler: Assembler,
    relations: Relations,
    completion: Completion,
    namesakes: Namesakes,
    trail: Option<Trail>,
    transcoder: Option<Transcoder>,
    just_described: Vec<u32>,
    sender: mpsc::Sender<Delivery>,
}

/// How much a stretch of the log had for us.
#[derive(Clone, Copy, Default)]
pub struct Yield {
    pub messages: u64,
    pub log_bytes: u64,
}

impl Decoder {
    pub fn new(
        assembler: Assembler,
        relations: Relations,
        completion: Completion,
        trail: Option<Trail>,
        sender: mpsc::Sender<Delivery>,
    ) -> Self {
        let transcoder = Transcoder::for_database(&relations.sql);
        let namesakes = Namesakes::new(relations.sql.clone());
        Self { assembler, relations, completion, namesakes, trail, transcoder, just_described: Vec::new(), sender }
    }

    pub async fn accept(&mut self, lsn: u64, message: Bytes) -> PostgresResult<()> {
        self.assembler.count_bytes(ENVELOPE_BYTES + message.len());
        let message = match &mut self.transcoder {
            Some(transcoder) => Box::pin(transcoded(message, transcoder)).await?,
            None => pgoutput::decode(message).ok_or_else(malformed)?,
        };
        match message {
            Message::Relation(relation) => {
                let xid = self.assembler.open_transaction()?;
                let described = self.relations.describe(&relation, xid).await?;
                if let Some(described) = &described
                    && self.relations.has_outdated_the_last_look(&described.schema, xid).await?
                {
                    self.assembler.ask_for_a_look();
                }
                let is_doubtful = |it: &&Described| {
                    it.has_passing_key && !it.is_append_only || self.relations.may_mistake_a_column(&it.schema, xid)
                };
                self.assembler.reload(described.as_ref().filter(is_doubtful).map(|it| it.schema.name.clone()));
                // An archive keeps its rows as they arrived.
                let mirrored = described.as_ref().filter(|it| !it.is_append_only && !is_doubtful(it));
                let namesakes = mirrored.map(|it| self.relations.possible_namesakes(&it.schema));
                self.namesakes.doubt(relation.oid, namesakes.unwrap_or_default());
                self.assembler.keep_only_inserts(relation.oid, described.as_ref().is_some_and(|it| it.is_append_only));
                self.assembler.define(relation.oid, described.map(|it| it.schema));
                self.just_described.push(relation.oid);
            }
            Message::Ignored => {}
            message => {
                // The server describes a partition right after the table through which it publishes the next row.
                if let (&[.., root, partition], Message::Row { table, .. }) = (&self.just_described[..], &message)
                    && *table == root
                    && !self.relations.was_found_under(root, partition)
                {
                    let home = self.relations.home_of(partition);
                    self.assembler.note_stray(self.relations.stray(partition, root, home.clone()));
                    home.into_iter().for_each(|table| self.assembler.note_rows_of(table, root));
                }
                self.just_described.clear();
                if let Some((trail, commit)) = self.trail.as_ref().zip(message.begun()) {
                    trail.push(commit);
                }
                if let Message::Truncate { tables } = &message {
                    self.completion.note_truncate(tables);
                }
                if let Some(change) = self.assembler.push(lsn, message)?
                    && (self.completion.has_work(change) || self.namesakes.has_doubts())
                {
                    let is_misleading = unless_held(self.namesakes.may_mislead(change).await)?.unwrap_or(true);
                    let bytes = unless_held(self.completion.accept(change).await)?;
                    let unexplained = (is_misleading || bytes.is_none()).then(|| change.table.name.clone());
                    self.assembler.reload(unexplained);
                    self.assembler.count_bytes(bytes.unwrap_or(0));
                }
            }
        }
        if self.assembler.bytes() >= BATCH_BYTES { self.send().await } else { Ok(()) }
    }

    pub async fn send(&mut self) -> PostgresResult<()> {
        self.completion.hold(self.assembler.take());
        while let Some(batch) = self.completion.release(self.assembler.boundary()).await? {
            // A batch larger than usual takes the room of several.
            let room = (batch.bytes / BATCH_BYTES).clamp(1, BATCHES_IN_FLIGHT);
            let permit = self.sender.reserve_many(room).await.ok().and_then(|mut permits| permits.next());
            permit.ok_or_else(ended)?.send(Delivery::Batch(batch));
        }
        Ok(())
    }

    pub async fn wait_until_more_is_wanted(&mut self) -> PostgresResult<()> {
        let (question, answer) = oneshot::channel();
        drop(self.sender.send(Delivery::Question(question)).await);
        answer.await.map_err(|_| ended())
    }

    pub async fn fail(self, error: PostgresError) {
        drop(self.sender.send(Delivery::Failure(error)).await);
    }
}

/// `None` if a row cannot be looked up for a cause that reading its table again will get past, or report: a lock, a missing
/// grant, a bad byte, or a key whose enum or composite type has been altered since.
fn unless_held<T>(looked_up: PostgresResult<T>) -> PostgresResult<Option<T>> {
    let is_of_one_table = |error: &PostgresError| {
        [INVALID_TEXT, INVALID_BYTES, UNTRANSLATABLE].iter().any(|code| error.has_code(code))
            || error.to_error().is(Class::Held)
    };
    match looked_up {
        Err(error) if is_of_one_table(&error) => Ok(None),
        other => other.map(Some),
    }
}

async fn transcoded(message: Bytes, transcoder: &mut Transcoder) -> PostgresResult<Message> {
    let mut names = Vec::new();
    pgoutput::decode_with(message.clone(), &mut |name| {
        names.push(name);
        String::new()
    });
    transcoder.learn(&names.iter().map(|name| &name[..]).collect::<Vec<_>>()).await?;
    let naming = &mut |name: Bytes| String::from_utf8_lossy(&transcoder.text(&name)).into_owned();
    let mut message = pgoutput::decode_with(message, naming).ok_or_else(malformed)?;
    let rows = match &mut message {
        Message::Row { operation: Operation::Insert(row) | Operation::Delete(row), .. } => [Some(row), None],
        Message::Row { operation: Operation::Update { before, after }, .. } => [before.as_mut(), Some(after)],
        _ => [None, None],
    };
    for row in rows.into_iter().flatten() {
        transcoder.row(row).await?;
    }
    Ok(message)
}
