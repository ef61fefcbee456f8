//! Comparing a lake with its source, value by value, while both go on changing.
//!
//! The lake is read as of one commit, and the source afterwards. A row that differs is then either wrong or has been
//! written since that commit. To tell which, we read the changes that have followed it: from later deltas, and from a
//! copy of the log. Nothing is committed or acknowledged, so it is safe from anywhere, with any options.

mod comparison;
mod spill;

use std::sync::Arc;

use serde::Serialize;
use tidegate_core::{BlobStore, ErrorKind, KeyRange, Meter, Observer, Position, Result, Standing, TableSchema};

use self::comparison::Comparison;
use crate::commit::{Ledger, Table};
use crate::error::LakeError;

pub struct VerifySettings {
    /// None named means all.
    pub tables: Vec<String>,
    /// The pipeline, and the point up to which its log holds nothing that the lake lacks.
    pub owner: String,
    pub scanned_to: Position,
    pub rows_per_second: Option<u64>,
    pub meter: Meter,
}

#[derive(Debug, Default, Serialize)]
pub struct Verdict {
    pub table: String,
    /// `equal`, `different`, or `not_compared`.
    pub status: &'static str,
    pub source_rows: u64,
    pub lake_rows: u64,
    /// Rows that the lake lacks, that the source lacks, and that have other values.
    pub missing: u64,
    pub extra: u64,
    pub altered: u64,
    /// Rows that differ because they were written during the comparison.
    pub changing: u64,
    /// The first of them.
    pub differences: Vec<Difference>,
    pub notes: Vec<String>,
}

#[derive(Debug, Serialize)]
pub struct Difference {
    /// `missing`, `extra` or `altered`.
    pub kind: &'static str,
    /// Such as `(id)=(7)`. With no key, the whole row.
    pub key: String,
    pub columns: Vec<String>,
}

impl Verdict {
    fn not_compared(table: &Table, reason: &str) -> Self {
        Self {
            table: table.name.to_string(),
            status: "not_compared",
            notes: vec![reason.to_owned()],
            ..Self::default()
        }
    }

    fn has_differences(&self) -> bool {
        self.missing + self.extra + self.altered > 0
    }
}

pub async fn verify(
    store: Arc<dyn BlobStore>,
    source: Arc<dyn Observer>,
    settings: &VerifySettings,
) -> Result<Vec<Verdict>> {
    let mut ledger = Ledger::open(store).await?;
    if ledger.record.log.owner != settings.owner {
        return Err(LakeError::OtherPipeline(ledger.store.address()).into());
    }
    let schemas = source.tables();
    let schema_of = |table: &Table| schemas.iter().find(|schema| schema.name == table.name).cloned();
    let mut tables = settings.tables.iter().map(|name| ledger.find(name)).collect::<Result<Vec<_>>>()?;
    if tables.is_empty() {
        // What the pipeline has let go of is no longer its claim.
        let is_kept_up = |table: &&Table| !matches!(table.log.standing, Standing::Dropped | Standing::Stale(_));
        tables.extend(ledger.record.tables.values().filter(|table| is_kept_up(table) || schema_of(table).is_some()));
    }
    let (keys, mut verdicts) = (tables.iter().map(|table| table.name.to_string()).collect::<Vec<_>>(), Vec::new());
    for key in keys {
        ledger.refresh().await?;
        let table = ledger.record.tables[&key].clone();
        verdicts.push(match schema_of(&table) {
            None => Verdict::not_compared(&table, "the source no longer has it"),
            Some(_) if matches!(table.log.standing, Standing::Loading(_)) => {
                Verdict::not_compared(&table, "it is being loaded")
            }
            Some(schema) => compare(&mut ledger, table, schema, &*source, settings).await?,
        });
    }
    Ok(verdicts)
}

async fn compare(
    ledger: &mut Ledger,
    table: Table,
    schema: Arc<TableSchema>,
    source: &dyn Observer,
    settings: &VerifySettings,
) -> Result<Verdict> {
    let from = ledger.record.log.progress.position.clone().max(settings.scanned_to.clone());
    let Some(comparison) = Comparison::new(&table, &schema, from.generation) else {
        return Ok(Verdict::not_compared(&table, "its columns or its key have changed in a way that needs a new load"));
    };
    let (job, expected) =
        (format!("verifying {}", table.name), table.base_rows().max(table.log.head.rows - table.floor().rows));
    let read_source = async {
        let (mut reader, pace) =
            (source.reader(None).await?, tidegate_core::window::Pace::new(settings.rows_per_second));
        reader.open(&schema, &KeyRange::default(), pace.rows_at_once(1)).await?;
        let (mut rows, mut count) = (pace.of(&mut *reader), 0);
        loop {
            let read = rows.next(usize::MAX).await?;
            count += read.rows.len() as u64;
            comparison.add_source_rows(&schema, read.rows).await?;
            settings.meter.show(&job, count, if read.last { count } else { expected.max(count + 1) });
            if read.last {
                return Ok(());
            }
        }
    };
    tokio::try_join!(comparison.add_lake_rows(&ledger.store), read_source)?;
    let mut verdict = comparison.judge().await?;
    if verdict.has_differences() {
        let mut notes = Vec::new();
        match excuse_logged_changes(&comparison, source, &from, &table).await {
            Err(error) if error.kind() == ErrorKind::Stop => {
                notes.push(format!("rows written since the last window count as different: {error}"))
            }
            outcome => outcome?,
        }
        // Afterwards, because the log's copy lacks what a window has acknowledged meanwhile.
        ledger.refresh().await?;
        if !comparison.excuse_deltas(&ledger.store, &ledger.record.tables[&verdict.table]).await? {
            return Ok(Verdict::not_compared(&table, "it was altered, loaded or cleaned up meanwhile; try again"));
        }
        verdict = Verdict { notes, ..comparison.judge().await? };
    }
    let lacking = comparison.lacking_columns();
    verdict.status = if verdict.has_differences() || !lacking.is_empty() { "different" } else { "equal" };
    verdict.notes.extend(lacking.iter().map(|name| format!("the lake lacks column \"{name}\"")));
    if let Standing::Stale(reason) = &table.log.standing {
        verdict.notes.push(format!("it is stale, because {reason}"));
    }
    Ok(verdict)
}

async fn excuse_logged_changes(
    comparison: &Comparison,
    source: &dyn Observer,
    from: &Position,
    table: &Table,
) -> Result<()> {
    let end = source.log_end().await?;
    let Some(mut stream) = source.peek(from, end).await? else { return Ok(()) };
    loop {
        let batch = stream.next().await?;
        comparison.excuse_changes(batch.changes().filter(|change| change.table.name == table.name)).await?;
        if batch.open.is_none() && batch.next.log >= end {
            return Ok(());
        }
    }
}
