//! A table's rows. Without a snapshot, each chunk shows the table as it is at that moment.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use tidegate_core::{
    ChangeStream, Observer, Position, Result, RowRequest, Rows, TableReader, TableRecord, TableSchema,
};
use tokio::time::sleep;

use super::{Link, NOT_A_WINDOW};
use crate::database::{Contents, Database, parse_key, row};
use crate::flaws::Flaw;
use crate::world::World;

#[derive(Clone)]
pub struct Snapshot {
    pub at: u64,
    /// `None` for a table that was not published then.
    tables: Vec<Option<Arc<Contents>>>,
}

impl Snapshot {
    pub fn of(database: &Database) -> Self {
        let tables = database.tables.iter().map(|table| table.membership.map(|_| Arc::new(table.rows.clone())));
        Self { at: database.end(), tables: tables.collect() }
    }

    fn rows(&self, table: usize) -> Option<(u64, Arc<Contents>)> {
        Some((self.at, self.tables.get(table)?.clone()?))
    }
}

pub struct Reader {
    link: Link,
    generation: u32,
    slot_snapshot: Option<Snapshot>,
    scan: Option<Scan>,
}

struct Scan {
    table: usize,
    snapshot: Option<Arc<Contents>>,
    first_key: u64,
    last_key: u64,
}

impl Reader {
    pub fn new(link: Link, generation: u32, slot_snapshot: Option<Snapshot>) -> Self {
        Self { link, generation, slot_snapshot, scan: None }
    }
}

#[async_trait]
impl TableReader for Reader {
    async fn open(&mut self, schema: &Arc<TableSchema>, request: &RowRequest) -> Result<Option<Position>> {
        let keys = &request.keys;
        let (table, has_key) = (schema.id as usize, !schema.key.is_empty());
        let of_slot = self.slot_snapshot.as_ref().and_then(|snapshot| snapshot.rows(table));
        let open = move |world: &mut World| {
            let exact = || (world.database.end(), Arc::new(world.database.tables[table].rows.clone()));
            Ok(of_slot.or_else(|| (!has_key).then(exact)))
        };
        let (at, snapshot) = self.link.query("open a table", open).await?.unzip();
        let first_key = keys.after.as_deref().map_or(0, |after| parse_key(after) + 1);
        self.scan =
            Some(Scan { table, snapshot, first_key, last_key: keys.until.as_deref().map_or(u64::MAX, parse_key) });
        let at = if self.link.process.world().has(Flaw::SourceBackdatesASnapshot) { Some(0) } else { at };
        Ok(at.filter(|_| !has_key).map(|at| Position::between_transactions(self.generation, at)))
    }

    async fn next(&mut self) -> Result<Rows> {
        let mut scan = self.scan.take().expect("a table is open, and no call was cancelled");
        let read = move |world: &mut World| {
            let contents = scan.snapshot.as_deref().unwrap_or(&world.database.tables[scan.table].rows);
            let mut left = contents.range(scan.first_key..).take_while(|(key, _)| **key <= scan.last_key);
            let rows: Vec<_> = left.by_ref().take(world.rng.usize(1..=6)).map(|(key, value)| (*key, *value)).collect();
            let is_last = left.next().is_none();
            scan.first_key = rows.last().map_or(0, |(key, _)| key + 1);
            Ok((world.scenario.row_ms * rows.len() as u64, rows, (!is_last).then_some(scan)))
        };
        let (millis, rows, scan) = self.link.query("read rows", read).await?;
        sleep(Duration::from_millis(millis)).await;
        self.scan = scan;
        Ok(Rows::new(rows.into_iter().map(|(key, value)| row(key, value)).collect(), self.scan.is_none()))
    }

    async fn has_rows(&mut self, table: &TableSchema) -> Result<bool> {
        let table = table.id as usize;
        self.link.query("look for rows", move |world| Ok(!world.database.tables[table].rows.is_empty())).await
    }
}

pub struct Onlooker {
    pub link: Link,
    pub tables: Vec<Arc<TableSchema>>,
}

#[async_trait]
impl Observer for Onlooker {
    fn tables(&self) -> Vec<Arc<TableSchema>> {
        self.tables.clone()
    }

    async fn reader(&self, _: Option<&TableRecord>) -> Result<Box<dyn TableReader>> {
        Ok(Box::new(Reader::new(self.link.clone(), 0, None)))
    }

    async fn log_end(&self) -> Result<u64> {
        unreachable!("{NOT_A_WINDOW}")
    }

    async fn peek(&self, _: &Position, _: u64) -> Result<Option<Box<dyn ChangeStream>>> {
        unreachable!("{NOT_A_WINDOW}")
    }
}
