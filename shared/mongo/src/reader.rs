//! Reads a collection's existing documents in the order of its `_id` index.
//!
//! It resumes at an index bound. `$gt` would match only `_id`s of the cursor's own type.

use std::collections::VecDeque;
use std::sync::Arc;

use async_trait::async_trait;
use bson::{Bson, Document, RawDocument, doc};
use futures_util::TryStreamExt;
use mongodb::raw_batch_cursor::RawBatchCursor;
use tidegate_core::{Cell, ColumnType, Part, Position, Result, Row, RowRequest, Rows, TableReader, TableSchema};

use crate::collections;
use crate::deployment::{Deployment, seeing};
use crate::error::{Doing, MongoError, MongoResult};
use crate::fields::RowMaker;
use crate::options::MongoOptions;

const CHUNK_BYTES: usize = 512 << 10;

pub struct Reader {
    deployment: Deployment,
    /// No earlier than anything that the stream has delivered.
    sees: u64,
    /// The target gets no other load after a rename, so this one must read the very collection that was listed.
    checks_identity: bool,
    rows: RowMaker,
    scan: Option<Scan>,
}

struct Scan {
    table: Arc<TableSchema>,
    doing: String,
    cursor: Option<RawBatchCursor>,
    /// The bound includes the last document delivered.
    after: Vec<u8>,
    /// What to find once the cursor has ended.
    last: Option<Document>,
    read: VecDeque<Row>,
}

impl Reader {
    pub fn new(deployment: Deployment, sees: u64, options: &MongoOptions) -> Self {
        Self { deployment, sees, checks_identity: !options.builds_rows, rows: RowMaker::default(), scan: None }
    }

    async fn find(&mut self, table: &TableSchema, options: Document, doing: &str) -> MongoResult<RawBatchCursor> {
        let mut command = doc! { "find": &table.name.name, "readConcern": seeing(self.sees) };
        command.extend(options);
        self.deployment.cursor(&table.name.schema, command, false, doing).await.map_err(|error| match error {
            MongoError::NotAuthorized(_) => MongoError::MayNotRead(table.name.clone()),
            other => other,
        })
    }

    /// Leaves at least one row unread unless the collection has ended, so that the last chunk is known to be the last.
    async fn read(&mut self, scan: &mut Scan) -> MongoResult<Rows> {
        while let Some(cursor) = scan.cursor.as_mut().filter(|_| scan.read.len() < 2) {
            let Some(batch) = cursor.try_next().await.doing(&scan.doing)? else {
                scan.cursor = match scan.last.take() {
                    Some(options) => Some(self.find(&scan.table, options, &scan.doing).await?),
                    None => None,
                };
                continue;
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
        Ok(Rows::new(rows, scan.cursor.is_none() && scan.read.is_empty()))
    }
}

/// A collection's parts are lists of `_id`s.
fn filter_of(table: &TableSchema, part: &Part) -> MongoResult<Document> {
    let Some(restriction) = part.0.first() else { return Ok(Document::new()) };
    let id = |text: &String| {
        let id = Bson::try_from(serde_json::from_str::<serde_json::Value>(text).ok()?).ok()?;
        // One that read back as another value would not be found, and its document would pass for deleted.
        (ColumnType::BsonId.display(&doc! { "_id": &id }.to_vec().ok()?) == *text).then_some(id)
    };
    let ids = restriction.values.iter().map(id).collect::<Option<Vec<_>>>();
    Ok(doc! { "_id": { "$in": ids.ok_or_else(|| MongoError::UnnameableId(table.name.clone()))? } })
}

#[async_trait]
impl TableReader for Reader {
    async fn open(
        &mut self,
        table: &Arc<TableSchema>,
        RowRequest { keys, part, only_keys, rows_at_once, .. }: &RowRequest,
    ) -> Result<Option<Position>> {
        let mut options = doc! { "sort": { "_id": 1 }, "hint": { "_id": 1 } };
        if *only_keys {
            options.insert("projection", doc! { "_id": 1 });
        }
        let in_part = filter_of(table, part)?;
        let [after, until] = [&keys.after, &keys.until].map(|key| {
            let mut bound = Vec::new();
            key.iter().flatten().for_each(|hex| _ = tidegate_core::value::hex(hex.as_bytes(), &mut bound));
            bound
        });
        let id = |bound: &[u8]| RawDocument::from_bytes(bound).and_then(Document::try_from).map_err(MongoError::from);
        if !after.is_empty() {
            options.insert("min", id(&after)?);
        }
        if let Some(rows) = rows_at_once {
            options.insert("batchSize", *rows as i64);
        }
        // The upper bound leaves its own document out, so that is asked for afterwards.
        options.extend(doc! { "filter": &in_part });
        let mut last = None;
        if !until.is_empty() {
            options.insert("max", id(&until)?);
            last = Some(doc! { "filter": { "$and": [{ "_id": { "$eq": id(&until)?.get("_id") } }, in_part] } });
        }
        let doing = format!("loading {}", table.name);
        // The server refuses bounds with nothing between them.
        let is_empty = !until.is_empty() && until == after;
        let cursor = if is_empty { None } else { Some(self.find(table, options, &doing).await?) };
        if self.checks_identity && collections::id_of(&self.deployment, &table.name).await? != Some(table.id) {
            return Err(MongoError::Replaced(table.name.clone()).into());
        }
        self.scan = Some(Scan { table: table.clone(), doing, cursor, after, last, read: VecDeque::new() });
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
        let mut cursor = match self.find(table, doc! { "limit": 1, "projection": { "_id": 1 } }, DOING).await {
            // Its own load will report that.
            Err(MongoError::MayNotRead(_)) => return Ok(true),
            outcome => outcome?,
        };
        let batch = cursor.try_next().await.doing(DOING)?;
        Ok(batch.is_some_and(|batch| batch.doc_slices().is_ok_and(|documents| !documents.is_empty())))
    }
}
