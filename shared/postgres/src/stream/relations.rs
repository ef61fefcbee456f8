//! Describes a table as it was when its changes were logged.
//!
//! The log's word on name, columns, types and identity is final. The catalog, as it is or as it was remembered, adds
//! only what the log leaves out, and only for columns that it still has in the same form.

use std::collections::HashMap;
use std::sync::Arc;

use tidegate_core::{Column, EarlierColumns, StrayPartition, StreamRequest, TableName, TableSchema};

use super::later_names::Timeline;
use super::pgoutput::{Relation, RelationColumn};
use crate::catalog::{self, Attribute, Nested, Table, Types, find_partition, takes_a_rewrite};
use crate::connection::Sql;
use crate::error::PostgresResult;
use crate::options::SourceOptions;
use crate::publication::Carried;
use crate::wal::wait_until_visible;

pub struct Relations {
    pub sql: Arc<Sql>,
    pub options: SourceOptions,
    carried: Arc<Carried>,
    /// Per table, oldest first.
    known: HashMap<u32, Vec<Arc<TableSchema>>>,
    /// The numbers of the columns that each table had when the log was last read to its end.
    remembered: HashMap<u32, Vec<i16>>,
    earlier: HashMap<u32, EarlierColumns>,
    /// The tables that the log has shown with other columns than the last look, each with the last transaction for which
    /// the catalog was asked.
    reshaped: HashMap<u32, u64>,
    /// The tables that were read from the catalog again since the last look.
    reread: HashMap<u32, Table>,
}

pub struct Described {
    pub schema: Arc<TableSchema>,
    /// Someone else's publication sends its other changes too.
    pub is_append_only: bool,
    /// Its changes go by a key that it had neither at the last window nor now.
    pub has_passing_key: bool,
}

struct Replaced<'a> {
    added: Vec<&'a Attribute>,
    dropped: Vec<i16>,
    /// A dropped column that came before this one shows by its place in the log.
    last_kept: i16,
}

impl Relations {
    pub fn new(sql: Arc<Sql>, options: SourceOptions, carried: Arc<Carried>, request: &StreamRequest<'_>) -> Self {
        let StreamRequest { remembered, earlier_columns, .. } = request;
        let mut known = HashMap::<_, Vec<_>>::new();
        for schema in remembered.iter().chain(carried.tables.values().map(|published| &published.schema)) {
            known.entry(schema.id).or_default().push(schema.clone());
        }
        let numbers =
            |schema: &Arc<TableSchema>| (schema.id, schema.columns.iter().map(|column| column.number).collect());
        let (remembered, earlier) = (remembered.iter().map(numbers).collect(), earlier_columns.clone());
        Self { sql, options, carried, known, remembered, earlier, reshaped: HashMap::new(), reread: HashMap::new() }
    }

