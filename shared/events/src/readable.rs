//! Changes as `tidegate tail` shows them.

use std::fmt::Write;

use chrono::DateTime;
use serde_json::{Map, Value, json};
use tidegate_core::{Batch, Cell, Change, Operation, Row, TableSchema};

const LONGEST_VALUE: usize = 120;

/// A line for each change: for people, or as JSON with every value whole and in the source's text form.
pub fn render_readable(batch: &Batch, as_json: bool) -> String {
    batch.changes().map(|change| if as_json { json_line(change) } else { line(change) } + "\n").collect()
}

fn parts(change: &Change) -> (&'static str, Option<&Row>, Option<&Row>) {
    match &change.operation {
        Operation::Insert(row) => ("insert", None, Some(row)),
        Operation::Update { before, after } => ("update", before.as_ref(), Some(after)),
        Operation::Delete(row) => ("delete", Some(row), None),
        Operation::Truncate => ("truncate", None, None),
    }
}

/// The cells that the source sent, by column.
fn sent<'a>(
    table: &'a TableSchema,
    row: &'a Row,
    is_old: bool,
) -> impl Iterator<Item = (usize, &'a str, Option<String>)> {
    table.columns.iter().zip(row.cells()).enumerate().filter_map(move |(index, (column, cell))| match cell {
        Cell::Value(bytes) => Some((index, column.name.as_str(), Some(column.kind.display(bytes)))),
        Cell::Null if !is_old || table.has_whole_old_rows => Some((index, column.name.as_str(), None)),
        Cell::Null | Cell::Unchanged => None,
    })
}

fn json_line(change: &Change) -> String {
    let (operation, before, after) = parts(change);
    let object = |row: Option<&Row>, is_old| {
        row.map(|row| {
            sent(&change.table, row, is_old)
                .map(|(_, name, text)| (name.to_owned(), Value::from(text)))
                .collect::<Map<_, _>>()
        })
    };
    let table = change.table.name.to_string();
    let time = DateTime::from_timestamp_micros(change.transaction.committed_at);
    json!({ "time": time, "table": table, "op": operation, "before": object(before, true), "after": object(after, false) }).to_string()
}

fn line(change: &Change) -> String {
    let ((operation, before, after), table) = (parts(change), &*change.table);
    let time = DateTime::from_timestamp_micros(change.transaction.committed_at).unwrap_or_default();
    let mut line =
        format!("{} {:<8} {}", time.format("%T%.3f"), operation.to_uppercase(), shown(Some(table.name.to_string())));
    let old: Vec<_> = before.iter().filter(|_| after.is_some()).flat_map(|row| sent(table, row, true)).collect();
    for (index, name, text) in after.or(before).iter().flat_map(|row| sent(table, row, after.is_none())) {
        let was =
            old.iter().find(|(at, _, old)| *at == index && *old != text).map(|(.., old)| shown(old.clone()) + " -> ");
        write!(line, "  {}={}{}", shown(Some(name.to_owned())), was.unwrap_or_default(), shown(text))
            .expect("writing to memory cannot fail");
    }
    line
}

/// Quoted and escaped unless it is a plain word, so that no value can drive the terminal or pass for NULL.
fn shown(text: Option<String>) -> String {
    let Some(text) = text else { return "NULL".to_owned() };
    let is_plain = |c: char| c.is_alphanumeric() || "_.-:+/@".contains(c);
    match text.char_indices().nth(LONGEST_VALUE) {
        Some((cut, _)) => format!("{:?}… ({} bytes)", &text[..cut], text.len()),
        None if !text.is_empty() && text != "NULL" && text.chars().all(is_plain) => text,
        None => format!("{text:?}"),
    }
}
