//! A change to what a source hands out, made before the checkpoint, the target or an error message can see it.

use std::sync::Arc;

use async_trait::async_trait;

use super::source::{Capture, CapturedTable, Drift, Rows, SourceConnector};
use crate::{Batch, Error, Result, SourceState, TableRecord, TableSchema};

/// Alters one batch, or one lot of rows, after another. It may keep what it has worked out for a table.
pub type Step<T> = Box<dyn FnMut(&mut T) -> Result<()> + Send>;

/// One look at the source's tables.
pub struct Look<'a> {
    pub source: &'a dyn SourceConnector,
    /// As this transform left them in an earlier window.
    pub remembered: &'a [Arc<TableSchema>],
    /// The source's state before and after the look. A source passes over only [`RULES_KEY`](crate::stored::RULES_KEY) in it.
    pub earlier_state: &'a SourceState,
    pub state: &'a mut SourceState,
}

/// One that only drops or alters rows needs `batch` and `rows`. One that alters columns needs the rest too.
///
/// The same input must always give the same output, because a window that is killed reads its changes again.
#[async_trait]
pub trait Transform: Send + Sync {
    /// The step for a stream's batches, or `None` if they need none. It must leave each change's position alone.
    fn batch(&self, remembered: &[Arc<TableSchema>]) -> Option<Step<Batch>>;

    /// The same for a load of `table`. Drop rows with [`Rows::retain`], which keeps the load's cursor.
    fn rows(&self, table: &Arc<TableSchema>) -> Result<Option<Step<Rows>>>;

    /// Refuses wrong settings before anything is created on the source.
    async fn check(&self, _source: &dyn SourceConnector) -> Result<()> {
        Ok(())
    }

    /// Gives the captured tables their new schemas, or skips them.
    async fn schemas(&self, _capture: &mut Capture, _look: Look<'_>) -> Result<()> {
        Ok(())
    }

    /// The schema from which `schemas` made `table`.
    fn original(&self, table: &Arc<TableSchema>) -> Arc<TableSchema> {
        table.clone()
    }

    /// Adds to the source's drift what has changed in the transform itself since `earlier`.
    fn drift(&self, _earlier: &TableRecord, _now: &CapturedTable, of_source: Drift) -> Result<Drift> {
        Ok(of_source)
    }

    /// For a reader beside the pipeline, which may have other settings: gives `tables` the schemas that the windows
    /// have recorded, and returns the transform that goes with those. `None` if this one serves.
    fn as_recorded(
        &self,
        _remembered: &[Arc<TableSchema>],
        _tables: &mut Vec<Arc<TableSchema>>,
    ) -> Result<Option<Arc<dyn Transform>>> {
        Ok(None)
    }

    /// An error of the source about rows that have a step, without any value that the step would hide.
    fn redact(&self, error: Error) -> Error {
        error
    }
}
