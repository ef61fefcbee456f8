use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::time::Duration;

use async_trait::async_trait;

use super::claim::{Adoption, Claim};
use crate::rules::Rule;
use crate::{
    Batch, EarlierColumns, Error, Exclusions, LogFigures, Numbering, Part, Position, Result, Row, SkippedTable,
    SourceState, TableName, TableRecord, TableSchema,
};

/// A position that the target and the checkpoint both hold. Only the window can make one, so a source cannot be
/// acknowledged too early.
#[derive(Clone, Debug)]
pub struct Durable(pub(crate) Position);

impl Durable {
    pub fn position(&self) -> &Position {
        &self.0
    }
}

/// How the rows of a table that joins a pipeline came about.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum History {
    /// It is loaded if the user asks for snapshots.
    Unknown,
    /// Some were written since set-up and reached no log that we read, so it must be loaded.
    Missed,
    /// The same, but others may have been delivered already.
    Incomplete,
    /// If it was not there at set-up, the log holds them all. `needs_first_load` is `Missed` for one that was.
    Logged { needs_first_load: bool },
}

/// One line of `tidegate discover`.
#[derive(Debug, serde::Serialize)]
pub struct Discovered {
    pub table: String,
    #[serde(skip)]
    pub name: TableName,
    /// Its own and its partitions'. A collection's has no typed columns.
    #[serde(skip)]
    pub schemas: Vec<Arc<TableSchema>>,
    /// `include`, `append_only` or `exclude`.
    pub status: &'static str,
    pub key: Vec<String>,
    pub tags: Vec<String>,
    pub reason: String,
    /// The rules that apply to it, by column or field.
    pub columns: BTreeMap<String, Rule>,
}

impl Discovered {
    pub fn new(name: &TableName, status: &'static str, reason: String, exclusions: &Exclusions) -> Self {
        let lack = exclusions.lack(name).filter(|_| status != "exclude");
        let reason =
            [reason].into_iter().filter(|reason| !reason.is_empty()).chain(lack).collect::<Vec<_>>().join("; ");
        let (table, tags, (schemas, key, columns)) = (name.to_string(), exclusions.tags_of(name), Default::default());
        Self { table, name: name.clone(), schemas, status, key, tags, reason, columns }
    }
}

#[derive(Clone)]
pub struct CapturedTable {
    pub schema: Arc<TableSchema>,
    /// One word for each way in which the log carries it. A way that is closed and opened again gets another word, so
    /// the table has missed nothing as long as one word stays.
    pub membership: String,
    pub history: History,
    /// What the source needs to tell, later, whether its rows were altered behind the log's back.
    pub storage: SourceState,
    pub numbering: Numbering,
    /// The ids of its partitions, in order.
    pub partitions: Vec<u32>,
    /// What the user should know about how it is captured.
    pub warnings: Vec<String>,
    /// What a read of its rows would run into now.
    pub obstacle: Option<Error>,
}

impl CapturedTable {
    /// `record`, with the table as it is now.
    pub(crate) fn taken_into(&self, record: TableRecord) -> TableRecord {
        TableRecord { schema: self.schema.clone(), storage: self.storage.clone(), departed: Vec::new(), ..record }
    }

    /// Whether the log has carried this very table without a break since `earlier` was made.
    pub fn continues(&self, earlier: &TableRecord) -> bool {
        let has_stayed = |was: &String| was.split(' ').any(|way| self.membership.split(' ').any(|now| now == way));
        earlier.schema.id == self.schema.id && earlier.membership.as_ref().is_some_and(has_stayed)
    }
}

#[derive(Default)]
pub struct Capture {
    pub tables: Vec<CapturedTable>,
    pub skipped: Vec<SkippedTable>,
    /// Of those among them that exist, and of their uncaptured partitions. Each may have had another name before.
    pub skipped_ids: Vec<u32>,
    /// One of them only waits for a transaction to end, and a later look will capture it.
    pub has_postponed: bool,
    /// What the user should know that is about no one captured table.
    pub warnings: Vec<String>,
    /// What it changed in the source's state is safe to lose, and so is worth no save of its own.
    pub state_can_wait: bool,
}

