//! What a set of publications carries, whoever made them.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tidegate_core::{Advice, TableName, TableSchema};
use tokio_postgres::types::Type;

use super::routes::{Extent, Route, Routes};
use super::{DOING, MARK, Publication, Survey};
use crate::catalog::{Attribute, Listed, Partition, Table};
use crate::connection::{Sql, qualified};
use crate::error::PostgresResult;

const MOST_NAMES_IN_A_WARNING: usize = 5;

/// A publication's own row in the catalog.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Revision {
    pub written_by: u32,
    owner: u32,
    via_root: bool,
}

impl Revision {
    /// Whether it may have published less for a while: it was altered, and nothing harmless accounts for that.
    pub fn is_unexplained_since(&self, earlier: &Self) -> bool {
        self.written_by != earlier.written_by && (self.owner, self.via_root) == (earlier.owner, earlier.via_root)
    }
}

#[derive(Debug, Deserialize)]
struct Settings {
    oid: u32,
    #[serde(flatten)]
    revision: Revision,
    publishes_generated: bool,
}

/// A table whose changes the log carries.
#[derive(Clone, Debug)]
pub struct Published {
    pub table: Table,
    pub schema: Arc<TableSchema>,
    /// As in [`Extent`]. Its text can be had only under the table's lock.
    pub row_filter: Option<u32>,
    pub revision: Revision,
    pub routes: Vec<Route>,
}

/// Why a published table's changes are not delivered.
#[derive(Clone, Debug)]
pub enum Refusal {
    KeyLeftOut,
    /// It is that partition, or the table above it.
    Unlogged(TableName),
    OpenWriters,
}

impl Refusal {
    pub fn reason(&self, table: &TableName) -> String {
        match self {
            Self::KeyLeftOut => "the log leaves out a column of its key".to_owned(),
            Self::Unlogged(part) => {
                let subject = if part == table { "it".to_owned() } else { format!("its partition {part}") };
                let part = qualified(part);
                format!("{subject} is unlogged, so its changes reach no log. Run ALTER TABLE {part} SET LOGGED")
            }
            Self::OpenWriters => {
                "it joined the publication beside open transactions; a later window will load it".to_owned()
            }
        }
    }
}

#[derive(Default)]
pub struct Carried {
    pub tables: HashMap<u32, Published>,
    pub refused: HashMap<u32, Refusal>,
    /// As [`Table`] has it, for tables that only the log knows.
    pub prefers_primary_keys: bool,
    /// The tables that the publications name, if tidegate manages them. They then carry only those and their partitions.
    pub own_members: Option<HashSet<u32>>,
}

impl Carried {
    /// The selected tables that the publications carry.
    pub async fn read(sql: &Sql, publications: &[Publication], survey: &Survey) -> PostgresResult<Self> {
        let names: Vec<_> = publications.iter().map(|publication| publication.name.as_str()).collect();
        let are_ours =
            publications.iter().all(|it| it.comment.as_ref().is_some_and(|comment| comment.starts_with(MARK)));
        let own_members = are_ours.then(|| publications.iter().flat_map(|it| it.members.clone()).collect());
        let parameters = [(&names as _, Type::TEXT_ARRAY)];
        // to_jsonb reads a column that came with Postgres 18.
        let settings = "
            SELECT oid::int8, xmin::text::int8 AS written_by, pubowner::int8 AS owner, pubviaroot AS via_root,
                   (to_jsonb(p) ->> 'pubgencols' = 's') IS TRUE AS publishes_generated
            FROM pg_publication p WHERE pubname = ANY ($1) ORDER BY oid";
        let (publications, routes): (Vec<Settings>, _) =
            tokio::try_join!(sql.rows(settings, &parameters, DOING), Routes::read(sql, &names, survey.server_version))?;
        let mut carried = Self { own_members, ..Self::default() };
        let pairs = publications.iter().flat_map(|publication| survey.listed.iter().map(move |it| (publication, it)));
        for (&Settings { oid: publication, revision, publishes_generated }, &Listed { oid, is_logged, .. }) in pairs {
            let Some(table) = survey.described.get(&oid) else { continue };
            let Some(Extent { columns, row_filter }) = routes.extent(table, is_logged, publication, revision.via_root)
            else {
                continue;
            };
            let is_sent = |a: &Attribute| {
                let is_listed = columns.map_or(!a.is_generated || publishes_generated, |it| it.contains(&a.number));
                is_listed && !a.is_virtual && (!a.is_generated || survey.server_version >= 18)
            };
            let schema = table.schema(&survey.types, is_sent);
            if let Some(part) = survey.unlogged_part(table.oid) {
                carried.refused.insert(oid, Refusal::Unlogged(part.clone()));
            } else if table.identity_index().is_some() && schema.key.is_empty() {
                carried.refused.insert(oid, Refusal::KeyLeftOut);
            } else {
                let routes = routes.of(table, publication);
                carried.tables.insert(oid, Published { table: table.clone(), schema, row_filter, revision, routes });
            }
        }
        // A publication of all tables, or of a schema, does not even list an unlogged partition.
        let unlisted = survey.parts_left_behind(|oid| carried.mentions(oid)).filter(|part| !part.is_logged);
        let unlisted: Vec<_> = unlisted.map(|part| (part.oid, Refusal::Unlogged(part.name.clone()))).collect();
        carried.refused.extend(unlisted);
        Ok(carried)
    }

