//! The replication protocol's stream, which holds the slot and carries the acknowledgements.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::Duration;

use bytes::{Buf, Bytes};
use tidegate_core::Lsn;
use tokio::sync::{Mutex, Notify};
use tokio::time::{Instant, timeout};

use super::decoder::{Decoder, Yield};
use super::{DOING, ended, malformed};
use crate::connection::{Connector, Frames, Replication, Sql, Status, SystemIdentity, Writer, identifier, send_status};
use crate::error::{OBJECT_IN_USE, PostgresResult};
use crate::slot::{self, Patience};
use crate::state::State;

pub const STATUS_INTERVAL: Duration = Duration::from_millis(250);
/// How long the slot stays behind where the stream may not confirm anything.
const LONGEST_WITHHOLDING: Duration = Duration::from_secs(10);

/// Whether the server may choose any client, and so us, as a synchronous standby.
pub const TAKES_ANY_STANDBY: &str = "SELECT to_json(strpos(current_setting('synchronous_standby_names'), '*') > 0)";

/// The side that writes, shared by the tasks of one stream.
pub struct Feed {
    pub sql: Arc<Sql>,
    pub state: State,
    /// Absent for a temporary slot, which goes with its connection.
    server: Option<(Connector, SystemIdentity)>,
    writer: Mutex<Option<Writer>>,
    durable: AtomicU64,
    has_news: Notify,
    /// Nothing reads the stream, because its changes come by the catch-up route.
    is_parked: AtomicBool,
    /// As a synchronous standby, we would release commits that no real one has. The slot then moves between streams.
    may_confirm: AtomicBool,
    is_reopening_due: AtomicBool,
}

impl Feed {
    pub fn new(sql: Arc<Sql>, state: State) -> Self {
        let (writer, durable, has_news, is_parked, may_confirm, is_reopening_due) = Default::default();
        Self { sql, state, server: None, writer, durable, has_news, is_parked, may_confirm, is_reopening_due }
    }

    pub fn reopening_through(self, connector: Connector, identity: SystemIdentity) -> Self {
        Self { server: Some((connector, identity)), ..self }
    }

