//! A connected replica set or sharded cluster, and its clock.

use std::io::Write;
use std::time::Duration;

use bson::{Document, RawDocument, RawDocumentBuf, Timestamp, doc};
use mongodb::Client;
use mongodb::options::{ClientOptions, CursorType, ReadPreference, SelectionCriteria, Tls};
use mongodb::raw_batch_cursor::RawBatchCursor;
use tempfile::NamedTempFile;

use crate::error::{Doing, MongoError, MongoResult};
use crate::url::MongoUrl;

const WIRE_VERSION_OF_7_0: i32 = 21;
/// How long the server waits for a change before it answers with none.
const AWAIT: Duration = Duration::from_millis(20);
/// With the server's limit of 16 MB, this bounds a reply.
const BATCH_DOCUMENTS: u32 = 5000;

#[derive(Clone)]
pub struct Deployment {
    pub client: Client,
    pub is_sharded: bool,
    /// The replica set's name, or `sharded`.
    pub name: String,
}

/// A cluster time as one number, which is how a position holds it.
pub fn to_log(time: Timestamp) -> u64 {
    u64::from(time.time) << 32 | u64::from(time.increment)
}

pub fn to_time(log: u64) -> Timestamp {
    Timestamp { time: (log >> 32) as u32, increment: log as u32 }
}

impl MongoUrl {
    /// Whether the deployment can be reached and logged in to.
    pub async fn answers(&self) -> bool {
        Deployment::connect(self).await.is_ok()
    }
}

impl Deployment {
    pub async fn connect(url: &MongoUrl) -> MongoResult<Self> {
        let mut options = ClientOptions::parse(url.connection.clone()).await.doing("connecting")?;
        options.app_name.get_or_insert_with(|| "tidegate".to_owned());
        options.server_selection_timeout.get_or_insert(Duration::from_secs(15));
        options.command_event_handler = url.watcher.clone().map(crate::commands::handler);
        // The driver takes only a path, which it reads as the client is made.
        let authorities = url.authorities.as_deref().map(temporary_file).transpose().map_err(MongoError::Scratch)?;
        if let (Some(file), Some(Tls::Enabled(tls))) = (&authorities, &mut options.tls) {
            tls.ca_file_path = Some(file.path().to_owned());
        }
        let mut this =
            Self { client: Client::with_options(options).doing("connecting")?, is_sharded: false, name: String::new() };
        let hello = this.ask("admin", doc! { "hello": 1 }, "connecting").await?;
        this.is_sharded = hello.get_str("msg").is_ok_and(|kind| kind == "isdbgrid");
        this.name =
            if this.is_sharded { "sharded" } else { hello.get_str("setName").map_err(|_| MongoError::Standalone)? }
                .to_owned();
        if hello.get_i32("maxWireVersion")? < WIRE_VERSION_OF_7_0 { Err(MongoError::TooOld) } else { Ok(this) }
    }

    fn read_preference(&self) -> SelectionCriteria {
        self.client.selection_criteria().cloned().unwrap_or(ReadPreference::Primary.into())
    }

    pub async fn ask(&self, database: &str, command: Document, doing: &str) -> MongoResult<RawDocumentBuf> {
        self.client
            .database(database)
            .run_command(command)
            .selection_criteria(self.read_preference())
            .as_raw()
            .await
            .doing(doing)
    }

    pub async fn cursor(
        &self,
        database: &str,
        command: Document,
        tails: bool,
        doing: &str,
    ) -> MongoResult<RawBatchCursor> {
        let database = self.client.database(database);
        let cursor =
            database.run_cursor_command(command).selection_criteria(self.read_preference()).batch_size(BATCH_DOCUMENTS);
        if tails { cursor.cursor_type(CursorType::TailableAwait).max_time(AWAIT) } else { cursor }
            .batch()
            .await
            .doing(doing)
    }

    /// One event to a reply, so that the server reads no further than the first.
    pub async fn tail_singly(&self, database: &str, command: Document, doing: &str) -> MongoResult<RawBatchCursor> {
        let database = self.client.database(database);
        let cursor = database.run_cursor_command(command).selection_criteria(self.read_preference()).batch_size(1);
        cursor.cursor_type(CursorType::TailableAwait).max_time(AWAIT).batch().await.doing(doing)
    }

    /// The time of the latest write that the server knows of.
    pub async fn now(&self) -> MongoResult<u64> {
        let hello = self.ask("admin", doc! { "hello": 1 }, "reading the cluster's time").await?;
        Ok(to_log(match self.is_sharded {
            true => hello.get_document("$clusterTime")?.get_timestamp("clusterTime")?,
            false => hello.get_document("lastWrite")?.get_document("opTime")?.get_timestamp("ts")?,
        }))
    }

    /// What tells this deployment from a new one of the same name, if this user may see it.
    pub async fn id(&self) -> Option<String> {
        let id = match self.is_sharded {
            true => {
                let reply = self.ask("config", doc! { "find": "version", "limit": 1 }, "").await.ok()?;
                first_of(&reply).ok()??.get_object_id("clusterId").ok()?
            }
            false => {
                let reply = self.ask("admin", doc! { "replSetGetConfig": 1 }, "").await.ok()?;
                reply.get_document("config").ok()?.get_document("settings").ok()?.get_object_id("replicaSetId").ok()?
            }
        };
        Some(id.to_hex())
    }
}

fn temporary_file(content: &[u8]) -> std::io::Result<NamedTempFile> {
    let mut file = NamedTempFile::new()?;
    file.write_all(content).map(|()| file)
}

/// The first document of a reply that opens a cursor.
pub fn first_of(reply: &RawDocument) -> MongoResult<Option<&RawDocument>> {
    Ok(reply.get_document("cursor")?.get_array("firstBatch")?.get_document(0).ok())
}

/// Sees every write up to `log`, and none that could be rolled back.
pub fn seeing(log: u64) -> Document {
    doc! { "level": "majority", "afterClusterTime": to_time(log) }
}
