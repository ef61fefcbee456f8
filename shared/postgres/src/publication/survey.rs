//! Which of the selected tables can be published without making the application's writes fail.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use tidegate_core::limits::check_table_count;
use tidegate_core::{Advice, Exclusions, Selection, SkippedTable, TableName, TableSchema};

use super::{Names, Published};
use crate::catalog::{self, Attribute, Identity, Listed, Table, Types};
use crate::connection::{Sql, qualified};
use crate::error::{PostgresError, PostgresResult};
use crate::locks::{self, Blocker};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Choice {
    Capture,
    AppendOnly,
    Skip(Advice),
}

pub struct Survey {
    /// Every table of the database, by name.
    pub listed: Vec<Listed>,
    /// The selected tables and their partitions.
    pub described: HashMap<u32, Table>,
    pub types: Types,
    pub server_version: u32,
    /// The tables that only their extension keeps out, with its name.
    pub of_extensions: HashMap<u32, String>,
    role: String,
    locks: HashMap<u32, Blocker>,
    /// For each selected table that is not a partition of another.
    choices: HashMap<u32, Choice>,
    leaves: HashMap<u32, Vec<u32>>,
    /// Indexes into `listed`.
    places: HashMap<u32, usize>,
}

impl Survey {
    /// An extension's table is selected only if it is spelt out, is in the publications already, or is `remembered`.
    pub async fn take(
        sql: &Sql,
        selection: &Selection,
        names: &Names,
        remembered: &[Arc<TableSchema>],
        server_version: u32,
    ) -> PostgresResult<Self> {
        let listed = catalog::list_tables(sql, &[names.main.clone(), names.appends()]).await?;
        let is_by_default = |it: &&Listed| {
            it.extension.is_some()
                && !selection.spells_out(&it.name)
                && remembered.iter().all(|known| known.id != it.oid)
        };
        let of_extensions = listed.iter().filter(is_by_default).filter(|it| selection.includes(&it.name));
        let of_extensions: HashMap<_, _> =
            of_extensions.filter_map(|it| Some((it.oid, it.extension.clone()?))).collect();
        let is_named = |table: &Listed| selection.includes(&table.name) && !of_extensions.contains_key(&table.oid);
        let survey = Self::of_those(sql, listed, is_named, selection, server_version).await?;
        Ok(Self { of_extensions, ..survey })
    }

    /// Of the tables that now have these names.
    pub async fn of(sql: &Sql, tables: &[Arc<TableSchema>], server_version: u32) -> PostgresResult<Self> {
        let names: HashSet<_> = tables.iter().map(|table| &table.name).collect();
        let listed = catalog::list_tables(sql, &[]).await?;
        Self::of_those(sql, listed, |table| names.contains(&table.name), &Selection::default(), server_version).await
    }

