//! The engine of tidegate: changes, schemas, positions, the window, and the ports that adapters implement.
//!
//! This crate knows no driver. It is internal: programs embed `tidegate-pipeline`.

mod activity;
mod change;
mod checkpoint;
mod comparison;
mod error;
mod exclusions;
mod expression;
mod finding;
#[cfg(test)]
mod fuzz;
pub mod limits;
mod meter;
mod pace;
mod part;
mod patterns;
mod ports;
mod position;
mod report;
pub mod retry;
mod row;
pub mod rules;
mod schema;
mod selection;
mod signal;
pub mod stored;
mod table_record;
pub mod text;
pub mod url;
pub mod value;
pub mod window;

pub use activity::{Activity, Counts, LogFigures, Period};
pub use change::{Batch, Change, Chunk, Entry, Message, Operation, StrayPartition, Transaction};
pub use checkpoint::{Checkpoint, Ending, LastError, LastWindow, LoadProgress, Requests, SourceState};
pub use comparison::{Audit, CompareCursor, Differences, Pass, Repair, Sought, Task};
pub use error::{Class, Error, ErrorKind, Fault, Result, with_causes};
pub use exclusions::{Exclusions, Registered, TableLists};
pub use expression::{Expression, NameLists, Rewrite};
pub use finding::{Advice, Finding, Findings, Severity};
pub use meter::{Meter, Reading};
pub use pace::{Pace, Paced};
pub use part::{Part, Restriction, Span};
pub use patterns::Patterns;
pub use ports::*;
pub use position::{BackfillCursor, Lsn, Position, Progress};
pub use report::{Lag, Report, SkippedTable, Status};
pub use row::{Cell, Row, RowWriter};
pub use schema::{Column, ColumnType, EarlierColumns, NumberedNames, Numbering, TableName, TableSchema};
pub use selection::{PartitionDrop, Selection, SnapshotMode};
pub use table_record::{Hold, Keeps, ParkedLoad, Refill, Stale, TableRecord, TableState};
