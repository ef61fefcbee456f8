//! A table's current rows as a query: its base, with the later deltas replayed over it.

mod dialect;
mod query;

use std::collections::BTreeMap;

use tidegate_core::{BlobStore, Result, Standing};

pub use self::dialect::Dialect;
use self::dialect::Stored;
use self::query::{Part, Query};
use crate::columns::{Columns, FileColumn};
use crate::commit::{Base, Table, all_deltas};
use crate::error::LakeError;
use crate::files::plain;
use crate::lake_store::LakeStore;
use crate::types::LakeType;

/// The suffixes of a table's objects in the catalog.
pub const CHANGES: &str = "__changes";
pub const CURRENT: &str = "__current";
pub const BASE: &str = "__base";
/// The change log again, with its timestamps as microseconds.
pub const MICROS: &str = "__micros";

/// A snapshot of a table's current Iceberg table, and the last delta that it holds.
pub struct Pinned {
    pub snapshot_id: i64,
    pub epoch: u64,
    pub columns: Vec<FileColumn>,
}

/// Trino's names the catalog's tables, in `database` if that is given. The others name the files of the last commit.
pub async fn current_rows_sql(
    store: LakeStore,
    name: &str,
    dialect: Dialect,
    database: Option<&str>,
) -> Result<String> {
    let ledger = store.open().await?;
    let store = &*ledger.store;
    let table = ledger.find(name)?;
    match &table.log.standing {
        Standing::Dropped => {
            let folder = format!("{}/{}", store.address(), table.folder);
            return Err(LakeError::Dropped { table: table.name.to_string(), folder }.into());
        }
        _ if table.is_incomplete() => return Err(LakeError::StillLoading(table.name.to_string()).into()),
        Standing::Stale(reason) => tracing::warn!("{} is stale, because {reason}", table.name),
        Standing::Repairing => tracing::warn!("{} is being repaired; some of its older rows may be wrong", table.name),
        _ if table.status() == "reloading" => {
            tracing::warn!("{} is being loaded again; these are its old rows", table.name)
        }
        _ => {}
    }
    let columns = table.log.shown().columns;
    let (base, deltas) = match dialect {
        Dialect::Trino => parts_in_catalog(table, &store.address(), None, database),
        _ => parts_in_files(store, table, dialect).await?,
    };
    let preludes: String =
        base.iter().chain(&deltas).filter_map(|part| Some(format!("{};\n", part.prelude.as_ref()?))).collect();
    let mut query = Query { dialect, columns: &columns, base, deltas, with_exact: with_misfits(&columns) };
    Ok(preludes + &query.render_within_limit(|_, value| value))
}

/// The Athena view's text, its columns, and their types. It starts from `pinned`, or else from the base.
pub fn view(table: &Table, root: &str, pinned: Option<&Pinned>) -> (String, Vec<FileColumn>, Vec<String>) {
    let typed = table.log.shown().columns;
    let (columns, with_exact) = (&plain::columns(&typed), with_misfits(&typed));
    let (base, deltas) = parts_in_catalog(table, root, pinned, None);
    let cast = |kind: &LakeType, value| format!("CAST({value} AS {})", dialect::view_type(kind));
    let mut query = Query { dialect: Dialect::Trino, columns, base, deltas, with_exact };
    let sql = query.render_within_limit(cast);
    let exact = (!query.with_exact.is_empty()).then(FileColumn::exact);
    let shown: Vec<_> = columns.in_files().into_iter().chain(exact).collect();
    let types = shown.iter().map(|column| dialect::view_type(&column.kind)).collect();
    (sql, shown, types)
}

fn with_misfits(columns: &Columns) -> Vec<i32> {
    columns.all.iter().filter(|column| column.kind.has_misfits()).map(|column| column.id).collect()
}

/// Athena reads a Parquet table's timestamps to the millisecond, and so would take two rows for one.
pub fn needs_micros(columns: &Columns) -> bool {
    let mut key = columns.identifying_places().into_iter();
    key.any(|place| matches!(columns.all[place].kind.element(), LakeType::Timestamp | LakeType::TimestampTz))
}