pub struct StreamRequest<'a> {
    pub from: &'a Position,
    /// Tables as they were, which the log may still mention and the catalog may not.
    pub remembered: Vec<Arc<TableSchema>>,
    /// By id, the columns that tables had at some time before `from`.
    pub earlier_columns: HashMap<u32, EarlierColumns>,
    /// Before this point in the log, a change of key must carry the values that it left unchanged.
    /// If the row has already left its new key, the stream moves the point past the change that took it away.
    pub whole_rows_before: Arc<AtomicU64>,
}

impl<'a> StreamRequest<'a> {
    /// For a reader that remembers nothing and loads nothing.
    pub fn at(from: &'a Position) -> Self {
        Self { from, remembered: Vec::new(), earlier_columns: HashMap::new(), whole_rows_before: Arc::default() }
    }
}

/// How a table's rows have come to differ from what the log has made of them, with the cause.
#[derive(Debug)]
pub enum Divergence {
    /// DDL changed or removed rows.
    Altered(String),
    /// The same, by a rewrite that would also hide a time in which the table was unlogged.
    Rewritten(String),
    /// The log may lack writes, or could not tell their rows apart. Consumers of events are affected too.
    Missed(String),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PartChange {
    /// It was dropped or detached.
    Left,
    /// It was truncated, and the log has the rows that it has got since.
    Emptied,
    /// It has a new file, and may have been truncated.
    Rewritten,
    /// It has brought rows of its own.
    Arrived,
}

/// A partition whose rows the log no longer explains.
#[derive(Debug)]
pub struct ChangedPart {
    /// It has all the partition's rows.
    pub part: Part,
    /// And no others.
    pub is_exact: bool,
    pub change: PartChange,
    pub divergence: Divergence,
}

/// What has become of a table since its record was made, beyond what the log says.
#[derive(Default)]
pub struct Drift {
    /// Of the whole table.
    pub divergence: Option<Divergence>,
    pub parts: Vec<ChangedPart>,
    /// New columns whose names a dropped one may have had. The stream checks the changes that it has yet to bring.
    pub doubted_columns: Vec<String>,
    /// Whether its keys sort or read differently.
    pub is_reordered: bool,
    /// The ids of the partitions that have brought it rows of their own.
    pub attached: Vec<u32>,
    /// The ids of those that have left, and that `parts` accounts for.
    pub departed: Vec<u32>,
    /// What to remember until the log has caught up with the catalog.
    pub storage: SourceState,
}

/// How the server that answers now stands to the one that the last window read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lineage {
    Same,
    /// It has all the log that was delivered, but may lack later writes that a load has seen.
    Promoted,
}

/// Estimates, from the source's statistics.
#[derive(Clone, Copy, Debug, Default, serde::Deserialize)]
pub struct TableSize {
    pub rows: u64,
    pub bytes: u64,
}

/// A look at the log.
pub struct Gauge {
    /// Comparable with [`Position::log`].
    pub end: u64,
    pub figures: LogFigures,
}

/// The keys past `after`, up to and including `until`, in the source's order and as [`TableSchema::key_text`] gives them.
/// A bound may have only the key's first columns.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct KeyRange {
    pub after: Option<Vec<String>>,
    pub until: Option<Vec<String>>,
}

/// Which of a table's rows to read, and how.
#[derive(Clone, Debug, Default)]
pub struct RowRequest {
    pub keys: KeyRange,
    pub part: Part,
    /// The other columns may be left NULL.
    pub only_keys: bool,
    /// The most to ask the source for at a time.
    pub rows_at_once: Option<usize>,
    /// How long to wait for the table's lock, or its writers, before failing with [`Class::Held`](crate::Class).
    pub patience: Option<Duration>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scope {
    /// The tables, columns and rows that the log carries.
    Captured,
    /// All of each selected table, whatever the log carries.
    Whole,
}

/// Where set-up found the log.
pub struct LogStart {
    pub position: Position,
    /// It was there already, so it may hold changes from any time before.
    pub has_backlog: bool,
    /// It goes on from the position of another tool, which has delivered the existing rows.
    pub takes_over: bool,
}

/// Why a pipeline gives up its log.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Removal {
    Teardown,
    /// A source that has been replaced is no error.
    Resync,
    /// No person has asked for it, so a log that another tool made stays.
    EndOfLoad,
}

