//! A load into an append-only table. Its rows go to the deltas as inserts, so each replaces only the row of its own key.

use std::sync::Arc;

use chrono::Utc;
use tidegate_core::{Change, Chunk, Operation, Result, Row, Standing, Transaction};

use super::Lake;

impl Lake {
    pub(super) async fn merge(&mut self, chunk: &Chunk) -> Result<()> {
        let committed_at = Utc::now().timestamp_micros();
        let transaction = Arc::new(Transaction { id: 0, name: None, start: chunk.at.clone(), committed_at });
        let insert = |row: &Row| Change {
            table: chunk.table.clone(),
            transaction: transaction.clone(),
            position: chunk.at.clone(),
            record: chunk.at.log,
            operation: Operation::Insert(row.clone()),
            source_event: None,
        };
        let inserts: Vec<_> = chunk.rows.iter().map(insert).collect();
        if !inserts.is_empty() {
            self.write_run(&inserts.iter().collect::<Vec<_>>()).await?;
        }
        if chunk.ends_table {
            let log = &mut self.drafted(&chunk.table.name).table.log;
            log.standing = Standing::Current;
            log.lacks_rows = false;
        }
        self.stager.collect_finished()
    }
}
