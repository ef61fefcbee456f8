//! A target with someone looking on.

use async_trait::async_trait;
use tidegate_core::{Batch, Chunk, Claim, Error, Held, Mirror, Pending, Receipt, Result, Stamp, Target, Topics};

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
#[deny(clippy::missing_trait_methods, reason = "a wrapper would lose a method that has a default")]
impl Target for Witnessed {
    fn address(&self) -> String {
        self.target.address()
    }

    fn mirror(&mut self) -> Option<&mut dyn Mirror> {
        self.target.mirror()
    }

    fn topics(&mut self) -> Option<&mut dyn Topics> {
        self.target.topics()
    }

    async fn recover(&mut self, claim: &Claim) -> Result<Held> {
        let held = self.target.recover(claim).await.inspect_err(|error| self.witness.failed(error))?;
        self.witness.started_afresh();
        Ok(held)
    }

    async fn write(&mut self, batch: &Batch) -> Result<()> {
        self.witness.wrote(batch);
        self.target.write(batch).await.inspect_err(|error| self.witness.failed(error))
    }

    async fn load(&mut self, chunk: &Chunk) -> Result<()> {
        self.witness.loaded(chunk);
        self.target.load(chunk).await.inspect_err(|error| self.witness.failed(error))
    }

    async fn check(&mut self, chunk: &Chunk) -> Result<()> {
        self.target.check(chunk).await
    }

    fn pending(&self) -> Pending {
        self.target.pending()
    }

    async fn commit(&mut self, stamp: &Stamp) -> Result<Receipt> {
        let receipt = self.target.commit(stamp).await.inspect_err(|error| self.witness.failed(error))?;
        self.witness.committed().await.map(|()| receipt)
    }

    async fn discard(&mut self) -> Result<()> {
        self.witness.started_afresh();
        self.target.discard().await
    }

    async fn close(&mut self) {
        self.target.close().await;
    }
}
