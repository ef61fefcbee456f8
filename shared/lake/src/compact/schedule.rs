//! Which tables to compact, and in what order.

use chrono::{TimeDelta, Utc};
use tidegate_core::{Result, SkippedTable, Standing};

use super::settings::CompactSettings;
use crate::commit::{Base, Ledger, Mark, Table};

/// What opening one more delta costs a reader, as bytes of the base.
const FILE_WEIGHT: u64 = 1 << 20;
const LONGEST_UNFOLDED: TimeDelta = TimeDelta::hours(24);
/// Folding a few scattered changes rewrites a whole base, which above this weight is worth putting off.
const LARGE_TABLE_WEIGHT: u64 = 64 << 20;
/// These hold for such a table while queries can read its current rows from Iceberg.
const FILE_WEIGHT_IF_LARGE: u64 = 16 << 10;
const LONGEST_UNFOLDED_IF_LARGE: TimeDelta = TimeDelta::days(7);

/// A table, and the point that its base is to reach.
pub type Goal = (String, Mark);

/// The chosen tables, longest waiting first, and those that cannot be compacted.
pub fn choose(
    ledger: &Ledger,
    settings: &CompactSettings,
    has_current_tables: bool,
) -> Result<(Vec<Goal>, Vec<SkippedTable>)> {
    let mut tables = named(ledger, settings)?;
    tables.sort_by_key(|table| (table.base.as_ref().map(|base| base.made_at), &table.name));
    tables.dedup_by_key(|table| &table.name);
    let (loading, mut ready): (Vec<_>, Vec<_>) = tables.into_iter().partition(|table| awaits_load(table));
    let root = ledger.store.address();
    ready.retain(|table| !settings.if_worthwhile || is_worthwhile(table, &root, has_current_tables));
    Ok((
        ready.iter().map(|table| (table.name.to_string(), table.log.shown().until)).collect(),
        loading.iter().map(|table| SkippedTable::new(&table.name, "a load is replacing its base")).collect(),
    ))
}

pub fn named<'a>(ledger: &'a Ledger, settings: &CompactSettings) -> Result<Vec<&'a Table>> {
    match settings.tables.is_empty() {
        true => Ok(ledger.record.tables.values().collect()),
        false => settings.tables.iter().map(|name| ledger.find(name)).collect(),
    }
}

pub fn has_work(table: &Table, goal: Mark, root: &str) -> bool {
    !awaits_load(table) && (table.floor().epoch < goal.epoch || is_outdated(table, root))
}

fn awaits_load(table: &Table) -> bool {
    matches!(table.log.standing, Standing::Loading(_)) || table.log.kept.is_some() || table.is_incomplete()
}

/// Whether its Iceberg table is wrong in more than its age, or a round is under way.
fn is_outdated(table: &Table, root: &str) -> bool {
    let is_current = |base: &Base| {
        base.iceberg.root == root && !base.is_of_first_release() && base.columns == table.log.layout.columns.in_files()
    };
    table.compaction.is_some() || table.deferred.is_some() || !table.base.as_ref().is_some_and(is_current)
}

/// Its deltas weigh a tenth of its base, or have waited long enough.
fn is_worthwhile(table: &Table, root: &str, has_current_table: bool) -> bool {
    let (floor, until, weight) = (table.floor(), table.log.shown().until, table.base_weight());
    let (files, rows) = (until.files.saturating_sub(floor.files), until.rows.saturating_sub(floor.rows));
    let (file_weight, longest) = match has_current_table && weight > LARGE_TABLE_WEIGHT {
        true => (FILE_WEIGHT_IF_LARGE, LONGEST_UNFOLDED_IF_LARGE),
        false => (FILE_WEIGHT, LONGEST_UNFOLDED),
    };
    let unfolded = files * file_weight + rows * (weight / table.base_rows().max(1));
    let is_old = table.base.as_ref().is_some_and(|base| Utc::now() - base.made_at >= longest);
    is_outdated(table, root) || files > 0 && (unfolded >= weight / 10 || is_old)
}
