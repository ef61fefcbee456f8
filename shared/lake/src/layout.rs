//! A table's columns in the lake, each with a field id that it keeps for life.
//!
//! Two things move them. The source's catalog says which columns there are and what they are called, and only ever moves
//! forward. The log, which may be behind it or ahead, says what each delta holds. So the log can add a column that the
//! catalog has not shown yet, but only the catalog can take one away: a compaction must never drop values for having
//! seen an old shape.

use serde::{Deserialize, Serialize};
use tidegate_core::{Column, Present, TableSchema};

use crate::columns::{Columns, FileColumn, LakeColumn};
use crate::files::can_be_filled;
use crate::names::{self, Taken};
use crate::types::LakeType;

/// The lake's own columns have ids below this.
const FIRST_FIELD_ID: i32 = 101;

/// A column of the deltas, by the source's name for it. Engines read a folder by name, so a name keeps its type for
/// good. Its id is for values that belong to none of the table's columns.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Logged(String, FileColumn);

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Layout {
    /// Rises whenever `columns` changes.
    pub version: u32,
    pub columns: Columns,
    /// The generation, and the table's id in it, under which columns have their numbers.
    source: Option<(u32, u32)>,
    /// 0 if no catalog has numbered its columns, which are then known by name.
    highest_column: i16,
    used_ids: i32,
    logged: Vec<Logged>,
}

impl Layout {
    pub fn is_new(&self) -> bool {
        self.source.is_none()
    }

    /// Whether `schema` is the table that this describes. A collection's log shows its drops, so its name is enough.
    pub fn is_of(&self, schema: &TableSchema, generation: u32) -> bool {
        schema.holds_documents() || self.source.is_none_or(|source| source == (generation, schema.id))
    }

    /// Takes the catalog's columns, and returns whether the rows written so far can be read as those.
    pub fn follow(&mut self, table: &Present<'_>) -> bool {
        self.take_columns(table, false)
    }

    /// The same for a load, which leaves nothing of what was there before.
    pub fn reset(&mut self, table: &Present<'_>) -> bool {
        self.take_columns(table, true)
    }

    fn take_columns(&mut self, &Present { schema, generation, highest_column }: &Present<'_>, resets: bool) -> bool {
        let (before, is_same) = (std::mem::take(&mut self.columns), self.is_of(schema, generation));
        // A new generation without a load is the user's word that these are the same tables, perhaps numbered anew.
        let mut fits = is_same || !resets && self.source.is_some_and(|(recorded, _)| recorded != generation);
        let by_name = !is_same || self.highest_column == 0;
        if is_same && by_name && !resets && !schema.holds_documents() {
            // Only the log has described the table. A column that has gone may have been renamed, or matched rows.
            let is_it =
                |was: &LakeColumn, now: &Column| was.source_name == now.name && [0, now.number].contains(&was.number);
            fits &= before.all.iter().all(|was| schema.columns.iter().any(|now| is_it(was, now)));
        }
        for source in &schema.columns {
            let (kind, earlier) = (LakeType::of(&source.kind), find(&before.all, source, by_name));
            let column = match earlier {
                Some(was) if was.rule == source.rule && (kind.holds(&was.kind) || !resets && was.kind.holds(&kind)) => {
                    LakeColumn {
                        id: was.id,
                        name: if was.source_name == source.name { was.name.clone() } else { String::new() },
                        kind: if kind.holds(&was.kind) { kind } else { was.kind.clone() },
                        initial: was.initial.clone(),
                        former_ids: was.former_ids.clone(),
                        ..unnamed(source)
                    }
                }
                _ => earlier.filter(|_| !resets).and_then(|was| self.converted(was, source, &before)).unwrap_or_else(
                    || {
                        let column = self.new_column(source);
                        fits &= earlier.is_none() && (column.initial == source.initial || before.all.is_empty());
                        column
                    },
                ),
            };
            self.columns.all.push(column);
        }
        self.columns.key = schema.key.iter().map(|&index| self.columns.all[index].id).collect();
        let key = schema.key.iter().map(|&index| &self.columns.all[index]);
        let has_its_key = key.len() == before.key.len() && key.zip(&before.key).all(|(now, was)| now.has_had(*was));
        fits &= has_its_key || self.is_new();

        let is_unsampled = schema.holds_documents() && schema.columns.len() == 2;
        let is_newer = |was: &&LakeColumn| is_unsampled || !by_name && was.number > highest_column;
        let newer: Vec<_> = before.all.iter().filter(is_newer).filter(|was| !resets && !self.has(was.id)).collect();
        self.columns.all.extend(newer.into_iter().cloned());
        (self.source, self.highest_column) = (Some((generation, schema.id)), highest_column);
        self.name_new_columns();
        self.version += u32::from(self.columns != before);
        fits
    }

