//! Holding the rules against the tables that there are, before anything of those is read.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use super::copies::{Novelty, Originals};
use super::error::RuleError;
use super::ruled::{self, Ruled, is_within};
use super::{ColumnRule, ColumnRules, Rule, names_of};
use crate::text::did_you_mean;
use crate::{Column, Discovered, Patterns, Result, SourceConnector, TableName, TableSchema};

/// What the checkpoint remembers: the tables that had rules, and the ids of all.
#[derive(Default)]
pub struct Earlier {
    ruled: Vec<Arc<TableSchema>>,
    ids: HashSet<u32>,
}

impl Earlier {
    pub fn of(remembered: &[Arc<TableSchema>]) -> Self {
        let ruled = remembered.iter().filter(|schema| schema.ruled.is_some()).cloned().collect();
        Self { ruled, ids: remembered.iter().map(|schema| schema.id).collect() }
    }

    pub fn has_no_rules(&self) -> bool {
        self.ruled.is_empty()
    }

    /// A partition that no window has seen may have been filled under any table that looks like its present one.
    pub fn check_attached(&self, table: &Arc<TableSchema>, attached: &[u32]) -> Result<()> {
        if attached.iter().all(|id| self.ids.contains(id)) {
            return Ok(());
        }
        let (source, is) = (ruled::restore(table), table.ruled.clone().unwrap_or_default());
        let mut alike = self.ruled.iter().filter(|old| is_like_a_part(old, &source));
        match alike.find_map(|old| lost_rule(old, old.ruled.as_ref()?, &source, &is)) {
            Some((now, was, rule)) => {
                Err(RuleError::DoubtfulPartition { table: table.name.clone(), now, was, rule }.into())
            }
            None => Ok(()),
        }
    }

    pub fn novelty_of(&self, table: &TableSchema) -> Novelty {
        if self.ids.is_empty() || self.ids.contains(&table.id) { Novelty::Known } else { Novelty::New }
    }
}

impl ColumnRules {
    /// A captured table under its rules.
    pub(super) fn bind(
        &self,
        source: &Arc<TableSchema>,
        partitions: &[u32],
        earlier: &Earlier,
    ) -> Result<Arc<TableSchema>> {
        let mut ruled = Ruled { named: self.named(source), ..Ruled::default() };
        for old in &earlier.ruled {
            let Some(was) = &old.ruled else { continue };
            let is_part = |id: &u32| *id == source.id || partitions.binary_search(id).is_ok();
            let has_its_rows = is_part(&old.id) || was.partitions.iter().any(is_part);
            // It may have been made a partition and detached again since the last window.
            let may_have_its_rows =
                !earlier.ids.contains(&source.id) && source.parents.is_empty() && is_like_a_part(old, source);
            let is_successor = old.id == source.id || old.name == source.name;
            if (is_successor || has_its_rows || may_have_its_rows)
                && let Some((now, was, rule)) = lost_rule(old, was, source, &ruled)
            {
                return Err(RuleError::RuleLost { table: source.name.clone(), now, was, rule }.into());
            }
            if is_successor && !source.holds_documents() {
                ruled.retire(was, source);
            }
        }
        if ruled == Ruled::default() {
            return Ok(source.clone());
        }
        let rules = ruled::by_name(source, &ruled.named);
        if let Some(&index) = source.key.iter().find(|&&index| rules[index] > Rule::Hash) {
            let (table, column) = (source.name.clone(), source.columns[index].name.clone());
            return Err(RuleError::OnKey { table, column, rule: rules[index] }.into());
        }
        if !rules.is_empty() && rules.iter().all(|rule| *rule == Rule::Exclude) {
            return Err(RuleError::NoColumnLeft(source.name.clone()).into());
        }
        if rules.iter().any(|rule| *rule != Rule::Keep) {
            ruled.partitions = partitions.to_vec();
        }
        ruled::apply(source, &rules, ruled, self.key.as_ref())
    }

    /// Fails for a rule that matches nothing. A field is looked for only until a remembered schema has its rule.
    pub(super) async fn check_matches(
        &self,
        source: &dyn SourceConnector,
        captured: &[Arc<TableSchema>],
        earlier: &Earlier,
    ) -> Result<()> {
        let mut discovered = None;
        for rule in &self.rules {
            let mut named = Vec::new();
            for table in captured {
                named.extend(rule.readings_for(&names_of(table)).map(|reading| (table, reading.column.clone())));
            }
            let holds_documents = named.iter().any(|(table, _)| table.holds_documents());
            let is_matched = match holds_documents {
                true => has_field(source, &named, earlier).await?,
                false => named.iter().any(|(table, name)| has_column(table, name)),
            };
            if is_matched {
                continue;
            }
            let tables = match &mut discovered {
                Some(tables) => tables,
                None => discovered.insert(source.discover().await?),
            };
            if matches_what_stays_in(source, rule, tables, named.is_empty()).await? {
                continue;
            }
            if holds_documents {
                return Err(RuleError::NoSuchField(rule.text.clone()).into());
            }
            let columns = named.iter().flat_map(|(table, _)| &table.columns).map(|column| column.name.as_str());
            let hint = named.first().map(|(_, name)| did_you_mean(name, columns)).unwrap_or_default();
            return Err(RuleError::MatchesNothing { rule: rule.text.clone(), hint }.into());
        }
        Ok(())
    }

