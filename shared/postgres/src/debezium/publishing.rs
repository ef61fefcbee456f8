//! `publication.autocreate.mode`.
//!
//! A publication `FOR ALL TABLES` fails the updates of every table that has no replica identity. So where Debezium would
//! create one of all tables or of some, tidegate creates its own, which names only the tables that are safe.

use tokio_postgres::types::Type;

use crate::catalog::Listed;
use crate::connection::{Sql, identifier};
use crate::error::{Doing, PostgresError, PostgresResult};
use crate::publication::{self, Carried, Choice, Publication, Survey};
use crate::source::PostgresSource;
use crate::state::Server;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Publishing {
    AllTables,
    /// Someone else's publication gains the selected tables that it lacks.
    Filtered,
    /// It is created empty, for the user to fill.
    NoTables,
    Disabled,
}

impl PostgresSource {
    pub(crate) fn would_create_own_publication(&self) -> bool {
        !matches!(self.debezium.publishing, Some(Publishing::NoTables | Publishing::Disabled))
    }

    pub(crate) fn check_publication_may_be_missing(&self) -> PostgresResult<()> {
        match self.debezium.publishing {
            Some(Publishing::Disabled) => Err(PostgresError::PublicationNotCreated(identifier(&self.names.main))),
            _ => Ok(()),
        }
    }

    pub(crate) async fn create_missing_publications(&self) -> PostgresResult<()> {
        let (sql, name) = (self.sql(), identifier(&self.names.main));
        if self.would_create_own_publication() {
            return publication::create_missing(sql, &self.names).await;
        }
        if publication::read(sql, &self.names).await?.is_empty() {
            self.check_publication_may_be_missing()?;
            let via_root = self.options.via_partition_root;
            let statement = format!("CREATE PUBLICATION {name} WITH (publish_via_partition_root = {via_root})");
            sql.batch_execute(&statement).await.doing(&format!("creating publication {name}"))?;
        }
        Ok(())
    }

    /// The tables that a window adds to someone else's publication.
    pub(crate) async fn joiners<'a>(
        &self,
        sql: &Sql,
        server: &Server,
        publications: &[Publication],
        survey: &'a Survey,
        carried: &'a Carried,
    ) -> PostgresResult<Vec<&'a Listed>> {
        let extends = self.debezium.publishing == Some(Publishing::Filtered) && !server.is_standby;
        let is_open = |it: &&Publication| extends && !self.names.is_another_pipelines(it);
        let Some(publication) = publications.first().filter(is_open) else { return Ok(Vec::new()) };
        let is_safe = |table: &Listed| {
            table.ancestors.iter().chain([&table.oid]).any(|oid| survey.choice(*oid) == Some(&Choice::Capture))
        };
        let is_new = |table: &&Listed| table.is_owned && is_safe(table) && !publication.members.contains(&table.oid);
        let mut tables: Vec<_> = carried.absent(survey).filter(is_new).collect();
        let query = "
            SELECT to_json(EXISTS (
                SELECT FROM pg_publication WHERE oid = $1 AND NOT puballtables AND pg_has_role(pubowner, 'USAGE')))";
        let doing = "reading the publications";
        if !tables.is_empty() && !sql.value::<bool>(query, &[(&publication.oid, Type::OID)], doing).await? {
            tables.clear();
        }
        Ok(tables)
    }
}
