//! How large a table is, and where to cut it, without reading it.

use tidegate_core::TableSize;
use tokio_postgres::{SimpleQueryMessage, SimpleQueryRow};

use crate::connection::{Sql, identifier};
use crate::error::{Doing, LOCK_NOT_AVAILABLE, PostgresResult};
use crate::publication::Published;

const PAGES_PER_CUT: u64 = 16;
const SIZING: &str = "sizing a table";

pub async fn size_of(sql: &Sql, oid: u32) -> PostgresResult<TableSize> {
    // The true size waits for the table's lock. The last vacuum's does not.
    let found = match texts(sql, &sum_over_parts(oid, "pg_table_size(oid)", "100ms"), SIZING).await {
        Err(error) if error.has_code(LOCK_NOT_AVAILABLE) => {
            texts(sql, &sum_over_parts(oid, "relpages * 8192::int8", "1s"), SIZING).await
        }
        outcome => outcome,
    };
    let mut found = numbers(found?);
    Ok(TableSize { rows: found.next().unwrap_or(0), bytes: found.next().unwrap_or(0) })
}

/// Selects the estimated rows of a table and its partitions, and their sum of `measure`.
fn sum_over_parts(oid: u32, measure: &str, lock_timeout: &str) -> String {
    format!(
        "SET LOCAL lock_timeout = '{lock_timeout}';
         WITH RECURSIVE parts(oid) AS (
             SELECT {oid}::oid
             UNION ALL SELECT inhrelid FROM parts JOIN pg_class USING (oid) JOIN pg_inherits ON inhparent = oid WHERE relkind = 'p')
         SELECT coalesce(sum(greatest(reltuples::int8, pg_stat_get_live_tuples(oid))), 0), coalesce(sum({measure}), 0)
         FROM parts JOIN pg_class USING (oid) WHERE relkind = 'r'"
    )
}

fn numbers(rows: Vec<Vec<String>>) -> impl Iterator<Item = u64> {
    rows.into_iter().flatten().map(|text| text.parse().unwrap_or(0))
}

/// Quantiles of a sample of pages, so they suit keys of any type, collation and spread.
pub async fn cuts(sql: &Sql, published: &Published, parts: usize) -> PostgresResult<Vec<Vec<String>>> {
    let Published { table, schema, .. } = published;
    let columns: Vec<_> = schema.key_columns().map(|column| identifier(&column.name)).collect();
    let key = columns.join(", ");
    let doing = format!("dividing {}", table.name);
    let pages = texts(sql, &sum_over_parts(table.oid, "pg_relation_size(oid) / 8192", "1s"), &doing).await;
    let pages = match pages {
        Ok(pages) => pages,
        Err(error) => return Err(table.explain(sql, error).await),
    };
    let pages = numbers(pages).last().unwrap_or(0).max(1);
    let percent = (100.0 * (parts as u64 * PAGES_PER_CUT) as f64 / pages as f64).min(100.0);
    let query = format!(
        "SET LOCAL lock_timeout = '1s'; {search_path};
         SELECT {key} FROM (
             SELECT {key}, row_number() OVER (ORDER BY {key}) AS \"tidegate place\", count(*) OVER () AS \"tidegate count\"
             FROM {rows} TABLESAMPLE SYSTEM ({percent})) sample
         WHERE \"tidegate place\" % (\"tidegate count\" / {parts} + 1) = 0 ORDER BY \"tidegate place\"",
        search_path = table.search_path_for_key(),
        rows = table.rows_in_sql(),
    );
    Ok(table.select(sql, &query, &doing).await?.iter().map(cells).collect())
}

async fn texts(sql: &Sql, query: &str, doing: &str) -> PostgresResult<Vec<Vec<String>>> {
    let row = |message| match message {
        SimpleQueryMessage::Row(row) => Some(cells(&row)),
        _ => None,
    };
    Ok(sql.simple_query(query).await.doing(doing)?.into_iter().filter_map(row).collect())
}

fn cells(row: &SimpleQueryRow) -> Vec<String> {
    (0..row.len()).map(|at| row.get(at).unwrap_or_default().to_owned()).collect()
}