    /// A remembered table, among those `meant`, whose rules have yet to be taken up by a window.
    pub fn first_unapplied<'a>(&self, remembered: &'a [Arc<TableSchema>], meant: &Patterns) -> Option<&'a TableName> {
        let is_behind = |table: &&Arc<TableSchema>| {
            let recorded = table.ruled.clone().unwrap_or_default();
            self.named(table).iter().any(|(name, rule)| *rule > recorded.named.get(name).copied().unwrap_or_default())
        };
        remembered
            .iter()
            .filter(is_behind)
            .map(|table| &table.name)
            .find(|name| meant.is_empty() || meant.matches(name))
    }

    /// Checks the rules against what `source` would capture, and returns those tables under them.
    pub async fn review(
        &self,
        source: &dyn SourceConnector,
        discovered: &mut [Discovered],
        remembered: &[Arc<TableSchema>],
    ) -> Result<Vec<Arc<TableSchema>>> {
        let (earlier, mut bound) = (Earlier::of(remembered), HashMap::new());
        let captured = discovered.iter().filter(|table| table.status != "exclude");
        let captured: Vec<_> = captured.flat_map(|table| table.schemas.clone()).collect();
        for table in &captured {
            bound.insert(table.name.clone(), self.bind(table, &[], &earlier)?);
        }
        self.check_matches(source, &captured, &earlier).await?;
        let originals = Originals::among(bound.values().chain(remembered));
        for table in discovered {
            if let Some(hold) = bound.get(&table.name).and_then(|it| originals.hold(it, earlier.novelty_of(it))) {
                table.status = "exclude";
                table.reason = hold;
                bound.remove(&table.name);
            }
            let Some((schema, ruled)) = bound.get(&table.name).and_then(|it| Some((it, it.ruled.as_ref()?))) else {
                continue;
            };
            table.columns = match schema.holds_documents() {
                true => ruled.effective().map(|(path, rule)| (path.clone(), *rule)).collect(),
                false => ruled.originals.iter().map(|it| (it.column.name.clone(), it.rule)).collect(),
            };
        }
        Ok(bound.into_values().collect())
    }
}

fn has_column(table: &TableSchema, name: &str) -> bool {
    table.columns.iter().any(|column| column.name == name)
}

fn is_like_a_part(earlier: &Arc<TableSchema>, now: &TableSchema) -> bool {
    let is_like = |columns: &[Column]| {
        columns.len() == now.columns.len() && columns.iter().all(|column| has_column(now, &column.name))
    };
    ruled::is_partitioned(earlier) && is_like(&ruled::restore(earlier).columns)
}

/// A rename, a detached partition or a forgotten configuration file must not let out what has been kept in.
/// Returns a column that has no rule, its earlier name, and the rule that it had.
fn lost_rule(earlier: &TableSchema, was: &Ruled, now: &TableSchema, is: &Ruled) -> Option<(String, String, Rule)> {
    let is_same = earlier.id == now.id && now.id != 0;
    let lost = if now.holds_documents() {
        let is_lost = |(path, _): &(&String, &Rule)| !is.named.keys().any(|outer| is_within(path, outer));
        was.effective().find(is_lost).map(|(path, rule)| (path, path, *rule))
    } else {
        was.originals.iter().find_map(|ruled::Original { column: old, rule, .. }| {
            let column =
                now.columns.iter().find(|it| if is_same { it.number == old.number } else { it.name == old.name })?;
            (!is.named.contains_key(&column.name)).then_some((&old.name, &column.name, *rule))
        })
    };
    lost.map(|(old, new, rule)| (format!("{}.{new}", now.name), format!("{}.{old}", earlier.name), rule))
}

/// False only if some collection has documents, and none has the field.
async fn has_field(
    source: &dyn SourceConnector,
    named: &[(&Arc<TableSchema>, String)],
    earlier: &Earlier,
) -> Result<bool> {
    let was_checked = |(table, path): &(&Arc<TableSchema>, String)| {
        let mut same = earlier.ruled.iter().filter(|old| old.name == table.name || old.id == table.id);
        same.any(|old| old.ruled.as_ref().is_some_and(|ruled| ruled.named.contains_key(path)))
    };
    if named.iter().any(was_checked) {
        return Ok(true);
    }
    let mut is_absent = false;
    for (table, path) in named {
        match source.has_field(&table.name, path).await? {
            Some(true) => return Ok(true),
            found => is_absent |= found.is_some(),
        }
    }
    Ok(!is_absent)
}

/// Whether the rule is for a column that the log leaves out, or of a table that is not captured. If it names no other
/// table, that one's columns can wait until it joins.
async fn matches_what_stays_in(
    source: &dyn SourceConnector,
    rule: &ColumnRule,
    tables: &[Discovered],
    names_no_other: bool,
) -> Result<bool> {
    for table in tables {
        for reading in rule.readings_for(&[&table.name]) {
            let is_matched = match table.status {
                "exclude" => names_no_other || source.has_field(&table.name, &reading.column).await? != Some(false),
                _ => {
                    table.schemas.iter().any(|schema| !schema.holds_documents() && has_column(schema, &reading.column))
                }
            };
            if is_matched {
                return Ok(true);
            }
        }
    }
    Ok(false)
}
