//! Files of commits that the record does not know, which a partial restore leaves behind. Readers find deltas by
//! their names, and would take these for newer than a new load.

use futures_util::{StreamExt, TryStreamExt, stream};
use tidegate_core::Result;

use super::draft::Draft;
use crate::commit::{CONCURRENT_REQUESTS, Ledger, Table};
use crate::error::LakeError;

/// A lake that has lost commits needs a new generation to go on, so that is when all its tables are searched. Otherwise
/// only new tables are. It may read the record again.
pub async fn refuse(ledger: &mut Ledger, draft: &Draft) -> Result<()> {
    loop {
        let record = &ledger.record;
        let known = record.tables.values().filter(|_| record.is_of_earlier_generation(&draft.log));
        let new = draft.tables().filter(|(key, _)| draft.committed(record, key).is_none()).map(|(_, table)| table);
        let tables = known.map(|table| (table, true)).chain(new.map(|table| (table, false)));
        let searches: Vec<_> = tables.map(|(table, is_known)| find(ledger, table, is_known)).collect();
        let found: Vec<_> = stream::iter(searches).buffered(CONCURRENT_REQUESTS).try_collect().await?;
        let Some(error) = found.into_iter().flatten().next() else { return Ok(()) };
        // Another writer may have just committed it.
        let revision = record.revision;
        ledger.refresh().await?;
        if ledger.record.revision == revision {
            return Err(error.into());
        }
    }
}

async fn find(ledger: &Ledger, table: &Table, is_known: bool) -> Result<Option<LakeError>> {
    let Ledger { store, inherited, .. } = ledger;
    let known = is_known.then_some(table);
    let last_epoch = known.map(|table| table.log.head.epoch).max(inherited.last_epoch).unwrap_or(0);
    let deltas = store.list(&table.deltas_folder()).await?;
    let later_epoch = deltas.iter().filter_map(|file| Table::epoch_of(&file.name)).filter(|it| *it > last_epoch).min();
    let path = later_epoch.map(|epoch| table.delta_path(epoch));
    Ok(path.map(|path| match known {
        Some(_) => LakeError::RecordIsOld { lake: store.address(), path },
        None => LakeError::FolderInUse { lake: store.address(), path, table: table.name.to_string() },
    }))
}
