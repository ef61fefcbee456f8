//! A table's current rows as a DuckDB query: its base, with the later deltas replayed over it.

use std::sync::Arc;

use tidegate_core::{BlobStore, Result};

use crate::error::LakeError;
use crate::ledger::read_existing;
use crate::record::Table;

/// `name` is `schema.table`, or just the table if only one schema has it. The query names the files of the last commit.
pub async fn current_rows_sql(store: Arc<dyn BlobStore>, name: &str) -> Result<String> {
    let mut ledger = read_existing(store.clone()).await?;
    ledger.publish().await?;
    let tables = &ledger.record.tables;
    let ends_in_name: Vec<_> =
        tables.iter().filter(|(key, _)| key.split_once('.').is_some_and(|(_, rest)| rest == name)).collect();
    let table = match (tables.get(name), &ends_in_name[..]) {
        (Some(table), _) | (None, &[(_, table)]) => table,
        _ => return Err(LakeError::NoSuchTable { lake: store.address(), table: name.to_owned() }.into()),
    };
    if table.base.is_none() && table.loading.is_some() {
        return Err(LakeError::StillLoading(name.to_owned()).into());
    }
    let epochs = table.base.as_ref().map_or(0, |base| base.floor_epoch) + 1..=table.latest_delta_epoch;
    let epoch_of = |file: &String| file.strip_prefix("epoch=")?.strip_suffix(".parquet")?.parse().ok();
    let listed = store.list(&table.deltas_folder()).await?;
    let deltas =
        listed.iter().filter_map(epoch_of).filter(|epoch| epochs.contains(epoch)).map(|epoch| table.delta_path(epoch));
    let base = table.base.iter().flat_map(|base| &base.files).map(|file| file.path.clone());
    let [base, deltas] = [base.collect::<Vec<_>>(), deltas.collect()].map(|paths| {
        let files: Vec<_> = paths.iter().map(|path| literal(&format!("{}/{path}", store.address()))).collect();
        (!files.is_empty())
            .then(|| format!("read_parquet([{}], union_by_name = true, hive_partitioning = false)", files.join(", ")))
    });
    Ok(query(table, base, deltas))
}

fn query(table: &Table, base: Option<String>, deltas: Option<String>) -> String {
    let base =
        base.map(|files| format!("SELECT *, 'I' AS __op, 0 AS __seq, NULL::VARCHAR[] AS __unchanged FROM {files}"));
    let parts: Vec<_> = base.into_iter().chain(deltas.map(|files| format!("SELECT * FROM {files}"))).collect();
    let history = format!(
        "WITH history AS (\n  {}\n), since_truncate AS (\n  SELECT * FROM history\n  \
         WHERE __seq > coalesce((SELECT max(__seq) FROM history WHERE __op = 'T'), -1)\n)",
        parts.join("\n  UNION ALL BY NAME\n  ")
    );
    let layout = &table.layout;
    let is_key = |id: &i32| layout.key.is_empty() || layout.key.contains(id);
    let key: Vec<_> =
        layout.columns.iter().filter(|column| is_key(&column.id)).map(|column| identifier(&column.name)).collect();
    let key = key.join(", ");
    if layout.key.is_empty() {
        // Equal rows cannot be told apart, so each is there as often as it was inserted and not deleted.
        let counted =
            format!("SELECT {key}, sum(if(__op = 'D', -1, 1))::BIGINT AS __count FROM since_truncate GROUP BY {key}");
        return format!("{history}\nSELECT {key} FROM ({counted}), range(__count) AS __copies(__copy)");
    }
    let latest = layout.columns.iter().map(|column| match (identifier(&column.name), is_key(&column.id)) {
        (name, true) => name,
        (name, false) => {
            let is_sent = format!("list_contains(__unchanged, {}) IS NOT TRUE", literal(&column.name));
            format!("arg_max_null({name}, __seq) FILTER (WHERE {is_sent}) AS {name}")
        }
    });
    let latest = latest.collect::<Vec<_>>().join(",\n  ");
    format!("{history}\nSELECT\n  {latest}\nFROM since_truncate\nGROUP BY {key}\nHAVING arg_max(__op, __seq) <> 'D'")
}

fn identifier(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

fn literal(text: &str) -> String {
    format!("'{}'", text.replace('\'', "''"))
}
