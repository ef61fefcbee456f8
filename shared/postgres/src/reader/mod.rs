//! Reads a table's existing rows, in key ranges, each in a short transaction of its own.
//!
//! A range may use any snapshot that sees all that the log has delivered. The slot's own snapshot does. A later one
//! might not: a commit is in the log before it is visible, and a transaction that wrote to a table before that was
//! published is never in our log at all. Both kinds hold their lock on the table until they are visible, so we wait for
//! those who hold one now. Waiting for every open transaction would let any long one, anywhere, stop the load.

mod checks;
mod give_way;
mod query;

use std::collections::HashSet;
use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures_util::StreamExt;
use tidegate_core::stored::unique_id;
use tidegate_core::{Position, Result, Row, RowRequest, Rows, TableReader, TableSchema};
use tokio_postgres::types::Type;
use tokio_postgres::{CopyOutStream, SimpleQueryMessage};

use self::checks::{check_key_reads_the_same, check_no_column_added, check_not_rewritten, partitions_to_load};
use self::give_way::GiveWay;
use self::query::comma_separated;
use crate::catalog::{Partition, Table};
use crate::connection::{Connector, Sql, literal};
use crate::copy_text::CopyText;
use crate::encoding::Transcoder;
use crate::error::{Doing, LOCK_NOT_AVAILABLE, PostgresError, PostgresResult};
use crate::locks;
use crate::publication::{Carried, Published};
use crate::slot::{self, ExportedSnapshot, Lifetime};
use crate::transactions::wait_for_writers;
use crate::wal::make_durable;

const CHUNK_BYTES: usize = 512 << 10;
const RANGE_BYTES: usize = 64 << 20;
const FIRST_RANGE_ROWS: usize = 1000;
const SHORTEST_WAIT: Duration = Duration::from_millis(200);

pub struct SlotSnapshot {
    pub snapshot: ExportedSnapshot,
    /// The tables that were published before it was taken.
    pub covered: HashSet<u32>,
}

pub enum Purpose {
    /// A window's own. A table with no key is read at an exact position of this generation.
    Load { generation: u32, of_slot: Option<SlotSnapshot> },
    /// A worker's part of a load, with the partitions that the window has on record.
    Ranges { recorded: Vec<Partition> },
    /// Its rows reach no target.
    Comparison,
}

pub struct Reader {
    connector: Connector,
    sql: Sql,
    /// For what cannot be done within the reading transaction.
    other_session: Arc<Sql>,
    give_way: GiveWay,
    carried: Arc<Carried>,
    purpose: Purpose,
    scan: Option<Scan>,
    text: CopyText,
    transcoder: Option<Transcoder>,
}

struct Scan {
    published: Published,
    doing: String,
    /// The name of the exported snapshot that it reads under.
    snapshot: Option<String>,
    _temporary: Option<ExportedSnapshot>,
    /// Its keys are those that are left.
    request: RowRequest,
    range: Option<Range>,
    limit: usize,
    highest_limit: usize,
    /// Kept back so that the last chunk is known to be the last.
    newest: Option<Row>,
}

struct Range {
    lines: Pin<Box<CopyOutStream>>,
    rows: usize,
    bytes: usize,
}

impl Reader {
    pub async fn connect(
        connector: Connector,
        other_session: Arc<Sql>,
        carried: Arc<Carried>,
        purpose: Purpose,
    ) -> PostgresResult<Self> {
        let sql = connector.sql().await?;
        // A sort would read the rest of the table for each range.
        let settings = sql.batch_execute("SET enable_sort = off; SET max_parallel_workers_per_gather = 0");
        let (settings, process) =
            tokio::join!(settings, sql.value("SELECT to_json(pg_backend_pid())", &[], "connecting"));
        settings.doing("connecting")?;
        let give_way = GiveWay::watch(other_session.clone(), process?);
        let (text, transcoder) = (CopyText::default(), Transcoder::for_database(&other_session));
        Ok(Self { connector, sql, other_session, give_way, carried, purpose, scan: None, text, transcoder })
    }

    async fn explain<T>(&self, outcome: PostgresResult<T>, table: &Table) -> PostgresResult<T> {
        match outcome {
            Ok(value) => Ok(value),
            // Whatever fails once the session has been ended fails for that reason.
            Err(_) if self.give_way.has_given_way() => Err(PostgresError::GaveWay(table.name.to_string())),
            Err(error) => {
                // So that the next table can be read.
                drop(self.sql.batch_execute("ROLLBACK").await);
                Err(table.explain(&self.other_session, error).await)
            }
        }
    }

