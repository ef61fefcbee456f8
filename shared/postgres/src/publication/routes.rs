//! The ways in which a publication comes to carry a table: by name, by schema or with all tables, and itself or through
//! a partitioned table above it.
//!
//! A route is named after the catalog rows that it stands on. To close it and open it again, one of them must be written
//! anew, so a name that two windows both see proves that the route was open all the time between.

use std::collections::HashMap;

use serde::Deserialize;
use tokio_postgres::types::Type;

use super::DOING;
use crate::catalog::{Level, Table};
use crate::connection::Sql;
use crate::error::PostgresResult;

#[derive(Clone, Debug)]
pub struct Route {
    pub name: String,
    /// Its name in the records of version 0.1.
    pub first_format_name: String,
    /// The transactions that opened it, apart from those that created the table and the partitions above it.
    pub opened_by: Vec<u32>,
    /// Whether it can have been open before the table was named in the publication.
    pub is_indirect: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Kind {
    All,
    Schema,
    Table,
}

/// One thing that a publication names.
#[derive(Deserialize)]
struct Entry {
    publication: u32,
    kind: Kind,
    object: u32,
    id: u32,
    made_by: u32,
    /// For a table: the numbers in its list of columns.
    columns: Option<Vec<i16>>,
    has_row_filter: bool,
}

/// How much of a table a publication carries.
#[derive(Default)]
pub struct Extent<'a> {
    pub columns: Option<&'a [i16]>,
    /// The id of the catalog's row that has it.
    pub row_filter: Option<u32>,
}

pub struct Routes(HashMap<(u32, Kind, u32), Entry>);

impl Routes {
    pub async fn read(sql: &Sql, publications: &[&str], server_version: u32) -> PostgresResult<Self> {
        let schemas =
            "UNION ALL SELECT pnpubid, 'schema', pnnspid, oid, xmin, NULL, false FROM pg_publication_namespace";
        let (extent, schemas) =
            if server_version >= 15 { ("prattrs::int2[], prqual IS NOT NULL", schemas) } else { ("NULL, false", "") };
        let query = format!(
            "SELECT publication::int8, kind, object::int8, id::int8, made_by::text::int8, columns, has_row_filter FROM (
                 SELECT oid, 'all', 0::oid, 0::oid, xmin, NULL::int2[], false FROM pg_publication WHERE puballtables
                 UNION ALL SELECT prpubid, 'table', prrelid, oid, xmin, {extent} FROM pg_publication_rel {schemas}
             ) entries(publication, kind, object, id, made_by, columns, has_row_filter)
             WHERE publication IN (SELECT oid FROM pg_publication WHERE pubname = ANY ($1))"
        );
        let entries: Vec<Entry> = sql.rows(&query, &[(&publications, Type::TEXT_ARRAY)], DOING).await?;
        Ok(Self(entries.into_iter().map(|entry| ((entry.publication, entry.kind, entry.object), entry)).collect()))
    }

    /// `None` unless changes come under this table's own name. `pg_publication_tables` says the same, but waits for the
    /// lock of every table in it.
    pub fn extent(&self, table: &Table, is_logged: bool, publication: u32, via_root: bool) -> Option<Extent<'_>> {
        let entry = |kind, object| self.0.get(&(publication, kind, object));
        let is_named = |level: &Level| entry(Kind::Table, level.id).or(entry(Kind::Schema, level.schema)).is_some();
        let (own, above) = table.lineage.split_first()?;
        let has_all = entry(Kind::All, 0).is_some();
        let (is_in, is_named_above) = (is_logged && (has_all || is_named(own)), above.iter().any(is_named));
        let is_listed = match via_root {
            true => is_in && !is_named_above && (above.is_empty() || !has_all),
            false => !table.is_partitioned && (is_in || is_named_above),
        };
        let named = entry(Kind::Table, own.id).filter(|_| entry(Kind::Schema, own.schema).is_none());
        let extent =
            named.map(|it| Extent { columns: it.columns.as_deref(), row_filter: it.has_row_filter.then_some(it.id) });
        is_listed.then(|| extent.unwrap_or_default())
    }

    pub fn of(&self, table: &Table, publication: u32) -> Vec<Route> {
        let entry = |kind, object| self.0.get(&(publication, kind, object));
        let unnamed = format!("{publication}/");
        if entry(Kind::All, 0).is_some() {
            let name = unnamed.clone();
            return vec![Route { name, first_format_name: unnamed, opened_by: Vec::new(), is_indirect: true }];
        }
        let (mut routes, mut links, mut attached_by) = (Vec::new(), String::new(), Vec::new());
        for level in &table.lineage {
            if let Some(Entry { id, made_by, .. }) = entry(Kind::Table, level.id) {
                routes.push(Route {
                    name: format!("{publication}/{id}{links}"),
                    first_format_name: format!("{publication}/{id}"),
                    opened_by: [&attached_by[..], &[*made_by]].concat(),
                    is_indirect: level.id != table.oid,
                });
            }
            if let Some(Entry { id, made_by, .. }) = entry(Kind::Schema, level.schema) {
                let moved_by = (!level.has_first_name).then_some(level.placed_by);
                routes.push(Route {
                    name: format!("{publication}/{id}:{}{links}", level.placed_by),
                    first_format_name: unnamed.clone(),
                    opened_by: attached_by.iter().copied().chain([*made_by]).chain(moved_by).collect(),
                    is_indirect: true,
                });
            }
            if let Some(link) = &level.link {
                links += &format!(".{}", link.made_by);
                attached_by.extend((!link.was_born_there).then_some(link.made_by));
            }
        }
        routes
    }
}
