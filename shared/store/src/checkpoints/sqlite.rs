//! Checkpoints in a SQLite file, which any number of local processes may share.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use async_trait::async_trait;
use chrono::{DateTime, Utc};
use rusqlite::{Connection, ErrorCode, OptionalExtension, TransactionBehavior, params};
use tidegate_core::{CheckpointStore, ErrorKind, Lease, LeaseLost, Result, Save, StoredCheckpoint, fault, faults};

use crate::blocking;

const VERSION: u32 = 1;
const SCHEMA: &str = "
    BEGIN IMMEDIATE;
    CREATE TABLE IF NOT EXISTS checkpoints (
        pipeline TEXT PRIMARY KEY, epoch INTEGER NOT NULL, holder TEXT NOT NULL, leased_until INTEGER NOT NULL,
        saves INTEGER NOT NULL, document TEXT, requests TEXT);
    CREATE TABLE IF NOT EXISTS tables (pipeline TEXT, name TEXT, document TEXT NOT NULL, PRIMARY KEY (pipeline, name));
    PRAGMA user_version = 1;
    COMMIT";

faults! {
    pub enum SqliteError {
        Failed { path: String, cause: rusqlite::Error } => {
            let (kind, remedy) = meaning(cause);
            fault!("checkpoint.sqlite", kind, "cannot use the checkpoint file {path}: {cause}", "{remedy}")
        },

        NoFolder { path: String, cause: std::io::Error } => fault!("checkpoint.no_folder", Stop,
            "cannot create the folder of the checkpoint file {path}: {cause}", "Check --checkpoint"),

        Newer { path: String, version: u32 } => fault!("checkpoint.newer_version", Stop,
            "the checkpoint file {path} has format version {version}, and this tidegate knows {VERSION}",
            "Upgrade tidegate"),
    }
}

fn meaning(cause: &rusqlite::Error) -> (ErrorKind, &'static str) {
    use ErrorKind::{Stop, Transient};
    match cause.sqlite_error_code() {
        Some(ErrorCode::DiskFull) => (Transient, "The disk is full. Nothing is lost; free some space and run again"),
        Some(ErrorCode::DatabaseBusy) => (Transient, "A stopped process holds its lock; end it"),
        _ => (Stop, "Check that --checkpoint names a SQLite file that can be written, on a disk with space"),
    }
}

pub struct Sqlite {
    path: PathBuf,
    connection: Arc<Mutex<Option<Connection>>>,
}

impl Sqlite {
    /// Creates nothing until the first lease.
    pub fn new(path: &Path) -> Self {
        Self { path: std::path::absolute(path).unwrap_or_else(|_| path.to_owned()), connection: Arc::default() }
    }

    async fn with<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Connection) -> rusqlite::Result<T> + Send + 'static,
    ) -> Result<T> {
        let (path, connection) = (self.path.clone(), self.connection.clone());
        let outcome = blocking(move || {
            let mut slot = connection.lock().unwrap_or_else(PoisonError::into_inner);
            let connection = match &mut *slot {
                Some(connection) => connection,
                empty => empty.insert(open(&path)?),
            };
            work(connection).map_err(|cause| SqliteError::Failed { path: path.display().to_string(), cause })
        });
        Ok(outcome.await?)
    }

    /// Runs a write that returns whether the lease was still ours.
    async fn fenced(
        &self,
        lease: &Lease,
        write: impl FnOnce(&mut Connection, &str, i64) -> rusqlite::Result<bool> + Send + 'static,
    ) -> Result<()> {
        let Lease { pipeline, epoch } = lease.clone();
        let is_ours = self.with(move |connection| write(connection, &pipeline, epoch as i64)).await?;
        if is_ours { Ok(()) } else { Err(LeaseLost(lease.pipeline.clone()).into()) }
    }
}

fn open(file: &Path) -> Result<Connection, SqliteError> {
    let path = file.display().to_string();
    file.parent()
        .map_or(Ok(()), std::fs::create_dir_all)
        .map_err(|cause| SqliteError::NoFolder { path: path.clone(), cause })?;
    let prepare = || {
        let connection = Connection::open(file)?;
        connection.busy_timeout(Duration::from_secs(5))?;
        connection.pragma_update(None, "synchronous", "FULL")?;
        // What a checkpoint held before a column rule came must not stay in the file's free pages.
        connection.pragma_update(None, "secure_delete", "ON")?;
        let version: u32 = connection.pragma_query_value(None, "user_version", |row| row.get(0))?;
        if version == 0 {
            // With a write-ahead log a frozen reader blocks nobody. If two switch at once, one is refused, harmlessly.
            drop(connection.pragma_update(None, "journal_mode", "WAL"));
            connection.execute_batch(SCHEMA)?;
        }
        Ok((connection, version))
    };
    match prepare() {
        Ok((connection, ..=VERSION)) => Ok(connection),
        Ok((_, version)) => Err(SqliteError::Newer { path, version }),
        Err(cause) => Err(SqliteError::Failed { path, cause }),
    }
}

