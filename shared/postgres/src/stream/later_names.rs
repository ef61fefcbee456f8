//! What a column may be called now, if the log has it under a name that no catalog has shown.
//!
//! Column rules go by present names. The usual case is a migration that adds a column, fills it, and then gives it the
//! name of the one that it replaces. In doubt a column gets several names, and so the strongest of their rules.

use std::sync::Arc;

use tidegate_core::{Column, TableSchema};

use crate::catalog::{Attribute, Table};

/// `before` has the table's columns at some time before the logged ones, or none if no such time is known.
pub fn note_later_names(logged: &mut [Column], known: &[Arc<TableSchema>], before: &[Column], now: &Table) {
    // A table that is renamed or joins is recorded as it is now. Then no added column accounts for the log's extra ones.
    let is_present = before.iter().map(|old| old.number).eq(now.attributes.iter().map(|it| it.number));
    let before = if is_present && logged.len() > before.len() { &[] } else { before };
    let is_known = |name: &str| known.iter().flat_map(|table| &table.columns).any(|column| column.name == name);
    let unknown: Vec<_> = (0..logged.len()).filter(|&index| !is_known(&logged[index].name)).collect();
    let place_of = |it: &Attribute| logged.iter().position(|column| column.name == it.name);
    let added = || now.attributes.iter().filter(|it| before.iter().all(|old| old.number != it.number));
    let unlogged: Vec<_> = added().filter(|it| place_of(it).is_none()).collect();
    // Then each can simply be a new column that has been renamed.
    let are_explained = !before.is_empty() && unknown.len() <= unlogged.len();
    let has_taken_a_name = |it: &Attribute| before.iter().any(|old| old.name == it.name);

    let names_of = |(nth, &index): (usize, &usize)| {
        // Columns are logged in the order of their numbers, so those on either side need numbers of their own.
        let lowest = logged[..=index].iter().fold(0, |previous, column| lowest_number(column, previous, before));
        let highest = i64::from(now.highest_column) - (logged.len() - 1 - index) as i64;
        let may_be_it = |it: &&Attribute| match place_of(it) {
            _ if !(lowest..=highest).contains(&it.number.into()) => false,
            Some(place) => place < index && (!are_explained || has_taken_a_name(it)),
            None => !are_explained,
        };
        let candidates = added().filter(may_be_it).chain(unlogged.get(nth).copied().filter(|_| are_explained));
        (index, candidates.map(|it| it.name.clone()).collect())
    };
    let names: Vec<_> = unknown.iter().enumerate().map(names_of).collect();
    for (index, names) in names {
        logged[index].later_names = names;
    }
}

fn lowest_number(column: &Column, previous: i64, before: &[Column]) -> i64 {
    before.iter().find(|old| old.name == column.name).map_or(0, |old| i64::from(old.number)).max(previous + 1)
}