/// One Iceberg snapshot and the epochs past it, so that no compaction can come between the two.
fn parts_in_catalog(
    table: &Table,
    root: &str,
    pinned: Option<&Pinned>,
    database: Option<&str>,
) -> (Vec<Part>, Vec<Part>) {
    let columns = &table.log.shown().columns;
    let object = |suffix: &str| {
        let name = Dialect::Trino.identifier(&format!("{}{suffix}", table.catalog_name));
        database
            .map_or(name.clone(), |database| format!("{}.{name}", Dialect::Trino.identifier(&database.to_lowercase())))
    };
    let snapshot = |suffix, id: i64, columns, aliases| {
        let from = format!("{} FOR VERSION AS OF {id}", object(suffix));
        Part { from, prelude: None, columns, aliases, stored: Stored::Iceberg }
    };
    let base = match (pinned, &table.base) {
        (Some(pinned), _) => {
            vec![snapshot(CURRENT, pinned.snapshot_id, pinned.columns.clone(), Vec::new())]
        }
        (None, Some(base)) => {
            vec![snapshot(BASE, base.iceberg.snapshot_id, base.columns.clone(), aliases_in_base(table, base))]
        }
        (None, None) => Vec::new(),
    };
    let (suffix, stored) = if needs_micros(columns) { (MICROS, Stored::HiveMicros) } else { (CHANGES, Stored::Hive) };
    let last = if table.log.holds_readers_back() { table.log.shown().until.epoch } else { u64::MAX };
    let (floor, log) = (pinned.map_or(table.floor().epoch, |pinned| pinned.epoch), &table.log);
    let runs = log.runs_after(floor).filter(|(epochs, _)| *epochs.start() <= last);
    let mut runs: Vec<_> = runs.map(|(epochs, columns)| (last.min(*epochs.end()), columns.to_vec())).collect();
    // So that a table's first changes need no new view.
    if log.runs.is_empty() && !log.holds_readers_back() {
        runs.push((last, log.layout.next_delta()));
    }
    let mut next = floor + 1;
    let deltas = runs.into_iter().map(|(last, columns)| {
        let first = std::mem::replace(&mut next, last.saturating_add(1));
        let filter = if last == u64::MAX { format!(">= {first}") } else { format!("BETWEEN {first} AND {last}") };
        Part {
            from: format!("{} WHERE \"__epoch\" {filter} AND {}", object(suffix), is_not_before(table, root, first)),
            prelude: None,
            columns,
            aliases: Vec::new(),
            stored,
        }
    });
    (base, deltas.collect())
}

/// Keeps the engine from opening the deltas before `first`, which the clean-up may be deleting. It names the files to
/// leave out, so an engine that spells paths in another way only reads more.
fn is_not_before(table: &Table, root: &str, first: u64) -> String {
    // Names are compared as text, so those that have gained a digit start again at 1.
    let gains_a_digit = 10_u64.saturating_pow(first.ilog10().max(5) + 1);
    let least_digit = match table.log.head.epoch / (gains_a_digit / 10) {
        ..9 => "",
        9..19 => "2",
        _ => return "true".to_owned(),
    };
    let path = |path: String| Dialect::Trino.text(&format!("{root}/{path}"));
    let (least, first) =
        (path(format!("{}/epoch={least_digit}", table.deltas_folder())), path(table.delta_path(first)));
    format!("(\"$path\" < {least} OR \"$path\" >= {first})")
}

/// A column that is renamed during a load has its old name in the load's earlier files.
fn aliases_in_base(table: &Table, base: &Base) -> Vec<FileColumn> {
    let shapes: BTreeMap<_, _> = base.files.iter().map(|file| (&file.shape, table.columns_of(file))).collect();
    let is_alias = |column: &&FileColumn| base.columns.iter().all(|own| own.name != column.name);
    shapes.into_values().flatten().filter(is_alias).cloned().collect()
}

async fn parts_in_files(store: &dyn BlobStore, table: &Table, dialect: Dialect) -> Result<(Vec<Part>, Vec<Part>)> {
    let part = |columns: &[FileColumn], own: &[FileColumn], paths: Vec<&str>| {
        let (from, prelude) = dialect.files(&store.address(), &paths, &[columns, &[FileColumn::exact()], own].concat());
        Part { from, prelude, columns: columns.to_vec(), aliases: Vec::new(), stored: Stored::Parquet }
    };
    let mut shapes = BTreeMap::<_, Vec<_>>::new();
    table.base_files().iter().for_each(|file| shapes.entry(&file.shape).or_default().push(file));
    let base = shapes
        .values()
        .map(|files| part(table.columns_of(files[0]), &[], files.iter().map(|file| &file.path[..]).collect()));
    let (deltas, own) =
        (all_deltas(store, table, table.floor(), table.log.shown().until).await?, FileColumn::of_changes());
    let runs = deltas.chunk_by(|a, b| a.columns == b.columns);
    Ok((
        base.collect(),
        runs.map(|run| part(run[0].columns, &own, run.iter().map(|file| &file.path[..]).collect())).collect(),
    ))
}