    /// The tables that have the names of `wanted`, as if a publication carried all that it could of them.
    pub fn whole(survey: &Survey, wanted: &[Arc<TableSchema>]) -> Self {
        let wanted: HashMap<_, _> = wanted.iter().map(|schema| (&schema.name, schema)).collect();
        let publish = |table: &Table| {
            let known = &wanted.get(&table.name)?.columns;
            let schema =
                table.schema(&survey.types, |a| !a.is_generated || known.iter().any(|column| column.name == a.name));
            let (table, revision) = (table.clone(), Revision::default());
            Some((table.oid, Published { table, schema, row_filter: None, revision, routes: Vec::new() }))
        };
        Self { tables: survey.described.values().filter_map(publish).collect(), ..Self::default() }
    }

    pub fn mentions(&self, oid: u32) -> bool {
        self.tables.contains_key(&oid) || self.refused.contains_key(&oid)
    }

    pub fn refusals<'a>(&'a self, survey: &'a Survey) -> impl Iterator<Item = (&'a Listed, &'a Refusal)> {
        survey.listed.iter().filter_map(|table| Some((table, self.refused.get(&table.oid)?)))
    }

    /// The selected tables that the publications leave out, and the partitions that they leave out of the others.
    pub fn absent<'a>(&'a self, survey: &'a Survey) -> impl Iterator<Item = &'a Listed> {
        survey.not_carried(|oid| self.mentions(oid)).chain(survey.parts_left_behind(|oid| self.mentions(oid)))
    }
}

impl Published {
    /// Whether the table had that column at the look, and the log does not carry it.
    pub fn leaves_out(&self, number: i16) -> bool {
        self.table.attributes.iter().any(|a| a.number == number)
            && self.schema.columns.iter().all(|column| column.number != number)
    }

    /// What a query of the table shows and its capture does not.
    pub fn warnings(&self, survey: &Survey, is_captured: impl Fn(u32) -> bool) -> Vec<String> {
        let table = &self.table;
        let mut warnings: Vec<_> = survey.partition_warnings(table).iter().map(ToString::to_string).collect();
        let is_left_out = |a: &&Attribute| self.leaves_out(a.number);
        let left_out: Vec<_> = table.attributes.iter().filter(is_left_out).map(|a| a.name.as_str()).collect();
        if !left_out.is_empty() {
            let left_out = left_out.join(", ");
            warnings
                .push(format!("{} is captured without the generated or unpublished columns {left_out}", table.name));
        }
        warnings.extend(rows_elsewhere(survey, table, is_captured).map(|it| it.to_string()));
        warnings
    }
}

/// Says that a query of `table` also returns rows that no captured table holds, and what to do.
pub fn rows_elsewhere(survey: &Survey, table: &Table, is_captured: impl Fn(u32) -> bool) -> Option<Advice> {
    let name = &table.name;
    // One with a file, or with partitions below it, is only newer than the survey.
    let is_foreign = |it: &Partition| {
        it.file == 0
            && !survey.described.contains_key(&it.id)
            && table.partitions.iter().all(|part| part.parent != it.id)
    };
    if table.partitions.iter().any(is_foreign) {
        let problem = format!("{name} has a foreign table as a partition, whose changes reach no log");
        return Some(Advice::new(problem, format!("Run `tidegate resync {name}` when those rows change")));
    }
    let heirs = survey.heirs_of(table.oid).into_iter().filter(|heir| !is_captured(heir.oid));
    let mut names: Vec<_> = heirs.map(|heir| heir.name.to_string()).collect();
    let unnamed = names.len().saturating_sub(MOST_NAMES_IN_A_WARNING);
    names.truncate(MOST_NAMES_IN_A_WARNING);
    names.extend((unnamed > 0).then(|| format!("and {unnamed} more")));
    let problem =
        format!("{name} is captured without the rows of the tables that inherit from it: {}", names.join(", "));
    (!names.is_empty()).then(|| Advice::new(problem, "Capture them too; each arrives under its own name"))
}