    async fn of_those(
        sql: &Sql,
        listed: Vec<Listed>,
        is_named: impl Fn(&Listed) -> bool,
        Selection { append_only, exclusions, .. }: &Selection,
        server_version: u32,
    ) -> PostgresResult<Self> {
        // The partitions of an excluded table hold its rows, whatever their own names.
        let parents = listed.iter().filter(|table| table.is_partitioned);
        let excluded: HashSet<_> =
            parents.filter(|table| exclusions.reason(&table.name).is_some()).map(|table| table.oid).collect();
        let is_wanted = |table: &&Listed| is_named(table) && !table.ancestors.iter().any(|oid| excluded.contains(oid));
        let named: HashSet<_> = listed.iter().filter(is_wanted).map(|table| table.oid).collect();
        let has_named_ancestor = |table: &Listed| table.ancestors.iter().any(|oid| named.contains(oid));
        let selected = listed.iter().filter(|table| named.contains(&table.oid) || has_named_ancestor(table));
        let selected: Vec<_> = selected.map(|table| table.oid).collect();
        check_table_count(selected.len())?;
        let (described, locks) = tokio::try_join!(catalog::describe_tables(sql, &selected), locks::exclusive(sql))?;
        let needed_types: Vec<_> = described.iter().flat_map(|table| &table.attributes).map(|a| a.type_id).collect();
        let types = Types::read(sql, needed_types).await?;

        let mut leaves = HashMap::<_, Vec<_>>::new();
        for leaf in listed.iter().filter(|table| !table.is_partitioned) {
            leaf.ancestors.iter().for_each(|ancestor| leaves.entry(*ancestor).or_default().push(leaf.oid));
        }
        let mut barred = HashMap::new();
        for part in listed.iter().filter(|table| !table.ancestors.is_empty()) {
            // A partition needs no tag of its own.
            let why = exclusions.refusal(&part.name).filter(|why| *why != format!("policy:{}", Exclusions::UNTAGGED));
            let why = why.or_else(|| exclusions.misreading(&part.name));
            barred
                .extend(why.iter().flat_map(|why| part.ancestors.iter().map(|oid| (*oid, (&part.name, why.clone())))));
        }
        let described = described.into_iter().map(|table| (table.oid, table)).collect();
        let places = listed.iter().enumerate().map(|(place, table)| (table.oid, place)).collect();
        let (choices, of_extensions, role) = (HashMap::new(), HashMap::new(), sql.role.clone());
        let mut survey = Self {
            listed: Vec::new(),
            described,
            types,
            server_version,
            of_extensions,
            role,
            locks,
            choices,
            leaves,
            places,
        };
        for top in listed.iter().filter(|table| !has_named_ancestor(table)) {
            let Some(table) = survey.described.get(&top.oid) else { continue };
            let choice = match survey.hazard(table) {
                _ if !top.is_logged => {
                    Choice::Skip(Advice::without_remedy("it is unlogged, so its changes reach no log"))
                }
                _ if let Some((part, why)) = barred.get(&top.oid) => Choice::Skip(Advice::without_remedy(format!(
                    "its partition {part} is left out ({why}), and a partitioned table is captured only as a whole"
                ))),
                _ if append_only.matches(&top.name) => Choice::AppendOnly,
                Some(hazard) => Choice::Skip(hazard),
                None => Choice::Capture,
            };
            survey.choices.insert(top.oid, choice);
        }
        Ok(Self { listed, ..survey })
    }

    pub fn choice(&self, oid: u32) -> Option<&Choice> {
        self.choices.get(&oid)
    }

    pub fn blocker(&self, oid: u32) -> Option<&Blocker> {
        self.locks.get(&oid)
    }

    /// What a read of the table would run into. A window, `discover` and `doctor` all go by this.
    pub fn obstacle(&self, table: &Table, published: Option<&Published>) -> Option<PostgresError> {
        let is_read = |a: &Attribute| published.map_or(!a.is_generated, |it| !it.leaves_out(a.number));
        let mut parts = [table.oid].into_iter().chain(table.partitions.iter().map(|part| part.id));
        table
            .refusal(&self.role, is_read)
            .or_else(|| Some(parts.find_map(|id| self.blocker(id))?.holding_up(&table.name)))
    }

    /// The tables that would go into our publications.
    pub fn chosen(&self) -> impl Iterator<Item = &Listed> {
        self.listed.iter().filter(|table| matches!(self.choice(table.oid), Some(Choice::Capture | Choice::AppendOnly)))
    }

    pub fn skipped(&self) -> impl Iterator<Item = SkippedTable> {
        self.listed.iter().filter_map(|table| match self.choice(table.oid)? {
            Choice::Skip(reason) => Some(SkippedTable::new(&table.name, reason.to_string())),
            _ => None,
        })
    }

    /// The selected tables of which `is_carried` holds neither for themselves nor for any partition.
    pub fn not_carried(&self, is_carried: impl Fn(u32) -> bool) -> impl Iterator<Item = &Listed> {
        self.listed.iter().filter(move |table| {
            let parts = self.leaves.get(&table.oid).into_iter().flatten().chain([&table.oid]);
            self.choices.contains_key(&table.oid) && !parts.copied().any(&is_carried)
        })
    }

    /// The partitions of which `is_carried` does not hold, where it holds for others of their table.
    pub fn parts_left_behind(&self, is_carried: impl Fn(u32) -> bool) -> impl Iterator<Item = &Listed> {
        let parted = self.listed.iter().filter(|table| self.choices.contains_key(&table.oid));
        parted.filter_map(|table| self.leaves.get(&table.oid)).flat_map(move |leaves| {
            let is_covered = |leaf: &&Listed| is_carried(leaf.oid) || leaf.ancestors.iter().copied().any(&is_carried);
            let (covered, left): (Vec<_>, Vec<_>) =
                leaves.iter().filter_map(|oid| self.find(*oid)).partition(is_covered);
            if covered.is_empty() { Vec::new() } else { left }
        })
    }

