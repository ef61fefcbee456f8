//! Comparing one table, or the next range of it.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tidegate_core::{ErrorKind, KeyRange, Observer, Pace, Position, Result, RowRequest, Standing, TableSchema};

use super::comparison::Comparison;
use super::range::{Cut, LakeRange};
use super::{Agreement, Verdict, VerifySettings};
use crate::commit::{Ledger, Table};

/// Of the source's side. With the lake's side, a range then fits Lambda's smallest temporary disk.
const MOST_SPILLED_BYTES: u64 = 96 << 20;
const CHANGED_MEANWHILE: &str = "it was altered, loaded or cleaned up meanwhile; try again";
/// For a table's lock, or its open transactions.
const PATIENCE: Duration = Duration::from_secs(10);

/// Compares the rows after `start`. If it has stopped before the table's end, it says where.
pub async fn compare(
    ledger: &mut Ledger,
    table: &Table,
    schema: Option<Arc<TableSchema>>,
    start: Option<Cut>,
    source: &dyn Observer,
    settings: &VerifySettings,
) -> Result<(Verdict, Option<Cut>)> {
    let not_compared = |reason| Ok((Verdict::not_compared(table, reason), None));
    let Some(schema) = schema else { return not_compared("the source no longer has it") };
    if matches!(table.log.standing, Standing::Loading(_)) {
        return not_compared("it is being loaded");
    }
    if table.log.standing == Standing::Repairing {
        return not_compared("it is being repaired");
    }
    let from = ledger.record.log.progress.position.clone().max(settings.scanned_to.clone());
    let kept_parts = settings.kept_parts.get(&table.name).map_or(&[][..], Vec::as_slice);
    let Some(comparison) = Comparison::new(table, &schema, from.generation, kept_parts) else {
        return not_compared("its columns or its key have changed in a way that needs a new load");
    };
    if start.as_ref().is_some_and(|cut| comparison.column_to_cut() != Some(cut.column)) {
        return not_compared(CHANGED_MEANWHILE);
    }
    let (source_after, after) = start.map(|cut| (vec![cut.source_value], cut.lake_value)).unzip();
    let (keys, mut range) = (KeyRange { after: source_after, until: None }, LakeRange { after, until: None });
    // The rest of the time is for the lake's side, and for judging.
    let cut_at = settings.deadline.filter(|_| comparison.column_to_cut().is_some()).map(|deadline| {
        let now = Instant::now();
        now + deadline.saturating_duration_since(now) / 4
    });
    let read_source = add_source_rows(&comparison, table, &schema, &keys, cut_at, source, settings);
    let mut end = None;
    if cut_at.is_some() {
        end = read_source.await?;
        range.until = end.as_ref().map(|cut| cut.lake_value.clone());
        comparison.add_lake_rows(&ledger.store, &range).await?;
    } else {
        tokio::try_join!(comparison.add_lake_rows(&ledger.store, &range), read_source)?;
    }
    match judge(&comparison, ledger, table, &from, source).await? {
        Some(verdict) => Ok((verdict, end)),
        None => not_compared(CHANGED_MEANWHILE),
    }
}

async fn add_source_rows(
    comparison: &Comparison,
    table: &Table,
    schema: &Arc<TableSchema>,
    keys: &KeyRange,
    cut_at: Option<Instant>,
    source: &dyn Observer,
    settings: &VerifySettings,
) -> Result<Option<Cut>> {
    let job = format!("verifying {}", table.name);
    let expected = table.base_rows().max(table.log.head.rows - table.floor().rows);
    let (mut reader, pace) = (source.reader(None).await?, Pace::new(settings.rows_per_second));
    let (rows_at_once, patience) = (pace.rows_at_once(1), Some(PATIENCE));
    reader.open(schema, &RowRequest { keys: keys.clone(), rows_at_once, patience, ..RowRequest::default() }).await?;
    let (mut rows, mut count) = (pace.of(&mut *reader), 0);
    loop {
        let mut read = rows.next(usize::MAX).await?;
        let is_enough =
            cut_at.is_some_and(|at| at <= Instant::now() || comparison.spilled_bytes() > MOST_SPILLED_BYTES);
        let cut = if is_enough && !read.last { comparison.cut(schema, &mut read.rows)? } else { None };
        count += read.rows.len() as u64;
        comparison.add_source_rows(schema, read.rows).await?;
        settings.meter.show(&job, count, if read.last { count } else { expected.max(count + 1) });
        if read.last || cut.is_some() {
            return Ok(cut);
        }
    }
}

/// `None` if what has changed since cannot be told from what is wrong.
async fn judge(
    comparison: &Comparison,
    ledger: &mut Ledger,
    table: &Table,
    from: &Position,
    source: &dyn Observer,
) -> Result<Option<Verdict>> {
    let mut verdict = comparison.judge().await?;
    if verdict.has_differences() {
        let mut notes = Vec::new();
        match excuse_logged_changes(comparison, source, from, table).await {
            Err(error) if error.kind() == ErrorKind::Stop => {
                notes.push(format!("rows written since the last window count as different: {error}"))
            }
            outcome => outcome?,
        }
        // Afterwards, because the log's copy lacks what a window has acknowledged meanwhile.
        ledger.refresh().await?;
        let Some(latest) = ledger.record.tables.get(&verdict.table) else { return Ok(None) };
        if !comparison.excuse_deltas(&ledger.store, latest).await? {
            return Ok(None);
        }
        verdict = Verdict { notes, ..comparison.judge().await? };
    }
    let lacking = comparison.lacking_columns();
    if verdict.has_differences() || !lacking.is_empty() {
        verdict.status = Agreement::Different;
    }
    verdict.notes.extend(lacking.iter().map(|name| format!("the lake lacks column \"{name}\"")));
    if let Standing::Stale(reason) = &table.log.standing {
        verdict.notes.push(format!("it is stale, because {reason}"));
    }
    Ok(Some(verdict))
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
