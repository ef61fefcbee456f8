//! What a column may be called now, if the log has it under a name that no catalog has shown.
//!
//! Column rules go by present names. The usual case is a migration that adds a column, fills it, and then gives it the
//! name of the one that it replaces. In doubt a column gets several names, and so the strongest of their rules.

use std::sync::Arc;

use tidegate_core::{Column, NumberedNames, TableSchema};

use crate::catalog::Attribute;

pub struct Timeline<'a> {
    pub known: &'a [Arc<TableSchema>],
    /// At some time before the logged change. Empty if no such time is known.
    pub before: &'a NumberedNames,
    /// Those that the log carries now.
    pub present: Vec<&'a Attribute>,
    pub highest_column: i16,
}

impl Timeline<'_> {
    pub fn note_later_names(&self, logged: &mut [Column]) {
        let unknown: Vec<_> = (0..logged.len()).filter(|&index| !self.is_known(&logged[index].name)).collect();
        let place_of = |it: &Attribute| logged.iter().position(|column| column.name == it.name);
        let highest_before = self.before.last().map_or(0, |(number, _)| *number);
        let added = || self.present.iter().copied().filter(|it| it.number > highest_before);
        let unlogged: Vec<_> = added().filter(|it| place_of(it).is_none()).collect();
        let may_have_dropped_one =
            self.before.is_empty() && usize::try_from(self.highest_column) != Ok(self.present.len());
        // Then each can simply be a new column that has been renamed.
        let are_explained = unknown.len() <= unlogged.len() && !may_have_dropped_one;
        let may_have_taken_a_name = |it: &Attribute| self.before.is_empty() || self.number_before(&it.name).is_some();

        let names_of = |(nth, &index): (usize, &usize)| {
            // Columns are logged in the order of their numbers, so those on either side need numbers of their own.
            let next = |previous: i64, it: &Column| self.number_before(&it.name).unwrap_or(0).max(previous + 1);
            let lowest = logged[..=index].iter().fold(0, next);
            let highest = i64::from(self.highest_column) - (logged.len() - 1 - index) as i64;
            let may_be_it = |it: &&Attribute| match place_of(it) {
                _ if !(lowest..=highest).contains(&it.number.into()) => false,
                Some(place) => place < index && (!are_explained || may_have_taken_a_name(it)),
                None => !are_explained || it.number == unlogged[nth].number,
            };
            (index, added().filter(may_be_it).map(|it| it.name.clone()).collect())
        };
        let names: Vec<_> = unknown.iter().enumerate().map(names_of).collect();
        for (index, names) in names {
            logged[index].later_names = names;
        }
    }

    fn is_known(&self, name: &str) -> bool {
        self.number_before(name).is_some()
            || self.known.iter().flat_map(|table| &table.columns).any(|column| column.name == name)
    }

    fn number_before(&self, name: &str) -> Option<i64> {
        self.before.iter().find(|(_, old)| old == name).map(|(number, _)| i64::from(*number))
    }
}
