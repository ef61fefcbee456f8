//! Version 0.1 stored the time 24:00 in its column, where readers fail on it or take it for 00:00. It belongs in
//! `__exact`, and is moved there when such a file is read.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::Time64MicrosecondType;
use arrow_array::{Array, ArrayRef, BooleanArray, StringArray};
use arrow_schema::{ArrowError, DataType};
use arrow_select::nullif::nullif;
use parquet::basic::LogicalType;
use parquet::file::metadata::{ColumnChunkMetaData, ParquetMetaData};
use parquet::file::statistics::Statistics;
use tidegate_core::value::MICROS_PER_DAY;

use crate::columns::exact_values;

pub fn is_in_file(footer: &ParquetMetaData) -> bool {
    let has_it = |chunk: &ColumnChunkMetaData| {
        matches!(chunk.column_descr().logical_type_ref(), Some(LogicalType::Time(_)))
            && matches!(chunk.statistics(), Some(Statistics::Int64(times)) if times.max_opt() == Some(&MICROS_PER_DAY))
    };
    footer.row_groups().iter().flat_map(|group| group.columns()).any(has_it)
}

/// The column and `__exact` after the move, or `None` if there is nothing to move.
pub fn move_to_exact(name: &str, column: &dyn Array, exact: &StringArray) -> Result<Option<[ArrayRef; 2]>, ArrowError> {
    let times = column.as_list_opt::<i32>().map_or(column, |lists| lists.values().as_ref());
    if !matches!(times.data_type(), DataType::Time64(_)) || !has_it(times) {
        return Ok(None);
    }
    let text_at = |row: usize| match column.as_list_opt::<i32>() {
        Some(lists) => texts_if_it_has(&lists.value(row)).map(|texts| format!("{{{texts}}}")),
        None => texts_if_it_has(&column.slice(row, 1)),
    };
    let texts: Vec<_> = (0..column.len()).map(text_at).collect();
    let is_moved: BooleanArray = texts.iter().map(|text| Some(text.is_some())).collect();
    let with_text = |(json, text): (Option<&str>, Option<String>)| {
        let Some(text) = text else { return json.map(str::to_owned) };
        let mut values = exact_values(json.unwrap_or_default());
        values.insert(name.to_owned(), text);
        serde_json::to_string(&values).ok()
    };
    let exact: StringArray = exact.iter().zip(texts).map(with_text).collect();
    Ok(Some([nullif(column, &is_moved)?, Arc::new(exact)]))
}

fn has_it(times: &dyn Array) -> bool {
    times.as_primitive::<Time64MicrosecondType>().iter().any(|time| time == Some(MICROS_PER_DAY))
}

/// As Postgres prints them, with commas between.
fn texts_if_it_has(times: &dyn Array) -> Option<String> {
    let text = |micros| super::plain::time_text(micros).trim_end_matches('0').trim_end_matches('.').to_owned();
    let texts = times.as_primitive::<Time64MicrosecondType>().iter().map(|time| time.map_or("NULL".to_owned(), text));
    has_it(times).then(|| texts.collect::<Vec<_>>().join(","))
}
