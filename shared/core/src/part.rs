//! Some of a table's rows, by the values of its columns: a partition, or a few keys.

use serde::{Deserialize, Serialize};

use crate::TableSchema;

/// The rows that meet all its restrictions. With none, it is the whole table.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Part(pub Vec<Restriction>);

/// From the first value up to, but not including, the second. `None` is no bound.
pub type Span = (Option<String>, Option<String>);

/// What one column must hold. Values are text, as [`ColumnType::display`](crate::ColumnType::display) gives them.
///
/// The source and the target must agree on it. So spans and negation are only for types that both order, or compare,
/// alike. For any other type the source may find more rows with one of `values` than the target would, and never fewer.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Restriction {
    /// Its number in the source's catalog.
    pub column: i16,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub values: Vec<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub spans: Vec<Span>,
    /// The column must have none of them. NULL has none.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_negated: bool,
}

impl Restriction {
    /// Spans that touch become one, so years of daily partitions take no more room than one day's.
    pub fn extend(&mut self, other: &Self) {
        let new: Vec<_> = other.values.iter().filter(|value| !self.values.contains(value)).cloned().collect();
        self.values.extend(new);
        for (from, to) in other.spans.iter().cloned() {
            if let Some(before) = self.spans.iter_mut().find(|span| from.is_some() && span.1 == from) {
                before.1 = to;
            } else if let Some(after) = self.spans.iter_mut().find(|span| to.is_some() && span.0 == to) {
                after.0 = from;
            } else if !self.spans.contains(&(from.clone(), to.clone())) {
                self.spans.push((from, to));
            }
        }
    }
}

impl Part {
    pub fn is_whole(&self) -> bool {
        self.0.is_empty()
    }

    /// Takes in the rows of `other` and returns true, if one part can describe both.
    pub fn absorb(&mut self, other: &Self) -> bool {
        if self.is_whole() || self == other {
            return true;
        }
        match (&mut self.0[..], &other.0[..]) {
            ([own], [more]) if own.column == more.column && !own.is_negated && !more.is_negated => own.extend(more),
            _ => return false,
        }
        true
    }

    /// Without the restrictions on columns that the target lacks, or holds under a rule.
    pub fn as_far_as_in(&self, table: &TableSchema) -> Self {
        let is_held = |number| table.columns.iter().any(|column| column.number == number && column.rule.is_none());
        Self(self.0.iter().filter(|restriction| is_held(restriction.column)).cloned().collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn days(from: u32, to: u32) -> Part {
        let spans = vec![(Some(from.to_string()), Some(to.to_string()))];
        Part(vec![Restriction { column: 2, spans, ..Restriction::default() }])
    }

    #[test]
    fn neighbouring_partitions_become_one_span() {
        let mut kept = days(5, 6);
        assert!([days(6, 7), days(4, 5), days(4, 7)].iter().all(|part| kept.absorb(part)));
        assert_eq!(kept, days(4, 7));
    }

    #[test]
    fn the_rest_of_a_table_is_never_merged_with_a_span() {
        let mut rest = days(1, 2);
        rest.0[0].is_negated = true;
        assert!(!rest.absorb(&days(2, 3)) && !days(2, 3).absorb(&rest));
    }
}