    async fn start_range(&self, scan: &Scan) -> PostgresResult<Range> {
        let Published { table, schema, row_filter, .. } = &scan.published;
        let (rows, doing) = (table.rows_in_sql(), &scan.doing);
        let import = scan
            .snapshot
            .as_ref()
            .map(|name| format!("SET TRANSACTION SNAPSHOT {};", literal(name)))
            .unwrap_or_default();
        // A role that may read only some columns may not say LOCK TABLE, but its queries take the same lock.
        let lock = match table.is_readable {
            true => format!("LOCK TABLE {rows} IN ACCESS SHARE MODE"),
            false => format!("SELECT FROM {rows} LIMIT 0"),
        };
        let begin = format!(
            "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; {import} SET LOCAL {}; {lock}; {}",
            lock_timeout(scan.request.patience),
            table.search_path_for_key()
        );
        self.sql.batch_execute(&begin).await.doing(doing)?;
        // A query's names mean what they do now, whereas this session sees the catalog as of its snapshot.
        table.check_as_described(&self.other_session, doing).await?;
        check_not_rewritten(&self.sql, table, doing).await?;
        if schema.key.is_empty() && matches!(self.purpose, Purpose::Load { .. }) {
            check_no_column_added(&self.sql, table, doing).await?;
        }
        let mut filters = Vec::from_iter(self.partition_filter(table, doing).await?);
        if let Some(id) = row_filter {
            let query = "SELECT to_json(pg_get_expr(prqual, prrelid)) FROM pg_publication_rel WHERE oid = $1";
            let filter: Option<String> = self.sql.value(query, &[(id, Type::OID)], doing).await?;
            filters.push(filter.ok_or_else(|| PostgresError::TableChanged(table.name.to_string()))?);
        }
        // An exported snapshot is built from the flushed log. Any other may see commits that a crash would undo.
        if scan.snapshot.is_none() {
            make_durable(&self.other_session).await?;
        }

        let query = query::select(&scan.published, &scan.request, filters, scan.limit);
        let unconverted = self.sql.own_encoding.as_ref().map(|it| format!(" (ENCODING {})", literal(it)));
        let copy = format!("COPY ({query}) TO STDOUT{}", unconverted.unwrap_or_default());
        let lines = self.sql.copy_out(&copy).await.doing(doing);
        // Our lock does not keep a type from being altered, so this comes after the server has read the bounds.
        check_key_reads_the_same(&self.other_session, table).await?;
        Ok(Range { lines: Box::pin(lines?), rows: 0, bytes: 0 })
    }

    /// Our lock does not keep a partition from being attached, so the query names those that were checked.
    async fn partition_filter(&self, table: &Table, doing: &str) -> PostgresResult<Option<String>> {
        let known = match &self.purpose {
            Purpose::Load { .. } if table.is_partitioned => &table.partitions,
            Purpose::Ranges { recorded } if table.is_partitioned => recorded,
            _ => return Ok(None),
        };
        let ids = partitions_to_load(&self.sql, table, known, doing).await?;
        // All partitions share a subquery's value, and a multirange is searched by halves. An array would be copied for each.
        let ids = comma_separated(ids.iter().map(|id| format!("[{id},{id}]")));
        Ok(table.is_readable.then(|| format!("tableoid::int8 <@ (SELECT '{{{ids}}}'::int8multirange)")))
    }

    /// Those of `writers_of`, or with none, of every table on the server.
    async fn outwait(
        &self,
        table: &Table,
        writers_of: Option<u32>,
        patience: Option<Duration>,
        doing: &str,
    ) -> PostgresResult<()> {
        // Asking takes time too.
        let patience = patience.map_or(Duration::MAX, |patience| patience.max(SHORTEST_WAIT));
        match tokio::time::timeout(patience, wait_for_writers(&self.sql, writers_of, doing)).await {
            Ok(outcome) => self.explain(outcome, table).await,
            Err(_) => Err(locks::awaited(&self.other_session, &table.name, writers_of).await),
        }
    }

    async fn exact_snapshot(
        &self,
        table: &Table,
        patience: Option<Duration>,
        doing: &str,
    ) -> PostgresResult<ExportedSnapshot> {
        // Creating a slot waits for every open writer too, but holds a slot meanwhile.
        self.outwait(table, None, patience, doing).await?;
        let mut connection = self.connector.replication().await?;
        connection.query(&format!("SET {}", lock_timeout(patience)), doing).await?;
        match slot::create(connection, &format!("tidegate_load_{}", unique_id()), Lifetime::Temporary).await {
            Err(error) if error.has_code(LOCK_NOT_AVAILABLE) => {
                Err(locks::awaited(&self.other_session, &table.name, None).await)
            }
            outcome => outcome,
        }
    }