    /// `was` under its new type, if the values that it has can be read as that.
    fn converted(&mut self, was: &LakeColumn, source: &Column, before: &Columns) -> Option<LakeColumn> {
        let kind = LakeType::of(&source.kind);
        let identifies = before.key.is_empty() || before.key.contains(&was.id);
        let zone = if kind == LakeType::TimestampTz { "+00" } else { "" };
        let initial = was.initial.as_ref().map(|text| format!("{text}{zone}"));
        let is_readable = kind.takes(&was.kind) && initial.as_ref().is_none_or(|text| can_be_filled(&kind, text));
        if was.rule != source.rule || !is_readable || identifies && !kind.keys_like(&was.kind) {
            return None;
        }
        let is_promotion = kind.common_with(&was.kind).is_some();
        let id = if is_promotion { was.id } else { self.take_id(&kind) };
        let former_ids = was.former_ids.iter().copied().chain((!is_promotion).then_some(was.id)).collect();
        let name = if was.source_name == source.name { was.name.clone() } else { String::new() };
        Some(LakeColumn { id, name, initial, former_ids, ..unnamed(source) })
    }

    /// Whether this is the table that has this id in the source's catalog.
    pub fn has_source(&self, generation: u32, id: u32) -> bool {
        self.source == Some((generation, id))
    }

    pub fn has_logged(&self, source_name: &str) -> bool {
        self.logged.iter().any(|Logged(name, _)| name == source_name)
    }

    /// How often its columns have had to take new ids.
    pub fn conversions(&self) -> usize {
        self.columns.all.iter().map(|column| column.former_ids.len()).sum()
    }

    /// The columns of a delta of this shape, and whether its changes can be replayed over the table's rows.
    pub fn for_delta(&mut self, schema: &TableSchema, generation: u32) -> (Vec<FileColumn>, bool) {
        let (before, is_same) = (self.columns.clone(), self.is_of(schema, generation));
        let places: Vec<_> = schema.columns.iter().map(|source| is_same.then(|| self.place_of(source))).collect();
        self.name_new_columns();
        let id = |place: &Option<Place>| match place {
            Some(Place::At(index)) => Some(self.columns.all[*index].id),
            _ => None,
        };
        let ids: Vec<_> = places.iter().map(id).collect();
        if self.is_new() {
            self.source = Some((generation, schema.id));
            self.columns.key = schema.key.iter().filter_map(|&index| ids[index]).collect();
        }
        self.version += u32::from(self.columns != before);

        let has = |place| places.contains(&Some(place));
        let has_the_key = schema.key.len() == self.columns.key.len()
            && schema.key.iter().all(|&index| ids[index].is_some_and(|id| self.columns.key.contains(&id)));
        // A column that no catalog has shown may be one of ours, under a name that it had for a while.
        let is_ambiguous = has(Place::Unknown) && self.columns.all.iter().any(|column| !ids.contains(&Some(column.id)));
        let fits = is_same && has_the_key && !is_ambiguous && !has(Place::Misfit);
        let columns = schema.columns.iter().zip(ids);
        (columns.map(|(source, id)| self.log_column(&source.name, LakeType::of(&source.kind), id)).collect(), fits)
    }

    /// The columns of a base file of this shape, if the table has them all.
    pub fn for_base(&self, schema: &TableSchema) -> Option<Vec<FileColumn>> {
        let column = |source: &Column| {
            let found = find(&self.columns.all, source, self.highest_column == 0)?;
            (found.rule == source.rule && found.kind.holds(&LakeType::of(&source.kind))).then(|| found.in_file())
        };
        let is_same = schema.holds_documents() || self.source.is_some_and(|(_, id)| id == schema.id);
        schema.columns.iter().map(column).collect::<Option<_>>().filter(|_| is_same)
    }

    /// The table's column for one of the source's, whatever its type.
    pub fn column_for(&self, source: &Column) -> Option<&LakeColumn> {
        find(&self.columns.all, source, self.highest_column == 0)
    }

    /// Whether a window has seen the catalog since the column was added.
    pub fn has_seen(&self, source: &Column) -> bool {
        (1..=self.highest_column).contains(&source.number)
    }

    /// The columns that the next delta will have, if the table stays as it is.
    pub fn next_delta(&self) -> Vec<FileColumn> {
        self.clone().log_own_columns()
    }

    /// Every column that a delta has, or that the next one will have.
    pub fn logged_columns(&self) -> Vec<FileColumn> {
        let mut next = self.clone();
        next.log_own_columns();
        next.logged.into_iter().map(|Logged(_, column)| column).collect()
    }

    fn log_own_columns(&mut self) -> Vec<FileColumn> {
        let columns = self.columns.all.clone().into_iter();
        columns.map(|column| self.log_column(&column.source_name, column.kind, Some(column.id))).collect()
    }

