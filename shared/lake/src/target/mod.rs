//! The [`Target`] port for the lake: it recovers from the commit record, and commits a window's writes to it.

mod budget;
mod draft;
mod leftovers;
mod load_writer;
mod mirror;
mod origin;
mod ranges;
mod repairer;
mod tampered;
mod writes;

use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use futures_util::FutureExt;
use futures_util::future::OptionFuture;
use tidegate_core::stored::unique_id;
use tidegate_core::{Batch, Chunk, Claim, Error, Held, Mirror, Pending, Receipt, Result, Stamp, Target};
use tokio_util::task::AbortOnDropHandle;

use self::budget::Budget;
use self::origin::Describer;
pub use self::origin::{ReadGrants, SourceDescription};
pub use self::ranges::Ranges;
use self::writes::Writes;
use crate::columns::FileColumn;
use crate::commit::{Ledger, Log};
use crate::compare::{KnownBounds, Suspects};
use crate::current::Commits;
use crate::error::LakeError;
use crate::files::RowBuffer;
use crate::lake_store::{After, LakeStore};
use crate::types::LakeType;

pub struct Lake {
    store: LakeStore,
    ledger: Ledger,
    pipeline: String,
    writes: Writes,
    /// How long the store took to answer at recovery.
    request_time: Duration,
    /// Values that have been committed to `__exact`, and not yet reported.
    exact_values: u64,
    has_deadline: bool,
    describer: Option<Describer>,
    /// Kept until the window has reached its source. If it cannot, that failure says it all.
    unread_grants: Option<Error>,
    follower_of_grants: Option<AbortOnDropHandle<()>>,
    /// Of the comparison in hand.
    suspects: Option<Suspects>,
    bounds: KnownBounds,
    commits: Option<Commits>,
}

impl Lake {
    /// `memory` is that of the whole process, if it is known.
    pub fn new(store: LakeStore, memory: Option<u64>) -> Self {
        let ledger = Ledger::empty(store.blobs.clone(), store.extension.clone());
        Self {
            store,
            writes: Writes::new(&ledger, Budget::of(memory)),
            ledger,
            pipeline: String::new(),
            request_time: Duration::ZERO,
            exact_values: 0,
            has_deadline: true,
            describer: None,
            unread_grants: None,
            follower_of_grants: None,
            suspects: None,
            bounds: KnownBounds::default(),
            commits: None,
        }
    }

    pub fn with_source(self, source: SourceDescription) -> Self {
        Self { describer: Some(Describer::new(source)), ..self }
    }

    /// A window with no deadline follows the source's grants, and has time for its extension's large exports.
    pub fn with_deadline(self, has_deadline: bool) -> Self {
        Self { has_deadline, ..self }
    }

    pub fn with_commits(self, commits: Option<Commits>) -> Self {
        Self { commits, ..self }
    }

    fn announce(&self) {
        self.commits.iter().for_each(|commits| commits.announce(&self.ledger.record));
    }

    /// Takes in what workers and compactions have committed.
    async fn refresh(&mut self) -> Result<()> {
        let last_commit = self.ledger.record.log.commit_id.clone();
        self.ledger.refresh().await?;
        if self.ledger.record.log.commit_id == last_commit {
            Ok(())
        } else {
            Err(LakeError::Moved(self.address()).into())
        }
    }
}

#[async_trait]
impl Target for Lake {
    fn address(&self) -> String {
        self.store.blobs.address()
    }

    fn mirror(&mut self) -> Option<&mut dyn Mirror> {
        Some(self)
    }

    /// Writes nothing to fence, so that an idle window costs no write: an earlier epoch's commit, should one still
    /// land, is a valid continuation that makes ours conflict, and after ours it can only fail.
    async fn recover(&mut self, claim: &Claim) -> Result<Held> {
        let started = Instant::now();
        let ledger = self.store.read().inspect(|_| self.request_time = started.elapsed());
        let (ledger, grants) = tokio::join!(ledger, OptionFuture::from(self.describer.as_ref().map(Describer::read)));
        self.ledger = ledger?;
        self.unread_grants = grants.and_then(Result::err);
        if let Some(describer) = &self.describer {
            describer.publish(&mut self.ledger, claim).await?;
            self.follower_of_grants = (!self.has_deadline).then(|| describer.follow(self.store.clone(), claim.clone()));
        }
        self.writes.forget(&self.ledger);
        self.pipeline = claim.pipeline.clone();
        self.ledger.publish().await?;
        self.announce();
        Ok(Held::atomic(self.ledger.record.stamp()))
    }

    async fn write(&mut self, batch: &Batch) -> Result<()> {
        self.writes.write(&self.ledger, &batch.changes().collect::<Vec<_>>()).await
    }

    async fn load(&mut self, chunk: &Chunk) -> Result<()> {
        self.writes.load(&self.ledger, chunk).await
    }

    async fn check(&mut self, chunk: &Chunk) -> Result<()> {
        let columns = chunk.table.columns.iter().map(|it| FileColumn::new(0, &it.name, LakeType::of(&it.kind)));
        let mut buffer = RowBuffer::for_base(chunk.table.clone(), &columns.collect::<Vec<_>>());
        chunk.rows.iter().try_for_each(|row| buffer.push_row(row))
    }

    fn pending(&self) -> Pending {
        let time_to_commit = self.writes.time_to_commit(self.request_time);
        Pending { has_writes: self.writes.draft.is_some(), time_to_commit, ..Pending::default() }
    }

    async fn commit(&mut self, stamp: &Stamp) -> Result<Receipt> {
        self.ledger.start(&stamp.progress).await?;
        let (mut draft, staged) = self.writes.finish(&self.ledger).await?;
        let Stamp { owner, epoch, progress } = stamp.clone();
        let follows = std::mem::replace(&mut draft.log.commit_id, unique_id());
        draft.log = Log { pipeline: self.pipeline.clone(), owner, lease_epoch: epoch, progress, ..draft.log };
        leftovers::refuse(&mut self.ledger, &draft).await?;
        // Workers and compactions may get in first any number of times. Only another window's commit is a conflict.
        while self.ledger.record.log.commit_id == follows {
            let mut edit = draft.lay_over(&self.ledger, &staged).await?;
            edit.record.origin = self.describer.as_ref().map(|describer| describer.origin(&edit.record));
            self.ledger.try_commit(edit).await?;
        }
        self.writes.stager.cutoff = self.ledger.record.staging_cutoff;
        // An extension's commits may have added to the id since.
        if !self.ledger.record.log.commit_id.starts_with(&draft.log.commit_id) {
            return Err(LakeError::Moved(self.address()).into());
        }
        self.exact_values = self.exact_values.saturating_add(draft.exact_values.load(Ordering::Relaxed));
        self.store.extension.export(&mut self.ledger, After::WindowCommit { has_deadline: self.has_deadline }).await?;
        self.announce();
        Ok(Receipt { sequence: None, exact_values: std::mem::take(&mut self.exact_values) })
    }

    async fn discard(&mut self) -> Result<()> {
        let staged = self.writes.stager.finish().await?;
        self.writes.forget(&self.ledger);
        self.ledger.discard(&staged).await;
        Ok(())
    }
}