    /// `None` if its changes are not to be delivered. `xid` is the transaction in which the log describes it.
    pub async fn describe(&mut self, relation: &Relation, xid: u64) -> PostgresResult<Option<Described>> {
        let Some(name) = self.name_to_deliver(relation).await? else { return Ok(None) };
        // The server describes the table through which a partition is published too, and only that description is used.
        let is_published_above =
            !self.carried.tables.contains_key(&relation.oid) && self.home_of(relation.oid).is_some();
        let known = self.known.entry(relation.oid).or_default();
        let (mut types, mut nested, mut now) = (Types::default(), HashMap::new(), None);
        let captured = self.carried.tables.get(&relation.oid);
        let prefers_primary_key = captured.map_or(self.carried.prefers_primary_keys, |it| it.table.prefers_primary_key);
        let is_sent = |a: &Attribute| !a.is_generated || relation.columns.iter().any(|logged| logged.name == a.name);
        let has_new_column = relation.columns.iter().any(|logged| find_column(known, logged).is_none());
        if has_new_column || known_key(relation, known, prefers_primary_key).is_none() {
            if !is_published_above {
                wait_until_visible(&self.sql, xid).await?;
            }
            let table = catalog::describe_tables(&self.sql, &[relation.oid]).await?.pop();
            now = table.map(|table| Table { prefers_primary_key, ..table });
            let type_ids: Vec<_> = relation.columns.iter().map(|column| column.type_id).collect();
            nested = Nested::read(&self.sql, type_ids.iter().copied()).await?;
            types = Types::read(&self.sql, type_ids).await?;
            known.truncate(2);
            known.extend(now.as_ref().map(|table| table.schema(&types, is_sent)));
        }
        let column = |logged: &RelationColumn| {
            find_column(known, logged).cloned().unwrap_or_else(|| from_log(logged, &types, &nested))
        };
        let mut columns: Vec<_> = relation.columns.iter().map(column).collect();
        if let Some(now) = &now {
            let is_left_out = |a: &Attribute| captured.is_some_and(|it| it.leaves_out(a.number));
            let carried = now.attributes.iter().filter(|a| is_sent(a) && !is_left_out(a));
            let generated = now.attributes.iter().filter(|a| a.is_generated);
            let timeline = Timeline {
                known,
                before: self.earlier.entry(relation.oid).or_default(),
                present: carried.map(|a| (a.number, a.name.clone())).collect(),
                generated: generated.clone().map(|a| a.number).collect(),
                never_logged: generated.filter(|a| is_left_out(a) && !is_sent(a)).map(|a| a.number).collect(),
                highest_column: now.highest_column,
            };
            timeline.note_later_names(&mut columns);
        }
        if let Some((remembered, newest)) = self.remembered.get(&relation.oid).zip(known.last())
            && !are_plausible(&columns, remembered, newest)
        {
            columns.iter_mut().for_each(|column| column.number = 0);
        }
        let key = known_key(relation, known, prefers_primary_key);
        // A lake finds that out for itself, and tells it from a column's passing name.
        let has_passing_key = key.is_none() && captured.is_some() && !self.options.keeps_rows;
        let (key, has_whole_old_rows) = (key.unwrap_or_else(|| flagged(relation)), relation.has_full_identity);
        let parents = known.last().map(|table| table.parents.clone()).unwrap_or_default();
        let schema = TableSchema { key, has_whole_old_rows, parents, ..TableSchema::new(name, relation.oid, columns) };
        let is_append_only = self.is_append_only(&schema);
        self.reread.extend(now.map(|table| (relation.oid, table)));
        Ok(Some(Described { schema: Arc::new(schema), is_append_only, has_passing_key }))
    }

    /// Whether a lake must hear of the table's present columns before it takes changes of this shape. It would match
    /// rows with no key by a dropped column, and take a new column under a passing name for one that is gone.
    pub async fn has_outdated_the_last_look(&mut self, logged: &TableSchema, xid: u64) -> PostgresResult<bool> {
        let Some(seen) = self.carried.tables.get(&logged.id).filter(|_| self.options.keeps_rows) else {
            return Ok(false);
        };
        let shape = |column: &Column| (column.number, column.type_id, column.type_modifier);
        let is_as_seen = logged.columns.iter().map(shape).eq(seen.schema.columns.iter().map(shape));
        let is_settled = self.reshaped.get(&logged.id).map_or(is_as_seen, |checked_for| *checked_for == xid);
        if is_settled {
            return Ok(false);
        }
        self.reshaped.insert(logged.id, xid);
        // The log may only be behind, and a new look would then start the stream again for nothing.
        wait_until_visible(&self.sql, xid).await?;
        seen.table.has_other_columns_now(&self.sql).await
    }

    /// Whether what is taken for a new column may be a dropped one that had its name for a while, in a transaction that
    /// is no younger than the new column.
    pub fn may_mistake_a_column(&self, logged: &TableSchema, xid: u64) -> bool {
        let seen = self.carried.tables.get(&logged.id).map(|it| &it.table);
        let Some(Replaced { added, .. }) = seen.and_then(|it| self.replaced_columns(it)) else { return false };
        let is_no_older = |a: &Attribute| a.written_by.wrapping_sub(xid as u32) as i32 >= 0;
        added.iter().any(|a| is_no_older(a) && logged.columns.iter().any(|column| column.name == a.name))
    }

