//! The [`RangeTarget`] port for the lake. A commit names the key at which its worker began, and counts only if the
//! range still stands there, so a doubled or retried worker adds nothing twice.

use std::sync::Arc;

use async_trait::async_trait;
use tidegate_core::{KeyRange, OpenRanges, RangeId, RangeTarget, RangeWriter, Result, Row, TableName, TableSchema};
use tokio::sync::{MappedMutexGuard, Mutex, MutexGuard};

use super::load_writer::LoadWriter;
use crate::columns::FileColumn;
use crate::commit::{Ledger, Load, LoadRange, Record, Stager};
use crate::error::LakeError;
use crate::lake_store::LakeStore;

/// A process's workers share one, so that they take turns at the record instead of racing for it.
#[derive(Clone)]
pub struct Ranges {
    store: LakeStore,
    ledger: Arc<Mutex<Option<Ledger>>>,
}

impl Ranges {
    pub fn new(store: LakeStore) -> Self {
        Self { store, ledger: Arc::default() }
    }

    async fn latest(&self) -> Result<MappedMutexGuard<'_, Ledger>> {
        let slot = self.ledger.lock().await;
        let fresh = self.store.open().await?;
        Ok(MutexGuard::map(slot, |slot| slot.insert(fresh)))
    }
}

fn open_range<'a>(record: &'a mut Record, id: &RangeId) -> Option<&'a mut LoadRange> {
    let load = record.tables.get_mut(&id.table.to_string())?.loading.as_mut().filter(|load| load.number == id.load)?;
    load.ranges.get_mut(id.range).filter(|range| !range.is_done)
}

#[async_trait]
impl RangeTarget for Ranges {
    async fn open(&self, owner: &str, table: &TableName) -> Result<OpenRanges> {
        let record = &self.latest().await?.record;
        if record.log.owner != owner {
            return Err(LakeError::OtherPipeline(self.store.blobs.address()).into());
        }
        let divided =
            record.tables.get(&table.to_string()).filter(|it| it.log.load.is_some_and(|load| load.is_divided));
        let Some(load) = divided.and_then(|table| table.loading.as_ref()) else { return Ok(OpenRanges::default()) };
        let open = load.ranges.iter().enumerate().filter(|(_, range)| !range.is_done);
        let ranges = open.map(|(range, _)| RangeId { table: table.clone(), load: load.number, range }).collect();
        Ok(OpenRanges { ranges, rows: load.rows() })
    }

    async fn begin(&self, id: &RangeId, schema: &Arc<TableSchema>) -> Result<Option<(KeyRange, Box<dyn RangeWriter>)>> {
        let mut ledger = self.latest().await?;
        let Some(range) = open_range(&mut ledger.record, id) else { return Ok(None) };
        let keys = KeyRange { after: range.after.clone(), until: range.until.clone() };
        let table = &ledger.record.tables[&id.table.to_string()];
        let layout = &table.log.layout;
        let has_the_key =
            |columns: &Vec<FileColumn>| schema.key.iter().map(|&index| &columns[index].id).eq(&layout.columns.key);
        let columns =
            layout.for_base(schema).filter(has_the_key).ok_or_else(|| LakeError::Reshaped(id.table.to_string()))?;
        let rows = LoadWriter::new(
            schema.clone(),
            columns,
            table.base_folder(),
            table.loading.as_ref().map_or(0, Load::expected_weight),
        );
        let writer =
            Writer { ranges: self.clone(), id: id.clone(), after: keys.after.clone(), rows, stager: ledger.stager() };
        Ok(Some((keys, Box::new(writer))))
    }
}

struct Writer {
    ranges: Ranges,
    id: RangeId,
    after: Option<Vec<String>>,
    rows: LoadWriter,
    stager: Stager,
}

#[async_trait]
impl RangeWriter for Writer {
    async fn write(&mut self, rows: &[Row]) -> Result<()> {
        self.rows.convert(rows)?;
        self.rows.encode_if_full(&mut self.stager).await?;
        self.stager.collect_finished()
    }

    async fn commit(self: Box<Self>, reached: Option<Vec<String>>) -> Result<bool> {
        let Self { ranges, id, after, rows, mut stager } = *self;
        let columns = rows.columns.clone();
        let exact_values = rows.exact_values;
        let files = rows.finish(&mut stager, id.range == 0 && after.is_none()).await?;
        let moves = stager.finish().await?;
        let mut ledger = ranges.latest().await?;
        let was_first = ledger.update(|edit| {
            let Some(range) = open_range(&mut edit.record, &id).filter(|range| range.after == after) else {
                return false;
            };
            range.files.extend(files.iter().cloned());
            range.exact_values = range.exact_values.saturating_add(exact_values);
            (range.after, range.is_done) = (reached.clone(), reached.is_none());
            range.until.take_if(|_| reached.is_none());
            edit.record.tables.entry(id.table.to_string()).and_modify(|table| table.add_shape(&columns));
            edit.record.moves = moves.clone();
            true
        });
        let was_first = was_first.await?;
        if !was_first {
            ledger.discard(&moves).await;
        }
        Ok(was_first)
    }
}