/// A database with a log, for those who hold no lease. Only `open` changes anything there, or disturbs a window.
///
/// Dropping it, or anything that it hands out, closes the connections behind that.
#[async_trait]
pub trait SourceConnector: Send + Sync {
    /// Without credentials.
    fn address(&self) -> String;

    /// What a teardown or a full resync would drop, for a pipeline that has recorded `state`.
    fn footprint(&self, state: Option<&SourceState>) -> String;

    /// Whether the distance between two positions is a number of bytes.
    fn counts_bytes(&self) -> bool;

    /// Says what would be captured.
    async fn discover(&self) -> Result<Vec<Discovered>>;

    /// Whether a table has this column, or any document this field. `None` if there are no documents, or too many to tell.
    async fn has_field(&self, _table: &TableName, _path: &str) -> Result<Option<bool>> {
        Ok(None)
    }

    /// What the log holds for a pipeline that would resume at `resume`.
    async fn gauge(&self, resume: Option<&Position>) -> Result<Gauge>;

    /// Looks at the source that `state` describes.
    async fn observe(
        &self,
        state: &SourceState,
        remembered: &[Arc<TableSchema>],
        scope: Scope,
    ) -> Result<Arc<dyn Observer>>;

    /// Connects, and ends the sessions of this pipeline's earlier epochs.
    async fn open(&self, claim: &Claim) -> Result<Box<dyn Source>>;
}

/// The same database for the holder of the lease, over connections that its successor can end.
///
/// A window calls `plan` and `set_up` if the pipeline is new, then `verify`, then `capture`, and then the rest.
#[async_trait]
pub trait Source: SourceConnector {
    /// Checks that a new pipeline may set up here, and says what it will create. Changes nothing.
    async fn plan(&mut self, adopt: Adoption) -> Result<SourceState>;

    /// Creates what `state` plans and is still missing, and returns where the log starts.
    ///
    /// An adopted log does not repeat what the target already holds, which is everything before `delivered`.
    async fn set_up(
        &mut self,
        state: &mut SourceState,
        generation: u32,
        delivered: Option<&Position>,
    ) -> Result<LogStart>;

    /// Whether `set_up` has made a log that the server now keeps, even if it failed after that.
    fn has_made_log(&self) -> bool {
        false
    }

    /// Fails unless this is the log that `state` describes, and it is whole from `resume` on.
    async fn verify(&mut self, state: &mut SourceState, resume: &Position) -> Result<Lineage>;

    /// Makes the log carry the selected tables, and lists them as they are now.
    async fn capture(&mut self, state: &mut SourceState, remembered: &[Arc<TableSchema>]) -> Result<Capture>;

    async fn drift(&self, earlier: &TableRecord, now: &CapturedTable) -> Result<Drift>;

    async fn size_of(&self, table: &TableSchema) -> Result<TableSize>;

    /// Keys, in order, that cut a table into at most `parts` of about equal size.
    async fn cuts(&self, table: &Arc<TableSchema>, parts: usize) -> Result<Vec<Vec<String>>>;

    /// The log's present end, comparable with [`Position::log`].
    async fn log_end(&mut self) -> Result<u64>;

    async fn stream(&mut self, request: StreamRequest<'_>) -> Result<Box<dyn ChangeStream>>;

    async fn reader(&mut self, generation: u32) -> Result<Box<dyn TableReader>>;

    /// Puts in `state` what `verify` needs to recognise the log that has been read up to `settled`.
    fn note_progress(&self, _state: &mut SourceState, _settled: &Position) {}

    /// Lets the server free its log. No stream may be open. It is a window's last call.
    async fn acknowledge(&mut self, durable: &Durable) -> Result<()>;

    /// Streams from now on, with no lasting slot.
    async fn watch(&mut self) -> Result<Box<dyn ChangeStream>>;

    /// Removes whatever `watch` needed under any claim of this owner.
    async fn unwatch(&mut self) -> Result<()>;

    /// Removes what set-up created, and says what that was.
    async fn tear_down(&mut self, state: &SourceState, why: Removal) -> Result<Vec<String>>;
}

/// A source, for those who read it beside the pipeline. Nothing that it does outlasts it.
#[async_trait]
pub trait Observer: Send + Sync {
    fn tables(&self) -> Vec<Arc<TableSchema>>;

