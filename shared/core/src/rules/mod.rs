//! Column rules: `exclude`, `mask` and `hash`.
//!
//! They are the first transform on the source, so the window, every target, `tail` and `verify` get rows that already obey them, and none of
//! those can forget to apply one. Applying them before each target instead would leave raw values in the schemas that
//! the checkpoint keeps, and in every error that names a key.

mod copies;
mod documents;
mod error;
#[cfg(test)]
mod fuzz;
mod hash;
mod plan;
mod review;
mod ruled;
mod trace;
mod transform;

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};

pub use self::hash::HashKey;
pub use self::ruled::Ruled;
pub(crate) use self::ruled::{restore, rules_differ};
pub use self::transform::{ApplyRules, OnUntraceable};
use crate::{Patterns, TableName, TableSchema};

/// From the weakest to the strongest.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Rule {
    /// Says on purpose what having no rule does.
    #[default]
    Keep,
    Hash,
    Mask,
    Exclude,
}

impl fmt::Display for Rule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Keep => "keep",
            Self::Hash => "hash",
            Self::Mask => "mask",
            Self::Exclude => "exclude",
        })
    }
}

/// What stands for a masked value of any type or length.
const MASK: &str = "****";

/// In bytes. A rule is copied once for each of its dots.
const LONGEST_RULE: usize = 1000;

/// Rules by the name of a column, or by the path of a field.
type Named = BTreeMap<String, Rule>;

/// Adds `more` to `named`. Of two rules for one name, the stronger stands.
fn strengthen<'a>(named: &mut Named, more: impl IntoIterator<Item = (&'a String, &'a Rule)>) {
    for (name, &rule) in more {
        let known = named.entry(name.clone()).or_default();
        *known = rule.max(*known);
    }
}

#[derive(Clone, Debug)]
pub struct ColumnRule {
    text: String,
    rule: Rule,
    /// Each way to split it into a table and a column, since the names of both may hold dots.
    readings: Vec<Reading>,
}

#[derive(Clone, Debug)]
struct Reading {
    tables: Patterns,
    is_glob: bool,
    column: String,
}

impl ColumnRule {
    pub fn parse(text: &str, rule: &str) -> Result<Self, String> {
        if text.len() > LONGEST_RULE {
            return Err(format!("`{text:.40}…` is over {LONGEST_RULE} bytes. Give each column a rule of its own"));
        }
        let rules = [Rule::Exclude, Rule::Mask, Rule::Hash, Rule::Keep];
        let rule = rules.into_iter().find(|known| known.to_string().eq_ignore_ascii_case(rule));
        let rule = rule.ok_or_else(|| format!("the rule for `{text}` must be exclude, mask, hash or keep"))?;
        let reading = |(dot, _)| {
            let (tables, column) = (&text[..dot], &text[dot + 1..]);
            let column = match column.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')) {
                Some(quoted) => quoted.replace("\"\"", "\""),
                None if column.contains(['*', '?']) => return None,
                None => column.to_owned(),
            };
            let is_whole = !tables.is_empty() && !column.is_empty();
            is_whole.then(|| Reading { tables: Patterns::new([tables]), is_glob: tables.contains(['*', '?']), column })
        };
        let mut readings: Vec<_> = text.match_indices('.').filter_map(reading).collect();
        // In `*.users.email` the star is the schema. It would otherwise be every collection too.
        if readings.len() > 1 && readings[0].tables.texts() == ["*"] {
            readings.remove(0);
        }
        if readings.is_empty() {
            return Err(format!("write `{text}` as schema.table.column. Only the schema and the table can be globs"));
        }
        Ok(Self { text: text.to_owned(), rule, readings })
    }

    fn readings_for<'a>(&'a self, names: &'a [&TableName]) -> impl Iterator<Item = &'a Reading> {
        self.readings.iter().filter(|reading| names.iter().any(|name| reading.tables.matches(name)))
    }
}

#[derive(Clone, Debug, Default)]
pub struct ColumnRules {
    rules: Vec<ColumnRule>,
    pub key: Option<HashKey>,
}

impl ColumnRules {
    /// Of two for the same text, the first wins.
    pub fn new(given: Vec<ColumnRule>) -> Self {
        let mut seen = std::collections::HashSet::new();
        Self { rules: given.into_iter().filter(|rule| seen.insert(rule.text.clone())).collect(), key: None }
    }

    pub fn is_empty(&self) -> bool {
        self.rules.is_empty()
    }

    /// A rule that names the table beats one with a glob. Otherwise the stronger wins.
    fn named(&self, table: &TableSchema) -> Named {
        let (names, mut best) = (names_of(table), BTreeMap::<_, (bool, Rule)>::new());
        for rule in &self.rules {
            for reading in rule.readings_for(&names) {
                let known = best.entry(reading.column.clone()).or_default();
                *known = (!reading.is_glob, rule.rule).max(*known);
            }
        }
        best.into_iter().map(|(column, (_, rule))| (column, rule)).collect()
    }

    /// By their columns alone, the rules that are for none of `tables`.
    fn for_others_than(&self, tables: &[&TableName]) -> Named {
        let mut named = Named::new();
        for rule in self.rules.iter().filter(|rule| rule.readings_for(tables).next().is_none()) {
            strengthen(&mut named, rule.readings.iter().map(|reading| (&reading.column, &rule.rule)));
        }
        named
    }
}

/// A rule for a table holds for its partitions, and for the tables that inherit from it.
fn names_of(table: &TableSchema) -> Vec<&TableName> {
    table.parents.iter().chain([&table.name]).collect()
}

#[cfg(test)]
mod tests;