    async fn read(&mut self, scan: &mut Scan) -> PostgresResult<Rows> {
        let schema = scan.published.schema.clone();
        let (mut rows, mut bytes) = (Vec::new(), 0);
        while bytes < CHUNK_BYTES {
            let range = match &mut scan.range {
                Some(range) => range,
                None => scan.range.insert(self.start_range(scan).await?),
            };
            // The server sends each row as one message.
            if let Some(line) = range.lines.next().await {
                let row = self.text.row(&line.doing(&scan.doing)?, schema.columns.len());
                let mut row =
                    row.ok_or_else(|| PostgresError::Protocol(format!("a malformed row of {}", schema.name)))?;
                if let Some(transcoder) = &mut self.transcoder {
                    transcoder.row(&mut row).await?;
                }
                (range.rows, range.bytes) = (range.rows + 1, range.bytes + row.size());
                bytes += row.size() + size_of::<Row>();
                rows.extend(scan.newest.replace(row));
                continue;
            }
            self.sql.batch_execute("COMMIT").await.doing(&scan.doing)?;
            if schema.key.is_empty() || range.rows < scan.limit {
                rows.extend(scan.newest.take());
                return Ok(Rows::new(rows, true));
            }
            scan.limit =
                (RANGE_BYTES / (range.bytes / range.rows).max(1)).clamp(1, (scan.limit * 64).min(scan.highest_limit));
            (scan.range, scan.request.keys.after) = (None, scan.newest.as_ref().map(|row| schema.key_text(row)));
        }
        Ok(Rows::new(rows, false))
    }
}

#[async_trait]
impl TableReader for Reader {
    async fn open(&mut self, table: &Arc<TableSchema>, request: &RowRequest) -> Result<Option<Position>> {
        let published = self.carried.tables.get(&table.id).cloned();
        let published = published.ok_or_else(|| PostgresError::TableChanged(table.name.to_string()))?;
        let doing = format!("loading {}", table.name);
        let (generation, from_slot) = match &self.purpose {
            Purpose::Load { generation, of_slot } => (Some(*generation), of_slot.as_ref()),
            Purpose::Ranges { .. } | Purpose::Comparison => (None, None),
        };
        let from_slot = from_slot.filter(|slot| slot.covered.contains(&table.id));
        let mut temporary = None;
        if from_slot.is_none() && table.key.is_empty() && generation.is_some() {
            temporary = Some(self.exact_snapshot(&published.table, request.patience, &doing).await?);
        } else if from_slot.is_none() {
            self.outwait(&published.table, Some(table.id), request.patience, &doing).await?;
        }
        let exported = from_slot.map(|slot| &slot.snapshot).or(temporary.as_ref());
        let exact_at = generation
            .zip(exported)
            .map(|(generation, snapshot)| Position::between_transactions(generation, snapshot.at.0));
        let highest_limit = request.rows_at_once.unwrap_or(usize::MAX);
        self.scan = Some(Scan {
            published,
            doing,
            snapshot: exported.map(|snapshot| snapshot.name.clone()),
            _temporary: temporary,
            request: request.clone(),
            range: None,
            limit: FIRST_RANGE_ROWS.min(highest_limit),
            highest_limit,
            newest: None,
        });
        Ok(exact_at.filter(|_| table.key.is_empty()))
    }

    async fn next(&mut self) -> Result<Rows> {
        let mut scan = self.scan.take().expect("the window opens a table first");
        let rows = self.read(&mut scan).await;
        let rows = match self.explain(rows, &scan.published.table).await {
            // Class 22: the column's type no longer takes one of the part's values.
            Err(PostgresError::Server { code, .. }) if code.starts_with("22") && !scan.request.part.is_whole() => {
                Err(PostgresError::UnknownValue(scan.published.table.name.clone()))
            }
            outcome => outcome,
        }?;
        self.scan = (!rows.last).then_some(scan);
        Ok(rows)
    }

    async fn has_rows(&mut self, table: &TableSchema) -> Result<bool> {
        let Some(published) = self.carried.tables.get(&table.id) else { return Ok(false) };
        let (wait, rows) = (lock_timeout(Some(SHORTEST_WAIT)), published.table.rows_in_sql());
        let answers = self.sql.simple_query(&format!("SET LOCAL {wait}; SELECT FROM {rows} LIMIT 1")).await;
        // That table's own load will report why it cannot be read.
        Ok(answers.map_or(true, |answers| answers.iter().any(|it| matches!(it, SimpleQueryMessage::Row(_)))))
    }
}

fn lock_timeout(patience: Option<Duration>) -> String {
    format!("lock_timeout = {}", patience.map_or(0, |patience| patience.max(SHORTEST_WAIT).as_millis()))
}
