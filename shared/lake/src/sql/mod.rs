//! A table's current rows as a query: its base, with the later deltas replayed over it.

mod dialect;
mod query;

use std::collections::BTreeMap;
use std::sync::Arc;

use tidegate_core::{BlobStore, Result, Standing};

pub use self::dialect::Dialect;
use self::dialect::Stored;
use self::query::{Part, Query};
use crate::commit::{Ledger, Table, all_deltas, catalog};
use crate::error::LakeError;
use crate::layout::Columns;
use crate::types::LakeType;

/// Trino's names the catalog's tables, in `database` if that is given. The others name the files of the last commit.
pub async fn current_rows_sql(
    store: Arc<dyn BlobStore>,
    name: &str,
    dialect: Dialect,
    database: Option<&str>,
) -> Result<String> {
    let ledger = Ledger::open(store.clone()).await?;
    let table = ledger.find(name)?;
    match &table.log.standing {
        Standing::Dropped => {
            let folder = format!("{}/{}", store.address(), table.folder);
            return Err(LakeError::Dropped { table: table.name.to_string(), folder }.into());
        }
        _ if table.is_incomplete() => return Err(LakeError::StillLoading(table.name.to_string()).into()),
        Standing::Stale(reason) => tracing::warn!("{} is stale, because {reason}", table.name),
        _ if table.status() == "reloading" => {
            tracing::warn!("{} is being loaded again; these are its old rows", table.name)
        }
        _ => {}
    }
    let columns = table.log.shown().columns;
    let (base, deltas) = match dialect {
        Dialect::Trino => parts_in_catalog(table, &columns, database),
        _ => parts_in_files(&*store, table, dialect).await?,
    };
    Ok(Query { dialect, columns: &columns, base, deltas }.render(|_, value| value))
}

/// The Athena view's text, and its columns' types.
pub fn view(table: &Table) -> (String, Vec<String>) {
    let columns = table.log.shown().columns;
    let (base, deltas) = parts_in_catalog(table, &columns, None);
    let cast = |kind: &LakeType, value| format!("CAST({value} AS {})", dialect::view_type(kind));
    let sql = Query { dialect: Dialect::Trino, columns: &columns, base, deltas }.render(cast);
    (sql, columns.all.iter().map(|column| dialect::view_type(&column.kind)).collect())
}

/// Athena reads a Parquet table's timestamps to the millisecond, and so would take two rows for one.
pub fn needs_micros(columns: &Columns) -> bool {
    let mut key = crate::compact::key_places(columns).into_iter();
    key.any(|place| matches!(columns.all[place].kind.element(), LakeType::Timestamp | LakeType::TimestampTz))
}

/// One Iceberg snapshot and the epochs past it, so that no compaction can come between the two.
fn parts_in_catalog<'a>(table: &'a Table, columns: &Columns, database: Option<&str>) -> (Vec<Part<'a>>, Vec<Part<'a>>) {
    let object = |suffix: &str| {
        let name = Dialect::Trino.identifier(&format!("{}{suffix}", table.catalog_name));
        database
            .map_or(name.clone(), |database| format!("{}.{name}", Dialect::Trino.identifier(&database.to_lowercase())))
    };
    let base = table.base.iter().map(|base| Part {
        from: format!("{} FOR VERSION AS OF {}", object(catalog::BASE), base.iceberg.snapshot_id),
        columns: &base.columns,
        stored: Stored::Iceberg,
    });
    let (suffix, stored) =
        if needs_micros(columns) { (catalog::MICROS, Stored::HiveMicros) } else { (catalog::CHANGES, Stored::Hive) };
    let last = if table.log.is_frozen() { table.log.shown().until.epoch } else { u64::MAX };
    let runs = table.log.runs_after(table.floor().epoch).filter(|(epochs, _)| *epochs.start() <= last);
    let deltas = runs.map(|(epochs, columns)| {
        let filter = match (*epochs.start(), last.min(*epochs.end())) {
            (first, u64::MAX) => format!(">= {first}"),
            (first, last) => format!("BETWEEN {first} AND {last}"),
        };
        Part { from: format!("{} WHERE \"__epoch\" {filter}", object(suffix)), columns, stored }
    });
    (base.collect(), deltas.collect())
}

async fn parts_in_files<'a>(
    store: &dyn BlobStore,
    table: &'a Table,
    dialect: Dialect,
) -> Result<(Vec<Part<'a>>, Vec<Part<'a>>)> {
    let root = store.address();
    let part =
        |columns, paths: Vec<&str>| Part { from: dialect.files(&root, &paths), columns, stored: Stored::Parquet };
    let mut shapes = BTreeMap::<_, Vec<_>>::new();
    table.base_files().iter().for_each(|file| shapes.entry(&file.shape).or_default().push(file));
    let base = shapes
        .values()
        .map(|files| part(table.columns_of(files[0]), files.iter().map(|file| &file.path[..]).collect()));
    let deltas = all_deltas(store, table, table.floor(), table.log.shown().until).await?;
    let runs = deltas.chunk_by(|a, b| a.columns == b.columns);
    Ok((
        base.collect(),
        runs.map(|run| part(run[0].columns, run.iter().map(|file| &file.path[..]).collect())).collect(),
    ))
}
