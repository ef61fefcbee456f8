//! Tables that may hold copies of a ruled table's rows, such as the work tables of tools that rebuild a table online.
//!
//! A rule names its table, so a copy would let the values out. Any rule for the copy's column, `keep` too, releases it.

use std::collections::HashSet;
use std::sync::Arc;

use super::ruled::{self, Original};
use crate::{CapturedTable, Column, TableName, TableSchema};

/// From this many columns on, a copy may lack one: the migration that made it may have dropped or renamed it.
const WIDE: usize = 4;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Novelty {
    /// It was there at set-up, or has been captured before. The user has seen it, so a like shape means nothing.
    Known,
    New,
}

/// The tables that have a column under a rule, each as the source has it.
#[derive(Default)]
pub struct Originals(Vec<(Arc<TableSchema>, Vec<String>)>);

impl Originals {
    pub fn among<'a>(tables: impl Iterator<Item = &'a Arc<TableSchema>>) -> Self {
        let original = |table: &Arc<TableSchema>| {
            let kept_in = table.ruled.as_ref().filter(|_| !table.holds_documents())?.originals.iter();
            let names: Vec<_> = kept_in.map(|Original { column, .. }| column.name.clone()).collect();
            (!names.is_empty()).then(|| (ruled::restore(table), names))
        };
        Self(tables.filter_map(original).collect())
    }

    /// Why a table, under its own rules, must be held back.
    pub fn hold(&self, table: &Arc<TableSchema>, novelty: Novelty) -> Option<String> {
        if self.0.is_empty() {
            return None;
        }
        let named = table.ruled.as_ref().map(|ruled| ruled.named.clone()).unwrap_or_default();
        let source = ruled::restore(table);
        let has_no_rule = |index: usize| !named.contains_key(&source.columns[index].name);
        self.copied_column(&source, has_no_rule, |_| novelty).map(|(_, reason)| reason)
    }

    /// Whether a stream may have held back changes of a table that is captured now: it has since lost a column, or been
    /// given a rule.
    pub fn may_have_held(&self, table: &CapturedTable) -> bool {
        if self.0.is_empty() || table.schema.holds_documents() || !table.schema.parents.is_empty() {
            return false;
        }
        let source = ruled::restore(&table.schema);
        usize::try_from(table.numbering.highest) != Ok(source.columns.len())
            || self.copied_column(&source, |_| true, |_| Novelty::New).is_some()
    }

    /// The index of a column that has no rule and may hold ruled values, and why. `table` is as the source has it.
    pub fn copied_column(
        &self,
        table: &TableSchema,
        has_no_rule: impl Fn(usize) -> bool,
        novelty: impl Fn(&Column) -> Novelty,
    ) -> Option<(usize, String)> {
        let unruled = || table.columns.iter().enumerate().filter(|(index, _)| has_no_rule(*index));
        self.0.iter().filter(|(original, _)| original.id != table.id).find_map(|(original, kept_in)| {
            if let Some((index, column)) = unruled().find(|(_, column)| column.holds_rows_of.contains(&original.id)) {
                return Some((index, reason(table, column, "holds whole rows of", &original.name)));
            }
            let (index, column) =
                unruled().find(|(_, it)| kept_in.contains(&it.name) && novelty(it) == Novelty::New)?;
            is_shaped_like(table, original)
                .then(|| (index, reason(table, column, "may be a copy from", &original.name)))
        })
    }
}

fn is_shaped_like(table: &TableSchema, original: &TableSchema) -> bool {
    let names: HashSet<_> = table.columns.iter().map(|column| &column.name).collect();
    let lacking = original.columns.iter().filter(|column| !names.contains(&column.name)).count();
    lacking <= usize::from(original.columns.len() >= WIDE)
}

fn reason(table: &TableSchema, column: &Column, relation: &str, original: &TableName) -> String {
    let (table, column) = (&table.name, &column.name);
    format!(
        "it is held back: its column {column} {relation} {original}, which has column rules. Leave it out with \
         --exclude, or give {table}.{column} a rule in --columns; the rule `keep` sends its values as they are"
    )
}
