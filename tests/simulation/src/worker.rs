//! The real lake's ranges, as a worker outside any window has them. The flaws of ranges are planted here.

use std::sync::Arc;

use async_trait::async_trait;
use tidegate_compat::pg_cdc::any_lake;
use tidegate_core::{KeyRange, OpenRanges, RangeId, RangeTarget, RangeWriter, Result, Row, TableName, TableSchema};

use crate::bucket::{self, Client};
use crate::flaws::Flaw;
use crate::process::Process;

pub struct Ranges {
    process: Process,
    real: tidegate_lake::Ranges,
}

impl Ranges {
    pub fn new(process: &Process) -> Self {
        Self {
            process: process.clone(),
            real: tidegate_lake::Ranges::new(any_lake(bucket::connect(process, Client::Window))),
        }
    }
}

#[async_trait]
impl RangeTarget for Ranges {
    async fn open(&self, owner: &str, table: &TableName) -> Result<OpenRanges> {
        self.real.open(owner, table).await
    }

    async fn begin(&self, id: &RangeId, table: &Arc<TableSchema>) -> Result<Option<(KeyRange, Box<dyn RangeWriter>)>> {
        let Some((mut keys, real)) = self.real.begin(id, table).await? else { return Ok(None) };
        if self.process.world().has(Flaw::RangeOverlapsItsNeighbour) {
            keys.after = None;
        }
        Ok(Some((keys, Box::new(Writer { process: self.process.clone(), real, has_written: false }))))
    }
}

struct Writer {
    process: Process,
    real: Box<dyn RangeWriter>,
    has_written: bool,
}

#[async_trait]
impl RangeWriter for Writer {
    async fn write(&mut self, rows: &[Row]) -> Result<()> {
        if std::mem::replace(&mut self.has_written, true) && self.process.world().has(Flaw::RangeEndsEarly) {
            return Ok(());
        }
        self.real.write(rows).await
    }

    async fn commit(self: Box<Self>, reached: Option<Vec<String>>) -> Result<bool> {
        let was_first = self.real.commit(reached).await?;
        self.process.world().reach(if was_first {
            "a range committed"
        } else {
            "a range that another worker had taken"
        });
        Ok(was_first)
    }
}
