//! What a lake holds, for `status` and `doctor`.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use tidegate_core::{Result, Stamp};

use crate::commit::{Load, Table};
use crate::current::{Follower, IcebergSettings, IcebergStatus, Progress};
use crate::lake_store::LakeStore;

#[derive(Debug, Serialize, Deserialize)]
pub struct TableSummary {
    pub base_rows: u64,
    pub latest_delta_epoch: u64,
    /// The changes that no compaction has folded into the base yet.
    pub unfolded_changes: u64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub iceberg: Option<IcebergStatus>,
    /// What a load in progress has committed.
    #[serde(skip)]
    pub loaded_rows: Option<u64>,
}

/// Each table's, and a warning for each catalog whose Iceberg tables are no longer kept up. It changes nothing.
pub async fn summarize(
    store: LakeStore,
    iceberg: Option<IcebergSettings>,
) -> Result<(BTreeMap<String, TableSummary>, Vec<String>)> {
    let record = store.read().await?.existing()?.record;
    let mut follower = iceberg.map(|settings| Follower::new(store.clone(), settings));
    if let Some(follower) = &mut follower {
        follower.read(&record).await?;
    }
    let summary = |table: &Table| TableSummary {
        base_rows: table.base_rows(),
        latest_delta_epoch: table.log.head.epoch,
        unfolded_changes: table.log.head.rows - table.floor().rows,
        iceberg: follower.as_ref().and_then(|follower| follower.status(&record, table)),
        loaded_rows: table.loading.as_ref().map(Load::rows),
    };
    let others = Progress::other_homes(&*store.blobs, follower.as_ref().map(Follower::address)).await?;
    Ok((record.tables.iter().map(|(name, table)| (name.clone(), summary(table))).collect(), others))
}

/// `None` if there is no lake yet. It changes nothing.
pub async fn last_stamp(store: LakeStore) -> Result<Option<Stamp>> {
    Ok(store.read().await?.record.stamp())
}

/// What tells this lake from an earlier one in the same place. It changes nothing.
pub async fn lake_id(store: LakeStore) -> Result<String> {
    Ok(store.read().await?.existing()?.record.lake_id)
}
