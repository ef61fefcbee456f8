//! Reads a collection's existing documents in the order of its `_id` index.
//!
//! It resumes at an index bound. `$gt` would match only `_id`s of the cursor's own type.

use std::collections::VecDeque;
use std::sync::Arc;

use async_trait::async_trait;
use bson::{Document, RawDocument, doc};
use futures_util::TryStreamExt;
use mongodb::raw_batch_cursor::RawBatchCursor;
use tidegate_core::{Cell, Position, Result, Row, Rows, TableReader, TableSchema};

use crate::deployment::{Deployment, seeing};
use crate::error::{Doing, MongoError, MongoResult};
use crate::fields::RowMaker;

const CHUNK_BYTES: usize = 512 << 10;

pub struct Reader {
    deployment: Deployment,
    /// No earlier than anything that the stream has delivered.
    sees: u64,
    rows: RowMaker,
    scan: Option<Scan>,
}

struct Scan {
    table: Arc<TableSchema>,
    doing: String,
    cursor: Option<RawBatchCursor>,
    /// The bound includes the last document delivered.
    after: Vec<u8>,
    read: VecDeque<Row>,
}

impl Reader {
    pub fn new(deployment: Deployment, sees: u64) -> Self {
        Self { deployment, sees, rows: RowMaker::default(), scan: None }
    }

    async fn find(&mut self, table: &TableSchema, options: Document, doing: &str) -> MongoResult<RawBatchCursor> {
        let mut command = doc! { "find": &table.name.name, "readConcern": seeing(self.sees) };
        command.extend(options);
        self.deployment.cursor(&table.name.schema, command, false, doing).await
    }

    /// Leaves at least one row unread unless the collection has ended, so that the last chunk is known to be the last.
    async fn read(&mut self, scan: &mut Scan) -> MongoResult<Rows> {
        while let Some(cursor) = scan.cursor.as_mut().filter(|_| scan.read.len() < 2) {
            let Some(batch) = cursor.try_next().await.doing(&scan.doing)? else {
                scan.cursor = None;
                break;
            };
            for document in batch.doc_slices().doing(&scan.doing)? {
                let row = document?
                    .as_document()
                    .and_then(|document| self.rows.row(&scan.table, document, Some(document), Cell::Null));
                let row = row.ok_or(MongoError::Protocol("a document with no _id"))?;
                scan.read.extend(Some(row).filter(|row| row.cell(0) != Cell::Value(&scan.after)));
            }
        }
        let (mut rows, mut bytes, keep) = (Vec::new(), 0, usize::from(scan.cursor.is_some()));
        while bytes < CHUNK_BYTES && scan.read.len() > keep {
            rows.extend(scan.read.pop_front().inspect(|row| bytes += row.size()));
        }
        Ok(Rows { rows, last: scan.cursor.is_none() && scan.read.is_empty() })
    }
}

#[async_trait]
impl TableReader for Reader {
    async fn open(&mut self, table: &Arc<TableSchema>, after: Option<&[String]>) -> Result<Option<Position>> {
        let (mut options, mut bound) = (doc! { "sort": { "_id": 1 }, "hint": { "_id": 1 } }, Vec::new());
        if let Some(hex) = after.and_then(<[String]>::first) {
            tidegate_core::value::hex(hex.as_bytes(), &mut bound);
            let id = RawDocument::from_bytes(&bound).and_then(Document::try_from).map_err(MongoError::from)?;
            options.insert("min", id);
        }
        let doing = format!("loading {}", table.name);
        let cursor = Some(self.find(table, options, &doing).await?);
        self.scan = Some(Scan { table: table.clone(), doing, cursor, after: bound, read: VecDeque::new() });
        Ok(None)
    }

    async fn next(&mut self) -> Result<Rows> {
        let mut scan = self.scan.take().expect("the window opens a table first");
        let rows = self.read(&mut scan).await?;
        self.scan = (!rows.last).then_some(scan);
        Ok(rows)
    }

    async fn has_rows(&mut self, table: &TableSchema) -> Result<bool> {
        const DOING: &str = "looking for documents";
        let mut cursor = self.find(table, doc! { "limit": 1, "projection": { "_id": 1 } }, DOING).await?;
        let batch = cursor.try_next().await.doing(DOING)?;
        Ok(batch.is_some_and(|batch| batch.doc_slices().is_ok_and(|documents| !documents.is_empty())))
    }
}
