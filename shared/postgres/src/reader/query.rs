//! The query for one range of a table.

use tidegate_core::{Restriction, RowRequest};

use crate::catalog::{Attribute, Table};
use crate::connection::identifier;
use crate::publication::Published;

/// `filters` are further conditions, in SQL.
pub fn select(
    Published { table, schema, .. }: &Published,
    request: &RowRequest,
    filters: Vec<String>,
    limit: usize,
) -> String {
    let is_needed = |index: usize, number: i16| {
        !request.only_keys || schema.key.contains(&index) || request.part.0.iter().any(|it| it.column == number)
    };
    let columns = schema.columns.iter().enumerate();
    let columns =
        columns.map(|(index, it)| if is_needed(index, it.number) { identifier(&it.name) } else { "NULL".into() });
    let mut conditions = filters;
    conditions.extend(request.part.0.iter().filter_map(|restriction| condition(table, restriction)));
    for (comparison, bound) in [(">", &request.keys.after), ("<=", &request.keys.until)] {
        let Some(bound) = bound else { continue };
        let (left, right): (Vec<_>, Vec<_>) =
            table.key_attributes().zip(bound).map(|(column, value)| column.beside(value)).unzip();
        conditions.push(format!("({}) {comparison} ({})", left.join(", "), right.join(", ")));
    }
    let mut query = format!("SELECT {} FROM {} WHERE true", comma_separated(columns), table.rows_in_sql());
    query.extend(conditions.iter().map(|condition| format!(" AND ({condition})")));
    if !schema.key.is_empty() {
        let key = comma_separated(schema.key_columns().map(|column| identifier(&column.name)));
        query += &format!(" ORDER BY {key} LIMIT {limit}");
    }
    query
}

/// In forms by which the server leaves other partitions alone.
fn condition(table: &Table, restriction: &Restriction) -> Option<String> {
    let column: &Attribute = table.attributes.iter().find(|a| a.number == restriction.column)?;
    let (name, _) = column.beside("");
    let bound = |comparison: &str, value: &Option<String>| match value {
        Some(value) => format!("{name} {comparison} {}", column.beside(value).1),
        None => format!("{name} IS NOT NULL"),
    };
    let spans = restriction.spans.iter().map(|(from, to)| format!("{} AND {}", bound(">=", from), bound("<", to)));
    let values = comma_separated(restriction.values.iter().map(|value| column.beside(value).1));
    let values = (!values.is_empty()).then(|| format!("{name} IN ({values})"));
    let any = spans.chain(values).chain(["false".to_owned()]).collect::<Vec<_>>().join(" OR ");
    Some(if restriction.is_negated { format!("{name} IS NULL OR NOT ({any})") } else { any })
}

pub fn comma_separated(items: impl Iterator<Item = String>) -> String {
    items.collect::<Vec<_>>().join(", ")
}
