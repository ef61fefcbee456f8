//! How large a table is, and where to cut it, without reading it.

use tidegate_core::TableSize;
use tokio_postgres::SimpleQueryMessage;

use crate::connection::{Sql, identifier};
use crate::error::{Doing, LOCK_NOT_AVAILABLE, PostgresResult};
use crate::publication::Published;

const PAGES_PER_CUT: u64 = 16;

pub async fn size_of(sql: &Sql, oid: u32) -> PostgresResult<TableSize> {
    let query = |bytes: &str| {
        format!(
            "SET LOCAL lock_timeout = '100ms';
             SELECT coalesce(sum(greatest(reltuples, pg_stat_get_live_tuples(oid))), 0)::int8, coalesce(sum({bytes}), 0)
             FROM pg_class
             WHERE relkind = 'r' AND oid = ANY (ARRAY(SELECT relid::oid FROM pg_partition_tree({oid})) || {oid}::oid)"
        )
    };
    // The true size waits for the table's lock. The last vacuum's does not.
    let found = match texts(sql, &query("pg_table_size(oid)"), "sizing a table").await {
        Err(error) if error.has_code(LOCK_NOT_AVAILABLE) => {
            texts(sql, &query("relpages * 8192::int8"), "sizing a table").await
        }
        outcome => outcome,
    };
    let mut numbers = found?.into_iter().flatten().map(|text| text.parse().unwrap_or(0));
    Ok(TableSize { rows: numbers.next().unwrap_or(0), bytes: numbers.next().unwrap_or(0) })
}

/// Quantiles of a sample of pages, so they suit keys of any type, collation and spread.
pub async fn cuts(sql: &Sql, published: &Published, size: TableSize, parts: usize) -> PostgresResult<Vec<Vec<String>>> {
    let Published { table, schema, .. } = published;
    let columns: Vec<_> = schema.key_columns().map(|column| identifier(&column.name)).collect();
    let key = columns.join(", ");
    // Where most bytes are TOASTed, there are fewer pages to sample than the size suggests.
    let pages = (size.bytes / 8192).min(size.rows.div_ceil(100).max(size.bytes >> 20)).max(1);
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
    texts(sql, &query, &format!("dividing {}", table.name)).await
}

async fn texts(sql: &Sql, query: &str, doing: &str) -> PostgresResult<Vec<Vec<String>>> {
    let row = |message| match message {
        SimpleQueryMessage::Row(row) => {
            Some((0..row.len()).map(|at| row.get(at).unwrap_or_default().to_owned()).collect())
        }
        _ => None,
    };
    Ok(sql.simple_query(query).await.doing(doing)?.into_iter().filter_map(row).collect())
}