    /// The places of the new columns of which only the rows can tell that. A transaction that began first may still have
    /// added its column last.
    pub fn possible_namesakes(&self, logged: &TableSchema) -> Vec<usize> {
        let seen = self.carried.tables.get(&logged.id).map(|it| self.reread.get(&logged.id).unwrap_or(&it.table));
        let Some(Replaced { added, dropped, last_kept }) = seen.and_then(|it| self.replaced_columns(it)) else {
            return Vec::new();
        };
        let before = self.known.get(&logged.id).and_then(|known| known.first()).map_or(&[][..], |it| &it.columns);
        let could_pass_for = |number: i16, new: &Column| {
            let old = before.iter().find(|old| old.number == number);
            number > last_kept && old.is_none_or(|old| !takes_a_rewrite(old.type_id, new.type_id))
        };
        // A name that a column had at the last window has the table compared anyway.
        let is_new = |column: &Column| {
            added.iter().any(|a| a.name == column.name) && before.iter().all(|old| old.name != column.name)
        };
        let is_doubted = |column: &Column| is_new(column) && dropped.iter().any(|&old| could_pass_for(old, column));
        (0..logged.columns.len()).filter(|&place| is_doubted(&logged.columns[place])).collect()
    }

    /// `None` unless a lake's table has lost a column since the log was last read to its end.
    fn replaced_columns<'a>(&self, seen: &'a Table) -> Option<Replaced<'a>> {
        let remembered = self.remembered.get(&seen.oid).filter(|_| self.options.keeps_rows)?;
        let newest = remembered.iter().max().copied().unwrap_or(0);
        let dropped_before = self.earlier.get(&seen.oid).map_or(&[][..], |it| &it.numbering.dropped);
        let mut dropped = seen.numbering().dropped;
        dropped.retain(|number| remembered.contains(number) || *number > newest && !dropped_before.contains(number));
        let last_kept = remembered.iter().copied().filter(|number| !dropped.contains(number)).max().unwrap_or(0);
        let added = seen.attributes.iter().filter(|a| a.number > newest).collect();
        (!dropped.is_empty()).then_some(Replaced { added, dropped, last_kept })
    }

    /// A partition is with the table above it. A table that inherits stands alone.
    fn is_append_only(&self, table: &TableSchema) -> bool {
        let is_partition = self.carried.tables.get(&table.id).is_some_and(|it| it.table.lineage.len() > 1);
        let mut names = table.parents.iter().filter(|_| is_partition).chain([&table.name]);
        names.any(|name| self.options.selection.append_only.matches(name))
    }

    /// Whether the last look found this partition under `root`.
    pub fn was_found_under(&self, root: u32, partition: u32) -> bool {
        self.carried.tables.get(&root).is_some_and(|root| find_partition(&root.table.partitions, partition).is_some())
    }

    /// The captured table that the last look found this one to be, or to be part of.
    pub fn home_of(&self, id: u32) -> Option<TableName> {
        let mut tables = self.carried.tables.values().map(|published| &published.table);
        let home = tables.find(|table| table.oid == id || find_partition(&table.partitions, id).is_some());
        home.map(|table| table.name.clone())
    }

    /// `None` if its leaving would do no harm: events keep its rows in the topic that they were sent to, and so does
    /// an append-only table.
    pub fn stray(&self, id: u32, root: u32, home: Option<TableName>) -> Option<StrayPartition> {
        let holder = self.carried.tables.get(&root).map(|root| root.table.name.clone());
        let holder = holder.filter(|name| !self.options.selection.append_only.matches(name));
        let to_reload: Vec<_> = holder.into_iter().chain(home).collect();
        (self.options.keeps_rows && !to_reload.is_empty()).then_some(StrayPartition { id, root, to_reload })
    }

    async fn name_to_deliver(&self, relation: &Relation) -> PostgresResult<Option<TableName>> {
        let Relation { oid, name, .. } = relation;
        if self.carried.refused.contains_key(oid) {
            return Ok(None);
        }
        let is_selected = self.options.selection.includes(name);
        if let Some(captured) = self.carried.tables.get(oid) {
            // A table that was renamed and renamed back between two windows must not lose what happened meanwhile.
            let is_known_name = self.known.get(oid).into_iter().flatten().any(|table| table.name == *name);
            let keeps_logged_name =
                is_known_name && !self.options.keeps_rows || is_selected && !self.options.follows_renames;
            return Ok(Some(if keeps_logged_name { name } else { &captured.schema.name }.clone()));
        }
        // A partition is selected, and excluded, with the table that it is part of.
        let (selection, ancestors) = (&self.options.selection, catalog::ancestors(&self.sql, *oid).await?);
        let is_selected = is_selected && ancestors.iter().all(|name| selection.exclusions.reason(name).is_none());
        let is_wanted = is_selected
            || ancestors.iter().any(|name| selection.includes(name))
            || ancestors.is_empty() && self.was_a_partition(*oid, name);
        let is_by_default = is_wanted && !selection.spells_out(name) && !self.remembered.contains_key(oid);
        let is_left_out = is_by_default && catalog::is_of_extension(&self.sql, *oid).await?;
        Ok((is_wanted && !is_left_out).then(|| name.clone()))
    }

    /// Whether it has been dropped or detached from a selected table, after changes that are still to be delivered.
    fn was_a_partition(&self, oid: u32, name: &TableName) -> bool {
        let selection = &self.options.selection;
        let was_under_one =
            match self.known.get(&oid).and_then(|known| known.first()).filter(|_| self.remembered.contains_key(&oid)) {
                Some(remembered) => remembered.parents.iter().any(|parent| selection.includes(parent)),
                // It has come and gone between two windows. Our own publication carries no other new table that it does not name.
                None => {
                    self.carried.own_members.as_ref().is_some_and(|members| !members.contains(&oid))
                        && self.remembered.keys().all(|older| *older < oid)
                }
            };
        was_under_one && !self.options.via_partition_root && selection.exclusions.reason(name).is_none()
    }
}

