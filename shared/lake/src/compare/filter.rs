//! Telling which of the lake's rows lie in a [`Part`].

use arrow_array::RecordBatch;
use tidegate_core::{Cell, Part, Restriction, Row, TableSchema};

use super::alignment::{Alignment, as_text};
use crate::files::{NULL_KEY, is_stand_in};

/// Its values are in the form of keys.
pub struct Filter(Vec<Condition>);

pub struct Condition {
    pub place: usize,
    /// Sorted.
    values: Vec<Vec<u8>>,
    spans: Vec<[Option<Vec<u8>>; 2]>,
    is_negated: bool,
}

impl Filter {
    /// `None` if the lake lacks one of its columns, or cannot hold one of its values.
    pub fn of(part: &Part, alignment: &Alignment, source: &TableSchema) -> Option<Self> {
        part.0.iter().map(|it| Condition::of(it, alignment, source)).collect::<Option<_>>().map(Self)
    }

    /// For rows that must stay: a restriction that cannot be applied leaves none out.
    pub fn at_least(part: &Part, alignment: &Alignment, source: &TableSchema) -> Self {
        Self(part.0.iter().filter_map(|it| Condition::of(it, alignment, source)).collect())
    }

    pub fn conditions(&self) -> &[Condition] {
        &self.0
    }

    /// For each row. `if_unknown` is for a value that its column cannot hold, and that so has no place in its order.
    pub fn holds(&self, alignment: &Alignment, batch: &RecordBatch, if_unknown: bool) -> Vec<bool> {
        let mut holds = vec![true; batch.num_rows()];
        for condition in &self.0 {
            for (holds, value) in holds.iter_mut().zip(alignment.keys_at(batch, &[condition.place]).iter()) {
                *holds &= match is_stand_in(value) {
                    true if value == NULL_KEY => condition.is_negated,
                    true => if_unknown,
                    false => condition.has_any_between(value, value) != condition.is_negated,
                };
            }
        }
        holds
    }
}

impl Condition {
    fn of(restriction: &Restriction, alignment: &Alignment, source: &TableSchema) -> Option<Self> {
        let index = source.columns.iter().position(|column| column.number == restriction.column)?;
        let (place, table) = (alignment.place_of(&source.columns[index])?, as_text(source));
        let key = |text: &String| {
            let cell = |at| if at == index { Cell::Value(text.as_bytes()) } else { Cell::Null };
            let row: Row = (0..source.columns.len()).map(cell).collect();
            let key = alignment.keys_at(&alignment.convert(table.clone(), &[row]).ok()?, &[place]).get(0).to_vec();
            (!is_stand_in(&key)).then_some(key)
        };
        let bound = |text: &Option<String>| text.as_ref().map_or(Some(None), |text| key(text).map(Some));
        let spans = restriction.spans.iter().map(|(from, to)| Some([bound(from)?, bound(to)?]));
        let mut values = restriction.values.iter().map(key).collect::<Option<Vec<_>>>()?;
        values.sort();
        Some(Self { place, values, spans: spans.collect::<Option<_>>()?, is_negated: restriction.is_negated })
    }

    /// Whether a file with these least and greatest values may have rows that meet it.
    pub fn may_hold(&self, least: &[u8], greatest: &[u8]) -> bool {
        self.is_negated || self.has_any_between(least, greatest)
    }

    fn has_any_between(&self, least: &[u8], greatest: &[u8]) -> bool {
        let first = self.values.get(self.values.partition_point(|value| &value[..] < least));
        let overlaps = |[from, to]: &[Option<Vec<u8>>; 2]| {
            from.as_deref().is_none_or(|from| from <= greatest) && to.as_deref().is_none_or(|to| least < to)
        };
        first.is_some_and(|value| &value[..] <= greatest) || self.spans.iter().any(overlaps)
    }
}
