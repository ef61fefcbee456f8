use std::sync::Arc;

use async_trait::async_trait;

use super::catalog::CatalogUpdate;
use super::repairer::Repairer;
use crate::{KeyRange, Patterns, Result, Row, TableName, TableSchema};

/// How far a table's rows in a [`Mirror`] can be trusted.
#[derive(Clone, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Standing {
    #[default]
    Current,
    /// It waits for the load with this number.
    Loading(u64),
    /// Its changes arrive, and some of its older rows may be wrong until they have been compared.
    Repairing,
    /// Its rows differ from the source's, for this reason, until someone has it loaded again.
    Stale(String),
    Dropped,
}

/// A table as the source's catalog shows it now.
pub struct Present<'a> {
    pub schema: &'a TableSchema,
    pub generation: u32,
    /// A column with a higher number is newer than this description; one with a lower, if absent, has been dropped.
    pub highest_column: i16,
}

/// What a [`Mirror`] has of a table, apart from any unfinished first load.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Holding {
    Nothing,
    Rows,
    /// Rows that cannot be brought to the table's present shape.
    Misfits,
}

/// A target that keeps each table's rows by key, and so must know when the log no longer explains them.
///
/// What it is told takes effect with its next commit.
#[async_trait]
pub trait Mirror: Send {
    fn tables(&self) -> Vec<TableName>;

    /// Returns false if the rows that it holds cannot be brought to this shape without a new load.
    fn follow(&mut self, table: &Present<'_>, standing: Standing) -> bool;

    fn holding(&self, table: &Present<'_>) -> Holding;

    /// Gives the rows and history of each table that it holds under another name to its present one, if that is free.
    /// An archive's go only to a name that is among the `archives` too, because a load would replace them elsewhere.
    async fn follow_renames(
        &mut self,
        _present: &[Arc<TableSchema>],
        _archives: &Patterns,
        _generation: u32,
    ) -> Result<()> {
        Ok(())
    }

    /// Whether any change of the table has ever had a column of this name.
    fn has_logged(&self, _table: &TableName, _column: &str) -> bool {
        true
    }

    /// For a table that is no longer captured. A dropped one that `expires` is removed once its retention has passed.
    fn set_aside(&mut self, table: &TableName, standing: Standing, expires: bool);

    /// Whether `load` has been started in ranges.
    fn is_divided(&self, table: &TableName, load: u64) -> bool;

    /// Starts a load whose ranges any number of workers may fill, once this is committed. Each cut is a range's last key.
    async fn divide(&mut self, table: &Present<'_>, load: u64, cuts: Vec<Vec<String>>) -> Result<()>;

    /// Switches readers to a divided load, all of whose ranges are done.
    async fn finish_divided(&mut self, table: &TableName) -> Result<()>;

    fn ranges(&self) -> Arc<dyn RangeTarget>;

    /// Itself, if it can compare its rows with the source's.
    fn repairer(&mut self) -> Option<&mut dyn Repairer> {
        None
    }

    /// What a catalog should say about the committed data.
    fn catalog_update(&self) -> Option<CatalogUpdate> {
        None
    }
}

/// One range of a divided load.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct RangeId {
    pub table: TableName,
    pub load: u64,
    pub range: usize,
}

#[derive(Debug, Default)]
pub struct OpenRanges {
    pub ranges: Vec<RangeId>,
    /// The rows that the load has committed so far.
    pub rows: u64,
}

/// Takes the ranges of a divided load from workers that hold no lease. The first commit of any stretch of keys wins.
#[async_trait]
pub trait RangeTarget: Send + Sync {
    /// Those of the table's load in `owner`'s pipeline.
    async fn open(&self, owner: &str, table: &TableName) -> Result<OpenRanges>;

    /// The keys that are left of the range, and where to write their rows. `None` if it is done, or its load is over.
    async fn begin(&self, id: &RangeId, table: &Arc<TableSchema>) -> Result<Option<(KeyRange, Box<dyn RangeWriter>)>>;
}

#[async_trait]
pub trait RangeWriter: Send {
    async fn write(&mut self, rows: &[Row]) -> Result<()>;

    /// `reached` is the last key written, unless the range has ended. Returns false if another worker was first.
    async fn commit(self: Box<Self>, reached: Option<Vec<String>>) -> Result<bool>;
}