fn find_column<'a>(known: &'a [Arc<TableSchema>], logged: &RelationColumn) -> Option<&'a Column> {
    let mut columns = known.iter().rev().flat_map(|table| &table.columns);
    columns.find(|c| (&c.name, c.type_id, c.type_modifier) == (&logged.name, logged.type_id, logged.type_modifier))
}

/// Whether names have led to the right numbers. A table's columns are in the order of their numbers, a new one comes
/// after all that were there, and one that is still there was there when any later one was added.
fn are_plausible(columns: &[Column], remembered: &[i16], newest: &TableSchema) -> bool {
    let numbers: Vec<_> = columns.iter().map(|column| column.number).filter(|&number| number != 0).collect();
    let mut added = columns.iter().skip_while(|column| remembered.contains(&column.number));
    let last_added = numbers.last().copied().filter(|last| !remembered.contains(last)).unwrap_or(0);
    let is_published = |number: &i16| remembered.contains(number) || remembered.iter().all(|old| old < number);
    let mut older = newest.columns.iter().map(|column| column.number).filter(|&n| n < last_added).filter(is_published);
    numbers.is_sorted_by(|a, b| a < b)
        && added.all(|column| !remembered.contains(&column.number))
        && older.all(|number| numbers.contains(&number))
}

fn from_log(logged: &RelationColumn, types: &Types, nested: &HashMap<u32, Nested>) -> Column {
    let (type_id, type_modifier) = (logged.type_id, logged.type_modifier);
    let column = Column::new(&logged.name, types.resolve(type_id, type_modifier), &types.name(type_id));
    let holds_rows_of = nested.get(&type_id).map(Nested::relations).unwrap_or_default();
    Column { type_id, type_modifier, holds_rows_of, ..column }
}

fn flagged(relation: &Relation) -> Vec<usize> {
    (0..relation.columns.len()).filter(|&index| relation.columns[index].in_identity).collect()
}

/// The log flags the identity's columns but not their order, and under a full identity it flags them all. `None` if
/// no known key fits those that it flags.
fn known_key(relation: &Relation, known: &[Arc<TableSchema>], prefers_primary_key: bool) -> Option<Vec<usize>> {
    let position = |column: &Column| relation.columns.iter().position(|logged| logged.name == column.name);
    let mut catalog_keys =
        known.iter().filter_map(|table| table.key_columns().map(position).collect::<Option<Vec<_>>>());
    let flagged = flagged(relation);
    if relation.has_full_identity || flagged.is_empty() {
        // The oldest, because a key that was added since may not have been unique yet.
        return Some(catalog_keys.next().unwrap_or_default());
    }
    let is_enough = |key: &Vec<usize>| key.len() == flagged.len() || prefers_primary_key && !key.is_empty();
    catalog_keys.find(|key| is_enough(key) && key.iter().all(|index| flagged.contains(index)))
}
