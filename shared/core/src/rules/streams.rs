//! A source's stream, reader and observer, under the rules.

use std::collections::HashMap;
use std::sync::Arc;

use async_trait::async_trait;

use super::documents::renamed_to;
use super::error::{RuleError, without_values};
use super::plan::Plan;
use super::trace::{Tracer, Verdict};
use super::{Doubt, HashKey, ruled};
use crate::{
    Batch, Change, ChangeStream, Durable, Entry, KeyRange, Observer, Operation, Position, Result, Rows, TableName,
    TableReader, TableRecord, TableSchema,
};

pub struct RuledStream {
    stream: Box<dyn ChangeStream>,
    tracer: Arc<Tracer>,
    doubt: Doubt,
    /// For each table, its latest shape in the log.
    plans: HashMap<TableName, (Arc<TableSchema>, Verdict)>,
}

enum Outcome {
    /// With the size of what the rules made.
    Applied {
        bytes: usize,
    },
    Untraceable,
    HeldBack,
}

impl RuledStream {
    pub fn wrap(stream: Box<dyn ChangeStream>, tracer: Arc<Tracer>, doubt: Doubt) -> Box<dyn ChangeStream> {
        Box::new(Self { stream, tracer, doubt, plans: HashMap::new() })
    }

    fn apply(&mut self, change: &mut Change) -> Result<Outcome> {
        if self.plans.get(&change.table.name).is_none_or(|(logged, _)| !Arc::ptr_eq(logged, &change.table)) {
            self.plans.insert(change.table.name.clone(), (change.table.clone(), self.tracer.plan(&change.table)?));
        }
        let plan = match self.plans.get_mut(&change.table.name) {
            Some((_, Verdict::Apply(plan))) => plan,
            Some((_, Verdict::HeldBack)) => return Ok(Outcome::HeldBack),
            Some((_, Verdict::Untraceable)) | None => return Ok(Outcome::Untraceable),
        };
        let bytes = plan.apply_to_change(change)?;
        if let (Operation::Truncate, Some(event)) = (&change.operation, &change.source_event)
            && let Some((to, ruled)) = renamed_to(event).zip(change.table.ruled.as_ref())
        {
            self.plans.remove(&to);
            self.tracer.renamed.note(to, &ruled.named);
        }
        Ok(Outcome::Applied { bytes })
    }
}

#[async_trait]
impl ChangeStream for RuledStream {
    async fn next(&mut self) -> Result<Batch> {
        let mut batch = self.stream.next().await.map_err(without_values)?;
        let mut held_back = Vec::new();
        for (index, entry) in batch.entries.iter_mut().enumerate() {
            let entry = if let Entry::Replayed(earlier) = entry { earlier } else { entry };
            let Entry::Change(change) = entry else { continue };
            match (self.apply(change)?, self.doubt) {
                (Outcome::Applied { bytes }, _) => batch.bytes += bytes,
                (Outcome::HeldBack, _) => held_back.push(index),
                (Outcome::Untraceable, Doubt::Reload) => *entry = Entry::Reload(change.table.name.clone()),
                (Outcome::Untraceable, Doubt::Stop) => {
                    return Err(RuleError::Untraceable(change.table.name.clone()).into());
                }
            }
        }
        if !held_back.is_empty() {
            let entries = std::mem::take(&mut batch.entries).into_iter().enumerate();
            batch.entries.extend(entries.filter(|(index, _)| held_back.binary_search(index).is_err()).map(|it| it.1));
        }
        Ok(batch)
    }

    fn acknowledge(&mut self, durable: &Durable) {
        self.stream.acknowledge(durable);
    }

    async fn close(self: Box<Self>) {
        self.stream.close().await;
    }
}

pub struct RuledReader {
    reader: Box<dyn TableReader>,
    key: Option<HashKey>,
    plan: Option<Plan>,
}

impl RuledReader {
    pub fn wrap(reader: Box<dyn TableReader>, key: Option<HashKey>) -> Box<dyn TableReader> {
        Box::new(Self { reader, key, plan: None })
    }
}

#[async_trait]
impl TableReader for RuledReader {
    async fn open(
        &mut self,
        table: &Arc<TableSchema>,
        keys: &KeyRange,
        rows_at_once: Option<usize>,
    ) -> Result<Option<Position>> {
        self.plan = Some(Plan::new(table, self.key.as_ref())?).filter(Plan::changes_rows);
        let opened = self.reader.open(&ruled::restore(table), keys, rows_at_once).await;
        opened.map_err(|error| if self.plan.is_some() { without_values(error) } else { error })
    }

    async fn next(&mut self) -> Result<Rows> {
        let Some(plan) = &mut self.plan else { return self.reader.next().await };
        let mut read = self.reader.next().await.map_err(without_values)?;
        if plan.hashes_key() {
            read.source_keys = read.rows.iter().map(|row| plan.source.key_text(row)).collect();
        }
        read.rows.iter_mut().try_for_each(|row| plan.apply(row).map(drop))?;
        Ok(read)
    }

    async fn has_rows(&mut self, table: &TableSchema) -> Result<bool> {
        self.reader.has_rows(table).await
    }
}

/// It goes by the rules that the windows have recorded, whatever its own configuration says.
pub struct RuledObserver {
    observer: Arc<dyn Observer>,
    tracer: Arc<Tracer>,
    tables: Vec<Arc<TableSchema>>,
}

impl RuledObserver {
    pub fn wrap(observer: Arc<dyn Observer>, tracer: Tracer) -> Result<Arc<dyn Observer>> {
        let mut tables = Vec::new();
        for table in observer.tables() {
            if let Some(recorded) = tracer.present.iter().find(|recorded| recorded.name == table.name) {
                Plan::new(recorded, tracer.rules.key.as_ref())?;
            }
            if let Verdict::Apply(plan) = tracer.plan(&table)? {
                tables.push(plan.schema);
            }
        }
        Ok(Arc::new(Self { observer, tracer: Arc::new(tracer), tables }))
    }
}

#[async_trait]
impl Observer for RuledObserver {
    fn tables(&self) -> Vec<Arc<TableSchema>> {
        self.tables.clone()
    }

    async fn reader(&self, to_load: Option<&TableRecord>) -> Result<Box<dyn TableReader>> {
        Ok(RuledReader::wrap(self.observer.reader(to_load).await?, self.tracer.rules.key.clone()))
    }

    async fn log_end(&self) -> Result<u64> {
        self.observer.log_end().await
    }

    async fn peek(&self, from: &Position, end: u64) -> Result<Option<Box<dyn ChangeStream>>> {
        let stream = self.observer.peek(from, end).await?;
        Ok(stream.map(|stream| RuledStream::wrap(stream, self.tracer.clone(), Doubt::Stop)))
    }
}