    /// Its reads are not at any exact position. `to_load` is the table's record, if its rows are to reach a target.
    async fn reader(&self, to_load: Option<&TableRecord>) -> Result<Box<dyn TableReader>>;

    /// No row that has been read is newer than this.
    async fn log_end(&self) -> Result<u64>;

    /// A stream of its own, from `from` or from wherever past it the pipeline has acknowledged. `None` if that
    /// is not before `end`.
    async fn peek(&self, from: &Position, end: u64) -> Result<Option<Box<dyn ChangeStream>>>;
}

#[async_trait]
pub trait ChangeStream: Send {
    /// Waits for the next batch. Safe to cancel.
    async fn next(&mut self) -> Result<Batch>;

    fn acknowledge(&mut self, durable: &Durable);

    /// Sends the last acknowledgement, and disconnects.
    async fn close(self: Box<Self>);
}

/// One lot of a table's rows. It carries its own cursor, so a transform may alter its keys or drop all of its rows.
#[derive(Default)]
pub struct Rows {
    pub rows: Vec<Row>,
    /// Each row's key as the source knows it, if a transform has altered that in the row. Otherwise empty.
    pub source_keys: Vec<Vec<String>>,
    /// The last key that was read, if its row may have been dropped.
    reached: Option<Vec<String>>,
    pub last: bool,
}

impl Rows {
    pub fn new(rows: Vec<Row>, last: bool) -> Self {
        Self { rows, last, ..Self::default() }
    }

    /// The key after which a load would go on.
    pub fn last_key(&self, table: &TableSchema) -> Option<Vec<String>> {
        let of_last_row = || self.rows.last().filter(|_| !table.key.is_empty()).map(|row| table.key_text(row));
        self.reached.as_ref().or(self.source_keys.last()).cloned().or_else(of_last_row)
    }

    /// Call before altering the keys of rows that have the schema `table`.
    pub fn note_source_keys(&mut self, table: &TableSchema) {
        if self.source_keys.is_empty() {
            self.source_keys = self.rows.iter().map(|row| table.key_text(row)).collect();
        }
    }

    pub fn retain(&mut self, table: &TableSchema, mut keeps: impl FnMut(&Row) -> bool) {
        self.reached = self.last_key(table);
        let mut keys = std::mem::take(&mut self.source_keys).into_iter();
        self.rows.retain(|row| {
            let (key, is_kept) = (keys.next(), keeps(row));
            self.source_keys.extend(key.filter(|_| is_kept));
            is_kept
        });
    }

    /// Removes and returns up to `most` of its first rows.
    pub fn take_first(&mut self, most: usize) -> Self {
        if self.rows.len() <= most {
            return std::mem::take(self);
        }
        let source_keys = self.source_keys.drain(..most.min(self.source_keys.len())).collect();
        Self { rows: self.rows.drain(..most).collect(), source_keys, ..Self::default() }
    }
}

/// Reads existing rows, one table after another. A reader whose call was cancelled or has failed must be dropped,
/// unless its table was only [held](crate::Class::Held).
#[async_trait]
pub trait TableReader: Send {
    /// Every change that the log has delivered is visible to the read.
    ///
    /// A window's reader reads a table with no key at one exact position, which is returned.
    async fn open(&mut self, table: &Arc<TableSchema>, request: &RowRequest) -> Result<Option<Position>>;

    async fn next(&mut self) -> Result<Rows>;

    /// Call only between tables.
    async fn has_rows(&mut self, table: &TableSchema) -> Result<bool>;
}
