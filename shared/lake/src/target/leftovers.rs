//! Deltas that the commit record does not know, which a partial restore leaves behind. Readers list a table's deltas,
//! and would replay these over its new load.

use futures_util::{StreamExt, TryStreamExt, stream};
use tidegate_core::Result;

use super::draft::Draft;
use crate::commit::{CONCURRENT_REQUESTS, Ledger, Table};

/// The path of one. A lake that has lost commits needs a new generation to go on, so that is when all its tables are
/// searched. Otherwise only new tables are.
pub async fn find(ledger: &Ledger, draft: &Draft) -> Result<Option<String>> {
    let Ledger { record, inherited, store, .. } = ledger;
    let known = record.tables.values().filter(|_| record.is_of_earlier_generation(&draft.log));
    let new = draft.tables().filter(|(key, _)| !record.tables.contains_key(*key)).map(|(_, table)| (table, 0));
    let searches: Vec<_> = (known.map(|table| (table, table.log.head.epoch)).chain(new))
        .map(|(table, last_epoch)| async move {
            let files = store.list(&table.deltas_folder()).await?;
            let last_epoch = last_epoch.max(inherited.last_epoch.unwrap_or(0));
            let later = files.iter().filter_map(|file| Table::epoch_of(&file.name)).filter(|epoch| *epoch > last_epoch);
            Result::<_>::Ok(later.min().map(|epoch| table.delta_path(epoch)))
        })
        .collect();
    let found: Vec<_> = stream::iter(searches).buffered(CONCURRENT_REQUESTS).try_collect().await?;
    Ok(found.into_iter().flatten().next())
}
