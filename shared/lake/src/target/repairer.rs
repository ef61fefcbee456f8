//! The [`Repairer`] port for the lake. Repairs are ordinary changes in the deltas, so every reader takes them as it is.

use async_trait::async_trait;
use tidegate_core::{
    Class, Compared, Differences, Error, Position, Repaired, Repairer, Result, RowRequest, Standing, Stretch, TableName,
};
use tokio::time::Instant;

use super::Lake;
use super::tampered;
use crate::commit::Table;
use crate::compare::search;
use crate::error::LakeError;

impl Lake {
    fn committed(&self, name: &TableName) -> Result<Table> {
        let table = self.ledger.record.tables.get(&name.to_string()).cloned();
        table.ok_or_else(|| LakeError::Moved(self.ledger.store.address()).into())
    }

    /// Files that seem damaged may only have been replaced and removed meanwhile.
    async fn unless_replaced(&mut self, error: Error, table: &Table) -> Result<()> {
        if !error.is(Class::Damaged) {
            return Err(error);
        }
        self.refresh().await?;
        if self.committed(&table.name)?.base_state() == table.base_state() { Err(error) } else { Ok(()) }
    }
}

#[async_trait]
impl Repairer for Lake {
    async fn compare(&mut self, stretch: &Stretch<'_>) -> Result<Compared> {
        self.suspects = None;
        self.refresh().await?;
        loop {
            let (table, memory) = (self.committed(&stretch.record.schema.name)?, self.writes.budget.buffered);
            match search(&self.ledger.store, &table, stretch, &mut self.bounds, memory).await {
                Ok((compared, suspects)) => {
                    self.suspects = compared.has_suspects.then_some(suspects);
                    return Ok(compared);
                }
                Err(error) => self.unless_replaced(error, &table).await?,
            }
        }
    }

    async fn confirm(&mut self) -> Result<Option<Differences>> {
        let Some(mut suspects) = self.suspects.take() else { return Ok(None) };
        let Some(latest) = self.ledger.record.tables.get(&suspects.table.name.to_string()) else { return Ok(None) };
        match suspects.clear_by(&self.ledger.store, latest).await {
            Ok(true) => Ok(Some(self.suspects.insert(suspects).differences())),
            Ok(false) => Ok(None),
            Err(error) => self.unless_replaced(error, &suspects.table).await.map(|()| None),
        }
    }

    async fn repair(&mut self, stretch: &Stretch<'_>, at: &Position) -> Result<Repaired> {
        let Some(suspects) = self.suspects.take() else { return Ok(Repaired::default()) };
        let Stretch { record, task, pace, .. } = stretch;
        let (schema, (as_text, extra)) = (&record.schema, suspects.removals()?);
        // A partition's repair says nothing of the other files, whereas keys come from a comparison of them all.
        let key = schema.key_columns().map(|column| (column.number, false));
        if task.part.is_whole() || task.part.0.iter().map(|it| (it.column, it.values.is_empty())).eq(key) {
            tampered::adopt(&mut self.ledger, &schema.name).await?;
        }
        let log = &mut self.writes.drafted(&self.ledger, &schema.name).table.log;
        let is_shown_at_its_end = !task.part.is_whole() && log.standing == Standing::Repairing;
        log.shown_until = is_shown_at_its_end.then(|| log.shown().until);
        self.writes.remove(&self.ledger, schema, as_text, &extra, at).await?;

        let mut repaired = Repaired { written: 0, removed: extra.len() as u64, is_finished: false };
        let mut reader = None;
        for keys in suspects.ranges_to_read() {
            let reader = match &mut reader {
                Some(reader) => reader,
                unopened => unopened.insert(stretch.source.reader(Some(record)).await?),
            };
            let (rows_at_once, patience) = (pace.rows_at_once(1), Some(stretch.patience));
            let request = RowRequest { keys, part: task.part.clone(), only_keys: false, rows_at_once, patience };
            reader.open(schema, &request).await?;
            let (mut rows, mut is_last) = (pace.of(&mut **reader), false);
            while !is_last {
                if repaired.written > 0 && stretch.until.is_some_and(|until| until <= Instant::now()) {
                    return Ok(repaired);
                }
                let read = rows.next(usize::MAX).await?;
                is_last = read.last;
                let wanted = suspects.wanted_of(read.rows)?;
                self.writes.insert(&self.ledger, schema, &wanted, at).await?;
                repaired.written += wanted.len() as u64;
            }
        }
        Ok(Repaired { is_finished: true, ..repaired })
    }

    fn end_task(&mut self, table: &TableName, is_last: bool) {
        let Some(mut log) = self.log_of(table).cloned() else { return };
        log.shown_until = None;
        if is_last && log.standing == Standing::Repairing {
            log.standing = Standing::Current;
        }
        self.set_log(table, log);
    }
}
