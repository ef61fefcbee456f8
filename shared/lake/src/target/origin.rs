//! Keeps the record's word on its source true: which database it is, and who may read each table there.
//!
//! Each commit of a window carries the grants last read. When only they change, they are committed on their own, as a
//! compaction is. That may be before the window has checked its source, so they must be of the database on record.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use tidegate_core::{Claim, Error, Result};
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

use crate::commit::{Ledger, Origin, Readers, Record};
use crate::lake_store::LakeStore;

/// How often a window with no deadline reads the grants again.
const REREAD_INTERVAL: Duration = Duration::from_secs(10);

/// The database's id, and the readers of each of its tables.
type Grants = (String, BTreeMap<String, Arc<Readers>>);
pub type ReadGrants = Arc<dyn Fn() -> BoxFuture<'static, Result<Grants>> + Send + Sync>;

/// What the manifest is to say of the source.
#[derive(Clone)]
pub struct SourceDescription {
    pub kind: &'static str,
    /// `None` if it is in each table's name.
    pub database: Option<String>,
    /// Without it, the manifest has no `roles`.
    pub read_grants: Option<ReadGrants>,
}

#[derive(Clone)]
pub struct Describer {
    source: SourceDescription,
    latest: watch::Sender<Option<Grants>>,
}

impl Describer {
    pub fn new(source: SourceDescription) -> Self {
        Self { source, latest: Default::default() }
    }

    /// Returns whether they have changed.
    pub async fn read(&self) -> Result<bool> {
        let Some(read_grants) = &self.source.read_grants else { return Ok(false) };
        let grants = read_grants().await?;
        Ok(self.latest.send_if_modified(|latest| {
            let is_news = latest.as_ref().is_none_or(|known| known.0 == grants.0 && known.1 != grants.1);
            is_news.then(|| *latest = Some(grants)).is_some()
        }))
    }

    pub fn origin(&self, record: &Record) -> Origin {
        let (database_id, readers) = match (&*self.latest.borrow(), &record.origin) {
            (Some((id, readers)), _) => {
                let held = record.tables.keys().filter_map(|key| Some((key.clone(), readers.get(key)?.clone())));
                (Some(id.clone()), Some(held.collect()))
            }
            (None, Some(known)) if self.source.read_grants.is_some() => {
                (known.database_id.clone(), known.readers.clone())
            }
            (None, _) => (None, None),
        };
        Origin { kind: self.source.kind.to_owned(), database: self.source.database.clone(), database_id, readers }
    }

    /// Writes nothing unless the grants differ from the record's.
    pub async fn publish(&self, ledger: &mut Ledger, claim: &Claim) -> Result<()> {
        let news = |record: &Record| {
            let is_ours = record.log.owner == claim.owner && record.log.lease_epoch <= claim.epoch;
            let known = record.origin.as_ref().filter(|_| is_ours)?;
            let origin = self.origin(record);
            let is_same_source = origin.database_id.is_some() && known.database_id == origin.database_id;
            (is_same_source && known.readers != origin.readers).then_some(origin)
        };
        if news(&ledger.record).is_some() {
            ledger.publish().await?;
            ledger.update(|edit| news(&edit.record).map(|origin| edit.record.origin = Some(origin)).is_some()).await?;
        }
        Ok(())
    }

    /// Publishes changes until the handle is dropped.
    pub fn follow(&self, store: LakeStore, claim: Claim) -> AbortOnDropHandle<()> {
        let describer = self.clone();
        AbortOnDropHandle::new(tokio::spawn(async move {
            let mut is_due = false;
            loop {
                tokio::time::sleep(REREAD_INTERVAL).await;
                let outcome = async {
                    is_due |= describer.read().await?;
                    if is_due {
                        describer.publish(&mut store.read().await?, &claim).await?;
                    }
                    is_due = false;
                    Ok(())
                };
                outcome.await.unwrap_or_else(warn_of_stale_roles);
            }
        }))
    }
}

/// Such a failure must not keep the log from draining.
pub fn warn_of_stale_roles(error: Error) {
    tracing::warn!("the manifest's roles stay as they are for now: {error}");
}
