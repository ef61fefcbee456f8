//! Which rows a partition holds, as far as that can be said in a way that a target understands too.

use serde::{Deserialize, Serialize};
use tidegate_core::{ColumnType, Part, Restriction, TableSchema};
use tokio_postgres::types::Type;

use super::{Partition, find_partition, reads_the_same};

/// As the catalog prints it, for a partition whose parent is divided by one plain column.
#[derive(Clone, Debug, Deserialize)]
pub struct BoundText {
    pub id: u32,
    column: String,
    text: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Bound {
    Rows(Restriction),
    /// The default partition, with the number of the column that divides its parent.
    Rest(i16),
}

impl BoundText {
    pub fn read(&self, table: &TableSchema) -> Option<Bound> {
        use ColumnType::{Bool, Date, Enum, Int16, Int32, Int64, Timestamp, TimestampTz, Uuid};
        let (column, text) = (table.columns.iter().find(|column| column.name == self.column)?, self.text.as_deref()?);
        let has_one_order =
            matches!(column.kind, Int16 | Int32 | Int64 | Date | Timestamp { .. } | TimestampTz { .. } | Uuid);
        let has_one_spelling =
            has_one_order || matches!(column.kind, Bool | Enum(_)) || reads_the_same(column.type_id, Type::TEXT.oid());
        let mut rows = Restriction { column: column.number, ..Restriction::default() };
        if let Some(mut rest) = text.strip_prefix("FOR VALUES FROM (").filter(|_| has_one_order) {
            let from = take_value(&mut rest)?;
            rows.spans.push((from, take_value(&mut rest.strip_prefix(") TO (")?)?));
        } else if let Some(mut rest) = text.strip_prefix("FOR VALUES IN (").filter(|_| has_one_spelling) {
            while rest != ")" {
                rest = rest.strip_prefix(", ").unwrap_or(rest);
                rows.values.push(take_value(&mut rest)??);
            }
        } else {
            return (text == "DEFAULT").then_some(Bound::Rest(column.number));
        }
        Some(Bound::Rows(rows))
    }
}

/// `Some(None)` for `MINVALUE`, `MAXVALUE` and `NULL`.
fn take_value(rest: &mut &str) -> Option<Option<String>> {
    if !rest.starts_with('\'') {
        let word;
        (word, *rest) = rest.split_at(rest.find([',', ')']).filter(|end| *end > 0)?);
        return Some(match word {
            "MINVALUE" | "MAXVALUE" | "NULL" => None,
            "true" | "false" => Some(word[..1].to_owned()),
            number => Some(number.to_owned()),
        });
    }
    let mut pieces = Vec::new();
    while let Some(quoted) = rest.strip_prefix('\'') {
        let piece;
        (piece, *rest) = quoted.split_once('\'')?;
        pieces.push(piece);
    }
    // Whether a backslash is doubled depends on a setting.
    Some(pieces.join("'")).filter(|text| !text.contains('\\')).map(Some)
}

/// A part with all the rows of partition `id`, and whether it has no others. `bounds` are in the order of their ids.
pub fn part_of(id: u32, partitions: &[Partition], bounds: &[(u32, Bound)]) -> (Part, bool) {
    let bound_of = |id: u32| bounds.binary_search_by_key(&id, |it| it.0).ok().map(|at| &bounds[at].1);
    let (mut part, mut is_exact) = (Part::default(), true);
    for level in std::iter::successors(find_partition(partitions, id), |it| find_partition(partitions, it.parent)) {
        match bound_of(level.id) {
            Some(Bound::Rows(rows)) => part.0.push(rows.clone()),
            Some(&Bound::Rest(column)) => {
                let mut rest = Restriction { column, is_negated: true, ..Restriction::default() };
                for sibling in partitions.iter().filter(|it| it.parent == level.parent && it.id != level.id) {
                    if let Some(Bound::Rows(rows)) = bound_of(sibling.id) {
                        rest.extend(rows);
                    }
                }
                // Partitions that have left before may have had rows there.
                is_exact = false;
                part.0.push(rest);
            }
            None => is_exact = false,
        }
    }
    (part, is_exact)
}

#[cfg(test)]
mod tests {
    use tidegate_core::{Column, TableName};

    use super::*;

    fn read(kind: ColumnType, type_id: u32, text: &str) -> Option<Restriction> {
        let column = Column { type_id, ..Column::new("k", kind, "") };
        let table = TableSchema::new(TableName::new("public", "t"), 1, vec![column]);
        match (BoundText { id: 2, column: "k".into(), text: Some(text.into()) }).read(&table)? {
            Bound::Rows(rows) => Some(rows),
            Bound::Rest(_) => None,
        }
    }

    #[test]
    fn values_are_read_whatever_they_hold() {
        let rows = read(ColumnType::Text, 25, "FOR VALUES IN ('it''s', '', ') TO (', 'NULL', 'a, b')").unwrap();
        assert_eq!(rows.values, ["it's", "", ") TO (", "NULL", "a, b"]);
        let rows = read(ColumnType::Int32, 23, "FOR VALUES FROM (MINVALUE) TO ('-5')").unwrap();
        assert_eq!(rows.spans, [(None, Some("-5".to_owned()))]);
    }

    #[test]
    fn a_bound_that_a_target_could_misread_is_unknown() {
        assert_eq!(read(ColumnType::Text, 25, "FOR VALUES FROM ('a') TO ('B')"), None);
        assert_eq!(read(ColumnType::Text, 1042, "FOR VALUES IN ('a')"), None);
        assert_eq!(read(ColumnType::Int32, 23, "FOR VALUES IN (1, NULL)"), None);
    }
}
