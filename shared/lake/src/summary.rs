//! What a lake holds, for `status` and for a catalog.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use tidegate_core::{CatalogUpdate, Result, Stamp};

use crate::catalog;
use crate::commit::{Load, Table};
use crate::lake_store::LakeStore;

/// What a catalog should say about the lake in `store`.
pub async fn catalog_update(store: LakeStore) -> Result<CatalogUpdate> {
    let ledger = store.open().await?;
    Ok(catalog::describe(&ledger.record, &ledger.store.address()))
}

#[derive(Debug, Serialize, Deserialize)]
pub struct TableSummary {
    pub base_rows: u64,
    pub latest_delta_epoch: u64,
    /// The changes that no compaction has folded into the base yet.
    pub unfolded_changes: u64,
    /// What a load in progress has committed.
    #[serde(skip)]
    pub loaded_rows: Option<u64>,
}

pub async fn summarize(store: LakeStore) -> Result<BTreeMap<String, TableSummary>> {
    let summary = |table: &Table| TableSummary {
        base_rows: table.base_rows(),
        latest_delta_epoch: table.log.head.epoch,
        unfolded_changes: table.log.head.rows - table.floor().rows,
        loaded_rows: table.loading.as_ref().map(Load::rows),
    };
    let tables = store.read().await?.existing()?.record.tables;
    Ok(tables.iter().map(|(name, table)| (name.clone(), summary(table))).collect())
}

/// `None` if there is no lake yet. It changes nothing.
pub async fn last_stamp(store: LakeStore) -> Result<Option<Stamp>> {
    Ok(store.read().await?.record.stamp())
}

/// What tells this lake from an earlier one in the same place. It changes nothing.
pub async fn lake_id(store: LakeStore) -> Result<String> {
    Ok(store.read().await?.existing()?.record.lake_id)
}
