//! What `compact --purge` does beyond keeping nothing: it makes sure that no older rows are left unnoticed.

use std::collections::BTreeSet;

use tidegate_core::{Result, SkippedTable, Standing};

use super::schedule::named;
use super::settings::CompactSettings;
use crate::base_table::{self, NextBase};
use crate::commit::{Ledger, Table};
use crate::error::LakeError;

pub fn folders(ledger: &Ledger, settings: &CompactSettings) -> Result<BTreeSet<String>> {
    let vacated = ledger.record.vacated.keys().filter(|_| settings.tables.is_empty());
    Ok(named(ledger, settings)?.iter().map(|table| &table.folder).chain(vacated).cloned().collect())
}

/// A dropped table's last rows may be the only copy, so they go only if it is named. Returns those that keep theirs.
pub async fn empty_dropped(ledger: &mut Ledger, settings: &CompactSettings) -> Result<Vec<SkippedTable>> {
    let is_left_over = |table: &&Table| table.log.standing == Standing::Dropped && !table.base_files().is_empty();
    let dropped: Vec<_> = named(ledger, settings)?.into_iter().filter(is_left_over).cloned().collect();
    if settings.tables.is_empty() {
        let reason = "it was dropped, and keeps its last rows until their retention has passed or a purge names it";
        return Ok(dropped.iter().map(|table| SkippedTable::new(&table.name, reason)).collect());
    }
    // Only under another layout do they stay in the record.
    for table in if ledger.record.extension.is_some() { dropped } else { Vec::new() } {
        let mut stager = ledger.stager();
        let columns = table.log.layout.columns.in_files();
        let empty =
            NextBase { floor: table.log.head, columns, files: Vec::new(), deleted: Vec::new(), descends_from: None };
        let base = base_table::snapshot(&ledger.store, &table, empty, &[], &mut stager).await?;
        ledger.replace_base_of(&table, &base, &stager.finish().await?).await?;
    }
    Ok(Vec::new())
}

/// Whoever purges must not be left to think that a table's old rows are gone while they are still its base.
pub fn check_loads_finished(ledger: &Ledger, settings: &CompactSettings) -> Result<()> {
    let keeps_old_rows = |table: &&Table| !table.is_incomplete() && matches!(table.status(), "reloading" | "stale");
    match named(ledger, settings)?.into_iter().find(keeps_old_rows) {
        Some(table) => Err(LakeError::NotPurged { table: table.name.to_string(), status: table.status() }.into()),
        None => Ok(()),
    }
}