    /// These decide the indexes in positions, so they must never change.
    pub fn plugin_options(&self) -> [(&'static str, String); 3] {
        let names: Vec<_> = self.state.publications.iter().map(|publication| identifier(&publication.name)).collect();
        [("proto_version", "1".to_owned()), ("messages", "true".to_owned()), ("publication_names", names.join(","))]
    }

    pub async fn open(&self, mut connection: Replication, from: Lsn) -> PostgresResult<Frames> {
        let name = &self.state.slot;
        let options = self.plugin_options().map(|(option, value)| format!("{option} '{}'", value.replace('\'', "''")));
        let command = format!("START_REPLICATION SLOT {} LOGICAL {from} ({})", identifier(name), options.join(", "));
        let mut patience = Patience::new();
        while let Err(error) = connection.start_copy(&command, DOING).await {
            if error.has_code(OBJECT_IN_USE) { patience.wait_for(&self.sql, name).await? } else { return Err(error) }
        }
        // Now that the slot is ours, nobody can move it between this check and the first change.
        let (slot, _) = tokio::try_join!(slot::read(&self.sql, name), self.ask_whether_to_confirm())?;
        self.state.check_slot(slot.as_ref(), from, from)?;
        let (frames, writer) = connection.into_halves();
        *self.writer.lock().await = Some(writer);
        self.set_parked(false);
        Ok(frames)
    }

    /// Ends the stream, moves the slot up to what is durable, and starts another stream at `from`.
    pub async fn reopen(&self, from: Lsn) -> PostgresResult<Frames> {
        let (connector, identity) = self.server.as_ref().ok_or_else(ended)?;
        self.hang_up().await;
        self.is_reopening_due.store(false, Ordering::SeqCst);
        slot::advance(&self.sql, &self.state.slot, self.durable()).await?;
        self.open(connector.replication_to(identity).await?, from).await
    }

    pub fn is_reopening_due(&self) -> bool {
        self.is_reopening_due.load(Ordering::Relaxed)
    }

    /// The setting can change under a running stream.
    async fn ask_whether_to_confirm(&self) -> PostgresResult<bool> {
        let may_confirm = !self.sql.value::<bool>(TAKES_ANY_STANDBY, &[], DOING).await?;
        self.may_confirm.store(may_confirm, Ordering::SeqCst);
        Ok(may_confirm)
    }

    pub fn set_parked(&self, is_parked: bool) {
        self.is_parked.store(is_parked, Ordering::SeqCst);
    }

    pub fn acknowledge(&self, durable: Lsn) {
        self.durable.store(durable.0, Ordering::SeqCst);
        self.has_news.notify_one();
    }

    pub fn durable(&self) -> Lsn {
        Lsn(self.durable.load(Ordering::SeqCst))
    }

    pub async fn keep_server_informed(self: Arc<Self>) {
        let (mut confirmed, mut withheld_since) = (0, None);
        loop {
            drop(timeout(STATUS_INTERVAL, self.has_news.notified()).await);
            let durable = self.durable().0;
            // Status must go out on time, whatever the other connection is waiting for.
            let confirms = durable > confirmed
                && matches!(timeout(STATUS_INTERVAL, self.ask_whether_to_confirm()).await, Ok(Ok(true)));
            if confirms {
                withheld_since = None;
            } else if durable > confirmed && !self.may_confirm.load(Ordering::SeqCst) {
                withheld_since.get_or_insert_with(Instant::now);
            }
            if confirms || withheld_since.is_some() {
                confirmed = durable;
            }
            if withheld_since.take_if(|since| since.elapsed() >= LONGEST_WITHHOLDING).is_some() {
                self.is_reopening_due.store(self.server.is_some(), Ordering::SeqCst);
            }
            if let Some(writer) = self.writer.lock().await.as_mut() {
                // The reader reports a broken connection.
                drop(send_status(writer, Status { durable, confirms, is_last: false }).await);
            }
        }
    }

    /// Sends the last acknowledgement.
    pub async fn hang_up(&self) {
        let Some(mut writer) = self.writer.lock().await.take() else { return };
        let status =
            Status { durable: self.durable().0, confirms: self.may_confirm.load(Ordering::SeqCst), is_last: true };
        if send_status(&mut writer, status).await.is_ok() && self.is_parked.load(Ordering::SeqCst) {
            // Closing a socket with unread data resets it, and the server would never see what was just sent.
            drop(slot::read_when_free(&self.sql, &self.state.slot).await);
        }
    }
}

pub enum Payload {
    /// The server has decoded up to here.
    Reached(u64),
    Message(u64, Bytes),
    Nothing,
}

#[inline]
pub fn payload(tag: u8, mut body: Bytes) -> PostgresResult<Payload> {
    match tag {
        b'd' => {}
        b'c' | b'C' => return Err(ended()),
        _ => return Ok(Payload::Nothing),
    }
    match body.try_get_u8().ok().zip(body.try_get_u64().ok()) {
        Some((b'k', lsn)) => Ok(Payload::Reached(lsn)),
        Some((b'w', lsn)) if body.len() > 16 => {
            // The log's end and the server's clock.
            body.advance(16);
            Ok(Payload::Message(lsn, body))
        }
        _ => Err(malformed()),
    }
}

/// Stops between two transactions: when the stream is to be reopened, or having read `bytes` and got further.
pub async fn read(feed: &Feed, frames: &mut Frames, decoder: &mut Decoder, mut bytes: u64) -> PostgresResult<Yield> {
    let (start, mut messages) = (decoder.assembler.boundary(), 0);
    loop {
        while let Some((tag, body)) = frames.buffered(DOING)? {
            match payload(tag, body)? {
                Payload::Reached(lsn) => decoder.assembler.reached(lsn),
                Payload::Message(lsn, body) => {
                    (messages, bytes) = (messages + 1, bytes.saturating_sub(body.len() as u64));
                    decoder.accept(lsn, body).await?;
                }
                Payload::Nothing => continue,
            }
            if decoder.assembler.is_between_transactions()
                && (bytes == 0 && decoder.assembler.boundary() > start || feed.is_reopening_due())
            {
                decoder.send().await?;
                return Ok(Yield { messages, log_bytes: decoder.assembler.boundary() - start });
            }
        }
        decoder.send().await?;
        frames.gather(DOING).await?;
    }
}
