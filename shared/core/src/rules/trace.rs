//! Which rule each column of a logged change has.
//!
//! The log names a table and its columns as they were, and the rules name them as they are. A column gets the strongest
//! rule that its name, its number or its place suggests. If none of those can account for a column that has a rule, the
//! change is not let out.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use super::copies::{Novelty, Originals};
use super::error::RuleError;
use super::plan::Plan;
use super::ruled::{self, Ruled};
use super::{ColumnRules, Named, Rule, strengthen};
use crate::stored::{RULES_KEY, read_whole};
use crate::{Column, Result, SourceState, TableName, TableSchema};

/// The names that collections with rules have had for a while, which no catalog may ever show.
#[derive(Clone, Default)]
pub struct Renamed(Arc<Mutex<BTreeMap<TableName, Named>>>);

impl Renamed {
    fn names(&self) -> MutexGuard<'_, BTreeMap<TableName, Named>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn note(&self, name: TableName, named: &Named) {
        strengthen(self.names().entry(name).or_default(), named);
    }

    pub fn read(&self, state: &SourceState) -> Result<()> {
        let stored: Option<Vec<(TableName, Named)>> = read_whole(&state[RULES_KEY], "the checkpoint", &[])?;
        stored.into_iter().flatten().for_each(|(name, named)| self.note(name, &named));
        Ok(())
    }

    /// The state is saved before any change that follows a rename is committed.
    pub fn write(&self, state: &mut SourceState) {
        let names = self.names();
        if let Some(state) = state.as_object_mut().filter(|_| !names.is_empty()) {
            state.insert(RULES_KEY.to_owned(), serde_json::json!(names.iter().collect::<Vec<_>>()));
        }
    }
}

pub struct Tracer {
    pub rules: Arc<ColumnRules>,
    /// As the catalog shows them, and as they were when the log was last read to its end.
    pub present: Vec<Arc<TableSchema>>,
    pub remembered: Vec<Arc<TableSchema>>,
    pub renamed: Renamed,
    originals: Originals,
}

/// What becomes of the changes of one shape.
pub enum Verdict {
    Apply(Box<Plan>),
    /// The log cannot show which of the columns have rules.
    Untraceable,
    /// The table is not captured, because it may hold copies of values that have rules.
    HeldBack,
}

type Shape = Vec<(Column, Rule)>;

impl Tracer {
    pub fn new(
        rules: Arc<ColumnRules>,
        present: Vec<Arc<TableSchema>>,
        remembered: Vec<Arc<TableSchema>>,
        renamed: Renamed,
    ) -> Self {
        let originals = Originals::among(present.iter().chain(&remembered));
        Self { rules, present, remembered, renamed, originals }
    }

    pub fn plan(&self, logged: &Arc<TableSchema>) -> Result<Verdict> {
        if self.has_rows_of_a_ruled_visitor(logged) {
            return Ok(Verdict::Untraceable);
        }
        let mut named = self.rules.named(logged);
        let rules = if logged.holds_documents() {
            self.add_rules_of_collection(&logged.name, &mut named);
            ruled::by_name(logged, &self.usable(named.clone()))
        } else {
            let Some(mut rules) = self.rules_of_columns(logged, &mut named) else { return Ok(Verdict::Untraceable) };
            self.check_none_renamed(logged, &named)?;
            if let Some(verdict) = self.keep_copies_in(logged, &named, &mut rules) {
                return Ok(verdict);
            }
            rules.into_iter().map(|rule| self.usable_rule(rule)).collect()
        };
        let named = if logged.holds_documents() { self.usable(named) } else { Named::new() };
        if rules.iter().chain(named.values()).all(|rule| *rule == Rule::Keep) {
            return Plan::new(logged, None).map(|plan| Verdict::Apply(Box::new(plan)));
        }
        let key = self.rules.key.as_ref();
        Plan::new(&ruled::apply(logged, &rules, Ruled { named, ..Ruled::default() }, key)?, key)
            .map(|plan| Verdict::Apply(Box::new(plan)))
    }

    /// A table that was a partition for a while is logged as a parent. Its rows cannot be told from the others.
    fn has_rows_of_a_ruled_visitor(&self, logged: &TableSchema) -> bool {
        let Some(now) = self.present.iter().find(|table| table.id == logged.id) else { return false };
        let is_visitor =
            |table: &&Arc<TableSchema>| logged.parents.contains(&table.name) && !now.parents.contains(&table.name);
        let own = self.rules.named(now);
        let mut theirs =
            self.present.iter().filter(is_visitor).flat_map(|table| &table.ruled).flat_map(|it| &it.originals);
        theirs.any(|original| own.get(&original.column.name).is_none_or(|rule| *rule < original.rule))
    }