fn stored(row: &rusqlite::Row<'_>) -> rusqlite::Result<StoredCheckpoint> {
    let leased_until = DateTime::from_timestamp_millis(row.get(1)?).filter(|until| until.timestamp() > 0);
    Ok(StoredCheckpoint {
        epoch: row.get::<_, i64>(0)? as u64,
        leased_until,
        document: row.get(2)?,
        requests: row.get(3)?,
    })
}

#[async_trait]
impl CheckpointStore for Sqlite {
    fn address(&self) -> String {
        self.path.display().to_string()
    }

    async fn acquire(
        &self,
        pipeline: &str,
        holder: &str,
        now: DateTime<Utc>,
        until: DateTime<Utc>,
    ) -> Result<Option<StoredCheckpoint>> {
        let statement = "
            INSERT INTO checkpoints VALUES (?1, 1, ?2, ?4, 0, NULL, NULL)
            ON CONFLICT DO UPDATE SET epoch = epoch + 1, holder = ?2, leased_until = ?4, saves = 0
            WHERE leased_until <= ?3 OR holder = ?2
            RETURNING epoch, leased_until, document, requests";
        let unreleased =
            "SELECT leased_until FROM checkpoints WHERE pipeline = ?1 AND holder != ?2 AND leased_until > 0";
        let values = (pipeline.to_owned(), holder.to_owned(), now.timestamp_millis(), until.timestamp_millis());
        self.with(move |connection| {
            // RETURNING gives its row before the write is durable, so only an explicit commit reports a full disk.
            let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
            let earlier = transaction.query_row(unreleased, (&values.0, &values.1), |row| row.get(0)).optional()?;
            let leased_until = earlier.and_then(DateTime::from_timestamp_millis);
            let acquired = transaction.query_row(statement, values, stored).optional()?;
            transaction.commit().map(|()| acquired.map(|acquired| StoredCheckpoint { leased_until, ..acquired }))
        })
        .await
    }

    async fn renew(&self, lease: &Lease, until: DateTime<Utc>) -> Result<()> {
        let statement =
            "UPDATE checkpoints SET leased_until = ?3 WHERE pipeline = ?1 AND epoch = ?2 AND leased_until > 0";
        self.fenced(lease, move |connection, pipeline, epoch| {
            Ok(connection.execute(statement, params![pipeline, epoch, until.timestamp_millis()])? == 1)
        })
        .await
    }

    async fn save(&self, lease: &Lease, save: Save<'_>) -> Result<()> {
        let statement = "
            UPDATE checkpoints SET saves = ?3, document = ?4, leased_until = iif(?5, 0, leased_until),
                                   requests = iif(?4 IS NULL, NULL, requests)
            WHERE pipeline = ?1 AND epoch = ?2 AND saves <= ?3";
        let (number, document, release) = (save.number as i64, save.document.map(str::to_owned), save.release);
        self.fenced(lease, move |connection, pipeline, epoch| {
            Ok(connection.execute(statement, params![pipeline, epoch, number, document, release])? == 1)
        })
        .await
    }

    async fn read(&self, pipeline: &str) -> Result<Option<StoredCheckpoint>> {
        if !self.path.exists() {
            return Ok(None);
        }
        let (query, pipeline) = (
            "SELECT epoch, leased_until, document, requests FROM checkpoints WHERE pipeline = ?1",
            pipeline.to_owned(),
        );
        self.with(move |connection| connection.query_row(query, [pipeline], stored).optional()).await
    }

    async fn swap_requests(&self, pipeline: &str, old: Option<&str>, new: &str) -> Result<bool> {
        let statement =
            "UPDATE checkpoints SET requests = ?3 WHERE pipeline = ?1 AND document NOT NULL AND requests IS ?2";
        let values = (pipeline.to_owned(), old.map(str::to_owned), new.to_owned());
        self.with(move |connection| Ok(connection.execute(statement, values)? == 1)).await
    }

    async fn tables(&self, pipeline: &str) -> Result<Vec<String>> {
        let (query, pipeline) = ("SELECT document FROM tables WHERE pipeline = ?1 ORDER BY name", pipeline.to_owned());
        self.with(move |connection| connection.prepare(query)?.query_map([pipeline], |row| row.get(0))?.collect()).await
    }

    async fn save_tables(&self, lease: &Lease, tables: &[(String, Option<String>)]) -> Result<()> {
        let tables = tables.to_vec();
        self.fenced(lease, move |connection, pipeline, epoch| {
            let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
            if !transaction
                .prepare("SELECT 1 FROM checkpoints WHERE pipeline = ?1 AND epoch = ?2")?
                .exists(params![pipeline, epoch])?
            {
                return Ok(false);
            }
            for (name, document) in &tables {
                match document {
                    Some(document) => {
                        transaction.execute("REPLACE INTO tables VALUES (?1, ?2, ?3)", [pipeline, name, document])?
                    }
                    None => {
                        transaction.execute("DELETE FROM tables WHERE pipeline = ?1 AND name = ?2", [pipeline, name])?
                    }
                };
            }
            transaction.commit().map(|()| true)
        })
        .await
    }
}
