//! Base files that someone has written over. Once their rows have been compared, the record takes them as they are.
//! Compaction would otherwise refuse them for good, and Iceberg's readers would go by their old sizes.

use std::collections::HashMap;

use tidegate_core::{Result, TableName};

use crate::base_table::{self, NextBase};
use crate::commit::Ledger;
use crate::error::LakeError;
use crate::files::{Encoded, StoredFile};

pub async fn adopt(ledger: &mut Ledger, name: &TableName) -> Result<()> {
    let key = name.to_string();
    let Some(table) = ledger.record.tables.get(&key).cloned() else { return Ok(()) };
    let (Some(mut base), store, folder) = (table.base.clone(), ledger.store.clone(), table.base_folder()) else {
        return Ok(());
    };
    let sizes: HashMap<_, _> =
        store.list(&folder).await?.into_iter().map(|file| (format!("{folder}/{}", file.name), file.bytes)).collect();
    let mut stager = ledger.stager();
    for file in base.files.iter_mut().filter(|file| sizes.get(&file.path).is_some_and(|size| *size != file.bytes)) {
        let bytes = store.get(&file.path).await?.ok_or_else(|| LakeError::missing(&*store, &file.path))?.bytes;
        let rows = StoredFile::open(&store, &file.path, bytes.len() as u64).await?.rows();
        let copy = Encoded { bytes, rows, weight: file.weight, keys: None };
        *file = stager.stage_base(&folder, table.columns_of(file), copy).await?;
    }
    let mut moves = stager.finish().await?;
    if moves.is_empty() {
        return Ok(());
    }
    let next = NextBase {
        floor: base.floor,
        columns: base.columns,
        files: base.files,
        deleted: base.deleted,
        descends_from: None,
    };
    let base = base_table::snapshot(&store, &table, next, &moves, &mut stager).await?;
    moves.extend(stager.finish().await?);
    ledger.replace_base_of(&table, &base, &moves).await
}
