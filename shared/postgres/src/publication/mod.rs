//! Publications: finding, creating and dropping them.

mod carried;
mod mark;
mod reconcile;
mod routes;
mod survey;

use serde::{Deserialize, Serialize};
use tidegate_core::stored::digest;
use tokio_postgres::types::Type;

pub use self::carried::{Carried, Published, Refusal, Revision, rows_elsewhere};
pub use self::mark::{create_mark, drop_mark, is_marked};
pub use self::reconcile::{NOT_OWNED, Reconciler};
pub use self::survey::{Choice, Survey};
use crate::catalog::Listed;
use crate::connection::{Sql, identifier, literal};
use crate::error::{Doing, PostgresResult};

const DOING: &str = "reading the publications";
const MARK: &str = "Managed by tidegate for slot ";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Publication {
    pub name: String,
    pub oid: u32,
    /// Insert, update, delete, truncate.
    pub publishes: [bool; 4],
    #[serde(default, skip_serializing)]
    pub comment: Option<String>,
    #[serde(default, skip_serializing)]
    pub via_root: bool,
    /// The tables named in it.
    #[serde(default, skip_serializing)]
    pub members: Vec<u32>,
}

/// The names of a pipeline's slot and publications.
#[derive(Clone, Debug)]
pub struct Names {
    pub slot: String,
    pub main: String,
}

impl Names {
    /// The insert-only publication.
    pub fn appends(&self) -> String {
        joined(&self.main, "appends")
    }

    /// Marks a publication as ours. It is written in the transaction that creates it, so no crash can lose it.
    fn comment(&self) -> String {
        format!("{MARK}{}", self.slot)
    }

    pub fn owns(&self, publication: &Publication) -> bool {
        publication.comment.as_ref() == Some(&self.comment())
    }

    pub fn is_another_pipelines(&self, publication: &Publication) -> bool {
        !self.owns(publication) && publication.comment.as_ref().is_some_and(|comment| comment.starts_with(MARK))
    }
}

/// A name for a slot or a publication: a digest, where Postgres would cut the whole short.
pub fn joined(first: &str, second: &str) -> String {
    let name = format!("{first}_{second}");
    if name.len() <= 63 { name } else { format!("tidegate_{}", digest(name.as_bytes())) }
}

pub fn is_member(publications: &[Publication], table: &Listed) -> bool {
    publications.iter().any(|publication| publication.members.contains(&table.oid))
}

/// The main publication if it exists, followed by the insert-only one if that is ours.
pub async fn read(sql: &Sql, names: &Names) -> PostgresResult<Vec<Publication>> {
    let query = "
        SELECT pubname AS name, oid::int8, ARRAY[pubinsert, pubupdate, pubdelete, pubtruncate] AS publishes,
               obj_description(oid, 'pg_publication') AS comment, pubviaroot AS via_root,
               ARRAY(SELECT prrelid::int8 FROM pg_publication_rel WHERE prpubid = p.oid) AS members
        FROM pg_publication p WHERE pubname IN ($1, $2) ORDER BY pubname <> $1";
    let mut found: Vec<Publication> =
        sql.rows(query, &[(&names.main, Type::TEXT), (&names.appends(), Type::TEXT)], DOING).await?;
    found.retain(|publication| publication.name == names.main || names.owns(publication));
    Ok(found)
}

/// Creates whichever of the two is missing, unless someone else's main publication is there to be used.
pub async fn create_missing(sql: &Sql, names: &Names) -> PostgresResult<()> {
    let existing = read(sql, names).await?;
    if existing.iter().any(|publication| !names.owns(publication)) {
        return Ok(());
    }
    let mut script = String::new();
    for (name, publish) in [(names.main.clone(), "insert, update, delete, truncate"), (names.appends(), "insert")] {
        if existing.iter().all(|publication| publication.name != name) {
            let (name, comment) = (identifier(&name), literal(&names.comment()));
            script += &format!(
                "CREATE PUBLICATION {name} WITH (publish = '{publish}'); COMMENT ON PUBLICATION {name} IS {comment};"
            );
        }
    }
    sql.batch_execute(&script).await.doing(&format!("creating publication \"{}\"", names.main))
}

pub async fn drop_own(sql: &Sql, names: &Names) -> PostgresResult<Vec<String>> {
    let mut dropped = Vec::new();
    for publication in read(sql, names).await?.iter().filter(|publication| names.owns(publication)) {
        sql.batch_execute(&format!("DROP PUBLICATION {}", identifier(&publication.name)))
            .await
            .doing("dropping a publication")?;
        dropped.push(format!("publication \"{}\"", publication.name));
    }
    Ok(dropped)
}

/// Drops the publications that a killed `tail` left: those whose name ends in an owner that has no session.
pub async fn drop_abandoned(sql: &Sql, prefix: &str) -> PostgresResult<()> {
    let query = "
        SELECT to_json(ARRAY(
            SELECT pubname FROM pg_publication
            WHERE pubname ~ ('^' || $1 || '[0-9a-f]{12}$') AND pg_has_role(pubowner, 'USAGE')
              AND NOT EXISTS (SELECT FROM pg_stat_activity WHERE strpos(application_name, right(pubname, 12)) > 0)))";
    for name in sql.value::<Vec<String>>(query, &[(&prefix, Type::TEXT)], DOING).await? {
        drop_own(sql, &Names { slot: name.clone(), main: name }).await?;
    }
    Ok(())
}
