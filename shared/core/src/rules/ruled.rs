//! A table's schema under its rules. It carries what is needed to give the source its own schema back.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::error::RuleError;
use super::{HashKey, MASK, Named, Rule, strengthen};
use crate::{Column, ColumnType, Result, TableSchema};

/// `_id` and `document`. The columns after them repeat a top-level field each.
pub const DOCUMENT_COLUMNS: usize = 2;
/// Postgres's id of `bpchar`.
const PADDED_TEXT: u32 = 1042;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Ruled {
    /// What the configuration said of the table, whether or not it has such columns.
    pub(super) named: Named,
    /// Names that columns with a rule have had, and that the log may still use.
    pub(super) retired: Named,
    /// The columns that the rules changed or removed, without their defaults, which are values too.
    pub(super) originals: Vec<Original>,
    pub(super) key_id: Option<String>,
    /// A partition that is detached takes its rows with it.
    pub(super) partitions: Vec<u32>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Original {
    pub index: usize,
    pub rule: Rule,
    pub column: Column,
}

/// The rule of each of the source's columns, going by names alone.
pub fn by_name(source: &TableSchema, named: &Named) -> Vec<Rule> {
    let rule_of = |(index, column): (usize, &Column)| match index {
        0 if source.holds_documents() => {
            named.iter().filter(|(path, _)| is_within(path, "_id")).map(|(_, rule)| *rule).max()
        }
        1 if source.holds_documents() => None,
        _ => column.later_names.iter().chain([&column.name]).filter_map(|name| named.get(name).copied()).max(),
    };
    source.columns.iter().enumerate().map(|column| rule_of(column).unwrap_or_default()).collect()
}

/// Whether `path` is the field `outer` or lies below it.
pub fn is_within(path: &str, outer: &str) -> bool {
    path.strip_prefix(outer).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
}

/// `source` with one rule applied to each column. It loses its key if that no longer tells rows apart.
pub fn apply(
    source: &TableSchema,
    rules: &[Rule],
    mut ruled: Ruled,
    key: Option<&HashKey>,
) -> Result<Arc<TableSchema>> {
    let (mut columns, mut places) = (Vec::new(), Vec::new());
    let hashes =
        rules.contains(&Rule::Hash) || source.holds_documents() && ruled.named.values().any(|it| *it == Rule::Hash);
    let key = if hashes { Some(key.ok_or_else(|| RuleError::NoKey(source.name.clone()))?) } else { None };
    (ruled.key_id, ruled.originals) = (key.map(HashKey::id), Vec::new());
    for (index, (column, &rule)) in source.columns.iter().zip(rules).enumerate() {
        places.push((rule <= Rule::Hash).then_some(columns.len()));
        if rule == Rule::Keep {
            columns.push(column.clone());
            continue;
        }
        let bare = Column { default: None, initial: None, ..column.clone() };
        ruled.originals.push(Original { index, rule, column: bare.clone() });
        let (label, initial) = match key.filter(|_| rule == Rule::Hash) {
            _ if rule == Rule::Exclude => continue,
            Some(key) => (
                format!("hash:{}", key.id()),
                column.initial.as_ref().map(|text| key.hash(significant(column, text.as_bytes()))),
            ),
            None => (rule.to_string(), column.initial.as_ref().map(|_| MASK.to_owned())),
        };
        let (kind, type_name) = match &column.kind {
            ColumnType::BsonId | ColumnType::Json if source.holds_documents() => {
                (bare.kind.clone(), &*column.type_name)
            }
            _ => (ColumnType::Text, if source.holds_documents() { "string" } else { "text" }),
        };
        columns.push(Column { kind, type_name: type_name.to_owned(), initial, rule: Some(label), ..bare });
    }
    let key = source.key.iter().map(|&index| places[index]).collect::<Option<_>>().unwrap_or_default();
    Ok(Arc::new(TableSchema { columns, key, ruled: Some(Arc::new(ruled)), ..source.clone() }))
}

/// Whether it is a partition, or has any and a rule.
pub fn is_partitioned(table: &TableSchema) -> bool {
    !table.parents.is_empty() || table.ruled.as_ref().is_some_and(|ruled| !ruled.partitions.is_empty())
}

/// What is hashed of a value. The padding of a `char(n)` is no part of it, or it would join with no other text.
pub fn significant<'a>(column: &Column, value: &'a [u8]) -> &'a [u8] {
    let padding = value.iter().rev().take_while(|byte| **byte == b' ' && column.type_id == PADDED_TEXT).count();
    &value[..value.len() - padding]
}

/// The source's own schema.
pub fn restore(schema: &Arc<TableSchema>) -> Arc<TableSchema> {
    let Some(ruled) = &schema.ruled else { return schema.clone() };
    let mut source = TableSchema { ruled: None, ..(**schema).clone() };
    for Original { index, rule, column } in &ruled.originals {
        let index = (*index).min(source.columns.len());
        if *rule == Rule::Exclude {
            source.columns.insert(index, column.clone());
            source.key.iter_mut().filter(|place| **place >= index).for_each(|place| *place += 1);
        } else if let Some(shown) = source.columns.get_mut(index) {
            *shown = column.clone();
        }
    }
    Arc::new(source)
}

/// The source's columns, each with the rule that it has in `schema`.
pub fn columns_of(schema: &Arc<TableSchema>) -> Vec<(Column, Rule)> {
    let originals = || schema.ruled.iter().flat_map(|ruled| &ruled.originals);
    let rule_at = |index| originals().find(|original| original.index == index).map(|original| original.rule);
    let columns = restore(schema).columns.clone().into_iter().enumerate();
    columns.map(|(index, column)| (column, rule_at(index).unwrap_or_default())).collect()
}

impl Ruled {
    /// Remembers the names of `earlier`'s columns with a rule that `now` no longer has.
    pub(super) fn retire(&mut self, earlier: &Self, now: &TableSchema) {
        let is_gone = |name: &String| now.columns.iter().all(|column| column.name != *name);
        let originals = earlier.originals.iter().map(|original| (&original.column.name, &original.rule));
        strengthen(&mut self.retired, originals.chain(&earlier.retired).filter(|(name, _)| is_gone(name)));
    }

    /// The rules that do something.
    pub(super) fn effective(&self) -> impl Iterator<Item = (&String, &Rule)> {
        self.named.iter().filter(|(_, rule)| **rule != Rule::Keep)
    }
}

/// Whether rows delivered as `earlier` differ from what they would be as `now`.
pub fn rules_differ(earlier: &Arc<TableSchema>, now: &Arc<TableSchema>) -> bool {
    let [was, is] = [earlier, now].map(|schema| schema.ruled.clone().unwrap_or_default());
    if was.key_id.as_ref().zip(is.key_id.as_ref()).is_some_and(|(was, is)| was != is) {
        return true;
    }
    if was.effective().next().is_none() && is.effective().next().is_none() || now.holds_documents() {
        return !was.effective().eq(is.effective());
    }
    let before = columns_of(earlier);
    columns_of(now).iter().any(|(column, rule)| match before.iter().find(|(old, _)| old.number == column.number) {
        Some((_, old)) => old != rule,
        // The log may have brought it since, under the rules of that time.
        None => was.named.get(&column.name).copied().unwrap_or_default() != *rule,
    })
}