    /// The table itself, or one of its partitions, if that writes no log.
    pub fn unlogged_part(&self, table: u32) -> Option<&TableName> {
        let parts = self.leaves.get(&table).into_iter().flatten().chain([&table]);
        let mut parts = parts.filter_map(|oid| self.find(*oid));
        parts.find(|part| !part.is_logged && !part.is_partitioned).map(|part| &part.name)
    }

    /// The table itself if it is unlogged, or one of its partitions if all of them are.
    pub fn unlogged_whole<'a>(&'a self, table: &'a Listed) -> Option<&'a TableName> {
        if !table.is_logged {
            return Some(&table.name);
        }
        let mut leaves = self.leaves.get(&table.oid).into_iter().flatten().filter_map(|oid| self.find(*oid));
        self.unlogged_part(table.oid).filter(|_| leaves.all(|leaf| !leaf.is_logged))
    }

    /// The tables that inherit from it, at any depth, by name.
    pub fn heirs_of(&self, oid: u32) -> Vec<&Listed> {
        let (mut places, mut unvisited) = (BTreeSet::new(), vec![oid]);
        while let Some(table) = unvisited.pop() {
            let heirs = self.find(table).into_iter().flat_map(|table| &table.heirs);
            unvisited.extend(heirs.filter(|heir| self.places.get(heir).is_some_and(|place| places.insert(*place))));
        }
        places.into_iter().map(|place| &self.listed[place]).collect()
    }

    fn find(&self, oid: u32) -> Option<&Listed> {
        self.listed.get(*self.places.get(&oid)?)
    }

    pub fn leaves_of(&self, table: &Table) -> impl Iterator<Item = &Table> {
        self.leaves.get(&table.oid).into_iter().flatten().filter_map(|oid| self.described.get(oid))
    }

    /// Why publishing the table's updates and deletes would do harm.
    fn hazard(&self, table: &Table) -> Option<Advice> {
        let key_names = |table: &Table, index| table.columns_of(index).map(|a| a.name.clone()).collect::<HashSet<_>>();
        let key = table.key_index().map(|index| key_names(table, index));
        if table.is_partitioned && !table.key_index().is_some_and(|index| index.is_primary) {
            return Some(Advice::new(
                "it is partitioned and its key is not a primary key",
                "A new partition inherits no other identity, so its updates and deletes would fail. Add a primary key, \
                 or list it in --append-only",
            ));
        }
        for part in [table].into_iter().chain(self.leaves_of(table)) {
            let (subject, name) = (
                if part.oid == table.oid { "it".to_owned() } else { format!("its partition {}", part.name) },
                qualified(&part.name),
            );
            let full = format!("run ALTER TABLE {name} REPLICA IDENTITY FULL");
            match part.identity_index() {
                None if part.identity != Identity::Full => {
                    let lack = match part.indexes.iter().any(|index| index.is_primary) {
                        true => "no usable replica identity",
                        false => "no primary key",
                    };
                    return Some(Advice::new(
                        format!("{subject} has {lack}, so publishing it would make its updates and deletes fail"),
                        format!("Add a primary key that is not deferrable, or {full}, or list it in --append-only"),
                    ));
                }
                None if self.server_version >= 18 && part.attributes.iter().any(|a| a.is_generated) => {
                    return Some(Advice::new(
                        format!(
                            "{subject} has generated columns and a full replica identity, so publishing it would make \
                             its updates fail"
                        ),
                        "Use its primary key as its replica identity",
                    ));
                }
                Some(index) if part.columns_of(index).any(|a| a.is_generated) => {
                    let problem = format!("{subject} has a generated column in its key, which the log leaves out");
                    return Some(Advice::without_remedy(problem));
                }
                Some(index) if !key.as_ref().is_some_and(|key| key.is_subset(&key_names(part, index))) => {
                    return Some(Advice::without_remedy(format!(
                        "{subject} does not log the key of its parent; {full}"
                    )));
                }
                _ => {}
            }
        }
        None
    }

    pub fn partition_warnings(&self, table: &Table) -> Vec<Advice> {
        let lacking =
            self.leaves_of(table).filter(|leaf| table.identity == Identity::Full && leaf.identity != Identity::Full);
        let warning = |leaf: &Table| {
            let problem = format!(
                "{} has a full replica identity, but its partition {} lacks it, so old rows from there hold only the key",
                table.name, leaf.name
            );
            Advice::new(problem, format!("Run ALTER TABLE {} REPLICA IDENTITY FULL", qualified(&leaf.name)))
        };
        lacking.map(warning).collect()
    }
}
