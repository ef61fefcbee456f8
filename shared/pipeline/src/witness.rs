//! A target with someone looking on.

use std::time::Duration;

use async_trait::async_trait;
use tidegate_core::{
    Batch, CatalogUpdate, Chunk, Claim, Error, Mirror, Progress, Recovered, Result, TableName, Target,
};

#[async_trait]
pub trait Witness: Send {
    /// The target has recovered or discarded, so what it was given since its last commit will come again.
    fn started_afresh(&mut self);

    fn wrote(&mut self, batch: &Batch);

    fn loaded(&mut self, _chunk: &Chunk) {}

    async fn committed(&mut self) -> Result<()>;

    fn failed(&mut self, _error: &Error) {}
}

pub struct Witnessed {
    pub target: Box<dyn Target>,
    pub witness: Box<dyn Witness>,
}

#[async_trait]
impl Target for Witnessed {
    fn address(&self) -> String {
        self.target.address()
    }

    fn is_atomic(&self) -> bool {
        self.target.is_atomic()
    }

    fn mirror(&mut self) -> Option<&mut dyn Mirror> {
        self.target.mirror()
    }

    fn marks_end_of_backfill(&self) -> bool {
        self.target.marks_end_of_backfill()
    }

    fn choose_destination(&mut self, table: &TableName) -> Option<String> {
        self.target.choose_destination(table)
    }

    fn keep_destination(&mut self, table: &TableName, destination: &str) {
        self.target.keep_destination(table, destination);
    }

    fn sequence(&self) -> Option<u64> {
        self.target.sequence()
    }

    fn is_overdue(&self) -> bool {
        self.target.is_overdue()
    }

    fn portion(&self) -> usize {
        self.target.portion()
    }

    async fn recover(&mut self, claim: &Claim) -> Result<Recovered> {
        let recovered = self.target.recover(claim).await.inspect_err(|error| self.witness.failed(error))?;
        self.witness.started_afresh();
        Ok(recovered)
    }

    async fn write(&mut self, batch: &Batch) -> Result<()> {
        self.witness.wrote(batch);
        self.target.write(batch).await.inspect_err(|error| self.witness.failed(error))
    }

    async fn load(&mut self, chunk: &Chunk) -> Result<()> {
        self.witness.loaded(chunk);
        self.target.load(chunk).await.inspect_err(|error| self.witness.failed(error))
    }

    fn has_writes(&self) -> bool {
        self.target.has_writes()
    }

    fn time_to_commit(&self) -> Duration {
        self.target.time_to_commit()
    }

    async fn commit(&mut self, progress: &Progress) -> Result<()> {
        self.target.commit(progress).await.inspect_err(|error| self.witness.failed(error))?;
        self.witness.committed().await
    }

    async fn discard(&mut self) -> Result<()> {
        self.witness.started_afresh();
        self.target.discard().await
    }

    async fn close(&mut self) {
        self.target.close().await;
    }

    fn catalog_update(&self) -> Option<CatalogUpdate> {
        self.target.catalog_update()
    }
}