    /// Excludes the copied columns that a captured table has dropped since. Returns a verdict if that is not enough.
    fn keep_copies_in(&self, logged: &TableSchema, named: &Named, rules: &mut [Rule]) -> Option<Verdict> {
        let is_captured = self.present.iter().any(|table| table.id == logged.id);
        let known = self.present.iter().chain(&self.remembered).filter(|table| table.id == logged.id);
        let known: Vec<_> = known.map(ruled::restore).collect();
        let is_only_in_the_log = |column: &Column| {
            column.number == 0 && known.iter().flat_map(|table| &table.columns).all(|it| it.name != column.name)
        };
        let novelty = |column: &Column| match known.is_empty() || is_only_in_the_log(column) {
            true => Novelty::New,
            false => Novelty::Known,
        };
        loop {
            let has_no_rule =
                |index: usize| rules[index] == Rule::Keep && !named.contains_key(&logged.columns[index].name);
            let (index, reason) = self.originals.copied_column(logged, has_no_rule, novelty)?;
            if !is_captured {
                tracing::warn!("the changes of {} are not delivered, because {reason}", logged.name);
                return Some(Verdict::HeldBack);
            }
            if !is_only_in_the_log(&logged.columns[index]) {
                return Some(Verdict::Untraceable);
            }
            rules[index] = Rule::Exclude;
        }
    }

    /// The key may have been removed along with the last rule that hashed, whose column the log still holds.
    fn usable_rule(&self, rule: Rule) -> Rule {
        if rule == Rule::Hash && self.rules.key.is_none() { Rule::Mask } else { rule }
    }

    fn usable(&self, named: Named) -> Named {
        named.into_iter().map(|(path, rule)| (path, self.usable_rule(rule))).collect()
    }

    fn add_rules_of_collection(&self, name: &TableName, named: &mut Named) {
        let present = self.present.iter().find(|table| table.name == *name);
        let earlier = self
            .remembered
            .iter()
            .find(|table| table.name == *name)
            .map(|earlier| self.present.iter().find(|table| table.id == earlier.id).or(present).unwrap_or(earlier));
        for ruled in present.into_iter().chain(earlier).flat_map(|table| &table.ruled) {
            strengthen(named, &ruled.named);
        }
        if present.is_none() {
            strengthen(named, self.renamed.names().get(name).into_iter().flatten());
        }
    }

    fn rules_of_columns(&self, logged: &TableSchema, named: &mut Named) -> Option<Vec<Rule>> {
        let now = self.present.iter().find(|table| table.id == logged.id);
        let earlier: Vec<_> = self.remembered.iter().filter(|table| table.id == logged.id).collect();
        let namesake = self.present.iter().find(|table| table.name == logged.name);
        for ruled in now.into_iter().chain(namesake).flat_map(|table| &table.ruled) {
            strengthen(named, &ruled.named);
        }
        if now.is_none() && earlier.is_empty() {
            return self.rules_of_stranger(logged, namesake.map(|table| &**table), named);
        }
        let known = || earlier.iter().copied().chain(now);
        let (mut rules, mut retired) = (ruled::by_name(logged, named), Named::new());
        if known().all(|table| table.ruled.is_none()) {
            return Some(rules);
        }
        known().flat_map(|table| &table.ruled).for_each(|ruled| strengthen(&mut retired, &ruled.retired));
        let shapes: Vec<Shape> = known().map(ruled::columns_of).collect();
        // A column that is still there has the rule that it has now.
        let numbered: BTreeMap<i16, &(Column, Rule)> = shapes.iter().flatten().map(|it| (it.0.number, it)).collect();
        for (rule, column) in rules.iter_mut().zip(&logged.columns) {
            let known = numbered.get(&column.number).map(|(_, rule)| rule);
            let former = retired.get(&column.name).filter(|_| column.number == 0);
            *rule = known.or(former).copied().unwrap_or_default().max(*rule);
        }

        let alike = |a: &Column, b: &Column| (&a.name, a.type_id) == (&b.name, b.type_id);
        let is_twin = |shape: &&Shape| {
            shape.len() == logged.columns.len() && shape.iter().zip(&logged.columns).all(|((a, _), b)| alike(a, b))
        };
        if shapes.iter().any(|shape| is_twin(&shape)) {
            for twin in shapes.iter().filter(is_twin) {
                raise(&mut rules, twin.iter().map(|(column, _)| numbered[&column.number]));
            }
            return Some(rules);
        }
        let is_accounted_for = place_unnumbered(&logged.columns, &numbered, &mut rules)
            && (now.is_none() || !is_impersonated(&logged.columns, &shapes));
        is_accounted_for.then_some(rules)
    }

