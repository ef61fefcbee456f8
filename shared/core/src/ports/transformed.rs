//! A source under a transform. Schemas leave it transformed, and reach the source within as its own again.
#![deny(clippy::missing_trait_methods, reason = "a wrapper would lose a method that has a default")]

use std::sync::Arc;

use async_trait::async_trait;

use super::claim::Claim;
use super::source::{
    Capture, CapturedTable, ChangeStream, Discovered, Drift, Durable, Gauge, Lineage, LogStart, Observer, RowRequest,
    Rows, Scope, Source, SourceConnector, StreamRequest, TableReader, TableSize,
};
use super::transform::{Look, Step, Transform};
use crate::{Adoption, Batch, Position, Removal, Result, SourceState, TableName, TableRecord, TableSchema};

/// Every stream, load and comparison of the result obeys `transform`. To chain transforms, call it again.
pub fn transformed(source: Box<dyn SourceConnector>, transform: impl Transform + 'static) -> Box<dyn SourceConnector> {
    Box::new(Transformed { source, transform: Arc::new(transform) })
}

struct Transformed<S: ?Sized> {
    source: Box<S>,
    transform: Arc<dyn Transform>,
}

impl<S: ?Sized> Transformed<S> {
    fn originals(&self, tables: &[Arc<TableSchema>]) -> Vec<Arc<TableSchema>> {
        tables.iter().map(|table| self.transform.original(table)).collect()
    }
}

#[async_trait]
impl<S: SourceConnector + ?Sized> SourceConnector for Transformed<S> {
    async fn open(&self, claim: &Claim) -> Result<Box<dyn Source>> {
        Ok(Box::new(Transformed { source: self.source.open(claim).await?, transform: self.transform.clone() }))
    }

    async fn observe(
        &self,
        state: &SourceState,
        remembered: &[Arc<TableSchema>],
        scope: Scope,
    ) -> Result<Arc<dyn Observer>> {
        let observer = self.source.observe(state, &self.originals(remembered), scope).await?;
        let mut tables = observer.tables();
        let transform = self.transform.as_recorded(remembered, &mut tables)?.unwrap_or(self.transform.clone());
        Ok(Arc::new(TransformedObserver { observer, transform, tables }))
    }

    fn address(&self) -> String {
        self.source.address()
    }

    fn footprint(&self, state: Option<&SourceState>) -> String {
        self.source.footprint(state)
    }

    fn counts_bytes(&self) -> bool {
        self.source.counts_bytes()
    }

    async fn discover(&self) -> Result<Vec<Discovered>> {
        self.source.discover().await
    }

    async fn has_field(&self, table: &TableName, path: &str) -> Result<Option<bool>> {
        self.source.has_field(table, path).await
    }

    async fn gauge(&self, resume: Option<&Position>) -> Result<Gauge> {
        self.source.gauge(resume).await
    }
}

#[async_trait]
impl Source for Transformed<dyn Source> {
    async fn plan(&mut self, adopt: Adoption) -> Result<SourceState> {
        let state = self.source.plan(adopt).await?;
        self.transform.check(&*self.source).await.map(|()| state)
    }

    async fn capture(&mut self, state: &mut SourceState, remembered: &[Arc<TableSchema>]) -> Result<Capture> {
        let (earlier_state, originals) = (&state.clone(), self.originals(remembered));
        let mut capture = self.source.capture(state, &originals).await?;
        let look = Look { source: &*self.source, remembered, earlier_state, state };
        self.transform.schemas(&mut capture, look).await.map(|()| capture)
    }

    async fn drift(&self, earlier: &TableRecord, now: &CapturedTable) -> Result<Drift> {
        let (was, is) = (self.transform.original(&earlier.schema), self.transform.original(&now.schema));
        let of_source = if Arc::ptr_eq(&was, &earlier.schema) && Arc::ptr_eq(&is, &now.schema) {
            self.source.drift(earlier, now).await?
        } else {
            let was = TableRecord { schema: was, ..earlier.clone() };
            self.source.drift(&was, &CapturedTable { schema: is, ..now.clone() }).await?
        };
        self.transform.drift(earlier, now, of_source)
    }

    async fn cuts(&self, table: &Arc<TableSchema>, parts: usize) -> Result<Vec<Vec<String>>> {
        let original = self.transform.original(table);
        let cuts = self.source.cuts(&original, parts).await;
        cuts.map_err(|error| if original == *table { error } else { self.transform.redact(error) })
    }

    async fn stream(&mut self, request: StreamRequest<'_>) -> Result<Box<dyn ChangeStream>> {
        let own = StreamRequest { remembered: self.originals(&request.remembered), ..request };
        Ok(TransformedStream::wrap(self.source.stream(own).await?, &self.transform, &request.remembered))
    }

