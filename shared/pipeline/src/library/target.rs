//! A program's own target, as the port that a window writes to.

use std::sync::Arc;

use async_trait::async_trait;
use tidegate_core::stored::Stored;
use tidegate_core::{self as core, Batch, Chunk, Claim, Held, Pending, Receipt, Result, Stamp};
use tokio::sync::Mutex;

use super::change::Change;
use super::error::{BoxError, plug_failed};
use crate::pipeline::Pipeline;

const NAME: &str = "the program's target";

/// A place that changes are delivered to. Give one to [`Pipeline::with_target`].
///
/// Each change arrives exactly once if [`commit`](Self::commit) stores the writes and the position together, and
/// [`recover`](Self::recover) returns that position. A target that keeps no position gets each at least once.
///
/// A window that reaches its deadline drops whichever call is running. `recover` is always the next call then.
///
/// ```no_run
#[doc = include_str!("../../examples/own_target.rs")]
/// ```
pub trait Target: Send + 'static {
    /// Forgets the writes since the last commit, and returns that commit's position, if one is kept.
    fn recover(&mut self) -> impl Future<Output = Result<Option<String>, BoxError>> + Send;

    /// Takes the next changes, in the order in which the source committed them.
    fn write(&mut self, changes: &[Change]) -> impl Future<Output = Result<(), BoxError>> + Send;

    /// Makes the writes so far durable, with `position`, which is text that only tidegate reads.
    ///
    /// Where two processes may run the pipeline, fail unless the stored position is still `replaces`. That keeps one
    /// that was frozen from writing after its successor.
    fn commit(&mut self, position: &str, replaces: Option<&str>) -> impl Future<Output = Result<(), BoxError>> + Send;
}

impl Pipeline {
    /// Delivers to `target` in place of the `target` option. It commits every second, unless `flush-interval` is set.
    #[must_use]
    pub fn with_target(mut self, target: impl Target) -> Self {
        let own = Arc::new(Mutex::new(target));
        self.plugs.target =
            Some(Arc::new(move || Box::new(Adapter { own: own.clone(), position: None, has_writes: false })));
        self.config = self.config.for_own_target();
        self
    }
}

struct Adapter<T> {
    own: Arc<Mutex<T>>,
    position: Option<String>,
    has_writes: bool,
}

fn failed(cause: BoxError) -> tidegate_core::Error {
    plug_failed(NAME, &cause)
}

impl<T: Target> Adapter<T> {
    async fn pass_on(&mut self, changes: Vec<Change>) -> Result<()> {
        if !changes.is_empty() {
            self.has_writes = true;
            self.own.lock().await.write(&changes).await.map_err(failed)?;
        }
        Ok(())
    }
}

#[async_trait]
impl<T: Target> core::Target for Adapter<T> {
    fn address(&self) -> String {
        NAME.to_owned()
    }

    /// One that shows a position can be trusted to forget what it has not committed.
    async fn recover(&mut self, _: &Claim) -> Result<Held> {
        self.position = self.own.lock().await.recover().await.map_err(failed)?;
        self.has_writes = false;
        let Some(text) = &self.position else { return Ok(Held::AT_LEAST_ONCE) };
        Ok(Held::atomic(Some(Stamp::decode(text.as_bytes(), &format!("the position in {NAME}"))?)))
    }

    async fn write(&mut self, batch: &Batch) -> Result<()> {
        self.pass_on(Change::all_of(batch)).await
    }

    async fn load(&mut self, chunk: &Chunk) -> Result<()> {
        self.pass_on(Change::reads_of(chunk)).await
    }

    /// The window's own margin has to do for the commit.
    fn pending(&self) -> Pending {
        Pending { has_writes: self.has_writes, ..Pending::default() }
    }

    async fn commit(&mut self, stamp: &Stamp) -> Result<Receipt> {
        let position = stamp.encode();
        self.own.lock().await.commit(&position, self.position.as_deref()).await.map_err(failed)?;
        self.position = Some(position);
        self.has_writes = false;
        Ok(Receipt::default())
    }

    async fn discard(&mut self) -> Result<()> {
        self.has_writes = false;
        Ok(self.own.lock().await.recover().await.map(drop).map_err(failed)?)
    }
}