    /// For a column that got a rule by its name, and lost that name before any window had seen it.
    fn check_none_renamed(&self, logged: &TableSchema, named: &Named) -> Result<()> {
        let Some(now) = self.present.iter().find(|table| table.id == logged.id) else { return Ok(()) };
        let remembered = self.remembered.iter().filter(|table| table.id == logged.id).map(ruled::restore);
        let seen: Vec<_> = remembered.flat_map(|table| table.columns.clone()).collect();
        for (old, new) in logged.columns.iter().zip(&ruled::restore(now).columns) {
            let Some(&rule) = named.get(&old.name).filter(|rule| **rule != Rule::Keep) else { continue };
            let is_new = seen.iter().all(|column| column.number != new.number && column.name != old.name);
            if is_new && old.number == 0 && old.type_id == new.type_id && !named.contains_key(&new.name) {
                let table = now.name.clone();
                let [was, now] = [old, new].map(|column| format!("{}.{}", now.name, column.name));
                return Err(RuleError::RuleLost { table, now, was, rule }.into());
            }
        }
        Ok(())
    }

    /// For a table that was created since the catalog was read, or that came and went between two windows.
    fn rules_of_stranger(
        &self,
        logged: &TableSchema,
        namesake: Option<&TableSchema>,
        named: &mut Named,
    ) -> Option<Vec<Rule>> {
        let mut possible: Vec<_> = namesake.into_iter().collect();
        if namesake.is_none() && logged.columns.iter().all(|column| column.number == 0) {
            // Nothing says whose partition it may have been.
            let known = self.present.iter().chain(&self.remembered).map(|table| &**table);
            let (partitioned, plain): (Vec<_>, Vec<_>) = known.partition(|table| ruled::is_partitioned(table));
            let plain: Vec<_> = plain.iter().map(|table| &table.name).collect();
            strengthen(named, &self.rules.for_others_than(&plain));
            possible = partitioned;
        }
        for ruled in possible.iter().flat_map(|table| &table.ruled) {
            strengthen(named, ruled.named.iter().chain(&ruled.retired));
        }
        let is_kin = |table: &&Arc<TableSchema>| {
            logged.parents.iter().any(|parent| table.name == *parent)
                || !logged.parents.is_empty() && table.parents == logged.parents
        };
        let kin = self.present.iter().filter(is_kin).flat_map(|table| &table.ruled).flat_map(|it| &it.originals);
        let has = |name: &String| logged.columns.iter().any(|column| column.name == *name);
        // One that its siblings have under a rule, and it lacks, has been renamed since.
        let is_renamed =
            kin.clone().any(|original| named.contains_key(&original.column.name) && !has(&original.column.name));
        (!is_renamed).then(|| ruled::by_name(logged, named))
    }
}

fn raise<'a>(rules: &mut [Rule], known: impl Iterator<Item = &'a (Column, Rule)>) {
    rules.iter_mut().zip(known).for_each(|(rule, (_, known))| *rule = (*known).max(*rule));
}

/// Columns are logged in the order of their numbers, so one that the source could not number is among the known ones
/// between its neighbours. Returns false if one of those has a rule and could be any of several.
fn place_unnumbered(logged: &[Column], numbered: &BTreeMap<i16, &(Column, Rule)>, rules: &mut [Rule]) -> bool {
    let mut start = 0;
    for run in logged.chunk_by(|a, b| (a.number == 0) == (b.number == 0)) {
        let places = start..start + run.len();
        start = places.end;
        if run[0].number != 0 {
            continue;
        }
        let after = places.start.checked_sub(1).map_or(0, |index| logged[index].number);
        let before = logged.get(places.end).map_or(i16::MAX, |column| column.number);
        let between = numbered.values().copied().filter(|(column, _)| after < column.number && column.number < before);
        let between: Vec<_> = between.collect();
        // At the end, the later ones may not have been added yet.
        let may_line_up = between.len() == run.len() || between.len() > run.len() && places.end == logged.len();
        if may_line_up && run.iter().zip(&between).all(|(logged, (known, _))| logged.type_id == known.type_id) {
            raise(&mut rules[places], between.iter().copied());
            continue;
        }
        // The source numbers none if it distrusts their names.
        let is_named = |known: &Column| run.len() < logged.len() && run.iter().any(|column| column.name == known.name);
        if between.iter().any(|(known, rule)| *rule != Rule::Keep && !is_named(known)) {
            return false;
        }
    }
    true
}

/// Whether a column with a rule, there all along, is missing where another may be it under a borrowed name.
fn is_impersonated(logged: &[Column], shapes: &[Shape]) -> bool {
    let [earlier, .., now] = shapes else { return false };
    let is_in = |shape: &Shape, number| shape.iter().any(|(column, _)| column.number == number);
    let is_missing = |number| logged.iter().all(|column| column.number != number && column.number != 0);
    let is_dropped = |column: &Column| is_in(earlier, column.number) && !is_in(now, column.number);
    logged.iter().any(is_dropped)
        && now.iter().any(|(it, rule)| *rule != Rule::Keep && is_in(earlier, it.number) && is_missing(it.number))
}
