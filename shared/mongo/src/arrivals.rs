//! Documents that reach a watched collection through no event.
//!
//! A lake loads a collection again after any rename. Consumers of events already have the documents of a watched
//! collection, so they get a load only of one that `$out`, a copy or a rename from an unwatched name has filled.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use bson::{Bson, doc};
use tidegate_core::TableName;

use crate::collections::{Collection, Scope};
use crate::deployment::{Deployment, first_of};
use crate::error::MongoResult;
use crate::event::{Event, collection_in_token};
use crate::search::{Outcome, Search};

const PATIENCE: Duration = Duration::from_secs(3);
/// A minute of cluster time. The last window may have read that far past its own listing.
const MARGIN: u64 = 60 << 32;

pub struct Arrival {
    name: TableName,
    id: Option<u32>,
    time: u64,
}

/// The stream notes them, and the next listing of the collections takes them.
#[derive(Clone, Default)]
pub struct Arrivals(Arc<Mutex<Vec<Arrival>>>);

impl Arrivals {
    fn noted(&self) -> MutexGuard<'_, Vec<Arrival>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn take(&self) -> Vec<Arrival> {
        std::mem::take(&mut self.noted())
    }
}

/// Brings `times` up to date with `arrivals` and a later listing, and returns the ids of the collections that arrived.
pub fn record(arrivals: &[Arrival], listed: &[Collection], times: &mut BTreeMap<u32, u64>) -> BTreeSet<u32> {
    let ids: BTreeSet<_> = listed.iter().map(|collection| collection.id).collect();
    times.retain(|id, _| ids.contains(id));
    let mut arrived = BTreeSet::new();
    for arrival in arrivals {
        // A further rename changes its name, and resharding its id.
        let namesake = || listed.iter().find(|collection| collection.name == arrival.name).map(|found| found.id);
        let Some(id) = arrival.id.filter(|id| ids.contains(id)).or_else(namesake) else { continue };
        let time = times.entry(id).or_default();
        *time = arrival.time.max(*time);
        arrived.insert(id);
    }
    arrived
}

/// Which renames call for a load in a target that keeps no rows.
pub struct Renames {
    pub arrivals: Arrivals,
    /// The collections that have been listed as captured.
    pub known: HashSet<TableName>,
    /// A selected collection that is not known may have documents from before this time that were never delivered.
    pub selected_since: u64,
}

impl Renames {
    pub fn has_delivered(&self, selected: &TableName, rename: &Event<'_>) -> bool {
        rename.time >= self.selected_since || self.known.contains(selected)
    }

    pub fn note_arrival(&self, name: &TableName, rename: &Event<'_>) {
        let arrival = Arrival { name: name.clone(), id: collection_in_token(rename.token), time: rename.time };
        self.arrivals.noted().push(arrival);
    }
}

/// `cloneCollectionAsCapped` fills a new collection with no event. So the stream holds all of a capped collection that
/// was created after `since` only if it holds its oldest document.
pub async fn is_in_the_stream(
    deployment: &Deployment,
    scope: &Scope,
    capped: &Collection,
    since: u64,
) -> MongoResult<bool> {
    let TableName { schema: database, name } = &capped.name;
    let command =
        doc! { "find": name, "sort": { "$natural": 1 }, "projection": { "_id": 1 }, "limit": 1, "singleBatch": true };
    let reply = deployment.ask(database, command, &format!("looking into {}", capped.name)).await?;
    let Some(oldest) = first_of(&reply)? else { return Ok(true) };
    let id = oldest.get("_id")?.map(Bson::try_from).transpose()?;
    let filter =
        doc! { "operationType": "insert", "ns.db": database, "ns.coll": name, "documentKey._id": { "$eq": id } };
    let from = since.saturating_sub(MARGIN).max(1);
    let search =
        Search { deployment, scope, filter: Some(filter), from, until: deployment.now().await?, patience: PATIENCE };
    Ok(search.run(|insert| collection_in_token(insert.token) == Some(capped.id)).await? == Outcome::Found)
}