    async fn reader(&mut self, generation: u32) -> Result<Box<dyn TableReader>> {
        Ok(TransformedReader::wrap(self.source.reader(generation).await?, &self.transform))
    }

    async fn watch(&mut self) -> Result<Box<dyn ChangeStream>> {
        self.transform.check(&*self.source).await?;
        Ok(TransformedStream::wrap(self.source.watch().await?, &self.transform, &[]))
    }

    async fn set_up(
        &mut self,
        state: &mut SourceState,
        generation: u32,
        delivered: Option<&Position>,
    ) -> Result<LogStart> {
        self.source.set_up(state, generation, delivered).await
    }

    fn has_made_log(&self) -> bool {
        self.source.has_made_log()
    }

    async fn verify(&mut self, state: &mut SourceState, resume: &Position) -> Result<Lineage> {
        self.source.verify(state, resume).await
    }

    async fn size_of(&self, table: &TableSchema) -> Result<TableSize> {
        self.source.size_of(table).await
    }

    async fn log_end(&mut self) -> Result<u64> {
        self.source.log_end().await
    }

    fn note_progress(&self, state: &mut SourceState, settled: &Position) {
        self.source.note_progress(state, settled);
    }

    async fn acknowledge(&mut self, durable: &Durable) -> Result<()> {
        self.source.acknowledge(durable).await
    }

    async fn unwatch(&mut self) -> Result<()> {
        self.source.unwatch().await
    }

    async fn tear_down(&mut self, state: &SourceState, why: Removal) -> Result<Vec<String>> {
        self.source.tear_down(state, why).await
    }
}

struct TransformedStream {
    stream: Box<dyn ChangeStream>,
    transform: Arc<dyn Transform>,
    step: Step<Batch>,
}

impl TransformedStream {
    fn wrap(
        stream: Box<dyn ChangeStream>,
        transform: &Arc<dyn Transform>,
        remembered: &[Arc<TableSchema>],
    ) -> Box<dyn ChangeStream> {
        match transform.batch(remembered) {
            Some(step) => Box::new(Self { stream, transform: transform.clone(), step }),
            None => stream,
        }
    }
}

#[async_trait]
impl ChangeStream for TransformedStream {
    async fn next(&mut self) -> Result<Batch> {
        let mut batch = self.stream.next().await.map_err(|error| self.transform.redact(error))?;
        (self.step)(&mut batch).map(|()| batch)
    }

    fn acknowledge(&mut self, durable: &Durable) {
        self.stream.acknowledge(durable);
    }

    async fn close(self: Box<Self>) {
        self.stream.close().await;
    }
}

struct TransformedReader {
    reader: Box<dyn TableReader>,
    transform: Arc<dyn Transform>,
    /// For the open table.
    step: Option<Step<Rows>>,
}

impl TransformedReader {
    fn wrap(reader: Box<dyn TableReader>, transform: &Arc<dyn Transform>) -> Box<dyn TableReader> {
        Box::new(Self { reader, transform: transform.clone(), step: None })
    }
}

#[async_trait]
impl TableReader for TransformedReader {
    async fn open(&mut self, table: &Arc<TableSchema>, request: &RowRequest) -> Result<Option<Position>> {
        self.step = self.transform.rows(table)?;
        let opened = self.reader.open(&self.transform.original(table), request).await;
        opened.map_err(|error| if self.step.is_some() { self.transform.redact(error) } else { error })
    }

    async fn next(&mut self) -> Result<Rows> {
        let Some(step) = &mut self.step else { return self.reader.next().await };
        let mut read = self.reader.next().await.map_err(|error| self.transform.redact(error))?;
        step(&mut read).map(|()| read)
    }

    async fn has_rows(&mut self, table: &TableSchema) -> Result<bool> {
        self.reader.has_rows(table).await
    }
}

struct TransformedObserver {
    observer: Arc<dyn Observer>,
    transform: Arc<dyn Transform>,
    tables: Vec<Arc<TableSchema>>,
}

#[async_trait]
impl Observer for TransformedObserver {
    fn tables(&self) -> Vec<Arc<TableSchema>> {
        self.tables.clone()
    }

    async fn reader(&self, to_load: Option<&TableRecord>) -> Result<Box<dyn TableReader>> {
        Ok(TransformedReader::wrap(self.observer.reader(to_load).await?, &self.transform))
    }

    async fn log_end(&self) -> Result<u64> {
        self.observer.log_end().await
    }

    async fn peek(&self, from: &Position, end: u64) -> Result<Option<Box<dyn ChangeStream>>> {
        let stream = self.observer.peek(from, end).await?;
        Ok(stream.map(|stream| TransformedStream::wrap(stream, &self.transform, &[])))
    }
}