    fn place_of(&mut self, source: &Column) -> Place {
        let (kind, by_name) = (LakeType::of(&source.kind), self.highest_column == 0);
        let known = find(&self.columns.all, source, by_name).map(|column| column.id);
        if let Some(index) = self.columns.all.iter().position(|column| Some(column.id) == known) {
            let column = &mut self.columns.all[index];
            if column.rule != source.rule {
                return Place::Misfit;
            }
            if kind.holds(&column.kind) {
                column.kind = kind.clone();
            }
            // The log may still bring changes from before a conversion.
            let is_earlier_type = !column.former_ids.is_empty() || column.kind.common_with(&kind).is_some();
            return if is_earlier_type && column.kind.takes(&kind) { Place::At(index) } else { Place::Misfit };
        }
        if !by_name && source.number <= self.highest_column {
            return if source.number == 0 { Place::Unknown } else { Place::Dropped };
        }
        let column = self.new_column(source);
        if column.initial != source.initial || self.columns.all.iter().any(|other| other.source_name == source.name) {
            return Place::Misfit;
        }
        self.columns.all.push(column);
        Place::At(self.columns.all.len() - 1)
    }

    fn log_column(&mut self, source_name: &str, kind: LakeType, id: Option<i32>) -> FileColumn {
        let reads_as = |Logged(name, column): &Logged| name == source_name && column.kind.common_with(&kind).is_some();
        let index = self.logged.iter().position(reads_as).unwrap_or_else(|| {
            let own = self.columns.all.iter().find(|column| Some(column.id) == id && column.source_name == source_name);
            let wanted = own.map_or_else(|| names::safe(source_name), |column| column.name.clone());
            let name = taken(self.logged.iter().map(|Logged(_, column)| column.name.as_str())).claim(wanted);
            self.logged.push(Logged(source_name.to_owned(), FileColumn::new(0, &name, kind.clone())));
            self.logged.len() - 1
        });
        if id.is_none() && self.logged[index].1.id == 0 {
            self.logged[index].1.id = self.take_id(&kind);
        }
        let logged = &mut self.logged[index].1;
        logged.kind = logged.kind.common_with(&kind).unwrap_or_else(|| kind.clone());
        FileColumn::new(id.unwrap_or(logged.id), &logged.name, kind)
    }

    fn new_column(&mut self, source: &Column) -> LakeColumn {
        let column = unnamed(source);
        let initial = source.initial.clone().filter(|text| can_be_filled(&column.kind, text));
        LakeColumn { id: self.take_id(&column.kind), initial, ..column }
    }

    fn take_id(&mut self, kind: &LakeType) -> i32 {
        self.used_ids += kind.field_ids();
        FIRST_FIELD_ID + self.used_ids - kind.field_ids()
    }

    fn has(&self, id: i32) -> bool {
        self.columns.all.iter().any(|column| column.has_had(id))
    }

    fn name_new_columns(&mut self) {
        if self.columns.all.iter().all(|column| !column.name.is_empty()) {
            return;
        }
        let mut taken = taken(self.columns.all.iter().map(|column| column.name.as_str()));
        let mut unnamed: Vec<_> = self.columns.all.iter_mut().filter(|column| column.name.is_empty()).collect();
        // A column whose name is already safe has the first claim on it.
        unnamed.sort_by_key(|column| names::safe(&column.source_name) != column.source_name);
        for column in unnamed {
            column.name = taken.claim(names::safe(&column.source_name));
        }
    }
}

/// Where a logged column's values belong.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Place {
    At(usize),
    Dropped,
    /// Only the log knows of it.
    Unknown,
    Misfit,
}

fn find<'a>(columns: &'a [LakeColumn], source: &Column, by_name: bool) -> Option<&'a LakeColumn> {
    let is_it =
        |column: &&LakeColumn| if by_name { column.source_name == source.name } else { column.number == source.number };
    columns.iter().find(is_it).filter(|_| by_name || source.number != 0)
}

fn unnamed(source: &Column) -> LakeColumn {
    LakeColumn {
        id: 0,
        name: String::new(),
        kind: LakeType::of(&source.kind),
        source_name: source.name.clone(),
        source_type: source.type_name.clone(),
        number: source.number,
        nullable: source.nullable,
        initial: None,
        rule: source.rule.clone(),
        former_ids: Vec::new(),
    }
}

fn taken<'a>(names: impl Iterator<Item = &'a str>) -> Taken {
    let mut taken = Taken::new(names);
    for own in FileColumn::of_changes().into_iter().chain([FileColumn::exact(), FileColumn::deleted_at()]) {
        taken.claim(own.name);
    }
    taken
}
